"""Defines the parts of a session that a criterion is asked about."""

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
    """A criterion applies only where every field that is given holds. A list holds if any one of its items does."""

    service: Names = ()
    agent: Names = ()
    tool: Names = ()
    attribute: dict[str, Names] = {}


class _ToldText(NamedTuple):
    """This is all that the agent was told in a session, joined so that one search covers it."""

    text: bytes
    starts: list[int]  # Each step's part of the text begins at its offset here.
    first_gap: int  # This is the place of the first step whose text is missing, or else the number of steps.


class IndexedSession:
    """This wraps a session, and caches what several rules would otherwise each work out."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.seconds_spent: dict[str, float] = defaultdict(float)  # This has the time of each Python scorer so far.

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

    def last_words(self, place: int) -> tuple[Step | None, Step | None]:
        """Returns the user's last message before a place, and the agent's last reply before that message."""
        return self._last_words[place]

    def asker_of(self, call: Step) -> Step | None:
        """Returns the model's message that asked for a call, if that is known."""
        return self._by_id.get(_asker_id(call))

    def sent_with(self, call: Step) -> list[Step]:
        """Returns the calls that one message asked for, this one among them. None can have seen another's result."""
        return self._calls_by_asker[_asker_id(call) or call.id]

    def count_sent_with(self, call: Step) -> int:
        asker = self.asker_of(call)
        return max(len(self.sent_with(call)), asker.requests if asker else 0)

    def calls_before(self, place: int) -> Iterator[Step]:
        """Yields the tool calls before a place, the latest first."""
        steps = self.session.steps
        return (steps[earlier] for earlier in reversed(range(place)) if steps[earlier].kind == "tool")

    @cached_property
    def _told(self) -> _ToldText:
        steps = self.session.steps
        texts = []
        first_gap = len(steps)
        for place, step in enumerate(steps):
            is_own_words = step.kind == "assistant" and not step.inherited
            texts.append(b"" if is_own_words else (step.text or "").encode())
            if step.cut or step.unread or (step.text is None and not step.error):
                first_gap = min(first_gap, place)
        starts = [0, *accumulate(len(text) + 1 for text in texts)]
        # Ids are ASCII, and bytes are many times quicker to put in lower case.
        return _ToldText(b"\n".join(texts).lower(), starts, first_gap)

    def was_told(self, value: str, before: int) -> bool | None:
        """Returns whether the value reached the agent before the step at a place, or None if that cannot be known."""
        told = self._told
        if told.text.rfind(value.lower().encode(), 0, told.starts[before]) >= 0:
            return True
        return None if told.first_gap < before else False

    def scopes(self, level: Level, when: When | None = None) -> list["Scope"]:
        """Returns the session's parts at a level, in order, leaving out those for which `when` does not hold."""
        if when is None:
            return self._split(level)
        if not _holds_for_session(when, self.session):
            return []
        narrowed = [replace(scope, agents=when.agent) for scope in self._split(level)]
        return [scope for scope in narrowed if _holds_for_scope(when, scope)]

    def _split(self, level: Level) -> list["Scope"]:
        steps = self.session.steps
        if self.session.has_only_side_calls:
            return []
        if level == "session":
            return [Scope(self, 0, steps)]
        if level == "step":
            return [Scope(self, place, [step], "step") for place, step in enumerate(steps) if _is_own_act(step)]
        scopes = []
        begin = 0
        for _, group in groupby(steps, key=lambda step: step.turn):
            turn_steps = list(group)
            scopes.append(Scope(self, begin, turn_steps, "turn"))
            begin += len(turn_steps)
        return scopes


def _asker_id(call: Step) -> str:
    """A requested call's id is that of its model call, then a dot and a number."""
    return call.id.rpartition(".")[0]


def _is_own_act(step: Step) -> bool:
    """Returns whether the step is a tool call or something said, that was made in this session."""
    if step.inherited:
        return False
    return step.kind == "tool" or (step.kind == "assistant" and bool(step.text or not step.requests))


def _holds_for_session(when: When, session: Session) -> bool:
    if when.service and session.key.service not in when.service:
        return False
    for name, values in when.attribute.items():
        if session.attributes.get(name, "").lower() not in map(str.lower, values):
            return False
    return True


def _holds_for_scope(when: When, scope: "Scope") -> bool:
    if when.agent and not (scope.own("assistant") or scope.own("tool")):
        return False
    return not when.tool or any(is_named(step.name, when.tool) for step in scope.own("tool"))


@dataclass(slots=True)
class Scope:
    """A scope is the step, turn or whole session that one check of a criterion is about.

    `IndexedSession.scopes` makes them, and each rule and judge is then called once for each. No method blocks or
    raises. Scopes and the lists that they return are shared between criteria, so callers must not change them.
    """

    indexed: IndexedSession
    begin: int  # This is the place of its first step among the session's.
    steps: list[Step]
    level: Level = "session"
    agents: tuple[str, ...] = ()  # If any are given, only these agents' steps are answered for.
    _own: dict[StepKind, list[Step]] = field(default_factory=dict, init=False)

    @property
    def session(self) -> Session:
        return self.indexed.session

    @property
    def earlier(self) -> list[Step]:
        """These are the session's steps before this scope."""
        return self.session.steps[: self.begin]

    @property
    def open_state(self) -> EndState | None:
        """The end state by which the agent may yet do, or might have done, more within this scope."""
        if any(step.end_state == "unfinished" for step in self.steps):
            return "unfinished"
        return self.steps[-1].end_state if self.steps and self.steps[-1].end_state in OPEN_STATES else None

    def answers_for(self, step: Step) -> bool:
        """Returns whether the step is this criterion's to judge. Inherited history and other agents' work are not."""
        if step.inherited:
            return False
        return not self.agents or step.agent in self.agents or step.kind == "user"

    def own(self, kind: StepKind) -> list[Step]:
        """Returns the steps of one kind that this scope answers for."""
        if kind not in self._own:
            self._own[kind] = [step for step in self.steps if step.kind == kind and self.answers_for(step)]
        return self._own[kind]

    def hides_tool_calls(self) -> bool:
        """Returns whether a model asked for tools of which neither content nor a span tells."""
        answers = self.own("assistant")
        if self.level == "step":  # Its calls are steps of their own.
            return any(step.unread for step in answers)
        # A part that was not understood may be a call.
        return sum(step.requests for step in answers) > len(self.own("tool")) or any(step.unread for step in answers)

    def replies(self) -> list[Step]:
        """Returns what the agent said to the user or, if the criterion names a sub-agent, to whoever called that."""
        replies = []
        for step in self.own("assistant"):
            if step.error or (step.internal and not self.agents):
                continue
            if step.text or not step.requests:  # A bare request for tools says nothing to anyone.
                replies.append(step)
        return replies

    def final_replies(self) -> list[Step]:
        """Returns the last reply of each turn, unless that reply also asks for tools."""
        last_of_turn = {step.turn: step for step in self.replies()}
        return [step for step in last_of_turn.values() if not step.requests]
