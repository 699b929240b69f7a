"""The `signals`, `monitor` and `alerts` sections of the config."""

import base64
import math
from typing import Literal, Self

from pydantic import Field, HttpUrl, Secret, SecretStr, model_validator

from alerts.notify.alert import AlertKind, Severity
from ingest.common.config import Duration, Names, Section

# Common rating scales as (maximum, threshold): yes or no, 1 to 5, and 0 to 10.
_USUAL_SCALES = ((1, 0.5), (5, 3.5), (10, 6.5))
_PERCENT = (100, 65)
_ROUTING_KEY_LENGTH = 32


class SignalConfig(Section):
    good: Literal["high", "low"] | None = None  # Optional for `KNOWN_SIGNALS`.
    threshold: float | None = Field(None, allow_inf_nan=False)  # Lowest value that counts as high.
    delay: Duration | None = None
    ratio: float | None = Field(None, ge=1, le=100)
    tools: Names = ()  # Tools whose call sets the signal to 1.

    @property
    def bad_values(self) -> tuple[float, float]:
        """The half-open range of bad values, in the form that the store's queries take."""
        if self.threshold is None:
            return math.inf, math.inf
        if self.good == "high":
            return -math.inf, self.threshold
        return self.threshold, math.inf

    def is_bad(self, value: float) -> bool:
        lowest, limit = self.bad_values
        return lowest <= value < limit


def default_threshold(name: str, lowest: float, highest: float) -> float | None:
    """Return the threshold of the smallest usual scale that has a signal's values, or None if the scale is unknown."""
    is_rating = name == "satisfaction"  # Other signals may be amounts, or be posted only when they are 1.
    if is_rating and lowest == highest == 1:  # The best of 0 to 1, or the worst of 1 to 5.
        return None
    scales = (*_USUAL_SCALES, _PERCENT) if is_rating else _USUAL_SCALES
    return next((threshold for top, threshold in scales if highest <= top), None)


_YES_IS_GOOD = SignalConfig(good="high", threshold=0.5)
_YES_IS_BAD = SignalConfig(good="low", threshold=0.5)

MEASURED_SIGNALS = ("latency", "tokens")  # Bad above the baseline's earlier 90th percentile.
# Read from the trace, and not posted.
DERIVED_SIGNALS = ("handoff", "asks_for_human", "repeated_question", "complaint", "errors", "unanswered")
EXPERIENCE_SIGNALS = {
    "thumbs": _YES_IS_GOOD,
    "thumbs_up": _YES_IS_GOOD,
    "satisfaction": SignalConfig(good="high"),
    "thumbs_down": _YES_IS_BAD,
    **dict.fromkeys(DERIVED_SIGNALS, _YES_IS_BAD),
    **dict.fromkeys(MEASURED_SIGNALS, SignalConfig(good="low", ratio=1.5)),
}
# Signals that need no `good` in the config. They can roll a release back only if the config names them.
KNOWN_SIGNALS = EXPERIENCE_SIGNALS | {"task_completed": _YES_IS_GOOD}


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
    url: Secret[HttpUrl]  # Secret, since many services put the credential in the URL.
    format: Literal["standard", "slack", "feishu", "pagerduty", "alertmanager"] = "standard"
    secret: SecretStr | None = None
    kinds: tuple[AlertKind, ...] = ()
    severities: tuple[Severity, ...] = ()
    environments: tuple[str, ...] = ()
    services: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _secret_fits(self) -> Self:
        secret = self.secret.get_secret_value() if self.secret else ""
        if self.format == "pagerduty" and len(secret) != _ROUTING_KEY_LENGTH:
            raise ValueError("`secret` must be the integration's routing key, of 32 characters")
        if self.format == "standard" and secret and not _is_signing_secret(secret):
            raise ValueError("`secret` must be whsec_ and base64; make one with: echo whsec_$(openssl rand -base64 32)")
        return self


def _is_signing_secret(secret: str) -> bool:
    try:
        key = base64.b64decode(secret.removeprefix("whsec_"), validate=True)
    except ValueError:
        return False
    return bool(key)


class AlertsConfig(Section):
    webhooks: tuple[Webhook, ...] = ()
    public_url: HttpUrl | None = None
