"""Which alerts go to which webhook."""

import re
from collections.abc import Collection
from typing import Self

from pydantic import ConfigDict, Field, model_validator

from alerts.config import Webhook
from alerts.notify.alert import Alert, AlertKind
from ingest.common.config import Duration
from ingest.formats.catalog import SILENCE
from ingest.formats.document import Document

_PRODUCTION = re.compile(r"(?<![a-z])(prod|production|prd|live)(?![a-z])")
_REHEARSAL = re.compile(r"(?<![a-z])(pre|non|stag|stg|dev|test|qa|uat|sandbox|local|ci(?![a-z])|demo)")
_MATCHED = ("kind", "service", "environment", "version", "metric")


class Silence(Document):
    """It holds back the alerts that match all that is given. Decisions are made all the same."""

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
        if all(getattr(self, name) is None for name in _MATCHED):
            raise ValueError(f"give at least one of {', '.join(_MATCHED)}")
        return self

    def covers(self, alert: Alert, now: float) -> bool:
        return now < self.until and all(getattr(self, name) in (None, getattr(alert, name)) for name in _MATCHED)


def production(seen: Collection[str]) -> list[str]:
    """The only environment; else those named as production is; else those that are not named as a rehearsal is."""
    real = sorted(name for name in seen if len(seen) == 1 or not _REHEARSAL.search(name.lower()))
    return [name for name in real if _PRODUCTION.search(name.lower())] or real


def paging(deployments: Collection[tuple[str, str]]) -> set[tuple[str, str]]:
    """Each service's production. A service that is only in staging has none, unless staging is all there is."""
    is_alone = len({environment for _, environment in deployments}) == 1
    return {
        (service, environment)
        for service, environment in deployments
        if environment in production([other for name, other in deployments if name == service])
        if is_alone or not _REHEARSAL.search(environment.lower())
    }


def wants(webhook: Webhook, alert: Alert, pages: Collection[tuple[str, str]]) -> bool:
    in_scope = (
        alert.environment in webhook.environments
        if webhook.environments
        else (alert.service, alert.environment) in pages
    )
    usual = ("critical",) if webhook.format == "pagerduty" else ("critical", "warning")
    return (
        alert.kind in (webhook.kinds or [alert.kind])
        and alert.severity in (webhook.severities or ([alert.severity] if webhook.kinds else usual))
        and (in_scope or not alert.environment)
        and alert.service in ("", *(webhook.services or [alert.service]))
    )
