log:
  kafka:
    bootstrap_servers: [kafka:9092]
    collector_topics: {traces: [otlp_spans], logs: [otlp_logs]}
store: {url: "http://clickhouse:8123/tracejury", user: tracejury, password: "${CLICKHOUSE_PASSWORD}"}
deidentify: {key: "${HASHING_KEY}"}
access:
  tokens: [{name: admin, token: "${ADMIN_TOKEN}", scopes: [admin]}]
alerts: {public_url: "http://localhost:8318"}
# judge: {base_url: "https://api.openai.com/v1", model: gpt-5-mini, api_key: "${JUDGE_API_KEY}"}
