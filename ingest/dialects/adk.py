"""Reads Google's Agent Development Kit, which keeps Gemini's request and response on a span around the model call."""

import sys

from ingest.common.values import as_text, first, parse
from ingest.dialects.base import Dialect
from ingest.model import Operation, OperationKind
from ingest.otlp.spans import Span
from ingest.providers.messages import HistoryReader, content_text, read_messages, read_output
from ingest.providers.usage import fill_usage

_PREFIX = "gcp.vertex.agent."


def _kind(span: Span) -> OperationKind | None:
    if _PREFIX + "tool_call_args" in span.attributes:
        # After parallel calls it adds one span that sums them up, which is not a call.
        return "agent" if span.attributes.get("gen_ai.tool.name") == "(merged tools)" else "tool"
    return "model" if _PREFIX + "llm_request" in span.attributes else None


def _fill(operation: Operation, span: Span, history: HistoryReader) -> None:
    # With capture off, each of these is "{}".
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
        operation.output, _ = read_output(first(response, "content"))
        fill_usage(operation, first(response, "usage_metadata"))


DIALECT = Dialect(kind=_kind, fill=_fill, session_keys=(_PREFIX + "session_id",))
