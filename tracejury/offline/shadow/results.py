"""Defines what is kept of a replayed session. It is a line of the output, and all its text is masked."""

from typing import Any, Literal

from pydantic import BaseModel

from tracejury.offline.pairwise import JudgedPair

# This says how a message stands to production's. Two replies are the same action, whatever their words.
Likeness = Literal["same", "other_arguments", "other_tool", "reply_for_call", "call_for_reply", "no_answer"]


class Action(BaseModel):
    likeness: Likeness
    tools: list[str] = []
    text: str
    statuses: dict[str, str]
    tokens: int | None = None  # Each of these three is None where it is not known.
    cost: float | None = None
    seconds: float | None = None


class Point(BaseModel):
    turn: int
    actions: dict[str, Action]  # It has production's, and each arm's.
    pairs: list[JudgedPair] = []


class Replayed(BaseModel):
    session: str  # This is its id, masked.
    weight: float = 1.0  # Each of its points stands for so many.
    points: list[Point] = []
    preferences: list[dict[str, Any]] = []
    error: str = ""  # This says why the session tells nothing of the candidate, if it does not.

    @property
    def lacks_a_verdict(self) -> bool:
        outcomes = [pair.outcome for point in self.points for pair in point.pairs]
        actions = [action for point in self.points for action in point.actions.values()]
        return "error" in outcomes or any("error" in action.statuses.values() for action in actions)
