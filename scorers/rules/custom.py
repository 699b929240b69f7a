"""Runs a user's own scorer: a Python function that the config names."""

import functools
import logging
import os
import threading
from collections.abc import Iterator
from typing import Any, ClassVar

from pydantic import field_validator

from ingest.chat_format import to_messages
from ingest.formats.transcript import STEP_KEYS
from ingest.model import Step
from scorers.rules.base import Rule
from scorers.scope import Level, Scope
from scorers.user_code import CannotLoad, FunctionRaised, UserFunction
from scorers.verdict import Finding, Status, scorer_raised

logger = logging.getLogger(__name__)


class _ScorerProcess:
    """Keeps one process for a function, lets one thread at a time use it, and starts another if it has ended."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.Lock()
        self._function = UserFunction(name)
        self.source_hash = self._function.source_hash

    def ask(self, session: dict[str, Any], arguments: dict[str, Any]) -> Any:
        with self._lock:
            if not self._function.is_running:
                self._function = UserFunction(self._name)
            if self._function.source_hash != self.source_hash:
                raise CannotLoad("its file has changed, so its verdicts would be stored under the wrong version")
            return self._function.call("scorer", session=session, arguments=arguments)


@functools.cache
def _process_of(name: str, working_folder: str) -> _ScorerProcess:
    """The working folder is part of the key, since a name is looked up from there."""
    return _ScorerProcess(name)


class Python(Rule):
    level: ClassVar[Level] = "session"
    undone_later: ClassVar[bool] = True
    shorthand: ClassVar[str] = "function"

    function: str
    arguments: dict[str, Any] = {}

    @field_validator("function")
    @classmethod
    def _can_be_loaded(cls, name: str) -> str:
        _process_of(name, os.getcwd())
        return name

    @property
    def source_hash(self) -> str:
        """This is the hash of the file that holds the function."""
        return _process_of(self.function, os.getcwd()).source_hash

    def check(self, scope: Scope) -> Iterator[Finding]:
        try:
            answer = _process_of(self.function, os.getcwd()).ask(_as_plain_values(scope), self.arguments)
        except FunctionRaised as error:
            logger.warning("The scorer %s raised %s", self.function, error.description)
            yield scorer_raised(error.type_name)
            return
        status: Status = answer["status"]
        if status == "fail" and any(step.text is None for step in scope.replies()):
            status = "unknown"  # It cannot have seen all that it judged.
        code = "custom" if status == "fail" else ""
        # What it says may quote the conversation, so that is kept only masked, with the transcript.
        yield Finding(status, code, step=answer["step"], seen=answer["seen"])


def _as_plain_values(scope: Scope) -> dict[str, Any]:
    """Returns what the function is given. The keys become the attributes of its argument."""
    return {
        "service": scope.session.key.service,
        "version": scope.session.version,
        "attributes": scope.session.attributes,
        "steps": [_plain_step(step) for step in scope.steps],
        "messages": to_messages(scope.steps),
    }


def _plain_step(step: Step) -> dict[str, Any]:
    values = {key: getattr(step, attribute) for key, attribute in STEP_KEYS.items()}
    return values | {"actor": step.actor}
