"""Reads content that travels in span events or log records, beside the span's attributes."""

from typing import Any

from ingest.common.values import first, parse
from ingest.dialects import agentcore
from ingest.dialects.functions import fill_shown_answer
from ingest.model import Operation
from ingest.otlp.spans import MOVED_CONTENT, Event, Span
from ingest.providers.content import content_text, result_text
from ingest.providers.history import HistoryReader
from ingest.providers.messages import read_messages
from ingest.providers.payloads import read_answer

_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_DETAILS = "gen_ai.client.inference.operation.details"
_OLDEST_FORM = {"gen_ai.prompt": "gen_ai.input.messages", "gen_ai.completion": "gen_ai.output.messages"}

_BLOCK_LIST_STARTS = ('[{"text"', '[{"tool', '[{"reasoning', '[{"image', '[{"json"')


def is_content(event: Event) -> bool:
    """Says whether an event has what a model was given or said."""
    if event.name == MOVED_CONTENT:
        return agentcore.has_answer(event)
    return event.name in _ROLES or event.name in ("gen_ai.choice", _DETAILS)


def lift_details(span: Span) -> None:
    """Copies into a span's attributes the content of its details event, or of the oldest form of content events."""
    for event in span.events:
        if event.name == _DETAILS:
            body = event.body if isinstance(event.body, dict) else {}
            # The event's own attributes win, since its values are never cut as JSON text is.
            span.attributes = body | span.attributes | event.attributes
        elif event.name in ("gen_ai.content.prompt", "gen_ai.content.completion"):
            for old_key, new_key in _OLDEST_FORM.items():
                if old_key in event.attributes:
                    span.attributes[new_key] = event.attributes[old_key]


def fill(operation: Operation, span: Span, history: HistoryReader) -> None:
    """Fills what is still empty from one event for each message, as the conventions had it up to version 1.36."""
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
    """Returns an event's fields, which a log record has in its body and a span event in its attributes."""
    body, _ = parse(event.body)
    return body if isinstance(body, dict) else event.attributes


def _blocks(content: Any) -> Any:
    """Parses a list of content blocks, which comes as JSON since a span event's attribute cannot be a structure."""
    if isinstance(content, str) and (content == "[]" or content.startswith(_BLOCK_LIST_STARTS)):
        content, _ = parse(content)
    return content
