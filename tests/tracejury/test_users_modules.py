"""Users' scorers and agents, whose modules may have the names of our packages."""

import json
import os
import re
import sys
import textwrap
import venv

import pytest

import tracejury.scorer
from tests.support import ROOT
from tests.support.harness import statuses
from tests.support.servers import cli, cli_process
from tests.support.traffic import GOOD, TWO_TURNS, says, user, uses

NO_ACTIVE_ENVIRONMENT = {"VIRTUAL_ENV": None, "CONDA_PREFIX": None}
SCORER = """
from dataclasses import asdict
from ingest import LIMIT

def is_short(session):
    return len(asdict(session)["messages"]) <= LIMIT
"""
AGENT = """
import sys
import ingest

def reply(messages):
    return f"{ingest.GREETING} from {sys.prefix}"
"""


def save(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize(
    ("file", "function"),
    [
        ("scorers.py", "scorers:is_short"),
        ("scorers.py", "scorers.py:is_short"),
        ("scorers/own.py", "scorers.own:is_short"),
        ("lib/scorers.py", "scorers:is_short"),
    ],
)
def test_a_teams_scorers_are_theirs(tmp_path, file, function):
    config = {"deidentify": {"model": "none"}, "criteria": [{"name": "short", "rule": {"python": function}}]}
    rows = [{"id": "short", "messages": GOOD}, {"id": "long", "messages": TWO_TURNS}]
    save(tmp_path, {file: SCORER, "ingest.py": "LIMIT = 4", "tracejury.yaml": json.dumps(config)})
    save(tmp_path, {"chats.jsonl": "\n".join(map(json.dumps, rows))})
    # A subprocess, since the user's modules could also shadow ours while tracejury starts.
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "lib")}
    result = cli_process("score", "chats.jsonl", "--json", cwd=tmp_path, env=environment)
    assert [statuses(json.loads(line))["short"] for line in result.stdout.splitlines()] == ["pass", "fail"], (
        result.stderr
    )


def test_an_agent_runs_in_its_own_python_with_its_own_modules(tmp_path):
    venv.create(tmp_path / "theirs", symlinks=True)
    save(tmp_path, {"agent.py": AGENT, "ingest.py": "GREETING = 'Hello'", "hello.yaml": "{id: hello, opening: Hi.}"})

    def reply(*options, **variables):
        arguments = "simulate", "hello.yaml", "--agent", "agent:reply", *options
        result = cli(*arguments, cwd=tmp_path, env=NO_ACTIVE_ENVIRONMENT | variables)
        assert result.returncode == 0, result.stderr
        return json.loads((tmp_path / "runs.jsonl").read_text())["messages"][-1]["content"]

    assert reply() == f"Hello from {sys.prefix}"
    assert reply(VIRTUAL_ENV=str(tmp_path / "theirs")) == f"Hello from {tmp_path / 'theirs'}"
    assert reply("--python", "theirs/bin/python", VIRTUAL_ENV=sys.prefix) == f"Hello from {tmp_path / 'theirs'}"


def test_an_agent_that_cannot_be_loaded_names_the_python_that_was_tried(tmp_path):
    save(tmp_path, {"agent.py": "import not_installed", "hello.yaml": "{id: hello, opening: Hi.}"})
    result = cli("simulate", "hello.yaml", "--agent", "agent:reply", cwd=tmp_path, env=NO_ACTIVE_ENVIRONMENT)
    assert result.returncode == 2
    assert all(words in result.stderr for words in ("not_installed", sys.executable, "--python"))


@pytest.mark.parametrize(
    ("body", "code", "expected"),
    [
        ("raise SystemExit('No key is set.')", 2, {"simulation_error": "the agent exited: No key is set."}),
        ("raise KeyError('x')", 0, {"simulation_failure": "the agent raised KeyError: 'x'"}),
        ("return {'content': 'Hi.', 'logprobs': [float('-inf')], (1, 2): 3}", 0, {}),
        ("return {'content': {'score': float('nan'), (1, 2): 3}}", 0, {}),
    ],
)
def test_only_the_agents_own_faults_count_against_it(tmp_path, body, code, expected):
    save(tmp_path, {"agent.py": f"def reply(messages):\n    {body}", "hello.yaml": "{id: hello, opening: Hi.}"})
    assert (
        cli("simulate", "hello.yaml", "--agent", "agent:reply", cwd=tmp_path, env=NO_ACTIVE_ENVIRONMENT).returncode
        == code
    )
    run = json.loads((tmp_path / "runs.jsonl").read_text())
    assert {key: value for key, value in run.items() if key.startswith("simulation_")} == expected


def test_the_documented_scorer_runs(tmp_path):
    examples = re.findall(r"In `(\S+)`::\n\n((?: {8}.*\n|\n)+)", tracejury.scorer.__doc__)
    save(tmp_path, {name: textwrap.dedent(text) for name, text in examples})
    with open(tmp_path / "tracejury.yaml", "a") as config:
        config.write("deidentify: {model: none}")
    refunds = [[user("Refund it."), *uses("issue_refund", amount=amount), says("Done.")] for amount in (50, 500)]
    rows = [{"id": number, "messages": messages} for number, messages in enumerate([*refunds, GOOD])]
    save(tmp_path, {"conversations.jsonl": "\n".join(map(json.dumps, rows))})
    result = cli("score", "conversations.jsonl", "--json", cwd=tmp_path)
    small, large, none = (json.loads(line)["verdicts"][0] for line in result.stdout.splitlines())
    assert (small["status"], large["status"], none["status"]) == ("pass", "fail", "not_applicable")
    assert large["seen"] == "refunded 500" and large["step"]


def test_the_documented_agent_passes_the_documented_scenario(tmp_path):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/offline.md").read_text(), re.DOTALL))
    save(tmp_path, {"my_agent.py": blocks["python"], "scenarios.yaml": blocks["yaml"]})
    assert cli("simulate", "scenarios.yaml", "--agent", "my_agent.py:reply", cwd=tmp_path).returncode == 0
    assert "Your order is in transit." in (tmp_path / "runs.jsonl").read_text()
    assert cli("gate", "runs.jsonl", cwd=tmp_path).returncode == 0
