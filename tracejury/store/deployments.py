"""The deployments (service and environment) in the store, and their segments."""

from dataclasses import asdict

from alerts.notify.routing import production
from tracejury.store.connection import Store
from tracejury.store.filters import IN_PERIOD, DeploymentKey, Period

# The second SELECT finds sessions that are not yet rolled up into `minute_rows`.
_DEPLOYMENTS = """
    SELECT service, environment, max(start) AS latest FROM (
        SELECT service, environment, minute * 60 + 59 AS start FROM minute_rows
        UNION ALL
        SELECT service, environment, toUInt64(toUnixTimestamp(started_at)) FROM session_rows
        WHERE stored_at > now() - 3600)
    WHERE {service:String} IN ('', service)
    GROUP BY service, environment ORDER BY service, environment"""


def deployments(store: Store, service: str = "") -> dict[DeploymentKey, float]:
    """Return each deployment, of one service or of all, with the start of its latest session."""
    rows = store.rows(_DEPLOYMENTS, service=service)
    return {DeploymentKey(row["service"], row["environment"]): row["latest"] for row in rows}


def default_environment(store: Store, service: str) -> str:
    """Return the service's only environment, or else its production environment."""
    seen = {key.environment for key in deployments(store, service)}
    return next(iter(production(seen)), "production")


def segments(store: Store, period: Period) -> list[str]:
    """Return the period's fifty largest segments."""
    sql = f"""SELECT segment FROM session_rows WHERE {IN_PERIOD} AND segment != ''
        GROUP BY segment ORDER BY count() DESC LIMIT 50"""
    return sorted(store.column(sql, **asdict(period)))
