"""The schema of `shadow.jsonl`: one replayed session a line, with all text masked."""

from typing import Any, Literal

from pydantic import BaseModel

from tracejury.offline.pairwise import JudgedPair

# How a message compares with production's. Any two text replies count as the same action.
Likeness = Literal["same", "other_arguments", "other_tool", "reply_for_call", "call_for_reply", "no_answer"]


class Action(BaseModel):
    likeness: Likeness
    tools: list[str] = []
    text: str
    statuses: dict[str, str]
    tokens: int | None = None  # Tokens, cost and seconds are None if unknown.
    cost: float | None = None
    seconds: float | None = None


class ReplayedMessage(BaseModel):
    turn: int
    actions: dict[str, Action]  # By arm, including production.
    pairs: list[JudgedPair] = []


class Replayed(BaseModel):
    session: str  # Masked session id.
    weight: float = 1.0  # Sampling weight of each of its messages.
    points: list[ReplayedMessage] = []
    preferences: list[dict[str, Any]] = []
    error: str = ""  # A harness error. If set, the session is left out of the report.

    @property
    def lacks_a_verdict(self) -> bool:
        outcomes = [pair.outcome for message in self.points for pair in message.pairs]
        actions = [action for message in self.points for action in message.actions.values()]
        return "error" in outcomes or any("error" in action.statuses.values() for action in actions)
