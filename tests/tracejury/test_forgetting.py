"""One `forget` erases its subject everywhere, and touches nobody else."""

import errno
import gc
import re
from urllib.parse import unquote

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from tests.support import content_of
from tests.support.harness import tables
from tests.support.parts import Proxy
from tests.support.servers import cli, verdict
from tests.support.traffic import GOOD, TWO_TURNS, attributes, conversation, request, says, span, turns, user
from tracejury.common.errors import UserError
from tracejury.runtime.forgetting import Subject, forget
from tracejury.store.erasure import finish_recent_erasures, mark
from tracejury.store.search import stored_id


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


def test_no_given_id_enters_the_text_of_a_query(start, clickhouse, request):
    if not hasattr(clickhouse, "port"):
        pytest.skip("it listens in front of the test's own server")
    proxy = Proxy(clickhouse.port)
    request.addfinalizer(proxy.__exit__)
    app = start(store=clickhouse.config(proxy.url))
    like_a_stored_id = "0123456789abcdef" * 2
    for name in ("chat-of-ann", like_a_stored_id):
        app.converse(name, [user("A giraffe's neck"), says("Yes.")], root={"user.id": "ann@example.com"})
    app.flush()
    proxy.sent.clear()
    stored = app.session("chat-of-ann")
    assert app.session(like_a_stored_id)["id"] != stored["id"] == app.session(stored["id"])["id"]
    found = {"ann@example.com": 2, stored["user_id"]: 2, "chat-of-ann": 1, "giraffe's": 2, "nobody@example.com": 0}
    assert {words: len(app.get("/api/sessions", q=words)["items"]) for words in found} == found
    assert app.post("/api/forget", {"session": like_a_stored_id})["sessions"] == 1
    assert app.post("/api/forget", {"user": "ann@example.com"})["sessions"] == 1
    # A server logs all but external data, which comes as files.
    queries = unquote(re.sub(r"(?s)filename=.*?\r\n--", "", proxy.sent.decode(errors="replace")))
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


def guardrail(name, trace, start, more, **place):
    """Every conversation's guardrail has the same id, unless `more` gives another."""
    values = {
        "gen_ai.operation.name": "chat",
        "gen_ai.conversation.id": "guard",
        "gen_ai.input.messages": [{"role": "system", "content": "Classify the message."}, user(f"Where is my {name}?")],
        "gen_ai.output.messages": [says("safe")],
    }
    return span(trace, "guard", values | more, start, 0.1, **place)


def linked_guardrail(name, start, root):
    check = guardrail(name, (root.trace_id, "apart"), start, {"gen_ai.conversation.id": None})
    check.links.add(trace_id=root.trace_id, span_id=root.span_id)
    return check


def guarded_turn(name, start, named=True):
    """Its spans are the guardrail's call, the main call and the root."""
    who = {"user.id": f"u-{name}"} if named else {}
    (spans,) = turns(name, [user(f"Where is my {name}?"), says("It is on its way to you.")], start=start, root=who)
    return [guardrail(name, (name, 0), start, who, parent="root"), *spans]


@pytest.mark.parametrize(
    ("who", "arrived"), [({"session": "okapi"}, 3), *(({"user": "u-okapi"}, arrived) for arrived in (1, 2, 3))]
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


def sessions_and_calls(app):
    return app.store.column("SELECT model_calls FROM sessions ORDER BY model_calls")


@pytest.mark.parametrize("arrived", [1, 2])
def test_an_anonymous_turn_under_a_guardrails_id_is_not_taken_along(start, arrived):
    app = start()
    mine = guarded_turn("okapi", app.now - 60)
    anonymous = guarded_turn("tapir", app.now - 60, named=False)
    app.send(mine[:arrived] + anonymous[:2])
    app.post("/api/forget", {"user": "u-okapi"})
    assert on_disk(app.folder, "okapi", "tapir") == ["tapir"]
    app.send(mine[arrived:] + anonymous[2:])
    app.flush()
    assert sessions_and_calls(app) == [2]


def test_a_stored_session_under_a_guardrails_id_takes_no_other_users_turn_along(start):
    app = start()
    app.send(guarded_turn("okapi", app.now - 60)[:1])
    app.flush()
    other = guarded_turn("tapir", app.now - 30)
    app.send(other[:2])
    assert app.post("/api/forget", {"user": "u-okapi"})["sessions"] == 1
    app.send(other[2:])
    app.flush()
    assert sessions_and_calls(app) == [2] and "okapi" not in tables(app)


def test_the_rest_of_an_erased_trace_takes_its_conversation_along(start):
    app = start()
    earlier, later = turns("okapi", [*GOOD, user("Where is my okapi?"), says("Here.")], start=app.now - 60)
    app.send(earlier)
    app.flush()
    app.send([guardrail("okapi", ("okapi", len(GOOD)), app.now - 5, {"user.id": "u-okapi"}, parent="root")])
    app.post("/api/forget", {"user": "u-okapi"})
    app.restart()
    app.send(later)
    app.flush()
    assert sessions_and_calls(app) == [] and "okapi" not in tables(app)


@pytest.mark.parametrize("waited", [0, 20], ids=["in traces", "in sessions"])
@pytest.mark.parametrize("who", [{"user": "u-okapi"}, {"session": "okapi"}])
def test_a_guardrail_in_a_trace_of_its_own_goes_with_the_conversation_that_it_links_to(start, who, waited):
    app = start()
    for name in ("okapi", "tapir"):
        _, *spans = guarded_turn(name, app.now - 60)
        app.send([linked_guardrail(name, app.now - 60, spans[-1]), *spans])
    app.wait(waited)
    app.post("/api/forget", who)
    assert on_disk(app.folder, "okapi", "tapir") == ["tapir"]
    app.flush()
    assert sessions_and_calls(app) == [2] and "okapi" not in tables(app)


@pytest.mark.parametrize(
    ("answer", "place"),
    [("safe", {}), ("It is on its way to you.", {"parent": "root"})],
    ids=["one that looks like a guardrail's", "one whose root never comes"],
)
def test_a_first_turn_of_one_call_takes_its_comment_along(start, answer, place):
    app = start()
    values = {
        "gen_ai.operation.name": "chat",
        "gen_ai.conversation.id": "mine",
        "user.id": "u1",
        "gen_ai.input.messages": [user("Where is my giraffe?")],
        "gen_ai.output.messages": [says(answer)],
    }
    app.send([span(("mine", 0), "call", values, app.now - 5, 1, **place)])
    app.post("/api/signals", comment("mine", "okapi"))
    app.post("/api/forget", {"user": "u1"})
    assert on_disk(app.folder, "giraffe", "okapi") == []


def test_a_guardrail_whose_words_are_in_a_log_record_goes_with_its_conversation(start):
    app = start()
    _, *spans = guarded_turn("okapi", app.now - 60)
    check = linked_guardrail("okapi", app.now - 60, spans[-1])
    content = [item for item in check.attributes if item.key.endswith(".messages")]
    logs = ExportLogsServiceRequest()
    group = logs.resource_logs.add(resource=request([]).resource_spans[0].resource)
    group.scope_logs.add().log_records.add(
        trace_id=check.trace_id,
        span_id=check.span_id,
        event_name="gen_ai.client.inference.operation.details",
        attributes=content,
    )
    for item in content:
        check.attributes.remove(item)
    app.send([check, *spans])
    app.export(logs, "/v1/logs")
    app.post("/api/forget", {"user": "u-okapi"})
    assert on_disk(app.folder, "okapi") == []


def test_an_erasure_leaves_other_open_traces_as_they_were(start):
    """A call that lost attributes may take them from its parent, but not once it turns out to have a sibling."""

    def messages_of(name, erase):
        values = {"openinference.span.kind": "LLM", "session.id": name}
        said = {"llm.input_messages.0.message.role": "user", "llm.input_messages.0.message.content": "Hello."}
        damaged = span(name, "first", values | said, app.now - 9, parent="step")
        damaged.dropped_attributes_count = 1
        step = span(name, "step", {"input.value": {"messages": [user("Of the whole step.")]}}, app.now - 9, 5)
        app.send([damaged, step])
        if erase:
            app.post("/api/forget", {"user": "somebody else"})
        app.send([span(name, "second", values | said, app.now - 7, parent="step")])
        app.flush()
        return app.session(name)["messages"]

    app = start(sampling={"rate": 1})
    assert messages_of("beside an erasure", erase=True) == messages_of("undisturbed", erase=False) != []


@pytest.mark.parametrize("guardrails_id", [None, "guard", "tapir"])
def test_anothers_turn_that_begins_with_the_same_words_is_not_taken_along(start, guardrails_id):
    app = start()
    earlier, later = turns("tapir", [*GOOD, user("Where is my okapi?"), says("Here.")], start=app.now - 65)
    app.send(earlier)
    app.flush()
    app.send(guarded_turn("okapi", app.now - 60)[1:])
    ids = {"gen_ai.conversation.id": guardrails_id}
    app.send([guardrail("okapi", ("tapir", len(GOOD)), app.now - 61, ids, parent="root")])
    assert app.post("/api/forget", {"user": "u-okapi"})["sessions"] == 1
    app.send(later)
    app.flush()
    assert sessions_and_calls(app) == [4]


@pytest.mark.parametrize("waited", [0, 20], ids=["in traces", "in sessions"])
@pytest.mark.parametrize("has_its_id", [False, True])
def test_guardrails_of_others_who_said_the_same_are_not_taken_along(start, has_its_id, waited):
    app = start()
    for number, name in enumerate("abcde"):
        began = app.now - 60 + 5 * number
        said = [user("Where is my order?"), says("It is on its way to you.")]
        spans = conversation(name, said, start=began + 0.2, root={"user.id": name})
        named = guardrail("order", (name, "apart"), began, {"gen_ai.conversation.id": name})
        app.send([named if has_its_id else linked_guardrail("order", began, spans[-1]), *spans])
    app.wait(waited)
    assert app.post("/api/forget", {"user": "c"})["sessions"] == 1
    app.flush()
    assert sessions_and_calls(app) == [2, 2, 2, 2]


@pytest.mark.parametrize("when", ["stored before", "comes after"])
def test_a_linked_guardrail_is_erased_though_it_never_met_its_conversation(start, when):
    app = start(sampling={"rate": 1})
    _, *spans = guarded_turn("okapi", app.now - 60)
    check = linked_guardrail("okapi", app.now - 60, spans[-1])
    if when == "stored before":
        app.send([check])
        app.flush()
    app.send(spans)
    app.post("/api/forget", {"session": "okapi"})
    if when == "comes after":
        app.send([check])
        app.flush()
    assert sessions_and_calls(app) == [] and "okapi" not in tables(app)


def with_a_sub_agent(app, name, **root):
    front = conversation(name, [user(f"My {name} claim"), says("I asked billing.")], start=app.now - 60, root=root)
    sub = conversation(f"a2a-{name}", [user(f"The {name} claim"), says("It is appealed.")], start=app.now - 59)
    for item in sub:
        item.trace_id = front[-1].trace_id
        item.parent_span_id = item.parent_span_id or front[-1].span_id
    return front, sub


@pytest.mark.parametrize("who", [{"user": "u1"}, {"session": "giraffe"}])
@pytest.mark.parametrize("sub_agent_is", ["stored", "open", "late"])
def test_forget_follows_the_trace_to_a_sub_agent(start, who, sub_agent_is):
    app = start(sampling={"rate": 1})
    front, sub = with_a_sub_agent(app, "giraffe", **{"user.id": "u1"})
    for service, spans in zip(("front", "billing"), with_a_sub_agent(app, "okapi", **{"user.id": "u2"}), strict=True):
        app.send(spans, service=service)
    app.send(front, service="front")
    if sub_agent_is == "stored":
        app.send(sub, service="billing")
    app.flush()
    if sub_agent_is == "open":
        app.send(sub, service="billing")

    app.post("/api/forget", who)
    assert not on_disk(app.folder, "giraffe")
    app.send(sub, service="billing")
    app.flush()
    assert app.get("/api/stats")["sessions"] == 2 and "giraffe" not in tables(app) and "okapi" in tables(app)


@pytest.mark.parametrize("names_users", [True, False])
@pytest.mark.parametrize("is_stored", [True, False])
def test_forget_leaves_the_other_conversations_of_a_batch_job(start, names_users, is_stored):
    app = start(sampling={"rate": 1})
    spans = []
    for name in ("giraffe", "okapi"):
        root = {"user.id": f"user-{len(name)}"} if names_users else {}
        spans += conversation(name, [user(f"My {name} claim"), says("Done.")], start=app.now - 60, root=root)
    for item in spans:
        item.trace_id = spans[0].trace_id
    app.send(spans)
    if is_stored:
        app.flush()

    app.post("/api/forget", {"session": "giraffe"})
    assert not on_disk(app.folder, "giraffe")
    app.restart()
    app.flush()
    assert [name for name in ("giraffe", "okapi") if name in tables(app)] == ["okapi"]


@pytest.mark.parametrize("state", ["open trace", "open session", "stored", "sent again"])
@pytest.mark.parametrize("of_the_job", [{}, {"gen_ai.operation.name": "invoke_agent", "session.id": "night"}])
def test_forget_finds_each_user_of_a_batch_job_that_is_one_session(start, state, of_the_job):
    app = start(sampling={"rate": 1})
    job = span("job", "nightly", {"user.id": "scheduler"} | of_the_job, app.now - 61, 60)
    spans = []
    for name in ("giraffe", "okapi"):
        root = {"user.id": f"user-{len(name)}", "gen_ai.conversation.id": None}
        spans += conversation(name, [user(f"My {name} claim"), says("Done.")], start=app.now - 60, root=root)
    for item in spans:
        item.trace_id = job.trace_id
        item.parent_span_id = item.parent_span_id or job.span_id
    if state != "sent again":
        app.send(spans if state == "open trace" else [*spans, job])
    if state == "stored":
        app.flush()
        assert "okapi" in tables(app)

    app.post("/api/forget", {"user": "user-5"})
    assert not on_disk(app.folder, "okapi")
    app.send([*spans, job])
    app.flush()
    assert app.get("/api/stats")["sessions"] == 0 and "okapi" not in tables(app)


def test_a_second_id_inside_a_run_does_not_stop_forget_from_following_its_trace(start):
    app = start(sampling={"rate": 1})
    front, sub = with_a_sub_agent(app, "giraffe", **{"user.id": "u1"})
    front[0].attributes.extend(attributes({"user.id": "inner-u1"}))
    for service, spans in (("front", front), ("billing", sub)):
        app.send(spans, service=service)
        app.flush()
    assert app.post("/api/forget", {"user": "u1"})["sessions"] == 2 and "giraffe" not in tables(app)


def test_a_resent_span_with_a_second_user_id_loses_nothing(start):
    app = start()
    call, root = conversation("s", [user("Hi"), says("Hello")], start=app.now - 60, root={"user.id": "u1"})
    call.attributes.extend(attributes({"user.id": "inner-u1"}))
    app.send([call, root])
    app.wait(20)
    app.send([call])
    app.flush()
    assert app.session("s")["turns"] == 1


def test_a_changed_or_lost_hashing_key_is_refused(start):
    app = start()
    app.converse("s", GOOD)
    app.flush()
    key = (app.folder / "key").read_text()
    with pytest.raises(UserError, match="another hashing key"):
        app.restart(deidentify={"model": "none", "key": "k" * 40})
    (app.folder / "key").unlink()
    with pytest.raises(UserError, match="another hashing key"):
        app.restart(deidentify={"model": "none"})
    app.restart(deidentify={"model": "none", "key": key})
    assert app.session("s")["turns"] == 1


def test_expired_text_leaves_the_disk_within_the_hour(start, scripted):
    scripted.answer = lambda _: verdict("pass")
    app = start(sampling={"rate": 1}, retention={"text": "1d"}, judge={"base_url": scripted.url, "model": "m"})
    for name in ("giraffe", "okapi"):
        app.converse(name, [user(f"Where is my {name}?"), says("On its way.")])
        app.post("/api/signals", {"service": "shop", "session_id": name, "name": "thumbs", "value": 0, "comment": name})
        app.flush()
        app.service.expire_text()
        app.now += 45000
    assert tables(app).count("giraffe") >= 3

    app.service.expire_text()
    assert "giraffe" not in tables(app) and tables(app).count("okapi") >= 3
    assert app.get("/api/stats")["sessions"] == 2


def test_forget_spares_guests_and_later_conversations_of_a_batch_job(start):
    app = start(sampling={"rate": 1})

    def send(name, **root):
        spans = conversation(name, [user(f"My {name} claim"), says("Done.")], start=app.now - 60, root=root)
        for item in spans:
            item.trace_id = b"the batch job's "
        app.send(spans)
        app.flush()

    send("giraffe")
    app.post("/api/forget", {"session": "giraffe"})
    send("okapi", **{"user.id": "u1"})
    send("tapir")
    app.post("/api/forget", {"user": "u1"})
    assert [name for name in ("giraffe", "okapi", "tapir") if name in tables(app)] == ["tapir"]


@pytest.mark.parametrize("is_shared", [True, False])
def test_forget_takes_a_sub_agent_that_is_shared_or_has_a_user_id_of_its_own_and_no_more(start, is_shared):
    app = start(sampling={"rate": 1})
    for name, who in (("giraffe", "u1"), ("okapi", "u2")):
        front, _ = with_a_sub_agent(app, name, **{"user.id": who})
        root = {"gen_ai.conversation.id": "worker", "user.id": who} if is_shared else {"user.id": f"a2a-{who}"}
        sub = conversation(f"sub-{name}", [user(f"The {name} claim"), says("Yes.")], start=app.now - 59, root=root)
        for item in sub:
            item.trace_id = front[-1].trace_id
        for service, spans in (("front", front), ("billing", sub)):
            app.send(spans, service=service)
            app.flush()
    app.post("/api/forget", {"user": "u1"})
    assert "giraffe" not in tables(app) and app.session("okapi")["messages"]
