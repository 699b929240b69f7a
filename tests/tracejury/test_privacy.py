import json
import logging
import re

import pytest

from samplers.config import DeidentifyConfig
from tests.support import content_of
from tests.support.harness import statuses, tables
from tests.support.servers import verdict
from tests.support.traffic import GOOD, TOOL_FAILS, TWO_TURNS, conversation, says, span, turns, user, uses

JUDGED = {"name": "fine", "judge": {"rubric": "It is fine."}}


def test_planted_personal_data_is_found_nowhere(start, scripted, engine, caplog):
    caplog.set_level(logging.DEBUG, "tracejury")
    fields = "system key nested error span agent attribute segment comment rationale session user document model call"
    mail = {where: f"{where}.plant@example.com" for where in fields.split()}
    planted = [
        *mail.values(),
        "Oluwadamilare",
        "Brzezinski",
        "4155550142",
        "4111111111111111",
        "Quorn Street",
        "王小明",
    ]
    scripted.answer = lambda request: verdict("fail", f"See {mail['rationale']}.")
    app = start(
        deidentify={"model": DeidentifyConfig().model},
        sessions={"keep_attributes": ["note"], "segment": "channel"},
        judge={"base_url": scripted.url, "model": "m"},
        criteria=[JUDGED, {"name": "tool_error", "rule": "tool_error"}],
        alerts={"webhooks": [{"url": scripted.url + "/hook"}]},
        sampling={"quota": 3},
    )
    result = {mail["key"]: json.dumps({"inner": mail["nested"], "card": 4111111111111111})}
    asked, answered = uses("look", result, phone=4155550142)
    messages = [
        {"role": "system", "content": f"You serve {mail['system']}."},
        user("Yesterday Oluwadamilare Brzezinski moved to 12 Quorn Street. 我叫王小明。"),
        *(asked, answered | {"error": f"no {mail['error']}"}),
        says("Noted for oluwadamilare_brzezinski_12."),
    ]
    root = {
        "user.id": mail["user"],
        "note": mail["attribute"],
        "channel": mail["segment"],
        "gen_ai.agent.name": mail["agent"],
    }
    for number in range(60):
        begin = app.now - 7200 + number * 60
        name = f"{number}{mail['session']}"
        others = {
            f"tool for {mail['span']}": {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.id": mail["call"]},
            "search": {
                "gen_ai.operation.name": "retrieval",
                "gen_ai.retrieval.documents": [{"text": mail["document"]}],
            },
            "odd": {"gen_ai.operation.name": "chat", "gen_ai.request.model": mail["model"]},
        }
        extra = [span((name, 0), key, values, begin + 1, parent="root", error="x") for key, values in others.items()]
        app.converse(f"good {number}", GOOD, "1", start=begin, root={"channel": mail["segment"]})
        root["user.id"] = f"{number}{mail['user']}"
        app.send(conversation(name, messages, start=begin, root=root) + extra, version="2")
        app.post(
            "/api/signals",
            {"service": "shop", "session_id": name, "name": "thumbs", "value": number % 2, "comment": mail["comment"]},
        )
    app.flush()

    assert {request.path for request in scripted.requests} == {"/chat/completions", "/hook"}
    assert app.session(f"0{mail['session']}")["signals"]["thumbs"]["comment"].startswith("<EMAIL_")
    assert "Noted for <NAME_" in tables(app)
    places = {
        "tables": tables(app),
        "requests": "".join(json.dumps(request.json, ensure_ascii=False) for request in scripted.requests),
        "log output": "".join(r.getMessage() for r in caplog.records if not r.name.startswith("httpx")),
        "files": b"".join(
            content_of(file) for folder in (app.folder, engine[0]) for file in folder.rglob("*") if file.is_file()
        ).decode(errors="ignore"),
    }
    assert [
        (place, value) for place, text in places.items() for value in planted if value.lower() in text.lower()
    ] == []


@pytest.mark.parametrize("config", [{"sampling": {"rate": 1e-9, "quota": 0}}, {"deidentify": {"store_text": False}}])
def test_an_unpicked_session_and_the_no_text_mode_leave_numbers_and_tool_names(start, config):
    app = start(**config)
    app.converse("s", [user("zebra"), *uses("look", "Error: giraffe", what="okapi"), says("llama")])
    app.post("/api/signals", {"service": "shop", "session_id": "s", "name": "mood", "value": 1, "comment": "tapir"})
    app.flush()
    assert "look returned an error" in tables(app)
    assert not any(word in tables(app) for word in ("zebra", "giraffe", "okapi", "llama", "tapir"))


def test_without_its_model_the_service_says_why_and_the_log_waits(start):
    app = start(deidentify={"model": "/no/such/folder"})
    app.converse("s", GOOD)
    for response in (app.http.post("/api/flush"), app.http.get("/readyz")):
        assert response.status_code == 503 and "Set deidentify.model to a folder" in response.json()["detail"]
    assert app.http.get("/healthz").status_code == 200 and app.get("/api/stats")["sessions"] == 0
    app.restart(deidentify={"model": "none"})
    app.flush()
    assert app.get("/api/stats")["sessions"] == 1 and app.http.get("/readyz").status_code == 200


def test_text_expires_and_numbers_stay(start, scripted):
    scripted.answer = lambda request: verdict("fail", "A giraffe.")
    app = start(judge={"base_url": scripted.url, "model": "m"}, criteria=[JUDGED])
    # The test's clock is at noon tomorrow. The text must have expired by the real clock too, at any hour of today.
    app.now -= 32 * 86400
    app.restart()
    app.converse("s", GOOD)
    app.store.command("SYSTEM STOP TTL MERGES transcript_rows")
    try:
        app.flush()
    finally:  # The next test gets this database.
        app.store.command("SYSTEM START TTL MERGES transcript_rows")
    app.now += 32 * 86400
    assert (app.session("s")["messages"], app.session("s")["model_calls"]) == ([], 2)
    for table in ("transcript_rows", "judgement_rows"):
        app.store.command(f"OPTIMIZE TABLE {table} FINAL")
    assert "On its way" not in tables(app) and "giraffe" not in tables(app)
    assert app.get("/api/stats")["sessions"] == 1


def test_the_rate_is_that_of_the_traffic_and_not_of_the_picked_rows(start, scripted):
    scripted.answer = lambda request: verdict("fail" if b"Refund it" in request.body else "pass")
    app = start(
        judge={"base_url": scripted.url, "model": "m"},
        criteria=[JUDGED],
        sampling={"high_risk": {"tools": ["issue_refund"]}},
        deidentify={"key": "k" * 16},
    )
    app.send([s for n in range(3000) for s in conversation(f"s{n}", GOOD if n % 10 else TWO_TURNS, start=app.now - 99)])
    app.flush()
    (rate,) = app.get("/api/rates")["items"]
    assert 300 / rate["scored"] > 0.6
    assert rate["fail_rate"] == pytest.approx(0.1, abs=0.02) and rate["low"] < 0.1 < rate["high"]


def test_each_reason_to_pick(start):
    risk = {"patterns": ["(?i)lawyer"], "attributes": {"tier": ["gold"]}}
    app = start(sampling={"rate": 1e-9, "quota": 0, "high_risk": risk})
    app.converse("pattern", [user("My Lawyer will call."), says("Oh.")])
    app.converse("attribute", GOOD, root={"tier": "gold"})
    app.converse("early", GOOD)
    app.converse("late", GOOD)
    app.post("/api/signals", {"service": "shop", "session_id": "early", "name": "thumbs", "value": 0})
    app.flush()
    app.post("/api/signals", {"service": "shop", "session_id": "late", "name": "thumbs", "value": 0})
    app.flush()
    reasons = [app.session(name)["reasons"] for name in ("pattern", "attribute", "early", "late")]
    assert reasons == [["pattern:1"], ["attribute:tier"], ["feedback:thumbs"], []]


def test_quotas_survive_a_restart(start):
    app = start(sampling={"rate": 1e-9})
    for batch in range(2):
        app.send([s for n in range(15) for s in conversation(f"{batch}-{n}", TOOL_FAILS)])
        app.flush()
        app.restart()
    assert app.get("/api/stats")["sessions_picked"] == 20


@pytest.mark.parametrize("user_id", ["48213", "77", "ann"])
def test_a_short_user_id_is_masked_too(start, user_id):
    app = start()
    app.converse(
        "s",
        [user("Hi"), *uses("look_up", {"customerId": user_id, "items": 77}, user_id=user_id), says("Hello")],
        root={"user.id": user_id},
    )
    app.flush()
    step = next(step for step in app.session("s")["steps"] if step["kind"] == "tool")
    stand_in = json.loads(step["arguments"])["user_id"]
    assert stand_in.startswith("<USERNAME_") and json.loads(step["text"]) == {"customerId": stand_in, "items": 77}


@pytest.mark.parametrize("service", ["shop", "billing"])
def test_every_user_id_in_a_trace_is_masked_but_not_a_system_account(start, service):
    app = start(sampling={"rate": 1})
    talk = [user("Is qx81kz the same as crm55zq?"), *uses("look_up", {"user_id": 907}), says("The system says so.")]
    spans = conversation("s", talk, root={"user.id": "qx81kz"})
    inner = [span(("s", 0), name, {"enduser.id": name}, parent="root") for name in ("crm55zq", "907", "system")]
    app.send(inner, service=service)
    app.send(spans)
    app.flush()
    asked, *_, looked_up, replied = (message["content"] for message in app.session("s")["messages"])
    assert asked.count("<USERNAME_") == 2 and "<USERNAME_" in looked_up and replied == "The system says so."


GIVES_IT_AWAY = [
    user("Look me up."),
    *uses("look_up", {"last_name": "Vantongeren", "passport_number": "X4821907"}),
    says("Found you."),
]
MENTIONS_IT = [user("vantongeren again: is X4821907 still valid?"), says("It is.")]


def is_in_the_clear(app):
    return [value for value in ("vantongeren", "x4821907") if value in tables(app).lower()]


@pytest.mark.parametrize("messages", [GIVES_IT_AWAY + MENTIONS_IT, MENTIONS_IT + GIVES_IT_AWAY])
def test_what_one_turn_gives_away_is_masked_in_another_that_was_stored_apart(start, messages):
    app = start()
    for turn in turns("s", messages, start=app.now - 60, window=1):
        app.send(turn)
        app.flush()
        app.restart()
    app.store.command("OPTIMIZE TABLE transcript_rows FINAL")
    texts = [message["content"] or "" for message in app.session("s")["messages"]]
    name, passport = json.loads(next(text for text in texts if "last_name" in text)).values()
    assert f"{name} again: is {passport} still valid?" in texts and not is_in_the_clear(app)


def test_a_late_turn_of_a_session_that_had_no_text_is_masked_with_its_resent_history(start):
    app = start(sampling={"rate": 1e-9, "quota": 0, "high_risk": {"patterns": ["still valid"]}})
    for turn in turns("s", GIVES_IT_AWAY + MENTIONS_IT, start=app.now - 60):
        app.send(turn)
        app.flush()
    assert "still valid" in tables(app) and not is_in_the_clear(app)


@pytest.mark.parametrize("comes", ["before", "while open", "across a restart", "after"])
def test_a_comment_a_rationale_and_a_case_are_masked_with_what_the_session_gave_away(start, scripted, comes):
    scripted.answer = lambda request: verdict("fail", "vantongeren has X4821907")
    app = start(judge={"base_url": scripted.url, "model": "m"}, criteria=[JUDGED])
    signal = {"service": "shop", "session_id": "s", "name": "mood", "value": 1, "comment": "vantongeren, X4821907"}
    if comes == "before":
        app.post("/api/signals", signal)
        app.wait(70)
    app.converse("s", GIVES_IT_AWAY)
    if comes == "after":
        app.flush()
    if comes != "before":
        app.post("/api/signals", signal)
    app.wait(70)
    assert not is_in_the_clear(app)
    if comes == "across a restart":
        app.restart()
    app.flush()
    app.post("/api/cases", {"session_id": "s", "criterion": "fine", "expected": "It greets vantongeren."})
    assert re.fullmatch(r"<NAME_\w+>, <ID_\w+>", app.session("s")["signals"]["mood"]["comment"])
    assert not is_in_the_clear(app) and app.service.log.size == 0


def test_a_comment_whose_session_never_comes_leaves_the_log(start):
    app = start()
    app.post("/api/signals", {"service": "shop", "session_id": "s", "name": "thumbs", "value": 0, "comment": "okapi"})
    app.wait(301)
    assert app.service.log.size == 0 and "okapi" not in tables(app)


@pytest.mark.parametrize("is_added_later", [False, True])
def test_a_judge_for_an_agent_with_a_persons_name_applies(start, scripted, is_added_later):
    scripted.answer = lambda request: verdict("fail")
    when = {"agent": "Erica", "tool": "ask_Erica", "attribute": {"persona": "Erica"}}
    criteria = [JUDGED | {"when": when}, JUDGED | {"name": "other", "when": {"agent": "Monica"}}]
    judged = {"judge": {"base_url": scripted.url, "model": "m"}, "criteria": criteria}
    app = start(sessions={"keep_attributes": ["persona"]}, **({} if is_added_later else judged))
    messages = [user("Hi, Erica."), *uses("ask_Erica"), says("My name is Erica.")]
    app.converse("s", messages, root={"gen_ai.agent.name": "Erica", "persona": "Erica"})
    app.flush()
    app.restart(**judged)
    app.flush()
    session = app.session("s")
    assert (statuses(session)["fine"], statuses(session)["other"]) == ("fail", "not_applicable")
    assert "Erica" not in session["messages"][-1]["content"]


def test_a_stored_comment_loses_what_a_late_turn_gives_away(start):
    app = start()
    first, second = turns("s", GOOD + GIVES_IT_AWAY, start=app.now - 60, window=1)
    app.send(first)
    app.post("/api/signals", {"service": "shop", "session_id": "s", "name": "n", "value": 1, "comment": "vantongeren"})
    app.flush()
    app.send(second)
    app.flush()
    assert app.session("s")["signals"]["n"]["comment"].startswith("<NAME_")
