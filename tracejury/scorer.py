"""Defines what a Python scorer is given. Import these for your editor; a scorer works without that too.

def says_goodbye(session: Session) -> bool:
    return "bye" in (session.steps[-1].text or "").lower()
"""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass
class Step:
    """This is one entry of the conversation. A tool step is a call together with its result."""

    kind: Literal["system", "user", "assistant", "tool", "retrieval"]
    id: str
    turn: int  # It counts from 1.
    text: str | None  # This is the message, or the tool's result. It is None if it was not captured.
    name: str  # This names the tool or the model.
    agent: str  # This names the agent that acted, if the spans do.
    arguments: str | None  # These are a tool's arguments, as JSON.
    error: str  # It is empty unless the span failed.
    finish_reason: str
    inherited: bool  # It is known only from resent history, and was not done in this session.
    internal: bool  # It happened inside a tool or a side call, out of the user's sight.
    cut: bool  # Its text or its arguments are not whole.
    end_state: Literal["answered", "failed", "cancelled", "awaiting_approval", "unfinished"]  # This is its turn's.


@dataclass
class Session:
    """This is the part of a session that the criterion's `level` asks about: all of it, a turn, or a step."""

    service: str
    version: str
    attributes: dict[str, str]  # These are the ones that the config keeps or asks about.
    steps: list[Step]
    messages: list[dict[str, Any]]  # These are the same steps, in OpenAI's chat format.
