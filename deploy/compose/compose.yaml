# Put the secrets that are named here in a file .env beside this one, and run: docker compose up --build
name: tracejury

x-tracejury: &tracejury
  image: tracejury:0.2.0
  restart: unless-stopped
  stop_grace_period: 30s
  volumes: ["./tracejury.yaml:/etc/tracejury.yaml:ro"]
  environment:
    HASHING_KEY: ${HASHING_KEY:?set HASHING_KEY, of 16 characters or more}
    ADMIN_TOKEN: ${ADMIN_TOKEN:?set ADMIN_TOKEN, of 16 characters or more}
    CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?set CLICKHOUSE_PASSWORD}
    JUDGE_API_KEY: ${JUDGE_API_KEY:-}
    # Docker may pass on the host's proxy, which cannot reach the other containers.
    NO_PROXY: &direct localhost,127.0.0.1,clickhouse,kafka
    no_proxy: *direct
  depends_on:
    topics: {condition: service_completed_successfully}
    clickhouse: {condition: service_healthy}

services:
  kafka:
    image: apache/kafka:4.1.0
    restart: unless-stopped
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "localhost:9092", --list]
      interval: 10s
      retries: 12

  # The Collector's topics hold raw text too, so they get the same short retention as ours.
  topics:
    image: apache/kafka:4.1.0
    depends_on:
      kafka: {condition: service_healthy}
    entrypoint: [sh, -ec]
    command:
      - >-
        for topic in otlp_spans otlp_logs; do
        /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092 --create --if-not-exists --topic $$topic
        --partitions 6 --config retention.ms=21600000 --config segment.ms=1800000 --config max.message.bytes=8000000;
        done

  clickhouse:
    image: clickhouse/clickhouse-server:26.11
    restart: unless-stopped
    volumes:
      - clickhouse:/var/lib/clickhouse
      - ../clickhouse/grafana-user.xml:/etc/clickhouse-server/users.d/grafana-user.xml:ro
    environment:
      CLICKHOUSE_USER: tracejury
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?set CLICKHOUSE_PASSWORD}
      GRAFANA_STORE_PASSWORD: ${GRAFANA_STORE_PASSWORD:?set GRAFANA_STORE_PASSWORD}
    healthcheck:
      test: [CMD, wget, -qO-, "http://127.0.0.1:8123/ping"]
      interval: 5s
      retries: 24

  collector:
    image: otel/opentelemetry-collector-contrib:0.165.0
    restart: unless-stopped
    volumes: ["../collector.yaml:/etc/otelcol-contrib/config.yaml:ro"]
    environment: {KAFKA_BROKER: "kafka:9092", LISTEN_HOST: 0.0.0.0}
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    depends_on:
      topics: {condition: service_completed_successfully}

  # It also serves the API and the console.
  monitor:
    <<: *tracejury
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    command: [serve, --config, /etc/tracejury.yaml, --host, 0.0.0.0, --role, "judge,monitor"]
    ports: ["127.0.0.1:8318:4318"]

  worker:
    <<: *tracejury
    pull_policy: never
    command: [serve, --config, /etc/tracejury.yaml, --host, 0.0.0.0, --role, worker]
    deploy: {replicas: 2}

  grafana:
    image: grafana/grafana:12.3.0
    restart: unless-stopped
    volumes:
      - grafana:/var/lib/grafana
      - ../grafana/datasource.yaml:/etc/grafana/provisioning/datasources/tracejury.yaml:ro
      - ../grafana/provider.yaml:/etc/grafana/provisioning/dashboards/tracejury.yaml:ro
      - ../grafana/dashboards:/etc/tracejury-dashboards:ro
    environment:
      NO_PROXY: *direct
      GF_PLUGINS_PREINSTALL_SYNC: grafana-clickhouse-datasource
      GF_SECURITY_ADMIN_PASSWORD: ${ADMIN_TOKEN:?set ADMIN_TOKEN, of 16 characters or more}
      GRAFANA_STORE_PASSWORD: ${GRAFANA_STORE_PASSWORD:?set GRAFANA_STORE_PASSWORD}
    ports: ["127.0.0.1:3000:3000"]

volumes:
  kafka:
  clickhouse:
  grafana:
