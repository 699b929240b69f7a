"""One input harms only itself."""

import contextlib
import gzip
import itertools
import math
import re
import threading
from unittest.mock import Mock

import pytest
from clickhouse_connect.driver.exceptions import OperationalError

from ingest.config import SessionsConfig
from ingest.otlp.spans import Event, LogEvent, read_spans
from ingest.sessions import assembler
from samplers.config import DeidentifyConfig
from samplers.deidentify.budget import MaskingBudget
from samplers.deidentify.labels import snake
from samplers.transcript import Background, deidentify
from scorers.citations import find_ids
from tests.samplers.test_deidentify import masker
from tests.support import bad_inputs
from tests.support.harness import statuses, tables
from tests.support.rollouts import HASTY
from tests.support.traffic import GOOD, conversation, request, says, session_of, span, turns, user, uses
from tracejury.runtime.loops import Loops
from tracejury.worker import closing, mask, score
from tracejury.worker.crash_markers import CrashMarkers, Watchdog


def good(count, prefix="good"):
    return [item for number in range(count) for item in conversation(f"{prefix} {number}", GOOD)]


def stored(app, service):
    return app.store.value("SELECT count() FROM sessions WHERE service = {name:String}", name=service)


def metric(app, name):
    lines = app.http.get("/metrics").text.splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith(f"tracejury_{name} "))


def break_reading(monkeypatch, failure=lambda: 1 / 0):
    read_turn = assembler.read_turn

    def read(service, *rest):
        return failure() if service == "bad" else read_turn(service, *rest)

    monkeypatch.setattr(assembler, "read_turn", read)


def break_scoring(monkeypatch):
    derive = score.derive_signals
    monkeypatch.setattr(
        score, "derive_signals", lambda session, _: 1 / 0 if session.key.service == "bad" else derive(session)
    )


def break_writing(monkeypatch):
    derive = score.derive_signals
    monkeypatch.setattr(
        score, "derive_signals", lambda session, _: {"\ud800": 1.0} if session.key.service == "bad" else derive(session)
    )


def break_loading(monkeypatch):
    load_batch = closing.load_batch

    def load(store, hasher, closed):
        return 1 / 0 if any(session.key.service == "bad" for session in closed) else load_batch(store, hasher, closed)

    monkeypatch.setattr(closing, "load_batch", load)


BREAKAGES = [
    (break_reading, "traces"),
    (break_loading, "sessions"),
    (break_scoring, "sessions"),
    (break_writing, "sessions"),
]


@pytest.mark.parametrize(("breakage", "unit"), BREAKAGES)
def test_a_failure_costs_only_its_own_trace_or_session_and_is_counted(start, monkeypatch, breakage, unit):
    app = start()
    breakage(monkeypatch)
    app.send(good(1), service="bad")
    app.now += 11  # The bad trace is then due in the middle of the next record.
    app.send(good(20))
    app.flush()
    assert (stored(app, "shop"), stored(app, "bad"), metric(app, f"unreadable_{unit}_total")) == (20, 0, 1)
    assert app.service.log.size == 0 and app.http.get("/readyz").status_code == 200


@pytest.mark.parametrize("breakage", [break_reading, break_scoring])
def test_a_run_of_failures_stops_the_skipping_and_a_mended_version_stores_them_all(start, monkeypatch, breakage):
    app = start(log={"failures_in_a_row": 5})
    with monkeypatch.context() as patch:
        breakage(patch)
        for number in range(8):
            app.send(good(1, number), service="bad")
            app.send(good(1, f"other {number}"))
            app.wait(400)
        for response in (app.http.post("/api/flush"), app.http.get("/readyz")):
            assert response.status_code == 503 and "of 'bad' have failed in a row" in response.json()["detail"]
    assert (stored(app, "shop"), stored(app, "bad")) == (8, 0)
    app.restart()
    app.flush()
    assert (stored(app, "shop"), stored(app, "bad"), app.service.log.size) == (8, 8, 0)


def test_wrappers_of_equal_times_are_read(start):
    app = start()
    app.export(bad_inputs.wrappers_of_equal_times("s"))
    app.flush()
    assert app.session("s")["model_calls"] == 2


KILLER = """import os, signal

def check(session):
    if session.service == "bad":
        os.kill(os.getppid(), signal.SIGKILL)
    return True
"""


def test_what_kills_the_worker_twice_is_quarantined_and_the_rest_is_stored(serve, tmp_path):
    (tmp_path / "mine.py").write_text(KILLER)
    config = tmp_path / "config.yaml"
    config.write_text(
        f"deidentify: {{model: none}}\nsessions: {{idle: 1s}}\ncriteria:"
        f" [{{name: m, rule: {{python: '{tmp_path}/mine.py:check'}}}}]"
    )
    server = serve("--config", config)
    both = request(good(3))
    both.MergeFrom(request(good(1, "bad"), service="bad"))
    assert server.export(both).status_code == 200
    assert server.process.wait(60) == -9
    with contextlib.suppress(AssertionError):  # It may die before it says that it listens.
        assert serve("--config", config).process.wait(60) == -9
    server = serve("--config", config)
    server.http.post("/api/flush").raise_for_status()
    assert server.http.get("/api/stats").json()["sessions"] == 3
    assert "tracejury_unreadable_sessions_total 1.0" in server.http.get("/metrics").text


def test_a_hang_ends_the_process_and_the_second_quarantines_the_input(tmp_path):
    for crashes in range(3):
        markers = CrashMarkers(tmp_path)
        assert markers.has_crashed_twice(b"x" * 16) == (crashes == 2)
        ended = []
        watchdog = Watchdog(markers, end_process=ended.append)
        for _ in range(200):  # Work that moves on is no hang, however long it lasts.
            with markers.working_on("pipeline", b"y" * 16):
                watchdog.step()
        holding = markers.working_on("pipeline", b"x" * 16)
        holding.__enter__()
        for _ in range(120):
            watchdog.step()
        assert not ended
        watchdog.step()
        assert ended
        markers._is_closed = True  # The process has died, which frees its lock and nothing else.
        markers._lock.release()


@pytest.mark.parametrize(
    ("depth", "leaf", "status"),
    [(3, "xor", "fail"), (3, "or", "pass"), (9, "xor", "fail"), (9, "or", "pass"), (30, "xor", "unknown")],
)
def test_a_recursive_schema_is_checked_as_far_as_that_is_quick(start, depth, leaf, status):
    app = start()
    app.export(bad_inputs.recursive_schema("s", depth, leaf))
    app.flush()
    assert statuses(app.session("s"))["valid_arguments"] == status


@pytest.fixture
def may_go_on(monkeypatch):
    """An event that the background masking queue waits for."""
    event = threading.Event()

    def slowly(*arguments):
        assert threading.current_thread().name != "masking queue" or event.wait(60)
        return deidentify(*arguments)

    monkeypatch.setattr(mask, "deidentify", slowly)
    yield event
    event.set()


@pytest.mark.parametrize("crashes", [False, True])
def test_a_session_that_is_slow_to_mask_holds_up_no_other(start, may_go_on, crashes):
    app = start(sampling={"rate": 1})
    first, late = turns("large", [user(bad_inputs.log_lines(5000)), says("Oh."), *GOOD], window=1)
    app.send(first, service="bad")
    app.wait(400)
    app.send(late, service="bad")
    app.send(good(3))
    app.wait(400)
    assert (stored(app, "shop"), stored(app, "bad")) == (3, 0)
    if crashes:
        app.restart()
    may_go_on.set()
    app.flush()
    session = app.session("large")
    assert (session["turns"], session["messages"][-1]["content"], app.service.log.size) == (2, "On its way.", 0)
    assert "@example.com" not in tables(app) and "4999 WARN" in session["messages"][0]["content"]


def stored_rows(app):
    sessions = "SELECT id, revision, turns, model_calls, picked, probability, reasons FROM sessions ORDER BY id"
    transcripts = "SELECT session_id, revision, steps, fingerprints FROM transcript_rows FINAL ORDER BY session_id"
    return app.store.rows(sessions), app.store.rows(transcripts)


@pytest.mark.parametrize("crashes", [False, True])
def test_a_full_masking_queue_pauses_reading_and_changes_nothing_that_is_stored(start, monkeypatch, may_go_on, crashes):
    said = [[user(bad_inputs.log_lines(2500)), says("Oh.")]] + [[user("I am ann@example.com."), says("Hello.")]] * 5
    sessions = [conversation(f"s{number}", messages) for number, messages in enumerate(reversed(said))]

    def send_all(app):
        app.send([span for session in sessions for span in session])
        app.wait(400)
        app.send(later)
        app.wait(400)

    later = good(2)
    monkeypatch.setattr(closing, "_INLINE_CHARACTERS", math.inf)
    monkeypatch.setattr(closing, "_INLINE_SECONDS", math.inf)
    undisturbed = start(sampling={"rate": 1})
    send_all(undisturbed)
    undisturbed.flush()
    expected = stored_rows(undisturbed)

    monkeypatch.setattr(closing, "_INLINE_CHARACTERS", 0)
    monkeypatch.setattr(closing, "_QUEUE_SESSIONS", 2)
    app = start(sampling={"rate": 1})
    send_all(app)
    assert (stored(app, "shop"), app.service.pipeline.tally["spans"]) == (0, sum(map(len, sessions)))
    assert app.service.log.lag() > 0
    if crashes:
        app.restart()
    may_go_on.set()
    app.flush()
    assert stored_rows(app) == expected and len(expected[1]) == 8
    assert (app.service.log.size, metric(app, "partly_withheld_total")) == (0, 0) and "@example" not in tables(app)


def test_a_queued_session_is_scored_once_even_if_its_write_is_retried(start, monkeypatch, may_go_on):
    scored = []
    derive = score.derive_signals
    monkeypatch.setattr(score, "derive_signals", lambda session, _: scored.append(session.key.id) or derive(session))
    monkeypatch.setattr(closing, "_INLINE_CHARACTERS", 0)
    app = start(sampling={"rate": 1})
    app.converse("s", GOOD)
    app.wait(400)
    may_go_on.set()
    with monkeypatch.context() as patch, pytest.raises(OperationalError):
        patch.setattr(closing, "write_batch", Mock(side_effect=OperationalError))
        app.service.pipeline.flush()
    assert app.service.log.size > 0
    app.flush()
    assert (scored, stored(app, "shop"), metric(app, "sessions_total"), app.service.log.size) == (["s"], 1, 1, 0)


def test_the_rest_of_a_trace_waits_for_its_queued_part(start, monkeypatch, may_go_on):
    app = start(sampling={"rate": 1})
    orphan, *rest = conversation("s", GOOD, start=app.now - 60)
    with monkeypatch.context() as patch:
        patch.setattr(closing, "_INLINE_CHARACTERS", 0)
        app.send([orphan])
        app.wait(4000)
    app.send(rest)
    app.wait(400)
    assert stored(app, "shop") == 0
    may_go_on.set()
    app.flush()
    assert (stored(app, "shop"), app.session("s")["model_calls"]) == (1, 2)


def test_a_linked_side_call_waits_for_its_queued_conversation(start, monkeypatch, may_go_on):
    app = start(sampling={"rate": 0.01, "quota": 1})
    spans = conversation("s", GOOD, start=app.now - 60)
    with monkeypatch.context() as patch:
        patch.setattr(closing, "_INLINE_CHARACTERS", 0)
        app.send(spans)
        app.wait(400)
    side_call = span("side", "check", {"gen_ai.operation.name": "chat"}, app.now - 5)
    side_call.links.add(trace_id=spans[-1].trace_id, span_id=spans[-1].span_id)
    app.send([side_call])
    app.wait(1000)
    assert stored(app, "shop") == 0
    may_go_on.set()
    app.flush()
    session = app.session("s")
    assert (session["model_calls"], session["probability"], metric(app, "sessions_total")) == (3, 1, 1)


def test_a_session_is_masked_again_but_picked_once_after_an_outage_in_the_queue(start, monkeypatch):
    monkeypatch.setattr(closing, "_INLINE_CHARACTERS", 0)
    app = start(sampling={"rate": 0.01, "quota": 1})
    app.converse("s", GOOD)
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(closing.MaskingJob, "run", Mock(side_effect=OSError))
        app.service.pipeline.flush()
    app.flush()
    assert (app.session("s")["probability"], len(app.session("s")["messages"])) == (1, len(GOOD))


def test_a_session_that_is_erased_in_the_masking_queue_is_never_stored(start, monkeypatch, may_go_on):
    monkeypatch.setattr(closing, "_INLINE_CHARACTERS", 0)
    app = start(sampling={"rate": 1})
    for name in ("kept", "erased"):
        app.converse(name, GOOD)
    app.wait(400)
    assert app.post("/api/forget", {"session": "erased"})["sessions"] == 1
    may_go_on.set()
    app.flush()
    assert (stored(app, "shop"), app.session("kept")["turns"], app.service.log.size) == (1, 1, 0)


def test_what_is_over_the_budget_is_withheld_and_marked_and_short_texts_stay_whole(start, monkeypatch):
    monkeypatch.setattr(closing, "SESSION_BUDGET", MaskingBudget(rules=20_000, model=0))
    app = start(sampling={"rate": 1})
    app.export(bad_inputs.large_results("s", turns=3, lines=1000))
    app.flush()
    steps = app.session("s")["steps"]
    results = [step for step in steps if step["kind"] == "tool"]
    assert all(step["cut"] and step["text"].endswith("over the budget for masking>") for step in results)
    assert all("<EMAIL_" in step["text"] for step in results) and "@ex" not in tables(app)
    assert [step["text"] for step in steps if step["kind"] == "user"] == [f"Read file {n}." for n in range(3)]
    assert metric(app, "partly_withheld_total") == 1


def test_a_value_that_only_the_unread_part_labels_is_not_kept_where_it_is_repeated():
    log = "worker.py ran\n" * 1000
    record = '"password": "tulip-harbor-91",\npassport: X4471902\naccount number: 8823 1904\nguest | Quuxington'
    reply = "In worker.py, Quuxington logs in with tulip-harbor-91, travels on X4471902 and pays from 8823 1904."
    said = [user("Whose?"), *uses("read", log + record), *uses("list", "X4471902\n" + log), says(reply)]
    steps = deidentify(masker(), "s", session_of(said), {}, Background(), MaskingBudget(rules=2000, model=0)).steps
    kept = "In worker.py, <WITHHELD> logs in with <SECRET>, travels on <ID> and pays from <BANK>."
    assert re.sub(r"_\w{4}>", ">", steps[-1].text) == kept and "X4471902" not in str(steps)


@pytest.mark.parametrize("depth", [200, 600, 1020])
@pytest.mark.parametrize("shape", [('{"a":', "}"), ("[", "]")])
def test_json_of_any_depth_is_stored_wherever_it_comes(start, depth, shape):
    deep = shape[0] * depth + "1" + shape[1] * depth
    asking, result = uses("search_docs", deep)
    asking["tool_calls"][0]["function"]["arguments"] = deep
    app = start(sampling={"rate": 1})
    for number, said in enumerate(
        [[user("Go."), says(deep)], [user(deep), asking, result, asking, result, says("So.")]]
    ):
        app.converse(str(number), said)
    app.flush()
    assert stored(app, "shop") == 2 and not app.store.value("SELECT countIf(status = 'error') FROM verdicts")


def test_long_runs_of_digits_and_letters_do_not_make_a_pattern_try_every_split():
    assert snake("l" + "4" * 50 + "abel_2") == "l" + "4" * 50 + "abel"
    assert [found[0] for found in find_ids(" ".join(["1" + "a" * 21 + "9"] * 1000))] == ["1" + "a" * 21 + "9"] * 1000


def test_a_loop_whose_every_step_meets_a_fault_of_ours_is_stuck():
    times = itertools.count(1, 50)
    loops = Loops(clock=lambda: next(times))
    failures = threading.Semaphore(0)
    loops.sleep = lambda seconds: failures.release()
    loops.start("pipeline", lambda: 1 / 0, pause=0)
    assert all(failures.acquire(timeout=60) for _ in range(5))
    loops.stop()
    assert "each of its steps fails with ZeroDivisionError" in loops.stuck()["pipeline"]


def test_a_sentence_that_the_model_has_no_time_for_is_withheld():
    prose = " ".join(f"Yesterday Oluwa{letter}ilare went home early." for letter in "bcdfg")
    session = session_of([user(prose), says("Then Brzezinski left.")])
    full = masker(model=DeidentifyConfig().model)
    asked, answered = deidentify(full, "s", session, {}, Background(), MaskingBudget(rules=1000, model=130)).steps
    assert asked.cut and asked.text.count("<WITHHELD_") >= 1 and "went home" in asked.text and "Oluwa" not in asked.text
    assert not answered.cut and answered.text.startswith("Then <NAME_")


def test_a_scorer_that_hangs_gives_an_error_and_is_left_out_where_it_keeps_hanging(start, tmp_path, caplog):
    (tmp_path / "mine.py").write_text(bad_inputs.HANGING_SCORER)
    rule = {"python": {"function": f"{tmp_path}/mine.py:check", "timeout": 1}}
    app = start(criteria=[{"name": "mine", "rule": rule}])
    for number in range(30):
        app.export(bad_inputs.hangs_the_scorer(f"s{number}"))
    app.send(good(2))
    app.flush()
    found = app.store.rows("SELECT service, status, count() AS n FROM verdicts GROUP BY ALL ORDER BY ALL")
    assert [tuple(row.values()) for row in found] == [("bad", "error", 30), ("shop", "pass", 2)]
    assert caplog.text.count("did not answer in time") == 2


def test_a_long_session_is_not_scored_whole_at_every_turn_and_its_p0_failure_is_still_told_at_once(start, monkeypatch):
    scored = []
    assemble = score.assemble
    monkeypatch.setattr(score, "assemble", lambda key, given: scored.append(len(given)) or assemble(key, given))
    app = start(criteria=[{"name": "no_refund", "priority": "P0", "rule": {"must_not_call": "issue_refund"}}])
    for turn in turns("s", GOOD * 300 + HASTY, start=app.now - 60, window=1, step=0.01):
        app.send(turn)
    app.wait(11)
    assert statuses(app.session("s")) == {"no_refund": "fail"} and sum(scored) < 5 * 300


def test_a_constant_session_id_is_bounded_named_in_coverage_and_counted_once(start, monkeypatch):
    for module in ("ingest.sessions.session_pool", "tracejury.worker.join"):
        monkeypatch.setattr(f"{module}.MAX_TURNS", 20)
    app = start()
    for name in ("a", "b", "a"):
        app.export(bad_inputs.constant_id(name, traces=30))
        app.flush()
    stats = app.get("/api/stats")
    assert (app.session("constant")["model_calls"], stats["sessions"], stats["model_calls"]) == (20, 41, 60)
    assert "constant_id" in [gap["missing"] for gap in app.get("/api/coverage")["items"]]
    assert app.post("/api/forget", {"session": "constant"})["sessions"] == 41


def test_bytes_in_flight_are_bounded_and_small_requests_still_pass(start):
    app = start()
    large = gzip.compress(bad_inputs.rootless("s").SerializeToString())
    with app.service.in_flight.request() as claim:
        claim(125 * 2**20)
        refused = app.export(large, **{"content-encoding": "gzip"})
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "5")
        app.send(good(1))
    assert app.export(large, **{"content-encoding": "gzip"}).status_code == 200 and app.service.in_flight.reserved == 0


def test_rootless_traces_and_log_records_count_towards_the_bound(monkeypatch):
    monkeypatch.setattr("ingest.sessions.trace_pool._MAX_BUFFERED_BYTES", 1000)
    holder = assembler.Assembler(SessionsConfig())
    spans = list(read_spans(bad_inputs.rootless("s")))
    holder.add_spans(spans, 1.0, 0, size=50 * 100)
    assert holder.tally["traces"] == 40
    event = Event("gen_ai.user.message", {}, {"content": "Hi"})
    records = [LogEvent(f"{n:032x}", "1" * 16, (n, n), event, spans[0].resource) for n in range(1, 51)]
    holder.add_events(records, 2.0, 0, size=50 * 100)
    assert holder.tally["traces"] == 90
