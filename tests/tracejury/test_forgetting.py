"""One `forget` erases its subject everywhere, and touches nobody else."""

import errno
import gc

import pytest

from tests.support import content_of
from tests.support.harness import tables
from tests.support.servers import cli, verdict
from tests.support.traffic import GOOD, TWO_TURNS, conversation, request, says, span, turns, user
from tracejury.runtime.forgetting import Subject, forget
from tracejury.store.erasure import finish_recent_erasures, mark
from tracejury.store.given_ids import stored_id


@pytest.mark.parametrize("who", [{"user": "u1"}, {"session": "mine"}])
def test_forget_erases_and_holds_against_a_replay(start, who):
    app = start()
    mine = conversation("mine", [user("giraffe"), *TWO_TURNS[1:]], start=app.now - 60, root={"user.id": "u1"})
    signal = {"service": "shop", "session_id": "mine", "name": "thumbs", "value": 0, "comment": "okapi"}
    app.converse("other", GOOD, root={"user.id": "u2"})
    app.send(mine)
    app.post("/api/signals", signal)
    answer = app.post("/api/forget", who)
    assert answer["sessions"] == 1 and answer["cannot_reach"] and not on_disk(app.folder, "giraffe", "okapi")
    app.restart()
    for again in (mine, mine[:1]):
        app.send(again)
        app.post("/api/signals", signal)
        app.flush()
        assert app.get("/api/stats")["sessions"] == 1 and "giraffe" not in tables(app) and "okapi" not in tables(app)
    app.now += 3600
    app.converse("a later visit", GOOD, root={"user.id": "u1"})
    app.flush()
    assert app.get("/api/stats")["sessions"] == 2


def test_no_cache_keeps_the_words_of_someone_forgotten(start):
    def holders():
        """The word is written backwards, so that this file's own constants do not hold it."""
        word = "xolvuq"[::-1]
        gc.collect()
        reached = [*gc.get_objects()]
        # The collector does not list tuples and dicts of plain strings, so those are followed by hand.
        for _ in range(3):
            reached = [item for item in gc.get_referents(*reached) if not gc.is_tracked(item)]
            yield from (item for item in reached if isinstance(item, str) and word in item and item is not word)

    app = start(sampling={"rate": 1})
    said = "xolvuq"[::-1] + " note: hello there"
    app.converse("mine", [{"role": "system", "content": said}, user(said), says("Hi.")], root={"user.id": "u1"})
    del said
    app.flush()
    assert any(holders())
    app.post("/api/forget", {"user": "u1"})
    assert not list(holders())


def test_the_forget_command(serve):
    server = serve()
    server.export(request(conversation("s", GOOD)))
    result = cli("forget", "--session", "s", "--url", server.url)
    assert "Sessions erased: 1" in result.stdout and "cannot reach" in result.stdout


@pytest.mark.parametrize("closed_between", [False, True])
def test_a_user_who_logs_in_half_way_is_forgotten(start, closed_between):
    app = start()
    for turn, name in enumerate(("cookie-1", "u-123456")):
        app.send(turns("s", GOOD + GOOD, root={"user.id": name})[turn])
        if closed_between:
            app.flush()
    assert app.post("/api/forget", {"user": "u-123456"})["sessions"] == 1


def on_disk(folder, *words):
    files = [file for file in folder.rglob("*") if file.is_file()]
    return [word for word in words if any(word.encode() in content_of(file) for file in files)]


def comment(session_id, text):
    return {"service": "shop", "session_id": session_id, "name": "thumbs", "value": 0, "comment": text}


@pytest.mark.parametrize("padding", [0, 100_000], ids=["plain", "compressed"])
def test_other_sessions_stay_open_and_survive_a_crash_in_the_rewritten_log(start, padding):
    app = start(sampling={"rate": 1})
    theirs = turns("other", TWO_TURNS, start=app.now - 60, root={"note": " " * padding})
    mine = turns(
        "mine", [user("giraffe"), says("Yes."), user("tapir"), says("No.")], start=app.now - 60, root={"user.id": "u1"}
    )
    app.send(theirs[0] + mine[0])
    app.post("/api/signals", [comment("mine", "okapi"), comment("other", "zebra")])
    app.wait(20)
    app.send(mine[1])  # This trace is still open.
    assert on_disk(app.folder, "giraffe") == ["giraffe"]
    assert app.post("/api/forget", {"user": "u1"})["sessions"] == 1
    assert on_disk(app.folder, "giraffe", "tapir", "okapi", "zebra") == ["zebra"]
    assert (app.get("/api/stats")["sessions"], app.service.pipeline.open_sessions) == (0, 1)
    app.restart()
    app.send(theirs[1])
    app.flush()
    other = app.session("other")
    assert (other["turns"], other["revision"], other["signals"]["thumbs"]["comment"]) == (2, 1, "zebra")
    assert app.get("/api/stats")["sessions"] == 1 and app.service.log.lost == 0


def test_no_file_of_the_store_keeps_the_text(start, engine):
    app = start(sampling={"rate": 1})
    for name, text in (("mine", "qzxwvjkgiraffe"), ("other", "kjvwxzqzebra")):
        app.converse(name, GOOD)
        app.post("/api/signals", comment(name, text))
        app.flush()
    assert on_disk(engine[0], "qzxwvjkgiraffe")
    app.post("/api/forget", {"session": "mine"})
    assert on_disk(engine[0], "qzxwvjkgiraffe", "kjvwxzqzebra") == ["kjvwxzqzebra"]


def test_it_says_done_only_when_it_is_and_a_second_try_finishes(start, monkeypatch):
    app = start()
    app.converse("mine", [user("giraffe"), says("Yes.")], root={"user.id": "u1"})

    def disk_is_full(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("ingest.log.embedded.replace_file", disk_is_full)
        assert app.http.post("/api/forget", json={"user": "u1"}).status_code == 503
    assert app.post("/api/forget", {"user": "u1"})["sessions"] == 1
    assert not on_disk(app.folder, "giraffe")


@pytest.mark.parametrize("table", ["place_rows", "transcript_rows", "session_rows", "signal_rows", "judgement_rows"])
@pytest.mark.parametrize("who", [("user", "u1"), ("session", "mine")])
def test_an_erasure_by_another_process_just_before_any_insert_leaves_nothing(start, scripted, monkeypatch, table, who):
    scripted.answer = lambda request: verdict("fail", "A giraffe.")
    judged = {"name": "fine", "judge": {"rubric": "It is fine."}}
    app = start(judge={"base_url": scripted.url, "model": "m"}, criteria=[judged])
    insert = app.store.insert
    raced = []

    def insert_after_an_erasure(into, rows):
        if into == table and rows and not raced:
            raced.append(into)
            subject = Subject(who[0], stored_id(app.store, app.service.hasher, *who))
            forget(subject, app.store, app.service.hasher, None, app.now)
        insert(into, rows)

    monkeypatch.setattr(app.store, "insert", insert_after_an_erasure)
    monkeypatch.setattr("tracejury.runtime.forgetting.wait_for_replaced_files", lambda store: None)
    app.converse("mine", [user("giraffe"), says("Yes.")], root={"user.id": "u1"})
    app.post("/api/signals", comment("mine", "okapi"))
    app.flush()
    left = [
        name
        for name in ("session", "transcript", "signal", "judgement", "place")
        if app.store.rows(f"SELECT 1 FROM {name}_rows")
    ]
    assert raced and left == []


def test_an_erasure_that_died_after_its_mark_is_finished(start):
    app = start()
    app.converse("mine", [user("giraffe"), says("Yes.")], root={"user.id": "u1"})
    app.flush()
    mark(app.store, [app.service.hasher.user_id("u1")], app.now, app.now)
    app.now += 3600
    app.converse("a later visit", GOOD, root={"user.id": "u1"})
    app.flush()
    finish_recent_erasures(app.store, app.service.hasher, app.now)
    assert "giraffe" not in tables(app) and app.get("/api/stats")["sessions"] == 1


def test_no_given_id_enters_the_text_of_a_query(start, clickhouse):
    if not hasattr(clickhouse, "query_log"):
        pytest.skip("it reads the log of the test's own server")
    app = start(store=clickhouse.config())
    like_a_stored_id = "0123456789abcdef" * 2
    for name in ("chat-of-ann", like_a_stored_id):
        app.converse(name, [user("A giraffe's neck"), says("Yes.")], root={"user.id": "ann@example.com"})
    app.flush()
    stored = app.session("chat-of-ann")
    assert app.session(like_a_stored_id)["id"] != stored["id"] == app.session(stored["id"])["id"]
    found = {"ann@example.com": 2, stored["user_id"]: 2, "chat-of-ann": 1, "giraffe's": 2, "nobody@example.com": 0}
    assert {words: len(app.get("/api/sessions", q=words)["items"]) for words in found} == found
    assert app.post("/api/forget", {"session": like_a_stored_id})["sessions"] == 1
    assert app.post("/api/forget", {"user": "ann@example.com"})["sessions"] == 1
    queries = clickhouse.query_log.read_text()
    assert stored["id"] in queries
    assert [words for words in ("@example.com", "chat-of-ann", like_a_stored_id, "giraffe") if words in queries] == []


@pytest.mark.parametrize("is_stored", [False, True])
def test_another_services_session_with_the_same_id_is_not_theirs(start, is_stored):
    app = start()
    for service, name in (("shop", "ann"), ("billing", "bob")):
        spans = [
            item
            for turn in turns(service, GOOD, root={"gen_ai.conversation.id": "1001", "user.id": name})
            for item in turn
        ]
        app.send(spans, service=service)
        app.post("/api/signals", comment("1001", f"from {service}") | {"service": service})
    if is_stored:
        app.flush()
    assert app.post("/api/forget", {"user": "ann"})["sessions"] == 1
    app.send(conversation("other", GOOD, root={"gen_ai.conversation.id": "1001"}), service="third")
    app.flush()
    assert sorted(app.store.column("SELECT service FROM sessions")) == ["billing", "third"]
    assert "from billing" in tables(app) and "from shop" not in tables(app)


def test_a_turn_under_way_is_erased_once_its_root_names_it(start):
    app = start()
    first, second = turns("s", [user("giraffe"), *TWO_TURNS[1:]], start=app.now - 60)
    app.send(first, resource={"user.id": "hal@example.com"})
    app.send(second[:-1])
    app.post("/api/forget", {"user": "hal@example.com"})
    assert not on_disk(app.folder, "hal@example.com")
    app.flush()
    app.send(second[-1:])
    app.flush()
    assert app.get("/api/stats")["sessions"] == 0 and "giraffe" not in tables(app)


def guarded_turn(name, start):
    """A guardrail's call comes first, under an id that every conversation's guardrail has."""
    question = user(f"Where is my {name}?")
    (spans,) = turns(name, [question, says("It is on its way to you.")], start=start, root={"user.id": f"u-{name}"})
    values = {
        "gen_ai.operation.name": "chat",
        "gen_ai.conversation.id": "guard",
        "user.id": f"u-{name}",
        "gen_ai.input.messages": [{"role": "system", "content": "Classify the message."}, question],
        "gen_ai.output.messages": [says("safe")],
    }
    return [span((name, 0), "guard", values, start, 0.1, parent="root"), *spans]


@pytest.mark.parametrize(
    ("who", "arrived"), [({"user": "u-okapi"}, 3), ({"session": "okapi"}, 3), ({"user": "u-okapi"}, 1)]
)
def test_a_guardrails_id_on_open_traces_neither_hides_the_subject_nor_takes_others_along(start, who, arrived):
    app = start()
    traces = [guarded_turn(name, app.now - 60) for name in ("okapi", "tapir")]
    app.send([item for trace in traces for item in trace[:arrived]])
    app.post("/api/forget", who)
    assert on_disk(app.folder, "okapi", "tapir") == ["tapir"]
    app.send([item for trace in traces for item in trace[arrived:]])
    app.flush()
    assert app.get("/api/stats")["sessions"] == 1 and app.session("tapir")["model_calls"] == 2


@pytest.mark.parametrize(("earlier_user", "left"), [({}, []), ({"user.id": "u-tapir"}, ["giraffe"])])
def test_a_user_named_only_by_a_guardrail_takes_its_conversation_along_unless_that_is_anothers(
    start, earlier_user, left
):
    app = start()
    (earlier,) = turns("guard", [user("giraffe"), says("Yes.")], start=app.now - 90, root=earlier_user)
    app.send(earlier)
    app.wait(20)
    app.send(guarded_turn("okapi", app.now - 5)[:1])
    app.post("/api/forget", {"user": "u-okapi"})
    assert on_disk(app.folder, "giraffe", "okapi") == left
    app.flush()
    assert app.get("/api/stats")["sessions"] == len(left)
