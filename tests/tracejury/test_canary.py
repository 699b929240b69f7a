import random
import time

import pytest
from standardwebhooks import Webhook

from tests.support import public_rows
from tests.support.traffic import GOOD, TOOL_FAILS

SECRET = "whsec_" + "c2VjcmV0" * 4


def test_one_signed_alert_with_both_rates_offline_scores_and_examples(start, scripted):
    app = start(alerts={"webhooks": [{"url": scripted.url, "secret": SECRET}]})
    app.now = time.time()  # The signature is checked against the real clock.
    scores = [
        {"service": "shop", "version": v, "criterion": "c", "passed": p, "total": 50} for v, p in (("b", 40), ("a", 30))
    ]
    app.post("/api/offline-scores", scores)
    for minute in range(80):
        begin = (app.now // 60 - 100 + minute) * 60
        app.converse(f"b{minute}", TOOL_FAILS if minute % 10 == 0 else GOOD, "b", start=begin)
        if minute >= 20:
            app.converse(f"a{minute}", TOOL_FAILS if minute % 4 else GOOD, "a", start=begin)
    app.flush()
    app.restart()
    app.flush()
    (request,) = scripted.requests
    alert = Webhook(SECRET).verify(request.body, request.headers)["data"]
    assert (alert["kind"], alert["action"], alert["metric"]) == ("canary_regression", "rollback", "tool_error")
    assert (alert["version"], alert["baseline"], alert["rate"], alert["baseline_rate"]) == ("a", "b", 0.75, 0.1)
    assert (alert["offline"]["rate"], alert["baseline_offline"]["rate"]) == (0.6, 0.8)
    assert len(alert["examples"]) == 3
    assert [item["id"] for item in app.alerts()] == [alert["id"]]
    assert [app.release(version)["decision"] for version in "abc"] == ["rollback", "wait", "wait"]
    rates = app.get("/api/rates", service="shop", version="a", criterion="tool_error")["items"]
    assert [(item["fail_rate"], item["scored"]) for item in rates] == [(0.75, 60)]
    assert (rates[0]["low"], rates[0]["high"]) == pytest.approx((0.62, 0.853), abs=0.003)


@pytest.mark.parametrize(("canary", "rolled_back"), [("qwen2.5-7b", True), ("claude-sonnet-4-5", False)])
def test_real_conversations_with_no_criteria_configured(start, scripted, canary, rolled_back):
    rows = public_rows("tau2-airline-six-models")
    chance = random.Random(1)
    app = start(alerts={"webhooks": [{"url": scripted.url}]})
    for minute in range(120):
        for version, model in (("1.0", "claude-sonnet-4-5"), ("1.1", canary)):
            row = chance.choice([row for row in rows if row["model"] == model])
            begin = (app.now // 60 - 130 + minute) * 60
            app.converse(f"{version}-{minute}", row["messages"], version, start=begin, step=0.1)
    app.flush()
    release = app.release("1.1")
    assert (release["decision"] == "rollback", release["baseline"]) == (rolled_back, "1.0")
    assert [request.json["data"]["action"] for request in scripted.requests] == ["rollback"] * rolled_back
