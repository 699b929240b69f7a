"""Langfuse's SDKs."""

import re
import sys
from typing import Any

from ingest.common.values import as_count, as_text, first, parse
from ingest.dialects.base import Dialect
from ingest.dialects.functions import fill_from_function
from ingest.model import Operation, OperationKind
from ingest.otlp.spans import Span
from ingest.providers.history import HistoryReader
from ingest.providers.payloads import fill_request, fill_response
from ingest.providers.usage import fill_usage

_KINDS: dict[str, OperationKind] = {"generation": "model", "tool": "tool", "retriever": "retrieval", "agent": "agent"}
_DEFINITION = re.compile(r'"role": ?"tool", ?"content": ?\{')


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
    _fill_input(operation, found.get("input"), history)
    fill_response(operation, found.get("output"))
    usage, _ = parse(found.get("usage_details"))
    fill_usage(operation, _with_totals(usage))


def _fill_input(operation: Operation, given: Any, history: HistoryReader) -> None:
    """Set the input, separating out the tool definitions that Langfuse's LangChain handler appends as tool messages."""
    if isinstance(given, str) and _DEFINITION.search(given):
        items, cut = parse(given)
        if isinstance(items, list) and not cut:
            definitions = [item["content"] for item in items if _is_definition(item)]
            operation.tool_definitions = sys.intern(as_text(definitions) or "") if definitions else ""
            given = [item for item in items if not _is_definition(item)]
    fill_request(operation, given, history)


def _is_definition(item: Any) -> bool:
    is_bare = first(item, "role") == "tool" and item.keys() == {"role", "content"}
    return is_bare and first(item["content"], "function", "parameters", "input_schema") is not None


def _with_totals(usage: Any) -> Any:
    """Add totals to Langfuse's usage, whose counts are disjoint: `input` excludes `input_cached_tokens`, and so on."""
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
    marks=("langfuse.observation.type",),
    session_keys=("langfuse.session.id",),
    user_keys=("langfuse.user.id",),
)
