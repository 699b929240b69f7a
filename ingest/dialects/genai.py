"""The OpenTelemetry GenAI conventions. Also applied after every other dialect, to fill the fields left empty."""

import contextlib
import sys
from typing import Any

from ingest.common.values import as_text, first, parse
from ingest.dialects.base import Dialect
from ingest.dialects.functions import fill_result, fill_shown_answer
from ingest.model import Operation, OperationKind
from ingest.otlp.spans import Span
from ingest.providers import first_reason
from ingest.providers.history import HistoryReader
from ingest.providers.parts import content_text
from ingest.providers.payloads import fill_request, fill_response, read_prompt
from ingest.providers.usage import fill_usage_from_attributes

_KINDS: dict[str, OperationKind] = {
    "chat": "model",
    "generate_content": "model",
    "text_completion": "model",
    "fetch_response": "model",
    "execute_tool": "tool",
    "retrieval": "retrieval",
    "invoke_agent": "agent",
    "invoke_workflow": "agent",
}


def _kind(span: Span) -> OperationKind | None:
    return _KINDS.get(str(span.attributes.get("gen_ai.operation.name")))


def read_input_early(span: Span, history: HistoryReader) -> None:
    """Parse a model span's input JSON in place, so that an open trace keeps one copy of each resent message."""
    text = span.attributes.get("gen_ai.input.messages")
    if isinstance(text, str) and text.startswith("[") and _kind(span) == "model":
        with contextlib.suppress(Exception):  # The error recurs, and is counted, when the trace is read.
            span.attributes["gen_ai.input.messages"] = history.read(text)


def _fill(operation: Operation, span: Span, history: HistoryReader) -> None:
    attributes = span.attributes
    operation.error = operation.error or str(attributes.get("error.type") or "")
    if operation.kind == "tool":
        _fill_tool(operation, span.name, attributes)
    elif operation.kind == "retrieval":
        operation.name = operation.name or str(attributes.get("gen_ai.data_source.id") or "retrieval")
        operation.arguments = operation.arguments or content_text(attributes.get("gen_ai.retrieval.query.text"))
        operation.result = operation.result or content_text(attributes.get("gen_ai.retrieval.documents"))
    elif operation.kind == "agent":
        _fill_input(operation, attributes, history)
        _fill_agent(operation, attributes)
    else:
        _fill_input(operation, attributes, history)
        _fill_call(operation, attributes)


def _fill_tool(operation: Operation, span_name: str, attributes: dict[str, Any]) -> None:
    if attributes.get("gen_ai.tool.status") == "error":
        operation.error = operation.error or "error"
    if not operation.name and not span_name.endswith(".execution"):
        operation.name = str(attributes.get("gen_ai.tool.name") or span_name.removeprefix("execute_tool "))
    operation.call_id = operation.call_id or str(attributes.get("gen_ai.tool.call.id") or "")
    if operation.arguments is None:
        operation.arguments = content_text(attributes.get("gen_ai.tool.call.arguments"))
    if operation.result is None:
        fill_result(operation, attributes.get("gen_ai.tool.call.result"))


def _fill_input(operation: Operation, attributes: dict[str, Any], history: HistoryReader) -> None:
    if not operation.input and (messages := first(attributes, "gen_ai.input.messages", "gen_ai.prompt")):
        fill_request(operation, messages, history)
    instructions = attributes.get("gen_ai.system_instructions")
    if not instructions:
        return
    given = "\n".join(message.text or "" for message in operation.input[:3] if message.role == "system")
    # Some libraries repeat the instructions among the messages; others put a different system message there.
    prompts = [prompt for prompt in read_prompt(parse(instructions)[0]) if not given or _differ(prompt.text, given)]
    operation.input = history.share(prompts) + operation.input


def _differ(prompt: str | None, other: str) -> bool:
    return bool(prompt) and str(prompt)[:100] not in other and other[:100] not in str(prompt)


def _fill_agent(operation: Operation, attributes: dict[str, Any]) -> None:
    operation.result = operation.result or content_text(attributes.get("gen_ai.retrieval.documents"))
    # Pydantic AI has its own attribute for the answer.
    if operation.output is None and (answer := first(attributes, "final_result", "gen_ai.output.messages")):
        fill_shown_answer(operation, answer)


def _fill_call(operation: Operation, attributes: dict[str, Any]) -> None:
    operation.name = operation.name or str(first(attributes, "gen_ai.response.model", "gen_ai.request.model") or "")
    operation.response_id = operation.response_id or str(attributes.get("gen_ai.response.id") or "")
    operation.finish_reason = operation.finish_reason or first_reason(attributes.get("gen_ai.response.finish_reasons"))
    operation.is_poll = attributes.get("gen_ai.operation.name") == "fetch_response"
    fill_usage_from_attributes(operation, attributes, "gen_ai.usage.")
    if definitions := attributes.get("gen_ai.tool.definitions"):
        operation.tool_definitions = sys.intern(as_text(definitions) or "")
    if operation.output is None:
        fill_response(operation, first(attributes, "gen_ai.output.messages", "gen_ai.completion") or None)


DIALECT = Dialect(
    kind=_kind, fill=_fill, session_keys=("gen_ai.conversation.id", "session.id"), user_keys=("user.id", "enduser.id")
)
