"""The `python` rule: a user's scorer function, run in a subprocess."""

import functools
import logging
import math
import os
import threading
import time
from collections.abc import Iterator
from typing import Any, ClassVar

from pydantic import Field, field_validator

from ingest.chat_format import to_messages
from ingest.common.config import Duration
from ingest.model import Step
from scorers.rules.base import Rule
from scorers.scope import Level, Scope
from scorers.user_code import CannotLoad, FunctionRaised, UserFunction
from scorers.verdict import Finding, Status, scorer_raised

logger = logging.getLogger(__name__)

_LONGEST_TIMEOUT = 50.0  # Seconds. Short enough that the worker's watchdog does not see a hang.
_BREAKER_SECONDS = 300.0


class _ScorerProcess:
    """One scorer function's subprocess. Calls are serialised, and a dead process is restarted."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.Lock()
        self._function = UserFunction(name)
        self._timed_out_at: dict[str, float] = {}  # This and the next are keyed by service.
        self._breaker_open_until: dict[str, float] = {}
        self.source_hash = self._function.source_hash

    def ask(self, session: dict[str, Any], arguments: dict[str, Any], seconds: float) -> Any:
        """Call the scorer. Raises TimeoutError after `seconds`, or at once while the service's circuit breaker is open.

        Two timeouts within `_BREAKER_SECONDS` open the breaker for that long.
        """
        service = session["service"]
        with self._lock:
            if seconds <= 0 or time.monotonic() < self._breaker_open_until.get(service, 0):
                raise TimeoutError
            try:
                return self._running_function().call("scorer", seconds, session=session, arguments=arguments)
            except TimeoutError:
                now = time.monotonic()
                if now - self._timed_out_at.get(service, -math.inf) < _BREAKER_SECONDS:
                    self._breaker_open_until[service] = now + _BREAKER_SECONDS
                self._timed_out_at[service] = now
                logger.warning("The scorer %s did not answer in time, on a session of %r", self._name, service)
                raise

    def _running_function(self) -> UserFunction:
        if not self._function.is_running:
            self._function = UserFunction(self._name, timeout=_LONGEST_TIMEOUT)
        if self._function.source_hash != self.source_hash:
            raise CannotLoad("its file has changed, so its verdicts would be stored under the wrong version")
        return self._function


@functools.cache
def _process_of(name: str, working_folder: str) -> _ScorerProcess:
    """Return the shared process. The working directory is in the cache key, since `name` is resolved from there."""
    return _ScorerProcess(name)


class Python(Rule):
    level: ClassVar[Level] = "session"
    undone_later: ClassVar[bool] = True
    shorthand: ClassVar[str] = "function"

    function: str
    arguments: dict[str, Any] = {}
    timeout: Duration = Field(10, gt=0, le=_LONGEST_TIMEOUT)  # Total for all calls on one session.

    @field_validator("function")
    @classmethod
    def _can_be_loaded(cls, name: str) -> str:
        _process_of(name, os.getcwd())
        return name

    @property
    def source_hash(self) -> str:
        """The hash of the function's source file."""
        return _process_of(self.function, os.getcwd()).source_hash

    def check(self, scope: Scope) -> Iterator[Finding]:
        spent = scope.indexed.seconds_spent
        began = time.monotonic()
        try:
            seconds = self.timeout - spent[self.function]
            answer = _process_of(self.function, os.getcwd()).ask(_as_plain_values(scope), self.arguments, seconds)
        except TimeoutError:
            yield Finding("error", "scorer_timed_out", f"The scorer did not answer within {self.timeout:g} s.")
            return
        except FunctionRaised as error:
            logger.warning("The scorer %s raised %s", self.function, error.description)
            yield scorer_raised(error.type_name)
            return
        finally:
            spent[self.function] += time.monotonic() - began
        status: Status = answer["status"]
        if status == "fail" and any(step.text is None for step in scope.replies()):
            status = "unknown"  # The scorer did not see every reply.
        code = "custom" if status == "fail" else ""
        # The scorer's note may quote the conversation, so it goes in `seen`, which is masked before it is stored.
        yield Finding(status, code, step=answer["step"], seen=answer["seen"])


def _as_plain_values(scope: Scope) -> dict[str, Any]:
    """Return the fields of `tracejury.scorer.Session` as plain values."""
    return {
        "service": scope.session.key.service,
        "version": scope.session.version,
        "attributes": scope.session.attributes,
        "steps": [{name: getattr(step, name) for name in Step.__slots__} for step in scope.steps],
        "messages": to_messages(scope.steps),
    }
