"""The `log` and `sessions` sections of the config."""

from collections.abc import Callable
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, ByteSize, Field, FilePath, SecretStr, model_validator

from ingest.common.config import Duration, Names, Section


class KafkaTls(Section):
    ca_file: FilePath | None = None  # Default: the system's trusted CAs.
    cert_file: FilePath | None = None
    key_file: FilePath | None = None


class KafkaSasl(Section):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = "PLAIN"
    username: str | None = None
    password: SecretStr | None = None
    token_command: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _has_its_credentials(self) -> Self:
        if self.mechanism == "OAUTHBEARER" and not self.token_command:
            raise ValueError("OAUTHBEARER needs a `token_command`")
        if self.mechanism != "OAUTHBEARER" and None in (self.username, self.password):
            raise ValueError(f"{self.mechanism} needs a `username` and a `password`")
        return self


class CollectorTopics(Section):
    traces: Names = ()
    logs: Names = ()


def _as_tls_section(value: object) -> object:
    """Read `tls: true` as a section with all defaults, and `tls: false` as no section."""
    if value is True:
        return {}
    return value or None


class KafkaConfig(Section):
    bootstrap_servers: Names = Field(min_length=1)
    # The prefix of our topic names, and the name of the consumer group.
    prefix: str = Field("tracejury", pattern=r"^[A-Za-z0-9._-]{1,200}$")
    partitions: int = Field(6, ge=1)
    replication: int | None = Field(None, ge=1)
    retention: Duration = Field(6 * 3600, ge=60)
    compression: Literal["lz4", "zstd", "snappy", "gzip", "none"] = "lz4"
    collector_topics: CollectorTopics = CollectorTopics()
    tls: Annotated[KafkaTls | None, BeforeValidator(_as_tls_section, json_schema_input_type=KafkaTls | bool | None)] = (
        None
    )
    sasl: KafkaSasl | None = None


class LogConfig(Section):
    max_size: ByteSize = ByteSize(8 * 2**30)
    failures_in_a_row: int = Field(50, ge=1)  # Consecutive failures after which the worker stops quarantining input.
    kafka: KafkaConfig | None = None


class SideCalls(Section):
    """Names that mark a model call as a side call, such as a guardrail or a router. `*` is a wildcard."""

    agents: Names = ()
    spans: Names = ()  # Span names. A match covers the span's descendants too.
    models: Names = ()


class SessionsConfig(Section):
    idle: Duration = Field(300, gt=0)
    max_age: Duration = Field(3600, gt=0)
    max_open: int = Field(100_000, gt=0)
    id_attribute: str | None = None
    version: tuple[str, ...] = ()
    segment: str | None = None
    keep_attributes: tuple[str, ...] = ()

    side_calls: SideCalls = SideCalls()


ConfigOf = Callable[[str], SessionsConfig]  # By service.
