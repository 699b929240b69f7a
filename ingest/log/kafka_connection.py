"""Kafka client options and topic creation."""

import contextlib
import logging
import subprocess
from collections.abc import Sequence
from typing import Any

from kafka import KafkaAdminClient
from kafka.errors import (
    InvalidConfigurationError,
    KafkaError,
    PolicyViolationError,
    SaslAuthenticationFailedError,
    TopicAlreadyExistsError,
)
from kafka.net.sasl.oauth import AbstractTokenProvider

from ingest.config import KafkaConfig
from ingest.log import LogFull

logger = logging.getLogger(__name__)


def client_options(config: KafkaConfig) -> dict[str, Any]:
    transport = "SSL" if config.tls else "PLAINTEXT"
    options: dict[str, Any] = {
        "bootstrap_servers": list(config.bootstrap_servers),
        "client_id": "tracejury",
        "security_protocol": f"SASL_{transport}" if config.sasl else transport,
        "bootstrap_timeout_ms": 5000,
        "reconnect_backoff_max_ms": 2000,
        "metadata_max_age_ms": 10_000,  # A client asks only the brokers of its last metadata.
        "metrics_enabled": False,
    }
    if tls := config.tls:
        files = {"ssl_cafile": tls.ca_file, "ssl_certfile": tls.cert_file, "ssl_keyfile": tls.key_file}
        options |= {name: str(path) for name, path in files.items() if path}
    if sasl := config.sasl:
        options["sasl_mechanism"] = sasl.mechanism
        if sasl.password:
            options |= {"sasl_plain_username": sasl.username, "sasl_plain_password": sasl.password.get_secret_value()}
        if sasl.token_command:
            options["sasl_oauth_token_provider"] = _TokenCommand(sasl.token_command)
    return options


class _TokenCommand(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, command: Sequence[str]) -> None:
        self._command = command

    def token(self) -> str:
        try:
            return subprocess.run(self._command, capture_output=True, text=True, check=True, timeout=30).stdout.strip()
        except (OSError, subprocess.SubprocessError) as error:
            raise SaslAuthenticationFailedError(f"its token_command failed with {type(error).__name__}") from None


class _RefusedLogins(logging.Handler):
    """A note of refused logins, which kafka-python only logs before it reports a timeout."""

    seen: SaslAuthenticationFailedError | None = None
    has_hung_up = False  # kafka-python drops a refusal if it reads the end of the stream along with it.

    def emit(self, record: logging.LogRecord) -> None:
        refusals = (item for item in record.args or () if isinstance(item, SaslAuthenticationFailedError))
        self.seen = next(refusals, self.seen)
        self.has_hung_up |= "socket disconnected" in record.getMessage()


class _AdminClient(KafkaAdminClient):  # type: ignore[misc]
    """An admin client that stops its I/O thread when it cannot connect, which kafka-python 3.0's does not."""

    def __init__(self, **options: object) -> None:
        self._closed = False
        try:
            super().__init__(**options)
        except KafkaError:
            if hasattr(self, "_net"):
                self.close()
            raise


def admin_client(config: KafkaConfig) -> KafkaAdminClient:
    """Connect an admin client. Raises `LogFull` if the login is refused or cut off, and else a `KafkaError`."""
    options = client_options(config)
    del options["metrics_enabled"]
    refusals = _RefusedLogins()
    library_logger = logging.getLogger("kafka.net.manager")
    library_logger.setLevel(logging.WARNING)
    library_logger.propagate = False
    library_logger.addHandler(refusals)
    try:
        return _AdminClient(**options, request_timeout_ms=10_000)
    except KafkaError as error:
        if refusal := error if isinstance(error, SaslAuthenticationFailedError) else refusals.seen:
            raise LogFull(f"Kafka refuses the login of log.kafka.sasl ({' '.join(map(str, refusal.args))})") from None
        if config.sasl and refusals.has_hung_up:
            raise LogFull("Kafka hangs up before the login ends: check log.kafka.sasl and log.kafka.tls") from None
        raise
    finally:
        library_logger.removeHandler(refusals)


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
            try:
                admin.create_topics({topic: shape}, wait_for_metadata=True)
            except (InvalidConfigurationError, PolicyViolationError):  # As on MSK Serverless.
                allowed = {name: value for name, value in settings.items() if name != "segment.ms"}
                admin.create_topics({topic: shape | {"configs": allowed}}, wait_for_metadata=True)
                logger.warning("The broker refuses segment.ms, so raw text may outlast the retention of %s", topic)
