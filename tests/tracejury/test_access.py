"""Who may do what."""

import base64
import itertools

import grpc
import pytest

from tests.support.harness import counts
from tests.support.servers import cli_process, free_port
from tests.support.traffic import GOOD, attributes, conversation, request, says, span, user, uses
from tracejury.web.console import release_pages, review_pages, session_pages
from tracejury.web.grpc_receiver import start_grpc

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
    result = cli_process("serve", "--host", "0.0.0.0", "--data", tmp_path)
    assert result.returncode == 1 and "needs tokens" in result.stderr


def bearer(token):
    return {"authorization": f"Bearer {token}"}


def test_a_cookie_is_dead_after_log_out_and_other_logins_live_on(start):
    app = start(access=ACCESS)
    cookies = []
    for _ in range(2):
        app.http.post("/login", data={"token": TOKENS["read"]})
        cookies.append({"cookie": f"tracejury_login={app.http.cookies['tracejury_login']}"})
        app.http.cookies.clear()
    app.http.post("/logout", headers=cookies[0])
    app.restart()
    assert [app.http.get("/api/stats", headers=cookie).status_code for cookie in cookies] == [401, 200]


LIMITED = {"name": "team", "token": "t" * 16, "scopes": ["send", "read"], "services": ["shop"]}


def test_a_limited_token_sends_only_for_its_services(start):
    app = start(access={"tokens": [LIMITED]})
    app.http.headers.update(bearer(LIMITED["token"]))
    port = free_port()
    server = start_grpc(app.service, f"127.0.0.1:{port}")
    for service, status in (("bank", 403), ("shop", 200)):
        assert app.service.log.size == 0
        traces = request(conversation("s", GOOD))
        traces.MergeFrom(request(conversation("t", GOOD), service=service))
        signals = [{"service": name, "session_id": "s", "name": "n", "value": 1} for name in ("shop", service)]
        score = {"service": service, "version": "1", "criterion": "c", "passed": 1, "total": 1}
        assert app.export(traces).status_code == status
        assert app.http.post("/api/signals", json=signals).status_code == status
        assert app.http.post("/api/offline-scores", json=score).status_code == status
        with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
            export = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")
            call = export.future(traces.SerializeToString(), metadata=bearer(LIMITED["token"]).items())
            assert call.code() == (grpc.StatusCode.OK if status == 200 else grpc.StatusCode.PERMISSION_DENIED)
    server.stop(0).wait()


def test_a_limited_token_learns_nothing_of_another_service_on_any_route(start):
    criteria = [{"name": "tool_error", "rule": "tool_error", "priority": "P0"}]
    app = start(access={"tokens": [*ACCESS["tokens"], LIMITED]}, criteria=criteria)
    app.http.headers.update(bearer(TOKENS["admin"]))
    for service, word in (("bank", "giraffe"), ("shop", "zebra")):
        messages = [user(word), *uses(f"{word}_tool", "Error: down"), says("Sorry.")]
        app.send(conversation(f"at-{service}", messages, start=app.now - 60), service=service, version=word)
        app.flush()
        app.post("/api/cases", {"session_id": f"at-{service}", "criterion": "tool_error"})
    (problem,) = app.get("/api/problems", service="bank")["items"]
    app.http.headers.update(bearer(LIMITED["token"]))

    values = {"service": "bank", "version": "giraffe", "session_id": "at-bank", "problem_id": problem["id"]}
    pages = [route.path for module in (release_pages, review_pages, session_pages) for route in module.router.routes]
    paths = {*app.get("/openapi.json")["paths"], *pages}
    seen = ""
    urls = {
        path.replace(":path", "").format(**values, kind=kind, silence_id="x", case_id="x", topic_id="x")
        for path, kind in itertools.product(paths, ("cases", "labels"))
    }
    for url in sorted(urls):
        for query in ("", "?service=", "?service=bank", "?service=shop&service=bank", "?service=bank&service=shop"):
            seen += app.http.get(url + query).text
    for path in ("/api/labels", "/api/cases"):
        for named in ({}, {"service": "bank"}):
            body = {"session_id": "at-bank", "criterion": "tool_error"} | named
            body |= {"label": "pass"} if "labels" in path else {}
            assert app.http.post(path, json=body).status_code in (403, 404)
    hook = {"name": "bank", "metadata": {"version": "giraffe"}}
    assert app.http.post("/api/flagger/rollback", json=hook).status_code == 403
    assert "zebra_tool" in seen and "giraffe" not in seen and "bank" not in seen


@pytest.mark.parametrize(("service", "signals"), [("shop", True), ("bank", False)])
def test_a_limited_token_evaluates_a_trace_only_of_its_own_service(start, service, signals):
    app = start(access={"tokens": [*ACCESS["tokens"], LIMITED]})
    app.http.headers.update(bearer(TOKENS["admin"]))
    spans = conversation("s", GOOD)
    app.send(spans, service=service)
    feedback = span(("s", 0), "feedback", {}, parent="root")
    values = {"gen_ai.evaluation.name": "thumbs", "gen_ai.evaluation.score.value": 0}
    feedback.events.add(name="gen_ai.evaluation.result", attributes=attributes(values))
    assert app.export(request([feedback]), **bearer(LIMITED["token"])).status_code == 200
    app.flush()
    assert ("thumbs" in app.session("s")["signals"]) == signals
