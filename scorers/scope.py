"""The parts of a session that a criterion is asked about."""

from bisect import bisect_left
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, groupby
from typing import Literal

from ingest.common.config import Names, Section
from ingest.model import Operation, Session, Step, StepKind

Level = Literal["step", "turn", "session"]


class When(Section):
    """All that is given must hold; of a list, any one."""

    service: Names = ()
    agent: Names = ()
    tool: Names = ()
    attribute: dict[str, Names] = {}


class IndexedSession:
    """A session, with what several rules would otherwise each work out."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._scopes: dict[Level, list[Scope]] = {}

    @cached_property
    def operations(self) -> dict[str, Operation]:
        return {operation.span_id: operation for turn in self.session.turns for operation in turn.operations}

    @cached_property
    def tool_names(self) -> set[str]:
        return {step.name for step in self.session.steps if step.kind == "tool"}

    @cached_property
    def _sources(self) -> tuple[bytes, list[int], list[int]]:
        """All that the agent was told, joined; where each step's part ends; and the steps whose text is missing."""
        steps = self.session.steps
        texts = [(step.text or "").encode() if step.kind != "assistant" or step.inherited else b"" for step in steps]
        lost = [n for n, step in enumerate(steps) if (step.text is None and not step.error) or step.cut]
        # Ids are ASCII, and bytes are many times quicker to put in lower case.
        return b"\n".join(texts).lower(), [0, *accumulate(len(text) + 1 for text in texts)], lost

    def was_told(self, value: str, before: int) -> bool | None:
        """Whether the value reached the agent before a step; None if that cannot be known."""
        text, ends, lost = self._sources
        if text.rfind(value.lower().encode(), 0, ends[before]) >= 0:
            return True
        return None if bisect_left(lost, before) else False

    def scopes(self, level: Level, when: When | None = None) -> list["Scope"]:
        if level not in self._scopes:
            self._scopes[level] = self._split(level)
        if when is None:
            return self._scopes[level]
        session = self.session
        if (when.service and session.key.service not in when.service) or any(
            session.attributes.get(name, "").lower() not in map(str.lower, values)
            for name, values in when.attribute.items()
        ):
            return []
        return [
            scope
            for scope in (replace(scope, agents=when.agent) for scope in self._scopes[level])
            if not when.agent or scope.own("assistant") or scope.own("tool")
            if not when.tool or any(step.name in when.tool for step in scope.own("tool"))
        ]

    def _split(self, level: Level) -> list["Scope"]:
        steps = self.session.steps
        if level == "session":
            return [Scope(self, 0, steps)]
        if level == "step":
            acted = (n for n, s in enumerate(steps) if s.kind == "tool" or (s.kind == "assistant" and not s.requests))
            return [Scope(self, n, [steps[n]]) for n in acted if not steps[n].inherited]
        scopes, begin = [], 0
        for _, group in groupby(steps, key=lambda step: step.turn):
            scopes.append(Scope(self, begin, list(group)))
            begin += len(scopes[-1].steps)
        return scopes


@dataclass(slots=True)
class Scope:
    indexed: IndexedSession
    begin: int
    steps: list[Step]
    agents: tuple[str, ...] = ()  # if given, only these agents' steps are answered for
    _own: dict[StepKind, list[Step]] = field(default_factory=dict, init=False)

    @property
    def session(self) -> Session:
        return self.indexed.session

    @property
    def earlier(self) -> list[Step]:
        return self.session.steps[: self.begin]

    def answers_for(self, step: Step) -> bool:
        return not step.inherited and (not self.agents or step.agent in self.agents or step.kind == "user")

    def own(self, kind: StepKind) -> list[Step]:
        if kind not in self._own:
            self._own[kind] = [step for step in self.steps if step.kind == kind and self.answers_for(step)]
        return self._own[kind]

    def hides_tool_calls(self) -> bool:
        """Whether a model asked for tools of which neither content nor a span tells."""
        return sum(step.requests for step in self.own("assistant")) > len(self.own("tool"))

    def replies(self) -> list[Step]:
        """What the agent said to the user; or, where the criterion names a sub-agent, to whoever called it."""
        return [
            step
            for step in self.own("assistant")
            if (self.agents or not step.internal) and not step.error and (step.text or not step.requests)
        ]

    def final_replies(self) -> list[Step]:
        """The last of each turn."""
        return [step for step in {step.turn: step for step in self.replies()}.values() if not step.requests]
