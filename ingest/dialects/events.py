"""Message content that arrives in span events or log records rather than in span attributes.

That covers the event forms of the GenAI conventions, and AWS's OpenTelemetry distro (as on Bedrock AgentCore), which
moves a span's content into one log record. That record groups it by role under `input.messages` and `output.messages`;
each item is either the fields of a former span event or the value of a former attribute.
"""

from typing import Any

from ingest.common.values import dig, first, parse
from ingest.dialects.functions import fill_shown_answer
from ingest.model import Operation
from ingest.otlp.spans import MOVED_CONTENT, Event, Span
from ingest.providers.history import HistoryReader
from ingest.providers.messages import read_messages
from ingest.providers.parts import content_text, result_text
from ingest.providers.payloads import is_messages, read_answer

_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_DETAILS = "gen_ai.client.inference.operation.details"
_OLDEST_FORM = {"gen_ai.prompt": "gen_ai.input.messages", "gen_ai.completion": "gen_ai.output.messages"}

_BLOCK_LIST_STARTS = ('[{"text"', '[{"tool', '[{"reasoning', '[{"image', '[{"json"')


def is_content(event: Event) -> bool:
    """Return whether an event contains a model's input or output."""
    if event.name == MOVED_CONTENT:
        return _is_moved_call(event)
    return event.name in _ROLES or event.name in ("gen_ai.choice", _DETAILS)


def lift_details(span: Span) -> None:
    """Copy the content of an operation details event, or of legacy `gen_ai.content.*` events, into span attributes."""
    for event in span.events:
        if event.name == _DETAILS:
            body = event.body if isinstance(event.body, dict) else {}
            # The event's attributes win: they are structured, so never truncated as JSON text is.
            span.attributes = body | span.attributes | event.attributes
        elif event.name in ("gen_ai.content.prompt", "gen_ai.content.completion"):
            for old_key, new_key in _OLDEST_FORM.items():
                if old_key in event.attributes:
                    span.attributes[new_key] = event.attributes[old_key]


def fill(operation: Operation, span: Span, history: HistoryReader) -> None:
    """Fill the operation's empty fields from per-message events, as in the GenAI conventions up to version 1.36."""
    given = [(_ROLES[event.name], _fields(event)) for event in span.events if event.name in _ROLES]
    choice = next((_fields(event) for event in span.events if event.name == "gen_ai.choice"), None)
    if operation.kind == "tool":
        if given and operation.arguments is None:
            _, fields = given[0]
            operation.arguments = content_text(fields.get("content"))
        if choice and operation.result is None:
            operation.result = result_text(_blocks(choice.get("message")))
        return
    if operation.kind == "agent" and choice is not None and operation.output is None:
        fill_shown_answer(operation, choice.get("message"))
        choice = None
    if given and not operation.input:
        messages = [{"role": role} | fields | {"content": _blocks(fields.get("content"))} for role, fields in given]
        operation.input = history.share(read_messages(messages))
    if choice is not None:
        operation.finish_reason = operation.finish_reason or str(choice.get("finish_reason") or "")
        answer = choice if "tool_calls" in choice and "message" not in choice else first(choice, "message", "content")
        if operation.output is None and answer is not None and (operation.input or answer):
            message = answer if isinstance(answer, dict) else {"content": _blocks(answer)}
            operation.output = read_answer(message | {"role": "assistant"})


def _fields(event: Event) -> dict[str, Any]:
    """Return an event's fields: the body of a log record, or the attributes of a span event."""
    body, _ = parse(event.body)
    return body if isinstance(body, dict) else event.attributes


def _blocks(content: Any) -> Any:
    """Parse a list of content blocks that was sent as JSON text, because event attributes cannot be nested."""
    if isinstance(content, str) and (content == "[]" or content.startswith(_BLOCK_LIST_STARTS)):
        content, _ = parse(content)
    return content


def restore_moved_content(span: Span) -> None:
    """Restore the events and attributes that AWS's distro moved from a span into a log record."""
    for record in [event for event in span.events if event.name == MOVED_CONTENT]:
        given, returned = _items(record, "input"), _items(record, "output")
        if any(isinstance(item.get("content"), dict) for item in given + returned):
            # Prepended, since the span's dedup key uses the time of its last event.
            span.events[:0] = _as_events(given, returned)
        else:
            span.attributes = _as_attributes(span, given, returned) | span.attributes


def _is_moved_call(record: Event) -> bool:
    """Return whether an AWS record is from a model call.

    An agent loop's record repeats messages, with no finish reason.
    """
    last = first(dig(_items(record, "output"), -1), "content")
    return first(last, "finish_reason", "id") is not None or (isinstance(last, str) and is_messages(parse(last)[0]))


def _items(record: Event, side: str) -> list[dict[str, Any]]:
    items = dig(record.body, side, "messages")
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _as_events(given: list[dict[str, Any]], returned: list[dict[str, Any]]) -> list[Event]:
    """Return message events in conversation order, from a record that kept only the latest message of each role."""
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
    """Return the span's input and output under the attribute names that its instrumentation library uses."""
    contents = {item.get("role"): item.get("content") for item in reversed(given + returned)}
    asked, answered = contents.get("user"), contents.get("assistant")
    if "openinference.span.kind" in span.attributes:
        return {"input.value": asked, "output.value": answered}
    if "traceloop.span.kind" in span.attributes:
        return {"traceloop.entity.input": asked, "traceloop.entity.output": answered}
    if not is_messages(parse(asked)[0]):  # The span had one attribute per message, and their order is lost.
        return {"gen_ai.input.messages": given, "gen_ai.output.messages": returned[:1]}
    prompt = contents.get("system")
    return {"gen_ai.input.messages": asked, "gen_ai.output.messages": answered, "gen_ai.system_instructions": prompt}
