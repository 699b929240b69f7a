"""Google's Agent Development Kit, which records Gemini's request and response on a span around the model call."""

import sys

from ingest.common.values import as_text, first, parse
from ingest.dialects.base import Dialect
from ingest.model import Operation, OperationKind
from ingest.otlp.spans import Span
from ingest.providers.history import HistoryReader
from ingest.providers.messages import read_messages
from ingest.providers.parts import content_text
from ingest.providers.payloads import read_answer
from ingest.providers.usage import fill_usage

_PREFIX = "gcp.vertex.agent."


def is_merged_summary(span: Span) -> bool:
    """Return whether a span is the summary that ADK adds after parallel tool calls, which is not a call itself."""
    return span.name.endswith("(merged)") or first(span.attributes, "gen_ai.tool.name", "tool.name") == "(merged tools)"


def _kind(span: Span) -> OperationKind | None:
    if _PREFIX + "tool_call_args" in span.attributes:
        return "tool"
    return "model" if _PREFIX + "llm_request" in span.attributes else None


def _fill(operation: Operation, span: Span, history: HistoryReader) -> None:
    # With content capture off, ADK writes "{}" for each payload.
    found = {key.removeprefix(_PREFIX): value for key, value in span.attributes.items() if value != "{}"}
    if operation.kind == "tool":
        operation.arguments = content_text(found.get("tool_call_args"))
        operation.result = content_text(found.get("tool_response"))
    elif operation.kind == "model":
        request, operation.input_cut = parse(found.get("llm_request"))
        config = first(request, "config")
        prompt = first(config, "system_instruction")
        system = [{"role": "system", "content": prompt}] if prompt else []
        contents = first(request, "contents") or []
        operation.input = history.share(read_messages([*system, *contents]))
        operation.tool_definitions = sys.intern(as_text(first(config, "tools")) or "")
        response, operation.output_cut = parse(found.get("llm_response"))
        operation.name = str(first(response, "model_version") or "")
        operation.output = read_answer(first(response, "content"))
        operation.finish_reason = str(first(response, "finish_reason") or "")
        fill_usage(operation, first(response, "usage_metadata"))


DIALECT = Dialect(
    kind=_kind,
    fill=_fill,
    marks=(_PREFIX + "tool_call_args", _PREFIX + "llm_request"),
    session_keys=(_PREFIX + "session_id",),
)
