"""Small inputs in the shapes that real set-ups send. `about` in each `expected.json` says what is particular."""

import json

import pytest

from ingest.chat_format import to_messages
from ingest.formats.dedup_index import dump_dedup_index, load_dedup_index
from ingest.formats.turns import pack_turns, unpack_turns
from ingest.sessions.conversation import build_session
from scorers.config import BUILT_IN_RUBRIC
from scorers.rubric import Rubric
from tests.support import FIXTURES, sessions_in

SHAPES = [path for path in sorted((FIXTURES / "trace-shapes").glob("*-*")) if not path.name.startswith("mask-")]
each_shape = pytest.mark.parametrize("folder", SHAPES, ids=lambda path: path.name)


@each_shape
def test_it_is_read_as_its_user_saw_it(folder):
    expected = json.loads((folder / "expected.json").read_text())
    sessions = sessions_in(*folder.glob("input.*"))
    messages = [message for session in sessions for message in to_messages(session.steps)]
    replies = [message["content"] for message in messages if message["role"] == "assistant"]
    verdicts = [verdict for session in sessions for verdict in Rubric(BUILT_IN_RUBRIC).score(session)]
    texts = [f"{step.text} {step.arguments}" for session in sessions for step in session.steps] + [sessions[0].key.id]
    found = {name: sum(session.counts()[name] for session in sessions) for name in sessions[0].counts()} | {
        "about": expected["about"],
        "sessions": len(sessions),
        "roles": [message["role"] for message in messages],
        "final_reply": replies[-1] if replies else None,
        "fails": sorted({verdict.criterion for verdict in verdicts if verdict.finding.status in ("fail", "error")}),
        "present": [wanted for wanted in expected.get("present", ()) if any(wanted in text for text in texts)],
    }
    assert {key: found[key] for key in expected} == expected


@each_shape
def test_it_reads_the_same_after_kafka_and_counts_the_same_from_its_dedup_index(folder):
    for session in sessions_in(*folder.glob("input.*")):
        assert build_session(session.key, unpack_turns(pack_turns(session.traces))).steps == session.steps
        stored = build_session(session.key, load_dedup_index(dump_dedup_index(session.traces, str)))
        assert [turn.end_state for turn in stored.turns] == [turn.end_state for turn in session.turns]
        if session.operations("model"):  # Else its reply is only on an agent's span.
            assert stored.counts() == session.counts()
