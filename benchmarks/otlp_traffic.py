"""Conversations as an instrumented agent sends them: a trace for each turn, and the whole history on every call."""

import os
import random
import re
import time
from collections import defaultdict
from itertools import chain, groupby, zip_longest

import orjson
from faker.providers.person.en_US import Provider as Names
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from ingest.otlp.spans import text_attributes

MARK = b"~~~~~~~~"  # in every trace's id and session's id, so that a request can be made new by replacing it


def _as_genai(message):
    if message["role"] == "tool":
        parts = [{"type": "tool_call_response", "id": message["tool_call_id"], "response": message["content"]}]
    else:
        parts = [{"type": "text", "content": message["content"]}] if message.get("content") else []
        parts += [
            {"type": "tool_call", "id": call["id"], **call["function"]} for call in message.get("tool_calls") or ()
        ]
    return orjson.dumps({"role": message["role"], "parts": parts}).decode()


def encode(messages, session_id, start):
    history = [_as_genai(message) for message in messages]
    spans = []
    calls = {}
    root = None

    def make(index, operation, values):
        return Span(
            trace_id=root.trace_id if root else MARK + os.urandom(8),
            span_id=os.urandom(8),
            parent_span_id=root.span_id if root else b"",
            name=operation,
            start_time_unix_nano=int((start + index / 10) * 1e9),
            end_time_unix_nano=int((start + index / 10 + 0.09) * 1e9),
            attributes=text_attributes(
                {"gen_ai.operation.name": operation, "gen_ai.conversation.id": session_id} | values
            ),
        )

    for index, message in enumerate(messages):
        if message["role"] == "user" and root:
            spans.append(root)
            root = None
        elif message["role"] in ("assistant", "tool"):
            root = root or make(index - 1, "invoke_agent", {"gen_ai.agent.name": "retail"})
            if message["role"] == "assistant":
                calls = {call["id"]: call["function"] for call in message.get("tool_calls") or ()}
                given = "[" + ",".join(history[:index]) + "]"
                values = {"gen_ai.input.messages": given, "gen_ai.output.messages": f"[{history[index]}]"}
                spans.append(make(index, "chat", values | {"gen_ai.request.model": "gpt-4o"}))
                for kind, text in (("input", given), ("output", history[index])):
                    spans[-1].attributes.add(key=f"gen_ai.usage.{kind}_tokens", value={"int_value": len(text) // 4})
            else:
                call = calls[message["tool_call_id"]]
                values = {"name": call["name"], "call.id": message["tool_call_id"]}
                values |= {"call.arguments": call["arguments"], "call.result": message["content"]}
                spans.append(
                    make(index, "execute_tool", {f"gen_ai.tool.{key}": value for key, value in values.items()})
                )
            root.end_time_unix_nano = spans[-1].end_time_unix_nano
    if root:
        spans.append(root)
    return spans


def vary(messages, chance, people):
    """Another customer and other numbers. Stray spaces make every sentence new to a cache, as in production."""
    said = orjson.dumps(messages[1:]).decode()
    for key, names in zip(("first_name", "last_name"), people, strict=True):
        if found := re.search(rf'{key}\\": ?\\"(\w+)', said):
            name = chance.choice(names)
            said = re.sub(rf"(?<![A-Za-z]){found[1]}(?![a-z])", name, said)
            said = re.sub(rf"(?<![A-Za-z]){found[1].lower()}(?![a-z])", name.lower(), said)
    digits = str.maketrans("123456789", "".join(chance.sample("123456789", 9)))
    varied = orjson.loads(re.sub(r"\\u\w{4}|(\d{3,})", lambda m: m[0].translate(digits) if m[1] else m[0], said))
    for message in varied:
        if message["role"] != "tool" and message.get("content"):
            message["content"] = re.sub(
                r"(?<=[a-z]) (?=[a-z])", lambda _: " " * chance.choice((1, 1, 2)), message["content"]
            )
    return [messages[0], *varied]


def requests(rows, sessions, repeat=1, at_once=50, seed=0, ago=2400, over=1200, in_one_hour=True):
    """Batches of 256 spans, in which the turns of some sessions are interleaved, as an exporter would send them."""
    chance = random.Random(seed)
    waiting = defaultdict(list)
    start = time.time() - ago
    if in_one_hour:  # Quotas start afresh on the hour, so otherwise the time of day would decide how much is picked.
        start -= max(0, start % 3600 + over + 60 - 3600)
    people = [list(names) for names in (Names.first_names, Names.last_names)]
    for first in range(0, sessions, at_once):
        group = []
        for number in range(first, min(sessions, first + at_once)):
            row = rows[number % len(rows)]
            messages = row["messages"][:1] + [
                m for _ in range(repeat) for m in vary(row["messages"], chance, people)[1:]
            ]
            spans = encode(messages, f"{MARK.decode()}-{seed}-{number}", start + over * number / sessions)
            group.append([(row["agent_version"], list(turn)) for _, turn in groupby(spans, lambda span: span.trace_id)])
        for version, turn in filter(None, chain.from_iterable(zip_longest(*group))):
            waiting[version] += turn
            while len(waiting[version]) >= 256:
                yield _request(version, waiting[version][:256])
                del waiting[version][:256]
    yield from (_request(version, spans) for version, spans in waiting.items() if spans)


def _request(version, spans):
    request = ExportTraceServiceRequest()
    group = request.resource_spans.add()
    group.resource.attributes.extend(text_attributes({"service.name": "retail", "service.version": version}))
    group.scope_spans.add().spans.extend(spans)
    return request.SerializeToString(), len(spans)
