import base64
import json
import logging

import grpc
import pytest

from samplers.config import DeidentifyConfig
from tests.support.harness import counts
from tests.support.servers import cli, free_port, verdict
from tests.support.traffic import GOOD, TOOL_FAILS, TWO_TURNS, conversation, request, says, span, turns, user, uses
from tracejury.web.grpc_receiver import start_grpc

JUDGED = {"name": "fine", "judge": {"rubric": "It is fine."}}


def tables(app):
    """Every row of every table, as the engine decompresses it."""
    names = app.store.columns("SELECT name FROM system.tables WHERE database = currentDatabase() AND engine != 'View'")
    return "".join(repr(app.store.rows(f"SELECT * FROM {name}")) for name in names["name"])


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
            file.read_bytes() for folder in (app.folder, engine[0]) for file in folder.rglob("*") if file.is_file()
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
    app.now -= 31 * 86400
    app.converse("s", GOOD)
    app.store.command("SYSTEM STOP TTL MERGES transcript_rows")
    app.flush()
    app.store.command("SYSTEM START TTL MERGES transcript_rows")
    app.now += 31 * 86400
    assert (app.session("s")["messages"], app.session("s")["model_calls"]) == ([], 2)
    for table in ("transcript_rows", "judgement_rows"):
        app.store.command(f"OPTIMIZE TABLE {table} FINAL")
    assert "On its way" not in tables(app) and "giraffe" not in tables(app)
    assert app.get("/api/stats")["sessions"] == 1


@pytest.mark.parametrize("who", [{"user": "u1"}, {"session": "mine"}])
def test_forget_erases_and_holds_against_a_replay(start, who):
    app = start()
    mine = conversation("mine", [user("giraffe"), *TWO_TURNS[1:]], start=app.now - 60, root={"user.id": "u1"})
    signal = {"service": "shop", "session_id": "mine", "name": "thumbs", "value": 0, "comment": "okapi"}
    app.converse("other", GOOD, root={"user.id": "u2"})
    app.send(mine)
    app.post("/api/signals", signal)
    answer = app.post("/api/forget", who)
    assert answer["sessions"] == 1 and answer["cannot_reach"] and app.service.log.size == 0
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


TOKENS = {scope: scope * 6 for scope in ("send", "decide", "read", "admin")}
ACCESS = {"tokens": [{"name": f"{scope}er", "token": token, "scopes": [scope]} for scope, token in TOKENS.items()]}


def test_each_token_does_only_its_job(start):
    app = start(access=ACCESS)
    allowed = {
        ("POST", "/v1/traces"): {"send", "admin"},
        ("POST", "/api/signals"): {"send", "admin"},
        ("GET", "/api/releases/shop/1"): {"decide", "read", "admin"},
        ("GET", "/api/sessions/s"): {"read", "admin"},
        ("GET", "/metrics"): {"read", "admin"},
        ("GET", "/api/audit"): {"admin"},
        ("POST", "/api/flush"): {"admin"},
        ("POST", "/api/forget"): {"admin"},
    }
    for (method, path), scopes in allowed.items():
        for scope, token in {**TOKENS, "wrong": "x" * 24, "none": ""}.items():
            status = app.http.request(method, path, headers={"authorization": f"Bearer {token}"}).status_code
            refusal = None if scope in scopes else 403 if scope in TOKENS else 401
            assert status == refusal or (refusal is None and status not in (401, 403)), (path, scope, status)
    assert app.http.get("/healthz").status_code == 200
    basic = "Basic " + base64.b64encode(f"public:{TOKENS['send']}".encode()).decode()
    assert app.export(b"", authorization=basic).status_code == 200


def test_grpc_needs_the_send_token(start):
    app = start(access=ACCESS)
    port = free_port()
    server = start_grpc(app.service, f"127.0.0.1:{port}")
    body = request(conversation("s", GOOD)).SerializeToString()
    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
        export = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")
        for token, code in (("", grpc.StatusCode.UNAUTHENTICATED), (TOKENS["read"], grpc.StatusCode.PERMISSION_DENIED)):
            with pytest.raises(grpc.RpcError) as error:
                export(body, metadata=[("authorization", f"Bearer {token}")])
            assert error.value.code() == code and app.service.log.size == 0
        export(body, metadata=[("authorization", f"Bearer {TOKENS['send']}")])
    server.stop(0).wait()
    assert app.service.log.size > 0


def test_reads_and_erasures_are_audited(start):
    app = start(access=ACCESS)
    app.http.headers["authorization"] = f"Bearer {TOKENS['admin']}"
    app.converse("s", GOOD)
    app.flush()
    stored = app.http.get("/api/sessions/s", headers={"authorization": f"Bearer {TOKENS['read']}"}).json()
    app.now += 1
    app.post("/api/forget", {"session": "s"})
    trail = [(item["actor"], item["action"], item["subject"]) for item in app.get("/api/audit")["items"]]
    assert trail == [("adminer", "forget_session", stored["id"]), ("reader", "read_transcript", stored["id"])]
    assert counts(stored)[0] == 1


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "rebound.example:4318"}, 403),
        ({"host": "127.0.0.1.example"}, 403),
        ({"origin": "https://other.example"}, 403),
        ({"origin": "http://127.0.0.1:8000"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://127.0.0.1:4318"}, 200),
        ({"host": "localhost:4318"}, 200),
        ({"host": "[::1]:4318"}, 200),
    ],
)
def test_a_web_page_can_neither_read_nor_post(start, headers, status):
    app = start()
    assert app.http.get("/api/stats", headers=headers).status_code == app.export(b"", **headers).status_code == status


def test_another_address_needs_tokens(tmp_path):
    result = cli("serve", "--host", "0.0.0.0", "--data", tmp_path)
    assert result.returncode == 1 and "needs tokens" in result.stderr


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
