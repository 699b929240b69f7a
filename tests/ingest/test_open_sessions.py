"""Packing, early reads and fast paths bound memory and CPU without changing any session."""

import gc
import pickle
from collections import defaultdict

import pytest

from ingest import dialects
from ingest.config import SessionsConfig
from ingest.model import Message
from ingest.otlp.spans import read_spans
from ingest.sessions.assembler import Assembler
from ingest.sessions.conversation import build_session
from ingest.sessions.open_session import OpenSession
from tests.support import CAPTURES, FIXTURES, sessions_in
from tests.support.traffic import START, TOOL_FAILS, TWO_TURNS, request, says, turns, user


def interleaved(max_open):
    assembler = Assembler(SessionsConfig(max_open=max_open))
    sessions = [turns(f"s{n}", TWO_TURNS + TOOL_FAILS) for n in range(10)]
    for turn in range(3):
        for session in sessions:
            assembler.add_spans(read_spans(request(session[turn])), START + 100 + 20 * turn, 0)
    assembler.close_all(START + 200)
    for closed in assembler.sessions.closed:
        closed.unpack()
    return assembler, [build_session(closed.key, closed.turns.values()) for closed in assembler.sessions.closed]


def test_sessions_that_were_packed_are_the_same():
    assert interleaved(25)[1] == interleaved(100_000)[1]


def test_the_worker_stores_sessions_that_closed_while_packed(start):
    app = start(sessions={"max_open": 25})
    app.send([span for n in range(10) for turn in turns(f"s{n}", TWO_TURNS) for span in turn])
    app.service.pipeline.flush()
    assert [app.session(f"s{n}")["turns"] for n in range(10)] == [2] * 10


def test_past_the_limit_the_oldest_close_early_and_are_counted():
    assembler, sessions = interleaved(9)
    assert assembler.tally["closed_early"] > 0 and sessions[0].key.id == "s0"
    assert sum(len(session.turns) for session in sessions) == 30


@pytest.mark.parametrize(("size", "read"), [(10**6, 0), (10**9, 2)])
def test_in_a_burst_ended_traces_are_read_before_their_grace_is_over(size, read):
    assembler = Assembler(SessionsConfig())
    spans = [span for turn in turns("s", TWO_TURNS) for span in turn]
    assembler.add_spans(read_spans(request(spans)), START + 100, 0, size)
    assert assembler.tally["traces"] == read


@pytest.mark.parametrize("capture", sorted(path.name for path in CAPTURES.iterdir() if path.is_dir()))
def test_every_dialects_turns_survive_being_written_and_read(capture):
    for session in sessions_in(CAPTURES / capture):
        kept = OpenSession(session.key, True, 0, 0)
        kept.turns.update({turn.trace_id: turn for turn in session.turns})
        kept.pack()
        assert list(kept.trace_ids) == [turn.trace_id for turn in session.turns]
        with pytest.raises(RuntimeError, match="packed"):
            kept.turns.values()
        kept.unpack()
        assert list(kept.turns.values()) == session.turns


def test_traces_that_wait_share_one_copy_of_their_sessions_history():
    assembler = Assembler(SessionsConfig())
    for turn in turns("s", TWO_TURNS + TOOL_FAILS):
        assembler.add_spans(read_spans(request(turn)), START + 100, 0)
    spans = [span for trace in assembler._traces.open.values() for span in trace.spans.values()]
    inputs = [span.attributes["gen_ai.input.messages"] for span in spans if "gen_ai.input.messages" in span.attributes]
    assert len(inputs) > 3 and len({id(given.messages[0]) for given in inputs}) == 1


def every_input():
    folders = [*CAPTURES.iterdir(), *(FIXTURES / "recorded").glob("*/parallel"), *FIXTURES.glob("recorded/*/window")]
    shapes = [path for path in FIXTURES.glob("trace-shapes/*/input.*") if not path.parent.name.startswith("mask-")]
    found = [sorted(folder.glob("*.pb*")) for folder in folders if folder.is_dir()] + [[path] for path in shapes]
    return [
        [(session.key, session.steps, session.counts()) for session in sessions_in(*files)] for files in found if files
    ]


@pytest.mark.parametrize(
    ("shortcut", "without_it"),
    [
        ("ingest.sessions.assembler.read_input_early", lambda span, history: None),
        ("ingest.dialects._WITHOUT_MARKS", dialects._DIALECTS),
        ("ingest.providers.messages._read_common_form", lambda item: None),
    ],
)
def test_no_shortcut_in_reading_changes_a_session(monkeypatch, shortcut, without_it):
    with_it = every_input()
    monkeypatch.setattr(shortcut, without_it)
    assert len(with_it) > 50 and every_input() == with_it


@pytest.mark.parametrize("forwards", [False, True])
def test_overlapping_traces_under_one_id_do_not_keep_old_text_alive(forwards):
    assembler = Assembler(SessionsConfig(max_age=60), forwards=forwards)
    for second in range(200):
        (spans,) = turns("constant", [user(f"okapi {forwards} {second}"), says("Yes.")], start=START + second)
        for item in spans:
            item.trace_id = (second + 1).to_bytes(16)
        assembler.add_spans(read_spans(request(spans)), START + second, 0)
        assembler.sessions.take_closed()
        assembler.to_forward.clear()
    kept = {item.text for item in gc.get_objects() if isinstance(item, Message)}
    assert f"okapi {forwards} 199" in kept and f"okapi {forwards} 0" not in kept


def test_an_assembler_with_nothing_open_keeps_no_raw_text():
    assembler = Assembler(SessionsConfig(), config_of=defaultdict(SessionsConfig).__getitem__)
    for name in "ab":
        (spans,) = turns(name, [user("Where is my okapi?"), says("It is on its way to you.")])
        assembler.add_spans(read_spans(request(spans)), START + 100, 0)
    assembler.advance(START + 120)
    assert b"okapi" in pickle.dumps((assembler.sessions, assembler._traces))
    assembler.advance(START + 86400)
    assert len(assembler.sessions.take_closed()) == 2
    assert b"okapi" not in pickle.dumps((assembler.sessions, assembler._traces)) and not assembler._first_histories
