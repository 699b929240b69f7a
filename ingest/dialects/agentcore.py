"""Puts back the content that AWS's distro moves from spans to log records, as it does on Bedrock AgentCore.

A record sorts what it took by role, into `input.messages` and `output.messages`. Each item was a span event, whose
fields it keeps as an object, or the value of an attribute.
"""

from typing import Any

from ingest.common.values import dig, first, parse
from ingest.otlp.spans import MOVED_CONTENT, Event, Span
from ingest.providers.payloads import is_messages


def restore_content(span: Span) -> None:
    """Give a span the events and attributes that its log record took from it."""
    for record in [event for event in span.events if event.name == MOVED_CONTENT]:
        given, returned = _items(record, "input"), _items(record, "output")
        if any(isinstance(item.get("content"), dict) for item in given + returned):
            # They go first, since a span is known by the time of its last event.
            span.events[:0] = _as_events(given, returned)
        else:
            span.attributes = _as_attributes(span, given, returned) | span.attributes


def has_answer(record: Event) -> bool:
    """Return whether a record is that of a call. One of a loop's steps repeats the messages, and has no ending."""
    last = first(dig(_items(record, "output"), -1), "content")
    return first(last, "finish_reason", "id") is not None or (isinstance(last, str) and is_messages(parse(last)[0]))


def _items(record: Event, side: str) -> list[dict[str, Any]]:
    items = dig(record.body, side, "messages")
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _as_events(given: list[dict[str, Any]], returned: list[dict[str, Any]]) -> list[Event]:
    """Rebuild the order of a history of which only the latest message of each role was kept."""
    fields: dict[Any, Any] = {item.get("role"): item.get("content") for item in given}
    choice = None
    for item in returned:
        if first(item.get("content"), "message") is not None:
            choice = item["content"]
        elif isinstance(item.get("content"), dict):
            fields["assistant"] = item["content"]
    # If the model's last message was a reply, then the user has spoken since, and any tool's result is older.
    has_replied = "assistant" in fields and '"toolUse"' not in str(first(fields["assistant"], "content"))
    roles = ("system", "assistant", "user") if has_replied else ("system", "user", "assistant", "tool")
    events = [
        Event(f"gen_ai.{role}.message", fields[role] if isinstance(fields[role], dict) else {"content": fields[role]})
        for role in roles
        if role in fields
    ]
    return [*events, Event("gen_ai.choice", choice)] if choice else events


def _as_attributes(span: Span, given: list[dict[str, Any]], returned: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the span's whole input and output, under the names that its own library has for them."""
    contents = {item.get("role"): item.get("content") for item in reversed(given + returned)}
    asked, answered = contents.get("user"), contents.get("assistant")
    if "openinference.span.kind" in span.attributes:
        return {"input.value": asked, "output.value": answered}
    if "traceloop.span.kind" in span.attributes:
        return {"traceloop.entity.input": asked, "traceloop.entity.output": answered}
    if not is_messages(parse(asked)[0]):  # It had an attribute for each message, and their order is lost.
        return {"gen_ai.input.messages": given, "gen_ai.output.messages": returned[:1]}
    prompt = contents.get("system")
    return {"gen_ai.input.messages": asked, "gen_ai.output.messages": answered, "gen_ai.system_instructions": prompt}
