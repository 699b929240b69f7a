"""The config model: the application's own sections, and those that the other packages define.

Start at `Config` below. `Config.of` gives one service's settings, merged by `overrides.py`. `loading.py` reads
the YAML file, and `reference.py` generates the JSON Schema and the reference page from `descriptions.yaml`.
"""

from collections import Counter
from operator import attrgetter
from typing import Any, Literal, Self

from pydantic import (
    Field,
    FilePath,
    HttpUrl,
    ModelWrapValidatorHandler,
    PrivateAttr,
    Secret,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from alerts.config import DERIVED_SIGNALS, KNOWN_SIGNALS, AlertsConfig, MonitorConfig, SignalConfig
from ingest.common.config import Duration, Names, Section, is_named
from ingest.config import LogConfig, SessionsConfig
from samplers.config import DeidentifyConfig, SamplingConfig, TopicsConfig
from scorers.causes import Module
from scorers.config import BUILT_IN_JUDGED, BUILT_IN_RUBRIC, Criterion, JudgeConfig, changed_built_ins
from scorers.prices import Price
from tracejury.config.overrides import errors_under, with_keys_of, with_overrides

TokenScope = Literal["send", "decide", "read", "admin"]

# Dotted keys that a running process cannot change, and those that no service can.
RESTART_KEYS = (
    *("log", "store", "deidentify.key", "deidentify.model", "deidentify.store_text"),
    *("sessions.max_open", "alerts.public_url"),
)
_SHARED_KEYS = (*RESTART_KEYS, "monitor.every")


class Token(Section):
    name: str
    token: SecretStr = Field(min_length=16)
    scopes: tuple[TokenScope, ...] = Field(min_length=1)
    services: Names = ()  # Empty for all services.

    @model_validator(mode="after")
    def _an_admin_has_every_service(self) -> Self:
        if self.services and "admin" in self.scopes:
            raise ValueError("an `admin` token cannot be limited to `services`, since it can flush and erase in all")
        return self


class AccessConfig(Section):
    tokens: tuple[Token, ...] = ()


class RetentionConfig(Section):
    text: Duration = Field(30 * 86400, gt=0)
    numbers: Duration = Field(400 * 86400, gt=0)


class StoreConfig(Section):
    url: Secret[HttpUrl] | None = None  # Its path names the database.
    user: str | None = None
    password: SecretStr | None = None
    ca_file: FilePath | None = None
    cluster: str | None = Field(None, pattern=r"^[\w.-]+$")


class ExportConfig(Section):
    endpoint: HttpUrl
    format: Literal["otlp", "langfuse", "phoenix"] = "otlp"
    headers: dict[str, SecretStr] = {}


class ConsoleConfig(Section):
    trace_url: str | None = None

    @field_validator("trace_url")
    @classmethod
    def _is_a_template(cls, url: str | None) -> str | None:
        if url and not (url.startswith(("http://", "https://")) and "{trace_id}" in url):
            raise ValueError("give an http or https address with {trace_id} in it")
        return url


class ServiceOverrides(Section):
    """One service's changes to the sections of the same names. They are validated once merged."""

    criteria: list[Any] | None = None
    built_in: bool | dict[str, Any] | None = None
    signals: dict[str, Any] | None = None
    monitor: dict[str, Any] | None = None
    sampling: dict[str, Any] | None = None
    judge: dict[str, Any] | None = None
    retention: dict[str, Any] | None = None
    deidentify: dict[str, Any] | None = None
    sessions: dict[str, Any] | None = None
    modules: list[Any] | None = None

    @field_validator("monitor", "deidentify", "sessions")
    @classmethod
    def _has_no_shared_key(cls, section: dict[str, Any] | None, info: ValidationInfo) -> dict[str, Any] | None:
        for key in section or ():
            if f"{info.field_name}.{key}" in _SHARED_KEYS:
                raise ValueError(f"`{key}` is the same for every service, so set it at the top level")
        return section


class Config(Section):
    access: AccessConfig = AccessConfig()
    log: LogConfig = LogConfig()
    store: StoreConfig = StoreConfig()
    sessions: SessionsConfig = SessionsConfig()
    sampling: SamplingConfig = SamplingConfig()
    deidentify: DeidentifyConfig = DeidentifyConfig()
    topics: TopicsConfig = TopicsConfig()
    retention: RetentionConfig = RetentionConfig()
    judge: JudgeConfig | None = None
    criteria: tuple[Criterion, ...] = BUILT_IN_RUBRIC
    built_in: bool | dict[str, bool | dict[str, Any]] | None = None
    modules: tuple[Module, ...] = ()
    prices: dict[str, Price] = {}
    export_verdicts: ExportConfig | None = None
    signals: dict[str, SignalConfig] = {}
    monitor: MonitorConfig = MonitorConfig()
    alerts: AlertsConfig = AlertsConfig()
    console: ConsoleConfig = ConsoleConfig()
    # Secrets in it are still plain text.
    services: dict[str, ServiceOverrides | None] = Field({}, exclude=True, repr=False)

    _given: dict[str, Any] = PrivateAttr({})  # The document, before defaults.
    _by_pattern: dict[str, "Config"] = PrivateAttr({})
    _shares_budget: bool = PrivateAttr(True)

    @field_validator("criteria")
    @classmethod
    def _names_differ(cls, criteria: tuple[Criterion, ...]) -> tuple[Criterion, ...]:
        for name, times in Counter(criterion.name for criterion in criteria).items():
            if times > 1:
                raise ValueError(f"two criteria are named {name}")
        return criteria

    @field_validator("signals", mode="before", json_schema_input_type=dict[str, SignalConfig | None])
    @classmethod
    def _known_signals_need_only_a_name(cls, signals: Any) -> Any:
        if not isinstance(signals, dict):
            return signals
        return {name: _with_its_known_meaning(name, signal or {}) for name, signal in signals.items()}

    @model_validator(mode="after")
    def _kafka_outlasts_a_session(self) -> Self:
        if self.log.kafka and self.log.kafka.retention < 2 * self.sessions.max_age:
            raise ValueError(
                "log.kafka.retention must be at least twice sessions.max_age, or open sessions can be lost"
            )
        return self

    @model_validator(mode="after")
    def _add_the_built_ins(self) -> Self:
        """Merge the built-in criteria into `criteria`. One of the user's replaces the built-in of the same name."""
        if self.built_in is None:
            return self
        own = self.criteria if "criteria" in self.model_fields_set else ()
        changes = self.built_in if isinstance(self.built_in, dict) else {}
        built_in = changed_built_ins(changes, with_judges=bool(self.judge)) if self.built_in is not False else []
        by_name = {criterion.name: criterion for criterion in (*built_in, *own)}
        object.__setattr__(self, "criteria", tuple(by_name.values()))  # The model is frozen.
        self.model_fields_set.add("criteria")
        return self

    @model_validator(mode="wrap")
    @classmethod
    def _resolve_services(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        config = validate(given)
        if not isinstance(given, dict):
            return config
        config._given = given
        for pattern, overrides in config.services.items():
            changes = overrides.model_dump(exclude_unset=True) if overrides else {}
            with errors_under("services", pattern):
                config._by_pattern[pattern] = own = cls.model_validate(with_overrides(given, changes))
            own._shares_budget = "daily_tokens" not in (changes.get("judge") or {})
        return config

    def of(self, service: str | None) -> "Config":
        """Return a service's settings: those of its exact name, else of the first pattern that matches, else these."""
        if service is None:
            return self
        matching = (own for pattern, own in self._by_pattern.items() if is_named(service, (pattern,)))
        return self._by_pattern.get(service) or next(matching, self)

    @property
    def variants(self) -> list["Config"]:
        """Every config that `of` can return."""
        return [self, *self._by_pattern.values()]

    @property
    def shares_budget(self) -> bool:
        """Whether `judge.daily_tokens` is the top level's, which all such services divide between them."""
        return self._shares_budget

    def keeping_restart_keys(self, running: "Config") -> tuple["Config", list[str]]:
        """Return this config with the running values of the keys that need a restart, and those that differ."""
        changed = [key for key in RESTART_KEYS if attrgetter(key)(self) != attrgetter(key)(running)]
        return Config.model_validate(with_keys_of(self._given, running._given, changed)) if changed else self, changed

    @property
    def rubric(self) -> tuple[Criterion, ...]:
        """The criteria to score: those given, or else the built-in rules and, with a judge, the built-in judges."""
        if self.judge and "criteria" not in self.model_fields_set:
            return self.criteria + BUILT_IN_JUDGED
        return self.criteria

    @property
    def all_signals(self) -> dict[str, SignalConfig]:
        return KNOWN_SIGNALS | self.signals

    @property
    def outcomes(self) -> list[str]:
        """The signals whose bad value makes a session a failed one: all but the derived ones that go unnamed."""
        return [name for name in self.all_signals if name in self.signals or name not in DERIVED_SIGNALS]

    @property
    def has_topics(self) -> bool:
        return self.topics.is_on and self.deidentify.store_text

    @property
    def own_names(self) -> frozenset[str]:
        """The agents, tools and attribute values that the config names, which masking leaves unchanged."""
        names = set(self.sampling.high_risk.tools)
        for criterion in self.criteria:
            names.update(criterion.names)
        for module in self.modules:
            names.update(module.tools, module.agents)
        for signal in self.signals.values():
            names.update(signal.tools)
        return frozenset(names)

    @property
    def assembly(self) -> SessionsConfig:
        """The `sessions` section, with `keep_attributes` extended by the attributes that other sections use."""
        conditions = (name for criterion in self.criteria if criterion.when for name in criterion.when.attribute)
        wanted = (*self.sessions.keep_attributes, *self.sampling.high_risk.attributes, *conditions)
        return self.sessions.model_copy(update={"keep_attributes": wanted})


def _with_its_known_meaning(name: str, given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    if name in KNOWN_SIGNALS:
        return KNOWN_SIGNALS[name].model_dump(exclude_defaults=True) | given
    if not given.get("good"):
        raise ValueError(f"say whether {name} is `good: high` or `good: low`")
    return given
