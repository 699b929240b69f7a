"""Scopes (the step, turn or session that a criterion is checked on), and cached lookups over a session."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, groupby
from typing import Literal, NamedTuple

from ingest.common.config import Names, Section, is_named
from ingest.model import OPEN_STATES, EndState, Operation, Session, Step, StepKind

Level = Literal["step", "turn", "session"]


class When(Section):
    """A criterion's filter. Every given field must match, and a list matches if any item does."""

    service: Names = ()
    agent: Names = ()
    tool: Names = ()
    attribute: dict[str, Names] = {}


class _ToldText(NamedTuple):
    """All of the agent's input in a session, concatenated for substring search."""

    text: bytes
    starts: list[int]  # Offset of each step in `text`.
    first_gap: int  # Index of the first step with missing text, or the number of steps.


class IndexedSession:
    """A session with cached lookups that the rules share."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.seconds_spent: dict[str, float] = defaultdict(float)  # By Python scorer, for its timeout.

    @cached_property
    def operations(self) -> dict[str, Operation]:
        return {operation.span_id: operation for turn in self.session.turns for operation in turn.operations}

    @cached_property
    def tool_names(self) -> set[str]:
        return {step.name for step in self.session.steps if step.kind == "tool"}

    @cached_property
    def tool_definitions(self) -> set[str]:
        return {operation.tool_definitions for operation in self.operations.values() if operation.tool_definitions}

    @cached_property
    def has_input(self) -> bool:
        return any(step.kind in ("system", "user") and step.text for step in self.session.steps)

    @cached_property
    def hides_tool_calls(self) -> bool:
        return Scope(self, 0, self.session.steps).hides_tool_calls()

    @cached_property
    def _by_id(self) -> dict[str, Step]:
        return {step.id: step for step in self.session.steps}

    @cached_property
    def _calls_by_asker(self) -> dict[str, list[Step]]:
        calls = defaultdict(list)
        for step in self.session.steps:
            if step.kind == "tool":
                calls[_asker_id(step) or step.id].append(step)
        return calls

    @cached_property
    def _last_words(self) -> list[tuple[Step | None, Step | None]]:
        found: list[tuple[Step | None, Step | None]] = []
        user = None
        reply = None
        answered = None
        for step in self.session.steps:
            if step.kind == "user" and not step.internal:
                user = step
                answered = reply
            elif step.kind == "assistant" and not step.internal and not step.requests:
                reply = step
            found.append((user, answered))
        return found

    def last_words(self, index: int) -> tuple[Step | None, Step | None]:
        """Return the last user message up to step `index`, and the agent reply that preceded it."""
        return self._last_words[index]

    def asker_of(self, call: Step) -> Step | None:
        """Return the assistant message that requested a tool call, if known."""
        return self._by_id.get(_asker_id(call))

    def sent_with(self, call: Step) -> list[Step]:
        """Return the parallel calls requested in the same message, including `call`. None saw another's result."""
        return self._calls_by_asker[_asker_id(call) or call.id]

    def count_sent_with(self, call: Step) -> int:
        asker = self.asker_of(call)
        return max(len(self.sent_with(call)), asker.requests if asker else 0)

    def calls_before(self, index: int) -> Iterator[Step]:
        """Yield the tool calls before step `index`, latest first."""
        steps = self.session.steps
        return (steps[earlier] for earlier in reversed(range(index)) if steps[earlier].kind == "tool")

    @cached_property
    def _told(self) -> _ToldText:
        steps = self.session.steps
        texts = []
        first_gap = len(steps)
        for index, step in enumerate(steps):
            is_own_words = step.kind == "assistant" and not step.inherited
            texts.append(b"" if is_own_words else (step.text or "").encode())
            if step.cut or step.unread or (step.text is None and not step.error):
                first_gap = min(first_gap, index)
        starts = [0, *accumulate(len(text) + 1 for text in texts)]
        # Ids are ASCII, and lower-casing bytes is many times faster.
        return _ToldText(b"\n".join(texts).lower(), starts, first_gap)

    def was_told(self, value: str, before: int) -> bool | None:
        """Return whether `value` was in the agent's input before step `before`, or None if content is missing."""
        told = self._told
        if told.text.rfind(value.lower().encode(), 0, told.starts[before]) >= 0:
            return True
        return None if told.first_gap < before else False

    def scopes(self, level: Level, when: When | None = None) -> list["Scope"]:
        """Return the session's scopes at `level` that match `when`, in order."""
        if when is None:
            return self._split(level)
        if not _matches_session(when, self.session):
            return []
        narrowed = [replace(scope, agents=when.agent) for scope in self._split(level)]
        return [scope for scope in narrowed if _matches_scope(when, scope)]

    def _split(self, level: Level) -> list["Scope"]:
        steps = self.session.steps
        if self.session.has_only_side_calls:
            return []
        if level == "session":
            return [Scope(self, 0, steps)]
        if level == "step":
            return [Scope(self, index, [step], "step") for index, step in enumerate(steps) if _is_own_act(step)]
        scopes = []
        begin = 0
        for _, group in groupby(steps, key=lambda step: step.turn):
            turn_steps = list(group)
            scopes.append(Scope(self, begin, turn_steps, "turn"))
            begin += len(turn_steps)
        return scopes


def _asker_id(call: Step) -> str:
    """Return the requesting model call's id. A requested call's id is "<model call id>.<index>"."""
    return call.id.rpartition(".")[0]


def _is_own_act(step: Step) -> bool:
    """Return whether the step is a tool call or a reply, and not inherited from resent history."""
    if step.inherited:
        return False
    return step.kind == "tool" or (step.kind == "assistant" and bool(step.text or not step.requests))


def _matches_session(when: When, session: Session) -> bool:
    if when.service and session.key.service not in when.service:
        return False
    for name, values in when.attribute.items():
        if session.attributes.get(name, "").lower() not in map(str.lower, values):
            return False
    return True


def _matches_scope(when: When, scope: "Scope") -> bool:
    if when.agent and not (scope.own("assistant") or scope.own("tool")):
        return False
    return not when.tool or any(is_named(step.name, when.tool) for step in scope.own("tool"))


@dataclass(slots=True)
class Scope:
    """The step, turn or whole session that one check of a criterion covers.

    Created by `IndexedSession.scopes`. Scopes and the lists that they return are shared between criteria, and must not
    be mutated.
    """

    indexed: IndexedSession
    begin: int  # Index of its first step in the session.
    steps: list[Step]
    level: Level = "session"
    agents: tuple[str, ...] = ()  # If set, only these agents' steps are scored.
    _own: dict[StepKind, list[Step]] = field(default_factory=dict, init=False)

    @property
    def session(self) -> Session:
        return self.indexed.session

    @property
    def earlier(self) -> list[Step]:
        """The session's steps before this scope."""
        return self.session.steps[: self.begin]

    @property
    def open_state(self) -> EndState | None:
        """The end state if the agent did not get to finish (unfinished, cancelled or awaiting approval), else None."""
        if any(step.end_state == "unfinished" for step in self.steps):
            return "unfinished"
        return self.steps[-1].end_state if self.steps and self.steps[-1].end_state in OPEN_STATES else None

    def answers_for(self, step: Step) -> bool:
        """Return whether the step is to be scored. Inherited history and filtered-out agents' steps are not."""
        if step.inherited:
            return False
        return not self.agents or step.agent in self.agents or step.kind == "user"

    def own(self, kind: StepKind) -> list[Step]:
        """Return the steps of one kind that are to be scored."""
        if kind not in self._own:
            self._own[kind] = [step for step in self.steps if step.kind == kind and self.answers_for(step)]
        return self._own[kind]

    def hides_tool_calls(self) -> bool:
        """Return whether a model may have requested tool calls for which there is neither content nor a span."""
        answers = self.own("assistant")
        if self.level == "step":  # Its calls are separate steps.
            return any(step.unread for step in answers)
        # An unparsed message part may be a call.
        return sum(step.requests for step in answers) > len(self.own("tool")) or any(step.unread for step in answers)

    def replies(self) -> list[Step]:
        """Return the agent's replies to the user or, if `when.agent` names a sub-agent, to its caller."""
        replies = []
        for step in self.own("assistant"):
            if step.error or (step.internal and not self.agents):
                continue
            if step.text or not step.requests:  # A message with only tool calls is no reply.
                replies.append(step)
        return replies

    def final_replies(self) -> list[Step]:
        """Return the last reply of each turn, unless it also requests tools."""
        last_of_turn = {step.turn: step for step in self.replies()}
        return [step for step in last_of_turn.values() if not step.requests]
