"""Spring AI, whose model spans follow the GenAI conventions but whose tool and chat client spans do not."""

from ingest.common.values import parse
from ingest.dialects.base import Dialect
from ingest.dialects.functions import fill_result
from ingest.model import Message, Operation, OperationKind
from ingest.otlp.spans import Span
from ingest.providers.history import HistoryReader
from ingest.providers.parts import content_text

_KINDS: dict[str, OperationKind] = {"tool_call": "tool", "chat_client": "agent"}


def _kind(span: Span) -> OperationKind | None:
    attributes = span.attributes
    declared = attributes.get("spring.ai.kind")
    if declared == "vector_store" and attributes.get("db.operation.name") == "query":
        return "retrieval"
    return _KINDS.get(str(declared))


def _fill(operation: Operation, span: Span, history: HistoryReader) -> None:
    attributes = span.attributes
    if operation.kind == "tool":
        operation.name = str(attributes.get("spring.ai.tool.definition.name") or "")
        operation.call_id = str(attributes.get("spring.ai.tool.call.id") or "")
        operation.arguments = content_text(attributes.get("spring.ai.tool.call.arguments"))
        fill_result(operation, attributes.get("spring.ai.tool.call.result"))
    elif operation.kind == "retrieval":
        operation.name = str(attributes.get("db.system") or "")
        operation.arguments = content_text(attributes.get("db.vector.query.content"))
        operation.result = content_text(attributes.get("db.vector.query.response.documents"))
    elif question := parse(attributes.get("spring.ai.chat.client.user.text"))[0]:
        operation.input = (Message("user", content_text(question)),)


DIALECT = Dialect(
    kind=_kind, fill=_fill, marks=("spring.ai.kind",), session_keys=("spring.ai.chat.client.conversation.id",)
)
