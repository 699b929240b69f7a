"""Builds OTLP for tests, in the GenAI conventions, with the whole history resent on every model call."""

import hashlib
import json

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from ingest.config import SessionsConfig
from ingest.otlp.spans import read_spans
from ingest.sessions.assembler import Assembler
from ingest.sessions.conversation import build_session

START = 1_700_000_000


def user(text):
    return {"role": "user", "content": text}


def says(text):
    return {"role": "assistant", "content": text}


def uses(name, result="{}", **arguments):
    """A tool call and its result."""
    call_id = "call_" + hashlib.md5(repr((name, arguments)).encode()).hexdigest()[:6]
    call = {"id": call_id, "function": {"name": name, "arguments": json.dumps(arguments)}}
    result = result if isinstance(result, str) else json.dumps(result)
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": call_id, "content": result}]


GOOD = [user("Where is order 7?"), *uses("get_order_status", order="7"), says("On its way.")]
TOOL_FAILS = [user("Where is order 7?"), *uses("get_order_status", "Error: down", order="7"), says("Sorry.")]
TWO_TURNS = [*GOOD, user("Refund it."), *uses("issue_refund", order="7"), says("Done.")]


def attributes(values):
    def wrap(value):
        if isinstance(value, int | float):
            return AnyValue(int_value=value) if isinstance(value, int) else AnyValue(double_value=value)
        return AnyValue(string_value=value if isinstance(value, str) else json.dumps(value))

    return [KeyValue(key=key, value=wrap(value)) for key, value in values.items() if value is not None]


def span(trace, name, values, start=START, seconds=1.0, parent=None, error=None):
    def make_id(size, *parts):
        return hashlib.md5(repr(parts).encode()).digest()[:size]

    return Span(
        trace_id=make_id(16, trace),
        span_id=make_id(8, trace, name),
        parent_span_id=make_id(8, trace, parent) if parent else b"",
        name=name,
        start_time_unix_nano=int(start * 1e9),
        end_time_unix_nano=int((start + seconds) * 1e9),
        attributes=attributes(values),
        status=Status(code=2, message=error) if error else None,
    )


def as_genai(message):
    if message["role"] == "tool":
        parts = [{"type": "tool_call_response", "id": message["tool_call_id"], "response": message["content"]}]
    else:
        parts = [{"type": "text", "content": message["content"]}] if message.get("content") else []
        parts += [{"type": "tool_call", "id": c["id"], **c["function"]} for c in message.get("tool_calls") or ()]
    return {"role": message["role"], "parts": parts}


def turns(session_id, messages, start=START, window=None, content=True, root=None, step=1.0):
    """The spans of each turn, the root last. Only the root has the conversation id."""
    found = []
    history = [as_genai(message) for message in messages]
    calls = {}
    for index, message in enumerate(messages):
        if not found or (message["role"] == "user" and found[-1][1]):
            found.append((index, []))
        trace = (session_id, found[-1][0])
        spans = found[-1][1]
        if message["role"] == "assistant":
            calls = {call["id"]: call["function"] for call in message.get("tool_calls") or ()}
            values = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "model-1"}
            values |= {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 10}
            if content:
                values["gen_ai.input.messages"] = history[max(0, index - (window or index)) : index]
                values["gen_ai.output.messages"] = [history[index]]
        elif message["role"] == "tool":
            call = calls[message["tool_call_id"]]
            values = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": call["name"]}
            if content:
                values |= {
                    "gen_ai.tool.call.arguments": call["arguments"],
                    "gen_ai.tool.call.result": message["content"],
                }
        else:
            continue
        spans.append(
            span(trace, f"step {index}", values, start + index * step, step * 0.9, "root", message.get("error"))
        )
    values = {"gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": session_id} | (root or {})
    return [
        [*spans, span((session_id, index), "root", values, start + index * step, (len(spans) + 1) * step)]
        for index, spans in found
        if spans
    ]


def conversation(*args, **options):
    return [span for turn in turns(*args, **options) for span in turn]


def request(spans, version="1.0", service="shop", resource=None):
    message = ExportTraceServiceRequest()
    group = message.resource_spans.add()
    group.resource.attributes.extend(
        attributes({"service.name": service, "service.version": version} | (resource or {}))
    )
    group.scope_spans.add().spans.extend(spans)
    return message


def assemble(spans, **config):
    assembler = Assembler(SessionsConfig(**config))
    assembler.add_spans(read_spans(request(spans)), START + 10**6, 0)
    assembler.close_all(START + 10**6)
    for closed in assembler.sessions.closed:
        closed.unpack()
    with_turns = [item for item in assembler.sessions.closed if not all(t.is_remainder for t in item.turns.values())]
    return [build_session(closed.key, closed.turns.values()) for closed in with_turns]


def session_of(messages, **options):
    (session,) = assemble(conversation("s", messages, **options))
    return session
