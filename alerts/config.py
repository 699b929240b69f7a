"""The `signals`, `monitor` and `alerts` sections of the config."""

import base64
import math
from typing import Literal, Self

from pydantic import Field, HttpUrl, Secret, SecretStr, model_validator

from alerts.notify.alert import AlertKind, Severity
from ingest.common.config import Duration, Section


class SignalConfig(Section):
    good: Literal["high", "low"] | None = None  # known signals need none
    threshold: float | None = Field(None, allow_inf_nan=False)  # a value at or above it is high
    delay: Duration | None = None
    ratio: float | None = Field(None, ge=1, le=100)
    tools: tuple[str, ...] = ()  # calling one of these sets the signal to 1

    @property
    def bad_values(self) -> tuple[float, float]:
        """A value is bad from the first bound on, and below the second. The store's queries take this range."""
        if self.threshold is None:
            return math.inf, math.inf
        if self.good == "high":
            return -math.inf, self.threshold
        return self.threshold, math.inf

    def is_bad(self, value: float) -> bool:
        lowest, limit = self.bad_values
        return lowest <= value < limit

    def on_scale(self, highest: float) -> Self:
        """With no threshold given, that of the scale that the values come from: yes or no, 1 to 5, or 0 to 10."""
        usual = next((middle for top, middle in ((1, 0.5), (5, 3.5), (10, 6.5)) if highest <= top), None)
        return self if self.threshold is not None else self.model_copy(update={"threshold": usual})


MEASURED_SIGNALS = ("latency", "tokens")  # bad above the baseline's earlier 90th percentile
EXPERIENCE_SIGNALS = {
    **dict.fromkeys(("thumbs", "thumbs_up"), SignalConfig(good="high", threshold=0.5)),
    "satisfaction": SignalConfig(good="high"),
    **dict.fromkeys(
        ("thumbs_down", "handoff", "repeated_question", "complaint", "errors"), SignalConfig(good="low", threshold=0.5)
    ),
    **dict.fromkeys(MEASURED_SIGNALS, SignalConfig(good="low", ratio=1.5)),
}
# Their meaning needs no configuration. They gate a release only if the config names them.
KNOWN_SIGNALS = EXPERIENCE_SIGNALS | {"task_completed": SignalConfig(good="high", threshold=0.5)}


class Deadline(Section):
    after: Duration = Field(gt=0)
    then: Literal["promote", "rollback"]


class MonitorConfig(Section):
    mode: Literal["enforce", "observe"] = "enforce"
    alpha: float = Field(0.05, gt=0, lt=1)
    ratio: float = Field(1, ge=1, le=100)
    tolerance: float = Field(1.5, gt=1, le=100)
    margin: float = Field(0.01, gt=0, lt=1)
    deadline: Deadline | None = None
    reference: Duration = Field(7 * 86400, ge=3600, le=90 * 86400)
    every: Duration = Field(60, gt=0)
    delay: Duration = 600


class Webhook(Section):
    url: Secret[HttpUrl]  # many services put the credential in the address
    format: Literal["standard", "slack", "feishu", "pagerduty", "alertmanager"] = "standard"
    secret: SecretStr | None = None
    kinds: tuple[AlertKind, ...] = ()
    severities: tuple[Severity, ...] = ()
    environments: tuple[str, ...] = ()
    services: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _secret_fits(self) -> Self:
        secret = self.secret.get_secret_value() if self.secret else ""
        if self.format == "pagerduty" and len(secret) != 32:
            raise ValueError("`secret` must be the integration's routing key, of 32 characters")
        try:
            if (
                secret
                and self.format == "standard"
                and not base64.b64decode(secret.removeprefix("whsec_"), validate=True)
            ):
                raise ValueError
        except ValueError:
            raise ValueError(
                "`secret` must be whsec_ and base64; make one with: echo whsec_$(openssl rand -base64 32)"
            ) from None
        return self


class AlertsConfig(Section):
    webhooks: tuple[Webhook, ...] = ()
    public_url: HttpUrl | None = None
