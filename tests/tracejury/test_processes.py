"""The commands, run as a user runs them."""

import json
import re
import socket
import threading
import tomllib

import httpx
import pytest

from tests.support import CAPTURES, ROOT
from tests.support.harness import counts, statuses
from tests.support.servers import cli, cli_process
from tests.support.traffic import TOOL_FAILS, TWO_TURNS, request, turns


def test_every_acknowledged_session_is_there_once_and_whole_after_sigkill(serve, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("sampling: {rate: 1}\nsessions: {idle: 1h}")
    messages = TOOL_FAILS + TWO_TURNS
    requests = [request(turn) for n in range(60) for turn in turns(f"s{n}", messages)]
    acknowledged = 0
    for kill_at in (40, 110):
        server = serve("--config", config)

        def flush_until_killed(url=server.url):
            with pytest.raises(httpx.TransportError):
                while True:
                    httpx.post(f"{url}/api/flush", timeout=60)

        flusher = threading.Thread(target=flush_until_killed)
        flusher.start()
        resume = max(0, acknowledged - 20)
        with pytest.raises(httpx.TransportError):
            for number in range(resume, 10**6):
                if number == kill_at:
                    threading.Thread(target=server.kill).start()
                assert server.export(requests[min(number, kill_at + 50)]).status_code == 200
                acknowledged = max(acknowledged, min(number, kill_at + 50) + 1)
        flusher.join()

    server = serve("--config", config)
    for item in requests[:10] + requests[acknowledged:]:
        assert server.export(item).status_code == 200
    server.http.post("/api/flush").raise_for_status()
    stats = server.http.get("/api/stats").json()
    assert (stats["sessions"], stats["model_calls"], stats["tool_calls"], stats["verdicts"]) == (60, 360, 180, 60 * 8)
    for number in range(60):
        session = server.http.get(f"/api/sessions/s{number}").json()
        assert counts(session) == (3, 6, 3, 600, 60)
        assert [message["content"] for message in session["messages"]] == [m.get("content") for m in messages]
        assert {name for name, status in statuses(session).items() if status not in ("pass", "not_applicable")} == {
            "tool_error"
        }


def assert_one_line(result, *words):
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert all(word in line for word in words), line


def test_a_taken_port_says_so(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert_one_line(cli_process("serve", "--port", port, "--data", tmp_path), f"Port {port}", "in use")


def test_a_locked_data_folder_says_so(serve, tmp_path):
    serve(folder=tmp_path / "held")
    assert_one_line(cli_process("serve", "--port", 0, "--data", tmp_path / "held"), "held", "locked")
    assert (tmp_path / "held").stat().st_mode & 0o777 == 0o700


def test_a_wrong_config_says_where(tmp_path):
    (tmp_path / "tracejury.yaml").write_text("sampling:\n  rat: 0.1\n")
    assert_one_line(cli_process("serve", cwd=tmp_path), "line 2", "sampling.rat", "did you mean `rate`")


def test_send_and_score_agree(serve):
    server = serve()
    assert cli("send", CAPTURES / "pydantic-ai", "--url", server.url, "--flush").returncode == 0
    stored = server.http.get("/api/sessions/conv-1001").json()
    scored = json.loads(cli("score", CAPTURES / "pydantic-ai", "--json").stdout)
    assert counts(stored) == counts(scored) == (2, 4, 2, 720, 74)
    assert statuses(stored) == statuses(scored)
    server.kill()
    assert_one_line(cli("send", CAPTURES / "pydantic-ai", "--url", server.url), "No tracejury answers")


def test_the_demo_ends_on_its_alert(tmp_path):
    result = cli_process("demo", "--exit", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "offline_online_divergence" in result.stdout and "Roll back shop-agent 1.8.0" in result.stdout
    assert re.search(r"In the topic “[^”]*refund", " ".join(result.stdout.replace("│", "").split()))


def test_version_prints_the_packages_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    result = cli("--version")
    assert (result.returncode, result.stdout) == (0, f"tracejury {version}\n")
