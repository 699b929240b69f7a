"""LangSmith's OTLP export, which has each run's raw inputs and outputs in two attributes."""

from ingest.common.values import first, parse
from ingest.dialects.base import SESSION_NAMES, USER_NAMES, Dialect
from ingest.dialects.functions import fill_from_function
from ingest.model import Operation, OperationKind
from ingest.otlp.spans import Span
from ingest.providers.history import HistoryReader
from ingest.providers.parts import result_text
from ingest.providers.payloads import fill_request, fill_response
from ingest.providers.usage import fill_usage

_KINDS: dict[str, OperationKind] = {"llm": "model", "tool": "tool", "retriever": "retrieval"}
_METADATA = "langsmith.metadata."


def is_template(span: Span) -> bool:
    """Return whether a span is a prompt template run, which LangSmith labels `chat` although no model is called."""
    return span.attributes.get("langsmith.span.kind") == "prompt"


def _kind(span: Span) -> OperationKind | None:
    declared = span.attributes.get("langsmith.span.kind")
    if declared == "chain" and span.is_root:
        return "agent"
    return _KINDS.get(str(declared))


def _fill(operation: Operation, span: Span, history: HistoryReader) -> None:
    attributes = span.attributes
    given = attributes.get("gen_ai.prompt")
    returned = attributes.get("gen_ai.completion")
    if returned == "{}":  # The run failed, or its outputs are hidden.
        returned = None
    if operation.kind == "model":
        fill_request(operation, given, history)
        fill_response(operation, returned)
        fill_usage(operation, parse(attributes.get(_METADATA + "usage_metadata"))[0])
        return
    operation.name = span.name
    fill_from_function(operation, given, returned)
    # LangSmith wraps a result that is not an object in `{"output": ...}`.
    outputs, cut = parse(operation.result)
    if operation.kind != "agent" and not cut and isinstance(outputs, dict) and outputs.keys() == {"output"}:
        operation.result = result_text(first(outputs, "output"))


DIALECT = Dialect(
    kind=_kind,
    fill=_fill,
    agent_name=lambda span, kind: span.attributes.get(_METADATA + "lc_agent_name"),
    marks=("langsmith.span.kind",),
    session_keys=tuple(_METADATA + name for name in SESSION_NAMES),
    user_keys=tuple(_METADATA + name for name in USER_NAMES),
)
