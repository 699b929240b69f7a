# An OpenTelemetry Collector (contrib) that fills the topics named in log.kafka.collector_topics.
receivers:
  otlp:
    protocols:
      # By default a batch of over 4 MiB is refused for good, and an SDK's 512 agent spans come near that.
      grpc: {endpoint: "${env:LISTEN_HOST}:4317", max_recv_msg_size_mib: 64}
      http: {endpoint: "${env:LISTEN_HOST}:4318", max_request_body_size: 67108864}

exporters:
  kafka:
    brokers: ["${env:KAFKA_BROKER}"]
    traces: {topic: otlp_spans, encoding: otlp_proto}
    logs: {topic: otlp_logs, encoding: otlp_proto}
    # A record for each trace keeps records small. The Collector cannot split one that is too large.
    partition_traces_by_id: true
    producer: {required_acks: -1, compression: lz4, max_message_bytes: 8000000}
    # With no queue and no batching, the agent is acknowledged only once Kafka has the spans.
    sending_queue: {enabled: false}

service:
  pipelines:
    traces: {receivers: [otlp], exporters: [kafka]}
    logs: {receivers: [otlp], exporters: [kafka]}
