"""Conversion of a chat-format conversation to the OTLP that an instrumented agent would have sent."""

import hashlib
import itertools
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, model_validator

from ingest.common.values import first
from ingest.model import UNVERSIONED, ChatMessage, Message, Role, ToolRequest
from ingest.otlp.spans import text_attributes
from ingest.providers import ROLES
from ingest.providers.messages import read_messages
from ingest.providers.payloads import prompt_in, read_prompt

_STEP_NANOSECONDS = 1_000_000


class _GivenMessage(BaseModel):
    model_config = ConfigDict(extra="allow")
    role: str

    @model_validator(mode="before")
    @classmethod
    def _gemini_may_leave_out_the_user(cls, message: Any) -> Any:
        return {"role": "user"} | message if first(message, "parts") else message


class Conversation(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, extra="allow")
    id: str = Field(min_length=1)
    messages: list[_GivenMessage] = Field(min_length=1, validation_alias=AliasChoices("messages", "contents"))
    service: str = "agent"
    version: str = Field(UNVERSIONED, validation_alias=AliasChoices("version", "agent_version"))
    environment: str = "production"
    user_id: str | None = None
    model: str | None = None
    tools: list[Any] | None = None
    attributes: dict[str, str] = {}
    timestamp: datetime | None = None

    @model_validator(mode="before")
    @classmethod
    def _a_run_needs_no_id_of_its_own(cls, row: Any) -> Any:
        if isinstance(row, dict) and "task_id" in row:
            return {"id": row["task_id"]} | row
        return row


def to_request(conversation: Conversation, now: float) -> ExportTraceServiceRequest:
    """Return an OTLP request with one trace per turn.

    Ids are deterministic, so a resent conversation is stored once.
    """
    request = ExportTraceServiceRequest()
    group = request.resource_spans.add()
    resource = {
        "service.name": conversation.service,
        "service.version": conversation.version,
        "deployment.environment.name": conversation.environment,
    }
    group.resource.attributes.extend(text_attributes(resource))
    spans = group.scope_spans.add().spans
    messages = _messages_of(conversation)
    roles = [_role_of(message) for message in messages]
    if time := conversation.timestamp:
        start = round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1e9)
    else:
        start = round(now * 1e9) - len(messages) * _STEP_NANOSECONDS
    shared = {"gen_ai.conversation.id": conversation.id, "user.id": conversation.user_id} | conversation.attributes

    def make_id(size: int, *parts: object) -> bytes:
        return hashlib.blake2b(repr((resource, conversation.id, parts)).encode(), digest_size=size).digest()

    def add_span(turn: int, index: int, stop: int, attributes: dict[str, Any], number: int = 0) -> None:
        operation = attributes["gen_ai.operation.name"]
        root = make_id(8, turn, "invoke_agent")
        spans.append(
            Span(
                trace_id=make_id(16, turn),
                span_id=make_id(8, index, f"{operation} {number}" if number else operation),
                parent_span_id=b"" if operation == "invoke_agent" else root,
                name=operation,
                start_time_unix_nano=start + index * _STEP_NANOSECONDS,
                end_time_unix_nano=start + stop * _STEP_NANOSECONDS,
                attributes=text_attributes(attributes | shared),
            )
        )

    previous_answer = 0
    for begin, end in _turns(roles):
        answers = [index for index in range(begin, end) if roles[index] == "assistant"]
        for index in answers:
            # Send only the history since the last answer, so that the size stays linear in the number of messages.
            call = _model_call(conversation, given=messages[previous_answer:index], answer=messages[index])
            add_span(begin, index, index + 1, call)
            previous_answer = index
        if end == len(messages):
            # No later model call carries the last tool results, so they need spans of their own.
            for index in range(previous_answer + 1, end):
                for number, run in enumerate(_tool_runs(messages[index], messages[previous_answer])):
                    add_span(begin, index, index + 1, run, number)
        unanswered = None if answers else messages[begin:end]
        add_span(begin, begin, end, {"gen_ai.operation.name": "invoke_agent", "gen_ai.input.messages": unanswered})
    return request


def _messages_of(conversation: Conversation) -> list[ChatMessage]:
    """Return the messages, preceded by the system prompt that Anthropic and Gemini keep in a separate field."""
    prompts = read_prompt(prompt_in(conversation.model_extra))
    system = [{"role": "system", "content": prompt.text} for prompt in prompts]
    return system + [message.model_dump() for message in conversation.messages]


def _role_of(message: ChatMessage) -> Role:
    """Return a message's role. Anthropic and Gemini send tool results under the user role; those count as `tool`."""
    role = ROLES.get(message["role"].lower(), "context")
    if role == "user" and not isinstance(message.get("content"), str):
        return "tool" if any(part.role == "tool" for part in read_messages(message)) else role
    return role


def _model_call(conversation: Conversation, given: list[ChatMessage], answer: ChatMessage) -> dict[str, Any]:
    """Return the span attributes of one model call."""
    is_plain_text = isinstance(answer.get("content"), str) and not answer.get("tool_calls")
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": conversation.model,
        "gen_ai.output.messages": [answer],
        "gen_ai.tool.definitions": None if is_plain_text else conversation.tools,
        "gen_ai.response.finish_reasons": first(answer, "finish_reason", "stop_reason", "finishReason"),
        "gen_ai.input.messages": given,
    }


def _tool_runs(message: ChatMessage, answer: ChatMessage) -> Iterator[dict[str, Any]]:
    """Yield the span attributes of each tool result in `message` that matches a tool call in `answer`."""
    requests = [request for asker in read_messages(answer) for request in asker.requests]
    for result in read_messages(message):
        request = next((request for request in requests if _answers(result, request)), None)
        if result.role == "tool" and request:
            requests.remove(request)
            yield {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": request.name,
                "gen_ai.tool.call.id": request.call_id,
                "gen_ai.tool.call.result": result.text,
                "error.type": "error" if result.is_error else None,
            }


def _answers(result: Message, request: ToolRequest) -> bool:
    return result.call_id == request.call_id and result.tool_name in ("", request.name)


def _turns(roles: list[Role]) -> Iterator[tuple[int, int]]:
    """Yield the half-open range of message indexes of each turn.

    A turn begins where the user speaks again after an answer. An opening greeting belongs to the first turn.
    """
    starts = [0]
    asked = False
    answered = False
    for index, role in enumerate(roles):
        if role == "user":
            if answered:
                starts.append(index)
            asked = True
            answered = False
        elif role == "assistant":
            answered = asked
    return itertools.pairwise([*starts, len(roles)])
