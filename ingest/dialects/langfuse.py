"""Reads Langfuse's SDKs."""

from typing import Any

from ingest.common.values import as_count, parse
from ingest.dialects.base import Dialect, fill_from_function
from ingest.model import Operation, OperationKind
from ingest.otlp.spans import Span
from ingest.providers.messages import HistoryReader, read_output, read_request
from ingest.providers.usage import fill_usage

_KINDS: dict[str, OperationKind] = {"generation": "model", "tool": "tool", "retriever": "retrieval", "agent": "agent"}


def _kind(span: Span) -> OperationKind | None:
    return _KINDS.get(str(span.attributes.get("langfuse.observation.type")))


def _fill(operation: Operation, span: Span, history: HistoryReader) -> None:
    found = {key.removeprefix("langfuse.observation."): value for key, value in span.attributes.items()}
    if found.get("level") == "ERROR":
        operation.error = operation.error or str(found.get("status_message") or "error")
    if operation.kind != "model":
        operation.name = span.name
        fill_from_function(operation, found.get("input"), found.get("output"))
        return
    operation.name = str(found.get("model.name") or "")
    read_request(operation, found.get("input"), history)
    operation.output, operation.output_cut = read_output(found.get("output"))
    usage, _ = parse(found.get("usage_details"))
    fill_usage(operation, _with_totals(usage))


def _with_totals(usage: Any) -> Any:
    """Langfuse's own counts do not overlap: `input_cached_tokens` comes on top of `input`, and so on."""
    if not isinstance(usage, dict) or not {"input", "output"} & usage.keys():
        return usage
    inputs = sum(as_count(count) for key, count in usage.items() if "input" in key)
    outputs = sum(as_count(count) for key, count in usage.items() if "output" in key)
    return usage | {"prompt_tokens": inputs, "completion_tokens": outputs}


def _agent_name(span: Span, kind: OperationKind) -> str | None:
    return span.name if kind == "agent" else None


DIALECT = Dialect(
    kind=_kind,
    fill=_fill,
    agent_name=_agent_name,
    session_keys=("langfuse.session.id",),
    user_keys=("langfuse.user.id",),
)
