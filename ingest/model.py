"""The data model that every instrumentation library is mapped to, and the `Session` that scorers read.

Times are Unix seconds. Throughout, text is None if it was not captured, and "" if it was captured and is empty.
"""

import re
import sys
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypedDict

OperationKind = Literal["model", "tool", "retrieval", "agent"]
StepKind = Literal["system", "user", "assistant", "tool", "retrieval"]
# `context` is model input that is neither the system prompt nor the user's words, such as a retrieved document.
Role = Literal["system", "user", "assistant", "tool", "context"]

EndState = Literal["answered", "failed", "cancelled", "awaiting_approval", "unfinished"]
# States in which the agent had no chance to finish, so work that it has not done is not a failure.
OPEN_STATES: tuple[EndState, ...] = ("cancelled", "awaiting_approval", "unfinished")

ChatMessage = dict[str, Any]  # A message in OpenAI's chat format, as users' files and agents have it.

# What a de-identified step has in place of text in a language that masking does not cover.
LANGUAGE_NOTICE = re.compile(r"<WITHHELD: in language ([a-z]{2,3})>")
MAX_NAME = 1000  # Characters in the name of a service, an environment or a version.
UNVERSIONED = "unversioned"
# Span attributes that are always copied to the turn.
REGION = "cloud.region"
PROMPT_NAME = "gen_ai.prompt.name"
PROMPT_VERSION = "gen_ai.prompt.version"
NOT_SHOWN = "(The provider ran it, and does not show the result.)"


class ToolRequest(NamedTuple):
    name: str
    call_id: str = ""
    arguments: str | None = None


class ServedCall(NamedTuple):
    """A server-side tool call, such as a web search, that the model provider ran while generating the response."""

    name: str
    call_id: str = ""
    arguments: str | None = None
    result: str | None = None
    is_error: bool = False


class Message(NamedTuple):
    """One message of a model's input or output. Hashable, so that resent history is shared and compared cheaply."""

    role: Role
    text: str | None
    requests: tuple[ToolRequest, ...] = ()
    call_id: str = ""
    is_error: bool = False
    served: tuple[ServedCall, ...] = ()
    tool_name: str = ""  # Set on Gemini's tool results, which have no call id.
    unknown: tuple[str, ...] = ()  # Unrecognised content, as `part:TYPE` or `role:NAME`.


@dataclass(slots=True)
class Operation:
    """One GenAI span, normalised: a model call, a tool call, a retrieval or an agent run.

    For an agent run, `input` ends with the user's question, `output` is what the user was shown, and `result` is any
    context on the span. A structured return value with no text goes in `arguments`.
    """

    kind: OperationKind
    span_id: str
    start: float
    end: float
    name: str = ""
    agent: str = ""
    inside_tool: str = ""  # Span id of the enclosing tool call, if any.
    error: str = ""
    input: tuple[Message, ...] = ()
    input_cut: bool = False  # Truncated: the newest messages are missing.
    output: Message | None = None
    output_cut: bool = False
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0  # Cache reads and writes are both included in `input_tokens`.
    cache_write_tokens: int = 0
    finish_reason: str = ""
    tool_definitions: str = ""
    call_id: str = ""
    arguments: str | None = None
    result: str | None = None
    response_id: str = ""
    gaps: tuple[str, ...] = ()  # Instrumentation gaps for the coverage report, as `kind:detail`.
    within: str = ""  # Span id of the enclosing agent run, if that span has content.
    guarded: bool = False  # Ran under a guardrail span.
    aside: bool = False  # A side call (guardrail, router, summariser) or its work: not part of the conversation.
    is_suspect: bool = False  # Looks like a side call; a later turn may confirm it.
    is_scratchpad: bool = False  # The output was a draft or a plan for the framework, not shown to the user.
    opens_turn: bool = False  # First call of a second or later turn in the same trace.
    error_type: str = ""
    is_retried: bool = False  # Failed as a single-span trace, and was retried in the next trace.
    is_poll: bool = False  # Only fetched the response of an earlier background call.
    awaited_response: str = ""  # Hash of the response id, if the response was still pending.

    @property
    def is_internal(self) -> bool:
        return self.aside or bool(self.inside_tool)

    @property
    def thread(self) -> str:
        """The key of the call's message history.

        It is the enclosing tool's span id, else "aside" for a side call, else "" for the user's conversation.
        """
        return self.inside_tool or ("aside" if self.aside else "")


class Interruption(NamedTuple):
    """An error, a cancellation or a pause, on a span that is not a model call or a tool call."""

    span_id: str
    start: float
    end: float
    error_type: str
    is_agent: bool = False
    lost_answer: bool = False  # An agent span that has an input and no output.
    message: str = ""


@dataclass(slots=True)
class Turn:
    """One exchange with the user.

    A turn is first read as one service's part of one trace. `build_session` then splits a trace that has several
    exchanges, such as a voice call, and attaches traces of side calls to a neighbour.
    """

    trace_id: str
    version: str
    start: float
    end: float
    received: float  # Ingestion time.
    span_ids: set[str]  # Includes duplicate spans that were merged into another operation.
    operations: list[Operation]
    user_id: str = ""
    span_user_ids: tuple[str, ...] = ()  # For erasure: the user ids on its GenAI spans and their ancestors.
    trace_user_ids: tuple[str, ...] = ()  # For masking: the user ids on its trace's spans, in any service.
    attributes: dict[str, str] = field(default_factory=dict)
    interruptions: tuple[Interruption, ...] = ()
    has_root: bool = True
    finished_until: float = sys.float_info.max  # A call that starts after this is under a span that has not ended.
    is_bare_call: bool = False  # The root span is the call itself, with no agent span around it.
    is_remainder: bool = False  # Has no GenAI span, so it can only be merged into a known turn of its trace.
    is_shared: bool = False  # The trace contains other conversations too.
    linked_trace: str = ""  # Trace id from a span link.
    end_state: EndState = "answered"  # Derived by `build_session`, as is `error_type`.
    error_type: str = ""


def fuller_version(known: str, other: str) -> str:
    """Return the version `other` if `known` is unversioned or `other` extends it, as `1.2+flag` does; else `known`."""
    return other if known == UNVERSIONED or other.startswith(f"{known}+") else known


class SessionKey(NamedTuple):
    service: str
    environment: str
    id: str


@dataclass(slots=True)
class Step:
    """One entry of a conversation: a message, a retrieval, or a tool call with its result as `text`."""

    kind: StepKind
    id: str  # Stable across revisions of the session.
    turn: int
    text: str | None
    name: str = ""  # Tool or model name.
    agent: str = ""
    arguments: str | None = None
    call_id: str = ""
    error: str = ""
    finish_reason: str = ""
    requests: int = 0  # Number of tool calls that an assistant step requested.
    traced: bool = False  # Has a span of its own.
    internal: bool = False  # Inside a tool or a side call, so not visible to the user.
    inherited: bool = False  # Known only from resent history: evidence, but neither counted nor blamed.
    new_result: bool = False  # The result first reached a model in this session, even if the call is inherited.
    cut: bool = False  # Text or arguments truncated by the exporter.
    before: str = ""  # For an input: id of the model step that first received it.
    unread: bool = False  # Has an unrecognised part or role, or a result that the provider did not expose.
    end_state: EndState = "answered"  # End state of the step's turn.

    @property
    def is_partial(self) -> bool:
        """Whether `text` may be incomplete: not captured, truncated or partly unrecognised."""
        return self.text is None or self.cut or self.unread

    @property
    def awaits_approval(self) -> bool:
        """Whether this tool call is waiting for a reviewer, who may still change its arguments."""
        return self.end_state == "awaiting_approval" and self.text is None and not self.traced

    @property
    def actor(self) -> str:
        """The tool's name for a tool step, otherwise the agent's name."""
        return self.name if self.kind == "tool" else self.agent


class Totals(TypedDict):
    turns: int
    model_calls: int
    tool_calls: int
    input_tokens: int
    output_tokens: int


@dataclass(slots=True)
class Session:
    """One conversation with one service, as turns and as a flat list of steps."""

    key: SessionKey
    version: str
    start: float
    end: float
    turns: list[Turn]  # A step's turn is `turns[step.turn - 1]`.
    steps: list[Step]
    user_id: str = ""
    attributes: dict[str, str] = field(default_factory=dict)
    traces: list[Turn] = field(default_factory=list)  # The operations of `turns`, grouped by trace instead.

    @property
    def named(self) -> bool:
        """Whether the agent supplied a session id. Without one, the trace id is used."""
        return all(self.key.id != trace.trace_id for trace in self.traces)

    @property
    def has_only_side_calls(self) -> bool:
        return bool(self.steps) and all(step.internal for step in self.steps)

    @property
    def user_ids(self) -> set[str]:
        return {trace.user_id for trace in self.traces if trace.user_id}

    @property
    def latency(self) -> float:
        """The duration of the slowest turn, in seconds."""
        return max(turn.end - turn.start for turn in self.turns)

    def error_type_of(self, turn: int) -> str:
        """Return the type of the error that ended a turn (from 1), or "" if the session was built from steps alone."""
        return self.turns[turn - 1].error_type if turn <= len(self.turns) else ""

    def operations(self, kind: OperationKind) -> list[Operation]:
        return [operation for turn in self.turns for operation in turn.operations if operation.kind == kind]

    def own_steps(self, kind: StepKind) -> list[Step]:
        """Return the steps of a kind, except those known only from resent history."""
        return [step for step in self.steps if step.kind == kind and not step.inherited]

    def may_lack_beginning(self) -> bool:
        """Return whether the conversation may have started before the first captured step."""
        calls = [call for call in self.operations("model") if not call.is_internal]
        if not calls:
            return not self.named
        opening = [message for message in calls[0].input if message.role != "system"]
        if not self.named and not any(message.text for message in opening):
            return True
        if calls[0].input_cut:
            return True
        if not opening:
            return False
        return opening[0].role == "tool" or bool(opening[0].requests)

    def counts(self) -> Totals:
        calls = self.operations("model")
        acts = [step for step in self.steps if step.kind not in ("system", "user")]
        return {
            "turns": len({step.turn for step in acts if not step.internal}),
            "model_calls": len(calls),
            "tool_calls": len(self.own_steps("tool")),
            "input_tokens": sum(call.input_tokens for call in calls),
            "output_tokens": sum(call.output_tokens for call in calls),
        }
