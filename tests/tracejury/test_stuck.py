"""No outside call lasts for ever or holds up another part, and a part that is stuck says so."""

import contextlib
import socket
import threading
from concurrent.futures import wait

import httpx
import pytest

from ingest.common import outbound
from tests.support import bad_inputs
from tests.support.rollouts import HASTY, P0
from tests.support.servers import Scripted, verdict, wait_until
from tests.support.traffic import GOOD, conversation
from tracejury.monitor import evaluation, load
from tracejury.runtime.loops import Loops


@contextlib.contextmanager
def in_a_thread(action, release):
    thread = threading.Thread(target=action)
    thread.start()
    try:
        yield
    finally:
        release.set()
        thread.join()


def hanging(server):
    """Makes the server hang until the event that this returns is set."""
    release = threading.Event()
    server.answer = lambda request: release.wait(60) and verdict("pass")
    return release


def fail_a_p0(app, service):
    app.send(conversation(f"at {service}", HASTY, start=app.now - 60), service=service)
    app.service.pipeline.flush()


@pytest.mark.parametrize("opening", [b"HTTP/1.1 200 OK\r\nx: ", b"HTTP/1.1 200 OK\r\ncontent-length: 99999\r\n\r\n"])
def test_an_answer_that_trickles_ends_at_the_time_limit(opening):
    done = threading.Event()

    def trickle():
        connection, _ = listener.accept()
        with connection, contextlib.suppress(OSError):
            connection.sendall(opening)
            while not done.wait(0.02):
                connection.sendall(b"a")

    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        in_a_thread(trickle, done),
        pytest.raises(httpx.ReadTimeout),
    ):
        outbound.post(f"http://127.0.0.1:{listener.getsockname()[1]}", b"", {}, seconds=0.3)


def test_a_webhook_that_hangs_holds_back_no_other(start, scripted):
    with contextlib.closing(Scripted()) as slow:
        app = start(criteria=P0, alerts={"webhooks": [{"url": slow.url}, {"url": scripted.url}]})
        fail_a_p0(app, "first")
        app.service.monitor.evaluate()
        with in_a_thread(app.service.outboxes[0].step, hanging(slow)):
            wait_until(lambda: slow.requests)
            fail_a_p0(app, "second")
            app.service.monitor.evaluate()
            app.service.outboxes[1].step()
            assert {request.json["data"]["service"] for request in scripted.requests} == {"first", "second"}


def test_forget_and_the_pipeline_go_on_while_the_judge_hangs(start, scripted):
    app = start(judge={"base_url": scripted.url, "model": "m"}, criteria=[{"name": "j", "judge": {"rubric": "Fine."}}])
    app.converse("s", GOOD)
    app.service.pipeline.flush()
    with in_a_thread(app.service.judging.step, hanging(scripted)):
        wait_until(lambda: scripted.requests)
        assert app.post("/api/forget", {"session": "s"})["sessions"] == 1
        app.converse("later", GOOD)
        app.wait(400)
        assert app.session("later") and not app.service.judging.step()
    assert not app.store.rows("SELECT 1 FROM judgement_rows")


def test_a_p0_alert_waits_for_no_other_services_look(start, monkeypatch):
    app = start(criteria=P0)
    release = threading.Event()
    is_stuck = threading.Event()
    review_all = evaluation.ReleaseReview.review_all

    def slowly(review):
        if review._deployment.service == "chatty":
            is_stuck.set()
            release.wait(60)
        return review_all(review)

    monkeypatch.setattr(evaluation.ReleaseReview, "review_all", slowly)
    fail_a_p0(app, "chatty")
    with in_a_thread(app.service.monitor.evaluate, release):
        is_stuck.wait(60)
        fail_a_p0(app, "shop")
        app.service.monitor.evaluate_urgent()
        assert [alert["service"] for alert in wait_until(app.alerts, patience=30)] == ["shop"]
    wait(app.service.monitor._urgent_evaluations.values())
    assert sorted(alert["service"] for alert in app.alerts()) == ["chatty", "shop"]


def test_very_many_versions_are_named_in_coverage_and_only_the_busiest_are_compared(start, monkeypatch):
    monkeypatch.setattr(load, "MOST_COMPARED", 5)
    app = start()
    app.export(bad_inputs.many_versions("pod", versions=25))
    app.flush()
    releases = app.get("/api/releases", service="bad")["items"]
    assert (len(releases), sum("It is not compared" in item["headline"] for item in releases)) == (25, 20)
    assert any("looks like a pod's" in gap["message"] for gap in app.get("/api/coverage")["items"])


def test_a_loop_that_is_stuck_shows_everywhere_and_alerts_until_it_moves(start, scripted):
    app = start(alerts={"webhooks": [{"url": scripted.url}]})
    app.converse("s", GOOD)
    app.flush()
    app.service.loops = loops = Loops(lambda: app.now)
    release = threading.Event()
    loops.start("pipeline", lambda: not release.wait(), pause=1000)

    def report():
        app.service.report_conditions()
        app.service.health.step()
        app.service.deliver_alerts()

    app.now += 100
    wait_until(lambda: loops._heartbeats["pipeline"].step_began)
    assert app.http.get("/readyz").status_code == 200
    app.now += 121
    report()
    ready = app.http.get("/readyz")
    assert ready.status_code == 503 and "The pipeline is stuck" in ready.text
    assert "The pipeline is stuck" in app.http.get("/").text
    assert "tracejury_stuck_parts 1.0" in app.http.get("/metrics").text
    assert [request.json["data"]["kind"] for request in scripted.requests] == ["part_stuck"]

    release.set()
    wait_until(lambda: not loops.stuck())
    for _ in range(2):
        report()
        app.now += 301
    assert app.alerts()[0]["resolved_at"] and app.http.get("/readyz").status_code == 200
