"""Each takes any bytes, and raises if one of our readers mishandles them. Tests and `benchmarks/fuzz.py` share them."""

import contextlib
import functools
import itertools
import json

from ingest.formats.dedup_index import dump_dedup_index, load_dedup_index
from ingest.formats.transcript import dump_steps
from ingest.formats.turns import pack_turns, unpack_turns
from ingest.log import RecordKind
from ingest.log.frames import Frame, pack, parts_of_file
from ingest.otlp.requests import BadRequest, request_from_json, request_from_protobuf
from ingest.otlp.spans import read_spans
from ingest.sessions.assembler import Assembler
from ingest.sessions.conversation import build_session
from samplers.config import DeidentifyConfig
from samplers.deidentify.masker import Masker
from samplers.deidentify.spans import apply
from samplers.keys import Hasher
from scorers.config import BUILT_IN_RUBRIC
from scorers.rubric import Rubric
from tests.support import FIXTURES
from tests.support.traffic import START
from tracejury.config import Config

ODD_VALUES = [None, True, -1, 2**70, 1e308, "", "\ud800", "null", "assistant", "tool", [], {}, [[]], [{}], {"role": 1}]
RUBRIC = Rubric(BUILT_IN_RUBRIC)


@functools.cache
def real_requests():
    requests = []
    for file in sorted(FIXTURES.glob("trace-shapes/*/input.json")):
        with contextlib.suppress(BadRequest):
            requests.append(request_from_json(RecordKind.TRACES, file.read_bytes()))
    for folder in sorted(FIXTURES.glob("captures/*/")):
        body = b"".join(file.read_bytes() for file in sorted(folder.glob("*traces.pb")))
        requests.append(request_from_protobuf(RecordKind.TRACES, body)[0])
    return [request for request in requests if request.resource_spans]


def changed_json(value, take):
    """Returns JSON with one odd value somewhere inside it."""
    keys = list(value) if isinstance(value, dict) else list(range(len(value))) if isinstance(value, list) else []
    if not keys or take(6) == 0:
        return ODD_VALUES[take(len(ODD_VALUES))]
    key = keys[take(len(keys))]
    value[key] = changed_json(value[key], take)
    return value


def change_a_span(spans, take):
    span = spans[take(len(spans))]
    other = spans[take(len(spans))]
    value = span.attributes[take(len(span.attributes))].value if span.attributes else None
    match take(9):
        case 0:
            span.parent_span_id = other.span_id
        case 1:
            span.start_time_unix_nano = [0, other.start_time_unix_nano, 2**64 - 1][take(3)]
        case 2:
            span.end_time_unix_nano = [0, other.end_time_unix_nano, 2**64 - 1][take(3)]
        case 3:
            span.trace_id = other.trace_id
            span.attributes.extend(list(other.attributes)[: take(40)])
        case 4 if value is not None:
            value.int_value = [-1, 0, 2**63 - 1][take(3)]
        case 5 if value is not None:
            value.string_value = value.string_value[: take(256) * 4]
        case _ if value is not None:
            with contextlib.suppress(ValueError):
                value.string_value = json.dumps(changed_json(json.loads(value.string_value or "0"), take))


def request_of(data):
    """The bytes are a body as they are, or else choose a real request and changes to it."""
    if data[:1] in (b"{", b"\n", b""):
        with contextlib.suppress(BadRequest):
            is_json = data.startswith(b"{")
            return (
                request_from_json(RecordKind.TRACES, data)
                if is_json
                else request_from_protobuf(RecordKind.TRACES, data)[0]
            )
        return None
    choices = itertools.chain(data, itertools.repeat(0))

    def take(count):
        return next(choices) % count

    original = real_requests()[take(len(real_requests()))]
    request = type(original).FromString(original.SerializeToString())
    spans = [span for group in request.resource_spans for scope in group.scope_spans for span in scope.spans]
    for _ in range(min(len(data) // 8, 12) if spans else 0):
        change_a_span(spans, take)
    return request


def otlp_to_session(data):
    if (request := request_of(data)) is None:
        return
    assembler = Assembler(Config().assembly)
    assembler.add_spans(read_spans(request), START + 10**9, 0)
    assembler.close_all(START + 10**9)
    for closed in assembler.sessions.closed:
        closed.unpack()
        session = build_session(closed.key, unpack_turns(pack_turns(closed.turns.values())))
        assert "error" not in [verdict.finding.status for verdict in RUBRIC.score(session)]
        assert all(0 <= count < 2**64 for count in session.counts().values())
        assert 0 <= session.start <= session.end < 2**32
        dump_steps(session.steps)
        build_session(session.key, load_dedup_index(dump_dedup_index(session.traces, str)))


def log_framing(data):
    """Whatever lies between two records, both are read, and the reading ends at the file's end."""
    first, last = Frame(1, 1.7e9, b"first"), Frame(3, 1.7e9 + 1, data[:50])
    content = pack(first) + bytes(17) * bool(data) + data + pack(last)
    found = list(parts_of_file(content))
    assert (found[0].frame, found[-1].frame, found[-1].end) == (first, last, len(content))
    assert all(before.end < after.end for before, after in itertools.pairwise(found))


@functools.cache
def masker():
    return Masker(DeidentifyConfig(model="none"), Hasher(b"key"))


def masking_seeds():
    lines = [line for file in sorted(FIXTURES.glob("masking/*.jsonl")) for line in file.read_text().splitlines()]
    return [json.loads(line)["text"] for line in lines]


def masker_decoding(data):
    text = data.decode(errors="replace")
    (found,) = masker().find("s", [text])
    edges = [edge for item in found for edge in (item.start, item.end)]
    assert edges == sorted(edges) and all(0 <= edge <= len(text) for edge in edges)
    apply(text, found).encode()
    assert "planted@example.com" not in masker().mask("s", [f"{text} \n planted@example.com "])[0]


TARGETS = {"otlp": otlp_to_session, "log": log_framing, "masker": masker_decoding}
