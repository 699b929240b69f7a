import pytest
from pydantic import ValidationError

from alerts.config import Webhook
from alerts.notify.alert import Alert
from alerts.notify.routing import Silence, paging, production, wants

PAGERDUTY = {"format": "pagerduty", "secret": "k" * 32}


def alert_with(**changes):
    usual = {"kind": "drift", "summary": "A rate rose.", "service": "shop", "environment": "production"}
    return Alert(**usual | changes)


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        ([], []),
        (["staging"], ["staging"]),
        (["staging", "Production", "eu"], ["Production"]),
        (["prod-eu", "live", "dev"], ["live", "prod-eu"]),
        (["us", "eu", "test"], ["eu", "us"]),
        (["pre-prod", "non-prod", "eu"], ["eu"]),
        (["staging", "dev"], []),
        (["prod-qatar", "prod-premium", "prod-devices", "dev2"], ["prod-devices", "prod-premium", "prod-qatar"]),
        (["prod-qa", "prodEU", "qa", "PreProd", "prod_test"], ["prod-qa", "prodEU"]),
        (["cinema", "stadium", "development"], ["cinema", "stadium"]),
    ],
)
def test_production_is_told_by_its_name(seen, expected):
    assert production(seen) == expected


def test_each_service_pages_for_its_own_production():
    deployments = [("shop", "production"), ("shop", "eu"), ("search", "eu"), ("draft", "staging")]
    assert paging(deployments) == {("shop", "production"), ("search", "eu")}


def test_staging_pages_where_it_is_all_there_is():
    deployments = {("shop", "staging"), ("search", "staging")}
    assert paging(deployments) == deployments


@pytest.mark.parametrize(
    ("settings", "changes", "is_sent"),
    [
        ({}, {"severity": "critical"}, True),
        ({}, {"severity": "warning"}, True),
        ({}, {"severity": "info"}, False),
        (PAGERDUTY, {"severity": "critical"}, True),
        (PAGERDUTY, {"severity": "warning"}, False),
        ({"severities": ["info"]}, {"severity": "info"}, True),
        ({"severities": ["info"]}, {"severity": "critical"}, False),
        ({"kinds": ["drift"]}, {"severity": "info"}, True),
        ({"kinds": ["drift"]}, {"kind": "no_traffic"}, False),
        ({"kinds": ["drift"], "severities": ["critical"]}, {}, False),
        ({"services": ["shop"]}, {}, True),
        ({"services": ["search"]}, {}, False),
        ({}, {"environment": "staging"}, False),
        ({"environments": ["staging"]}, {"environment": "staging"}, True),
        ({"environments": ["staging"]}, {}, False),
        ({"services": ["search"], "environments": ["staging"]}, {"service": "", "environment": ""}, True),
    ],
)
def test_which_alerts_a_webhook_gets(settings, changes, is_sent):
    webhook = Webhook(url="https://hook.invalid", **settings)
    assert wants(webhook, alert_with(**changes), {("shop", "production")}) == is_sent


def test_a_silence_covers_what_matches_all_that_it_gives_until_it_ends():
    silence = Silence(service="shop", kind="drift", duration="2h", until=100)
    assert silence.covers(alert_with(version="2"), now=99)
    assert not silence.covers(alert_with(service="search"), now=99)
    assert not silence.covers(alert_with(kind="no_traffic"), now=99)
    assert not silence.covers(alert_with(), now=100)


def test_a_version_may_be_given_as_a_number():
    assert Silence(version=2, duration="2h", until=100).covers(alert_with(version="2"), now=0)


def test_a_silence_must_name_something():
    with pytest.raises(ValidationError, match="give at least one of"):
        Silence(duration="2h")
