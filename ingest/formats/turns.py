"""Codec for turns with their raw text, used to forward them through Kafka and to compress them in memory.

Every model call resends history, so each message is written once, in `messages`, and calls refer to it by index. System
prompts and tool definitions are indexed likewise in `common`, since thousands of sessions share them.
"""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import orjson
import zstandard

from ingest.formats.catalog import FORWARDED_TURNS, VERSION_KEY
from ingest.model import Interruption, Message, Operation, ServedCall, ToolRequest, Turn

# Stored key to attribute. Renaming an attribute changes only the right side.
OPERATION_KEYS = {
    "kind": "kind",
    "span_id": "span_id",
    "start": "start",
    "end": "end",
    "name": "name",
    "agent": "agent",
    "inside_tool": "inside_tool",
    "error": "error",
    "input": "input",
    "input_cut": "input_cut",
    "output": "output",
    "output_cut": "output_cut",
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_tokens": "cache_read_tokens",
    "cache_write_tokens": "cache_write_tokens",
    "finish_reason": "finish_reason",
    "tool_definitions": "tool_definitions",
    "call_id": "call_id",
    "arguments": "arguments",
    "result": "result",
    "response_id": "response_id",
    "gaps": "gaps",
    "within": "within",
    "guarded": "guarded",
    "aside": "aside",
    "is_suspect": "is_suspect",
    "is_scratchpad": "is_scratchpad",
    "opens_turn": "opens_turn",
    "error_type": "error_type",
    "is_retried": "is_retried",
    "is_poll": "is_poll",
    "awaited_response": "awaited_response",
}
TURN_KEYS = {
    "trace_id": "trace_id",
    "version": "version",
    "start": "start",
    "end": "end",
    "received": "received",
    "span_ids": "span_ids",
    "operations": "operations",
    "user_id": "user_id",
    "span_user_ids": "span_user_ids",
    "trace_user_ids": "trace_user_ids",
    "attributes": "attributes",
    "interruptions": "interruptions",
    "has_root": "has_root",
    "finished_until": "finished_until",
    "is_bare_call": "is_bare_call",
    "is_remainder": "is_remainder",
    "is_shared": "is_shared",
    "linked_trace": "linked_trace",
    "end_state": "end_state",
    "error_type": "error_type",
}
# Other empty values equal their defaults and are omitted, but empty text differs from missing text.
_KEPT_WHEN_EMPTY = {"start", "end", "arguments", "result"}


@dataclass(slots=True)
class AddressedTurn:
    """A turn, or a piece of one, with the key of its session."""

    service: str
    environment: str
    session_id: str  # Empty if the trace has no session id.
    turn: Turn


@dataclass(slots=True, frozen=True)
class PackedTurns:
    """Compressed turns. Prompts and tool definitions stay uncompressed in `common`, so that sessions share one copy."""

    compressed: bytes
    common: tuple[str | None, ...]


def dump_turns(addressed: list[AddressedTurn]) -> bytes:
    writer = _TurnWriter()
    turns = [(item.service, item.environment, item.session_id, writer.turn(item.turn)) for item in addressed]
    return orjson.dumps(
        {
            VERSION_KEY: FORWARDED_TURNS.version,
            "messages": writer.messages,
            "turns": turns,
            "common": list(writer.common),
        }
    )


def load_turns(payload: bytes) -> list[AddressedTurn]:
    """Return the turns of a forwarded payload. Raises `NewerFormat` if a newer tracejury version wrote it."""
    stored = orjson.loads(payload)
    FORWARDED_TURNS.version_of(stored)
    FORWARDED_TURNS.check_keys(stored, {VERSION_KEY, "messages", "turns", "common"})
    reader = _TurnReader(stored["messages"], [text and sys.intern(text) for text in stored["common"]])
    addressed = []
    for values in stored["turns"]:
        FORWARDED_TURNS.check_length(values, 4)
        service, environment, session_id, turn = values
        addressed.append(AddressedTurn(service, environment, session_id, reader.turn(turn)))
    return addressed


def pack_turns(turns: Iterable[Turn]) -> PackedTurns:
    writer = _TurnWriter()
    written = [writer.turn(turn) for turn in turns]
    compressed = zstandard.compress(orjson.dumps([writer.messages, written]), 3)
    # Copying frees the worst-case buffer that the compressor allocated.
    return PackedTurns(bytes(memoryview(compressed)), tuple(writer.common))


def unpack_turns(packed: PackedTurns) -> list[Turn]:
    messages, turns = orjson.loads(zstandard.decompress(packed.compressed))
    reader = _TurnReader(messages, packed.common)
    return [reader.turn(turn) for turn in turns]


class _TurnWriter:
    def __init__(self) -> None:
        self.messages: list[tuple[Any, ...]] = []
        self.common: dict[str | None, int] = {}
        self._message_numbers: dict[Message, int] = {}

    def turn(self, turn: Turn) -> dict[str, Any]:
        stored = {key: getattr(turn, attribute) for key, attribute in TURN_KEYS.items()}
        stored["span_ids"] = list(turn.span_ids)
        stored["interruptions"] = [tuple(item) for item in turn.interruptions]
        stored["operations"] = [self._operation(operation) for operation in turn.operations]
        return stored

    def _operation(self, operation: Operation) -> dict[str, Any]:
        stored = {}
        for key, attribute in OPERATION_KEYS.items():
            value = getattr(operation, attribute)
            if value or key in _KEPT_WHEN_EMPTY:
                stored[key] = value
        stored["input"] = [self._message_number(message) for message in operation.input]
        stored["output"] = self._message_number(operation.output) if operation.output else None
        stored["tool_definitions"] = self._common_number(operation.tool_definitions)
        return stored

    def _message_number(self, message: Message) -> int:
        number = self._message_numbers.setdefault(message, len(self.messages))
        if number == len(self.messages):
            text = self._common_number(message.text) if message.role == "system" else message.text
            requests = [(request.name, request.call_id, request.arguments) for request in message.requests]
            served = [(call.name, call.call_id, call.arguments, call.result, call.is_error) for call in message.served]
            additions = (served, message.unknown, message.tool_name)
            additions_kept = additions if any(additions) else ()
            self.messages.append((message.role, text, requests, message.call_id, message.is_error, *additions_kept))
        return number

    def _common_number(self, text: str | None) -> int:
        return self.common.setdefault(text, len(self.common))


class _TurnReader:
    def __init__(self, messages: list[list[Any]], common: Sequence[str | None]) -> None:
        self._common = common
        self._messages = [self._message(values) for values in messages]

    def turn(self, stored: dict[str, Any]) -> Turn:
        FORWARDED_TURNS.check_keys(stored, TURN_KEYS.keys())
        stored["span_ids"] = set(stored["span_ids"])
        for key in "span_user_ids", "trace_user_ids":
            stored[key] = tuple(stored.get(key, ()))
        stored["interruptions"] = tuple(Interruption(*values) for values in stored.get("interruptions", ()))
        stored["operations"] = [self._operation(operation) for operation in stored["operations"]]
        return Turn(**{TURN_KEYS[key]: value for key, value in stored.items()})

    def _operation(self, stored: dict[str, Any]) -> Operation:
        FORWARDED_TURNS.check_keys(stored, OPERATION_KEYS.keys())
        stored["input"] = tuple(self._messages[number] for number in stored["input"])
        stored["output"] = None if stored["output"] is None else self._messages[stored["output"]]
        stored["tool_definitions"] = self._common[stored["tool_definitions"]]
        stored["gaps"] = tuple(stored.get("gaps", ()))
        return Operation(**{OPERATION_KEYS[key]: value for key, value in stored.items()})

    def _message(self, values: list[Any]) -> Message:
        FORWARDED_TURNS.check_length(values, 8)
        role, text, requests, call_id, is_error, *additions = values
        served, unknown, tool_name = additions or ((), (), "")
        return Message(
            role=role,
            text=self._common[text] if role == "system" else text,
            requests=tuple(_request(request) for request in requests),
            call_id=call_id,
            is_error=is_error,
            served=tuple(_served_call(call) for call in served),
            unknown=tuple(unknown),
            tool_name=tool_name,
        )


def _request(values: list[Any]) -> ToolRequest:
    FORWARDED_TURNS.check_length(values, 3)
    name, call_id, arguments = values
    return ToolRequest(name=name, call_id=call_id, arguments=arguments)


def _served_call(values: list[Any]) -> ServedCall:
    FORWARDED_TURNS.check_length(values, 5)
    name, call_id, arguments, result, is_error = values
    return ServedCall(name=name, call_id=call_id, arguments=arguments, result=result, is_error=is_error)
