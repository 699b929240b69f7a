"""Kafka client options and topic creation."""

import contextlib
from typing import Any

from kafka import KafkaAdminClient
from kafka.errors import TopicAlreadyExistsError

from ingest.config import KafkaConfig


def client_options(config: KafkaConfig) -> dict[str, Any]:
    transport = "SSL" if config.tls else "PLAINTEXT"
    options: dict[str, Any] = {
        "bootstrap_servers": list(config.bootstrap_servers),
        "client_id": "tracejury",
        "security_protocol": f"SASL_{transport}" if config.sasl else transport,
        "bootstrap_timeout_ms": 5000,
        "reconnect_backoff_max_ms": 2000,
        "metrics_enabled": False,
    }
    if tls := config.tls:
        files = {"ssl_cafile": tls.ca_file, "ssl_certfile": tls.cert_file, "ssl_keyfile": tls.key_file}
        options |= {name: str(path) for name, path in files.items() if path}
    if sasl := config.sasl:
        options["sasl_mechanism"] = sasl.mechanism
        options["sasl_plain_username"] = sasl.username
        options["sasl_plain_password"] = sasl.password.get_secret_value()
    return options


def admin_client(config: KafkaConfig) -> KafkaAdminClient:
    options = client_options(config)
    del options["metrics_enabled"]
    return KafkaAdminClient(**options, request_timeout_ms=10_000)


def own_topics(config: KafkaConfig) -> tuple[str, str]:
    """Return the names of the spans topic, partitioned by trace, and the turns topic, partitioned by session.

    Two are needed because the session id is often only on a trace's last span.
    """
    return f"{config.prefix}.spans", f"{config.prefix}.turns"


def create_topics(admin: KafkaAdminClient, config: KafkaConfig) -> None:
    retention = int(config.retention * 1000)
    settings = {
        "retention.ms": str(retention),
        "segment.ms": str(retention // 12),  # Only a closed segment is deleted.
        "message.timestamp.type": "LogAppendTime",
    }
    shape = {"num_partitions": config.partitions, "replication_factor": config.replication or -1, "configs": settings}
    for topic in set(own_topics(config)) - set(admin.list_topics()):
        with contextlib.suppress(TopicAlreadyExistsError):
            admin.create_topics({topic: shape}, wait_for_metadata=True)
