"""Defines the common model: what every dialect is mapped to, and the session that scorers read."""

import sys
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, Literal, NamedTuple, TypedDict

OperationKind = Literal["model", "tool", "retrieval", "agent"]
StepKind = Literal["system", "user", "assistant", "tool", "retrieval"]
# Context is what a model was given that is neither its prompt nor the user's words, such as a document.
Role = Literal["system", "user", "assistant", "tool", "context"]

EndState = Literal["answered", "failed", "cancelled", "awaiting_approval", "unfinished"]
# In these states the agent has not had its chance to finish, so what it has not yet done is not held against it.
OPEN_STATES: tuple[EndState, ...] = ("cancelled", "awaiting_approval", "unfinished")

ChatMessage = dict[str, Any]  # A message in OpenAI's chat format, as users' files and agents have it.

UNVERSIONED = "unversioned"
# These attributes are kept of every turn that has them.
REGION = "cloud.region"
PROMPT_NAME = "gen_ai.prompt.name"
PROMPT_VERSION = "gen_ai.prompt.version"
NOT_SHOWN = "(The provider ran it, and does not show the result.)"

# Throughout, text is None where it was not captured and "" where it was captured and is empty.


class ToolRequest(NamedTuple):
    name: str
    call_id: str = ""
    arguments: str | None = None


class ServedCall(NamedTuple):
    """This is a tool call that the provider ran itself, while it wrote the answer."""

    name: str
    call_id: str = ""
    arguments: str | None = None
    result: str | None = None
    is_error: bool = False


class Message(NamedTuple):
    """This is one message of a model's input or output.

    It is a tuple, so resent history is shared and compared cheaply.
    """

    role: Role
    text: str | None
    requests: tuple[ToolRequest, ...] = ()
    call_id: str = ""
    is_error: bool = False
    served: tuple[ServedCall, ...] = ()
    tool_name: str = ""  # Gemini's results have this in place of an id.
    unknown: tuple[str, ...] = ()  # These name what was not understood, as `part:x` or `role:x`.


@dataclass(slots=True)
class Operation:
    """This is what one span did. Times are seconds since the epoch.

    An agent's `input` ends with the user's question, its `output` is what the user was shown, and its `result` is any
    context that its span has. If it returned a structure and no text, `arguments` has that.
    """

    kind: OperationKind
    span_id: str
    start: float
    end: float
    name: str = ""
    agent: str = ""
    inside_tool: str = ""  # This is the span id of the tool that ran it, if one did.
    error: str = ""
    input: tuple[Message, ...] = ()
    input_cut: bool = False  # The newest messages are missing.
    output: Message | None = None
    output_cut: bool = False
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0  # These two are part of `input_tokens`.
    cache_write_tokens: int = 0
    finish_reason: str = ""
    tool_definitions: str = ""
    call_id: str = ""
    arguments: str | None = None
    result: str | None = None
    response_id: str = ""
    gaps: tuple[str, ...] = ()  # These name what coverage should tell of it, as `kind:detail`.
    within: str = ""  # This is the span id of the agent whose answer it leads to, if that span has content.
    guarded: bool = False  # It ran under a guardrail's span.
    aside: bool = False  # It is a side call, or the work of one, and so no part of the conversation.
    is_suspect: bool = False  # It looks like a side call. A later turn may bring the reply that it was about.
    is_scratchpad: bool = False  # Its answer was for the framework, and was not shown.
    opens_turn: bool = False  # The user spoke again before it, within the trace.
    error_type: str = ""
    is_retried: bool = False  # It failed as a trace by itself, and the next trace took the work up.
    is_poll: bool = False  # It only fetched the response of an earlier call.
    awaited_response: str = ""  # This is the hash of its response's id, if that response was not ready.

    def copy(self) -> "Operation":
        """This is many times quicker than `dataclasses.replace`."""
        return Operation(*_fields_of_an_operation(self))

    @property
    def is_internal(self) -> bool:
        return self.aside or bool(self.inside_tool)

    @property
    def thread(self) -> str:
        """Names its line of conversation. The user's own has an empty name."""
        return self.inside_tool or ("aside" if self.aside else "")


_fields_of_an_operation = attrgetter(*(item.name for item in fields(Operation)))


class Interruption(NamedTuple):
    """An error, a cancellation or a pause, on a span that is not a model call or a tool call."""

    span_id: str
    start: float
    end: float
    error_type: str
    is_agent: bool = False
    lost_answer: bool = False  # The span would have had the agent's answer, and has none.
    message: str = ""


@dataclass(slots=True)
class Turn:
    """This is one service's part of one trace. Among a session's `turns`, it is one exchange with the user."""

    trace_id: str
    version: str
    start: float
    end: float
    received: float  # This is a log time.
    span_ids: set[str]  # These include the GenAI spans that were folded into another's operation.
    operations: list[Operation]
    user_id: str = ""
    attributes: dict[str, str] = field(default_factory=dict)
    interruptions: tuple[Interruption, ...] = ()
    has_root: bool = True
    finished_until: float = sys.float_info.max  # A call that starts later is under a span that has not ended.
    is_bare_call: bool = False  # Its root span is the call itself.
    is_remainder: bool = False  # It has no GenAI span, and counts only as the rest of a trace that is known.
    is_shared: bool = False  # Its trace has other conversations too.
    linked_trace: str = ""  # A span link names this other trace.
    end_state: EndState = "answered"  # This and the next are derived when the session is built.
    error_type: str = ""

    def copy(self) -> "Turn":
        """The copy shares its operations with this turn."""
        return Turn(*_fields_of_a_turn(self))


_fields_of_a_turn = attrgetter(*(item.name for item in fields(Turn)))


def fuller_version(known: str, other: str) -> str:
    """Return `other` if it only adds parts to `known`, such as a flag's variant, and else `known`."""
    return other if known == UNVERSIONED or other.startswith(f"{known}+") else known


class SessionKey(NamedTuple):
    service: str
    environment: str
    id: str


@dataclass(slots=True)
class Step:
    """This is one entry of the conversation. A tool step holds the call and, as its text, the result."""

    kind: StepKind
    id: str  # It is the same in every revision of the session.
    turn: int
    text: str | None
    name: str = ""  # This names the tool or the model.
    agent: str = ""
    arguments: str | None = None
    call_id: str = ""
    error: str = ""
    finish_reason: str = ""
    requests: int = 0  # An assistant step asked for so many tool calls.
    traced: bool = False  # It has a span of its own.
    internal: bool = False  # It happened inside a tool or a side call, out of the user's sight.
    inherited: bool = False  # It is known only from resent history, so it is evidence but neither counted nor blamed.
    new_result: bool = False  # Its result first reached a model in this session, even if the call is inherited.
    cut: bool = False  # The exporter cut its text or arguments short.
    before: str = ""  # An input has here the id of the model step that first received it.
    unread: bool = False  # It has a part or a role that was not understood, or a result that was not shown.
    end_state: EndState = "answered"  # This is its turn's.

    @property
    def is_partial(self) -> bool:
        """Says whether there may be more to it than its text."""
        return self.text is None or self.cut or self.unread

    @property
    def awaits_approval(self) -> bool:
        """Whether it is a call that has not run, and whose arguments a reviewer may yet change."""
        return self.end_state == "awaiting_approval" and self.text is None and not self.traced

    @property
    def actor(self) -> str:
        """Names the tool, or else the agent, whose work the step is."""
        return self.name if self.kind == "tool" else self.agent


class Totals(TypedDict):
    turns: int
    model_calls: int
    tool_calls: int
    input_tokens: int
    output_tokens: int


@dataclass(slots=True)
class Session:
    key: SessionKey
    version: str
    start: float
    end: float
    turns: list[Turn]  # A step's `turn` counts these, from 1.
    steps: list[Step]
    user_id: str = ""
    attributes: dict[str, str] = field(default_factory=dict)
    traces: list[Turn] = field(default_factory=list)  # These have the same operations, by trace.

    @property
    def named(self) -> bool:
        """Says whether the agent gave the session an id."""
        return all(self.key.id != trace.trace_id for trace in self.traces)

    @property
    def has_only_side_calls(self) -> bool:
        return bool(self.steps) and all(step.internal for step in self.steps)

    @property
    def user_ids(self) -> set[str]:
        return {trace.user_id for trace in self.traces if trace.user_id}

    @property
    def latency(self) -> float:
        """Returns how many seconds the slowest turn took."""
        return max(turn.end - turn.start for turn in self.turns)

    def error_type_of(self, turn: int) -> str:
        """Return the type of the error that a turn ended in. A session that is made of steps alone knows none."""
        return self.turns[turn - 1].error_type if turn <= len(self.turns) else ""

    def operations(self, kind: OperationKind) -> list[Operation]:
        return [operation for turn in self.turns for operation in turn.operations if operation.kind == kind]

    def own_steps(self, kind: StepKind) -> list[Step]:
        return [step for step in self.steps if step.kind == kind and not step.inherited]

    def may_lack_beginning(self) -> bool:
        """Says whether things may have happened earlier in the conversation that are not among the steps."""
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
