"""Routing of alerts to webhooks, and silences."""

import re
from collections.abc import Collection
from typing import Self

from pydantic import ConfigDict, Field, model_validator

from alerts.config import Webhook
from alerts.notify.alert import Alert, AlertKind
from ingest.common.config import Duration
from ingest.formats.catalog import SILENCE
from ingest.formats.stored_object import StoredObject

_PRODUCTION = {"prod", "production", "prd", "live"}
_REHEARSAL = re.compile(
    r"(pre|non)(prod|production|prd|live|release)?|preview|stage?|stg|staging.*|local(host)?|sandbox.*|demo|ci"
    r"|(dev(el|elop|elopment)?|test(s|ing)?|qa|uat)(test|env|environment)?"
)
_ALSO_COUNTRIES = {"qa", "ci"}  # `prod-qa` may be Qatar, and a page too many is better than one lost.
_MATCHED_FIELDS = ("kind", "service", "environment", "version", "metric")


class Silence(StoredObject):
    """A rule that mutes the alerts matching all of its fields. Release decisions are unaffected."""

    stored_as = SILENCE
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    kind: AlertKind | None = None
    service: str | None = None
    environment: str | None = None
    version: str | None = None
    metric: str | None = None
    duration: Duration = Field(gt=0)
    comment: str = Field("", max_length=1000)
    id: str = ""
    actor: str = ""
    until: float = 0

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if all(getattr(self, name) is None for name in _MATCHED_FIELDS):
            raise ValueError(f"give at least one of {', '.join(_MATCHED_FIELDS)}")
        return self

    def covers(self, alert: Alert, now: float) -> bool:
        if now >= self.until:
            return False
        if self.version and any(version != self.version for version in alert.versions):
            return False  # The alert also covers versions that are not silenced.
        return all(getattr(self, name) in (None, getattr(alert, name)) for name in _MATCHED_FIELDS)


def _words(environment: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", environment)}


def _is_rehearsal(environment: str) -> bool:
    words = _words(environment)
    if words & _PRODUCTION:
        words -= _ALSO_COUNTRIES
    return any(_REHEARSAL.fullmatch(word) for word in words)


def production(seen: Collection[str]) -> list[str]:
    """Return the environments that count as production, sorted.

    A sole environment always counts. Among several, pre-production names such as staging are dropped. If any of the
    rest has a production name, such as `prod`, only those count; otherwise all the rest do.
    """
    if len(seen) == 1:
        return list(seen)
    candidates = sorted(name for name in seen if not _is_rehearsal(name))
    named_as_production = [name for name in candidates if _words(name) & _PRODUCTION]
    return named_as_production or candidates


def paging(deployments: Collection[tuple[str, str]]) -> set[tuple[str, str]]:
    """Return the (service, environment) pairs that count as production, whose alerts webhooks get by default.

    A pre-production environment such as staging counts only if it is the sole environment of all the services.
    """
    has_one_environment = len({environment for _, environment in deployments}) == 1
    pages = set()
    for service, environment in deployments:
        if _is_rehearsal(environment) and not has_one_environment:
            continue
        its_environments = [other for name, other in deployments if name == service]
        if environment in production(its_environments):
            pages.add((service, environment))
    return pages


def wants(webhook: Webhook, alert: Alert, pages: Collection[tuple[str, str]]) -> bool:
    """Return whether the alert is routed to the webhook. `pages` is the result of `paging`."""
    if webhook.kinds and alert.kind not in webhook.kinds:
        return False
    if webhook.services and alert.service and alert.service not in webhook.services:
        return False
    return _wants_severity(webhook, alert) and _wants_environment(webhook, alert, pages)


def _wants_severity(webhook: Webhook, alert: Alert) -> bool:
    if webhook.severities:
        return alert.severity in webhook.severities
    if webhook.kinds:
        return True  # A kind that is listed by name is wanted at any severity.
    if webhook.format == "pagerduty":
        return alert.severity == "critical" or (alert.kind == "release_held" and alert.severity == "warning")
    return alert.severity in ("critical", "warning")


def _wants_environment(webhook: Webhook, alert: Alert, pages: Collection[tuple[str, str]]) -> bool:
    if not alert.environment:
        return True
    if webhook.environments:
        return alert.environment in webhook.environments
    return (alert.service, alert.environment) in pages
