"""LiteLLM, which names a model call after its own function and omits tool calls from the output messages."""

from ingest.common.values import parse
from ingest.dialects import genai, openllmetry
from ingest.dialects.base import Dialect, indexed
from ingest.model import Message, Operation, OperationKind, ToolRequest
from ingest.otlp.spans import Span
from ingest.providers.history import HistoryReader
from ingest.providers.parts import content_text
from ingest.providers.usage import fill_usage

_FUNCTIONS = (
    *("completion", "text_completion", "responses", "anthropic_messages"),
    *("generate_content", "generate_content_stream"),
)
_CALL_TYPES = {*_FUNCTIONS, *(f"a{name}" for name in _FUNCTIONS)}


def _kind(span: Span) -> OperationKind | None:
    attributes = span.attributes
    call_type = attributes.get("llm.request.type") or attributes.get("gen_ai.operation.name")
    return "model" if str(call_type) in _CALL_TYPES else None


def _fill(operation: Operation, span: Span, history: HistoryReader) -> None:
    attributes = span.attributes
    # Cached tokens appear only in this Python repr of the provider's usage.
    printed = str(attributes.get("metadata.usage_object"))
    fill_usage(operation, parse(printed.replace("'", '"').replace("None", "null"))[0])
    openllmetry.DIALECT.fill(operation, span, history)  # Older versions write indexed messages.
    genai.DIALECT.fill(operation, span, history)
    requests = tuple(
        ToolRequest(str(call["function_call.name"]), arguments=content_text(call.get("function_call.arguments")))
        for call in indexed(attributes, "gen_ai.completion.").values()
        if "function_call.name" in call
    )
    answer = operation.output or Message("assistant", "")
    if requests and not answer.requests:
        operation.output = answer._replace(requests=requests)


DIALECT = Dialect(kind=_kind, fill=_fill, user_keys=("metadata.user_api_key_end_user_id",))
