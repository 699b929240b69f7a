"""Laminar's SDKs, whose model spans have GenAI or OpenLLMetry attributes but no operation name."""

from ingest.dialects import genai, openllmetry
from ingest.dialects.base import Dialect
from ingest.dialects.functions import fill_from_function
from ingest.model import Operation, OperationKind
from ingest.otlp.spans import Span
from ingest.providers.history import HistoryReader
from ingest.providers.payloads import fill_request, fill_response

_KINDS: dict[str, OperationKind] = {"LLM": "model", "TOOL": "tool"}
_PROPERTY = "lmnr.association.properties."


def _kind(span: Span) -> OperationKind | None:
    declared = str(span.attributes.get("lmnr.span.type"))
    return "agent" if span.is_root and declared == "DEFAULT" else _KINDS.get(declared)


def _fill(operation: Operation, span: Span, history: HistoryReader) -> None:
    given = span.attributes.get("lmnr.span.input")
    returned = span.attributes.get("lmnr.span.output")
    if operation.kind != "model":
        operation.name = span.name
        fill_from_function(operation, given, returned)
        return
    openllmetry.DIALECT.fill(operation, span, history)
    genai.DIALECT.fill(operation, span, history)
    # A manually instrumented call has only these two attributes.
    if not operation.input:
        fill_request(operation, given, history)
    if operation.output is None:
        fill_response(operation, returned)


DIALECT = Dialect(
    kind=_kind,
    fill=_fill,
    marks=("lmnr.span.type",),
    session_keys=(_PROPERTY + "session_id",),
    user_keys=(_PROPERTY + "user_id",),
)
