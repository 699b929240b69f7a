"""Defines the pieces of work that can fail by themselves."""

from collections.abc import Callable
from typing import Literal, NamedTuple


class Work(NamedTuple):
    kind: Literal["record", "trace", "session"]
    service: str
    id: str  # It is no secret, and is the same after a restart. A session goes by its first trace.
    position: int  # A restart needs the log from here on to do it again.

    @property
    def description(self) -> str:
        what = {"record": "The record at", "trace": "The trace", "session": "The session of the trace"}[self.kind]
        return f"{what} {self.id}"


# It runs an action for a piece of work, and returns whether that succeeded.
Attempt = Callable[[Work, Callable[[], object]], bool]


def attempt_plainly(work: Work, action: Callable[[], object]) -> bool:
    action()
    return True
