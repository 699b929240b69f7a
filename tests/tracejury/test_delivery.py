"""The outbox and each format. A scripted server stands in for Slack, Feishu and PagerDuty; Alertmanager is real."""

import base64
import hashlib
import hmac
import subprocess
import time

import httpx
import pytest
from standardwebhooks import Webhook

from alerts.notify.alert import Alert
from tests.support import needs
from tests.support.servers import free_port, wait_until
from tracejury.monitor.alert.incidents import IncidentTracker
from tracejury.store.objects import UnitOfWork

MARKUP = '<!channel> <at user_id="all"></at> & [a](http://b) {{ x }}'


def happen(app, *subjects, **facts):
    """One evaluation, at which exactly these subjects are wrong."""
    unit_of_work = UnitOfWork(app.store, ("test",))
    incidents = IncidentTracker(unit_of_work, app.now, "test")
    for subject in subjects:
        given = {
            "kind": "drift",
            "severity": "critical",
            "service": "shop",
            "summary": subject,
            "link": "http://t/a?b=1&c=2",
        }
        incidents.report((subject,), Alert(**given | facts).model_copy, resolve_after=0)
    incidents.settle()
    unit_of_work.save()
    app.service.deliver_alerts()


def later(app, seconds):
    app.now += seconds
    app.service.deliver_alerts()


def test_it_is_retried_across_a_restart_under_one_id_and_then_resolved(start, scripted):
    secret = "whsec_" + "c2VjcmV0" * 4
    app = start(alerts={"webhooks": [{"url": scripted.url, "secret": secret}]})
    app.now = time.time()  # The signature is checked against the real clock.
    scripted.answer = lambda request: (429, "", {"retry-after": "60"})
    happen(app, "a")
    app.restart()
    later(app, 59)
    assert len(scripted.requests) == 1
    scripted.answer = lambda request: "ok"
    later(app, 2)
    happen(app, "a")
    happen(app)
    later(app, 1)
    sent = [
        (request.headers["webhook-id"], Webhook(secret).verify(request.body, request.headers))
        for request in scripted.requests
    ]
    assert [body["type"] for _, body in sent] == ["alert.firing", "alert.firing", "alert.resolved"]
    assert sent[0][0] == sent[1][0] != sent[2][0] and len({body["data"]["id"] for _, body in sent}) == 1
    happen(app, "a")
    assert scripted.requests[-1].json["data"]["id"] != sent[0][0]


def test_a_storm_is_rationed_and_a_rollback_goes_through_it(start, scripted):
    app = start(alerts={"webhooks": [{"url": scripted.url}]})
    many = [str(number) for number in range(15)]
    happen(app, *many)
    assert len(scripted.requests) == 10
    happen(app, *many, "release", action="rollback")
    assert [request.json["data"]["summary"] for request in scripted.requests[10:]] == ["release"]
    later(app, 601)
    assert len(scripted.requests) == 16


def test_a_silence_holds_back_what_it_matches_until_it_ends(start, scripted):
    app = start(alerts={"webhooks": [{"url": scripted.url}]})
    assert app.http.post("/api/silences", json={"duration": "1h"}).status_code == 400
    app.post("/api/silences", {"service": "shop", "duration": "1h"})
    happen(app, "a")
    happen(app, "a", "b", service="bank")
    assert [request.json["data"]["summary"] for request in scripted.requests] == ["b"]
    app.http.delete(f"/api/silences/{app.get('/api/silences')['items'][0]['id']}").raise_for_status()
    later(app, 1)
    assert [request.json["data"]["summary"] for request in scripted.requests] == ["b", "a"]


def test_routing_by_kind_and_severity(start, scripted):
    hooks = {"all": {}, "pager": {"format": "pagerduty", "secret": "k" * 32}, "inputs": {"kinds": ["input_drift"]}}
    app = start(alerts={"webhooks": [{"url": f"{scripted.url}/{name}", **hook} for name, hook in hooks.items()]})
    happen(app, "a", severity="warning")
    happen(app, "a", "b", severity="info", kind="input_drift")
    assert [request.path for request in scripted.requests] == ["/all", "/inputs"]


def test_slack_gets_text_as_text(start, scripted):
    app = start(alerts={"webhooks": [{"url": scripted.url, "format": "slack"}]})
    happen(app, MARKUP + "&" * 3000)
    body = scripted.requests[0].json
    texts = [body["text"], *(block["text"]["text"] for block in body["blocks"])]
    assert texts[0].startswith("[critical] &lt;!channel&gt;") and texts[0].endswith("&amp;")
    assert [text.count("<") for text in texts] == [0, 0, 1] and max(map(len, texts)) <= 3000
    assert texts[2] == "<http://t/a?b=1&amp;c=2|Open in tracejury>"


def test_feishu_is_signed_and_an_error_inside_a_200_is_retried(start, scripted):
    app = start(alerts={"webhooks": [{"url": scripted.url, "format": "feishu", "secret": "plain secret"}]})
    scripted.answer = lambda request: {"code": 0 if len(scripted.requests) > 1 else 19021}
    happen(app, MARKUP)
    for _ in range(2):
        later(app, 700)
    _, body = (request.json for request in scripted.requests)
    signature = hmac.new(f"{body['timestamp']}\nplain secret".encode(), digestmod=hashlib.sha256).digest()
    assert body["sign"] == base64.b64encode(signature).decode()
    assert "<" not in body["content"]["text"] and "](" not in body["content"]["text"]


def test_pagerduty_is_triggered_and_resolved_by_one_key(start, scripted):
    app = start(alerts={"webhooks": [{"url": scripted.url, "format": "pagerduty", "secret": "k" * 32}]})
    scripted.answer = lambda request: (202, "{}")
    happen(app, "x" * 2000)
    app.now += 1
    happen(app, "another")
    later(app, 700)
    trigger, resolve, _ = (request.json for request in scripted.requests)
    assert (trigger["event_action"], len(trigger["payload"]["summary"]), trigger["payload"]["severity"]) == (
        "trigger",
        1024,
        "critical",
    )
    assert resolve == {"routing_key": "k" * 32, "dedup_key": trigger["dedup_key"], "event_action": "resolve"}


@pytest.fixture
def alertmanager(tmp_path):
    program = needs("prometheus-alertmanager")
    address = f"127.0.0.1:{free_port()}"
    (tmp_path / "am.yml").write_text("route: {receiver: nobody}\nreceivers: [{name: nobody}]")
    options = [f"--config.file={tmp_path}/am.yml", f"--storage.path={tmp_path}", f"--web.listen-address={address}"]
    with subprocess.Popen([program, *options, "--cluster.listen-address="], stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: httpx.get(f"http://{address}/-/ready").is_success)
            yield f"http://{address}/api/v2/alerts"
        finally:
            process.kill()


def test_the_real_alertmanager_keeps_it_while_it_fires(start, alertmanager):
    app = start(alerts={"webhooks": [{"url": alertmanager, "format": "alertmanager"}]})
    app.now = time.time() - 600  # Alertmanager goes by the real clock.
    happen(app, MARKUP, version="版本 1")
    (first,) = httpx.get(alertmanager).json()
    assert (first["labels"]["alertname"], first["labels"]["version"], first["annotations"]["summary"]) == (
        "drift",
        "版本 1",
        MARKUP,
    )
    later(app, 300)
    (again,) = httpx.get(alertmanager).json()
    assert again["endsAt"] > first["endsAt"]
    happen(app)
    assert httpx.get(alertmanager).json() == []
