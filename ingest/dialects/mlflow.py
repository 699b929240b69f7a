"""MLflow's default OTLP export, in which every attribute value is JSON."""

import sys

from ingest.common.values import as_text, parse
from ingest.dialects.base import Dialect
from ingest.dialects.functions import fill_from_function
from ingest.model import Operation, OperationKind
from ingest.otlp.spans import Span
from ingest.providers.history import HistoryReader
from ingest.providers.payloads import fill_request, fill_response
from ingest.providers.usage import fill_usage

SPAN_TYPE = "mlflow.spanType"
_KINDS: dict[str, OperationKind] = {
    **dict.fromkeys(("CHAT_MODEL", "LLM"), "model"),
    **dict.fromkeys(("AGENT", "WORKFLOW"), "agent"),
    "TOOL": "tool",
    "RETRIEVER": "retrieval",
}
_PAYLOADS = ("mlflow.spanInputs", "mlflow.spanOutputs")


def unquote_attributes(span: Span) -> None:
    """Decode a span's string attributes in place, so that its ids and labels read as any other library's do."""
    for key, value in span.attributes.items():
        if isinstance(value, str) and value.startswith('"') and key not in _PAYLOADS:
            span.attributes[key] = parse(value)[0]


def _kind(span: Span) -> OperationKind | None:
    declared = str(span.attributes.get(SPAN_TYPE))
    return "agent" if span.is_root and declared in ("CHAIN", "UNKNOWN") else _KINDS.get(declared)


def _fill(operation: Operation, span: Span, history: HistoryReader) -> None:
    attributes = span.attributes
    given, returned = (None if attributes.get(key) == "null" else attributes.get(key) for key in _PAYLOADS)
    if operation.kind != "model":
        operation.name = span.name
        fill_from_function(operation, given, returned)
        return
    operation.name = str(attributes.get("mlflow.llm.model") or "")
    operation.tool_definitions = sys.intern(as_text(attributes.get("mlflow.chat.tools")) or "")
    fill_usage(operation, parse(attributes.get("mlflow.chat.tokenUsage"))[0])
    is_batch = isinstance(given, str) and given.startswith("[[")  # LangChain sends a batch of one conversation.
    fill_request(operation, parse(given)[0] if is_batch else given, history)
    fill_response(operation, parse(returned)[0] if str(returned).startswith('"') else returned)


DIALECT = Dialect(
    kind=_kind,
    fill=_fill,
    agent_name=lambda span, kind: span.attributes.get(SPAN_TYPE) == "AGENT" and span.name,
    marks=(SPAN_TYPE,),
)
