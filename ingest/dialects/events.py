"""Content that travels in span events or log records, beside the span's attributes."""

from typing import Any

from ingest.common.values import first, parse
from ingest.model import Operation
from ingest.otlp.spans import Event, Span
from ingest.providers.messages import HistoryReader, content_text, read_messages, read_output, result_text

_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_OLDEST_FORM = {"gen_ai.prompt": "gen_ai.input.messages", "gen_ai.completion": "gen_ai.output.messages"}


def lift_details(span: Span) -> None:
    """The details event repeats a span's attributes, and adds its content. Its values are never cut as JSON is."""
    for event in span.events:
        if event.name == "gen_ai.client.inference.operation.details":
            span.attributes = (event.body if isinstance(event.body, dict) else {}) | span.attributes | event.attributes
        elif event.name in ("gen_ai.content.prompt", "gen_ai.content.completion"):
            span.attributes |= {
                new: event.attributes[old] for old, new in _OLDEST_FORM.items() if old in event.attributes
            }


def fill(operation: Operation, span: Span, history: HistoryReader) -> None:
    """One event for each message, as the conventions had it up to version 1.36."""
    given = [(_ROLES[event.name], _fields(event)) for event in span.events if event.name in _ROLES]
    choice = next((_fields(event) for event in span.events if event.name == "gen_ai.choice"), None)
    if operation.kind == "tool":
        if given and operation.arguments is None:
            operation.arguments = content_text(given[0][1].get("content"))
        if choice and operation.result is None:
            operation.result = result_text(_blocks(choice.get("message")))
        return
    if given and not operation.input:
        messages = [{"role": role} | fields | {"content": _blocks(fields.get("content"))} for role, fields in given]
        operation.input = history.share(read_messages(messages))
    if choice is not None:
        operation.finish_reason = operation.finish_reason or str(choice.get("finish_reason") or "")
        answer = first(choice, "message", "content")
        if operation.output is None and answer is not None and (operation.input or answer):
            message = answer if isinstance(answer, dict) else {"content": _blocks(answer)}
            operation.output, operation.output_cut = read_output(message | {"role": "assistant"})


def _fields(event: Event) -> dict[str, Any]:
    """A log record has them in its body, and a span event in its attributes."""
    body = parse(event.body)[0]
    return body if isinstance(body, dict) else event.attributes


def _blocks(content: Any) -> Any:
    """A span event's attribute cannot be a structure, so a list of content blocks comes as JSON."""
    is_blocks = isinstance(content, str) and content.startswith(
        ('[{"text"', '[{"tool', '[{"reasoning', '[{"image', '[{"json"')
    )
    return parse(content)[0] if is_blocks or content == "[]" else content
