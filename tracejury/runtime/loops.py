"""A process's background threads. Each repeats one step, retries after a failure, and reports when it is stuck."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from ingest.common.failures import describe_failure
from ingest.formats.catalog import NewerFormat
from ingest.log import LogFull
from tracejury.common.errors import NotReady, UserError, position_of

logger = logging.getLogger(__name__)

_NOT_READY_PAUSE = 15.0
_MIN_RETRY_PAUSE = 2.0
_STOP_TIMEOUT = 10.0  # A download or a judge call may hang, and abandoning one loses nothing.

# A step returns True if more work is waiting, and is then called again without a pause.
LoopStep = Callable[[], bool | None]


@dataclass(slots=True)
class _Heartbeat:
    timeout: float
    step_began: float | None = None
    broken_since: float | None = None  # Start of a streak of failures that are not outages.


class Loops:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._heartbeats: dict[str, _Heartbeat] = {}
        self.problems: dict[str, str] = {}  # Why the last step failed, by loop name.
        self.stopped_for_good: dict[str, str] = {}  # Loops that met a newer tracejury version's data.
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self, name: str, step: LoopStep, pause: float, timeout: float = 120.0) -> None:
        """Start a thread that calls `step` until `stop`. A step must be safe to retry after it raises.

        A step that takes over `timeout` seconds is reported as stuck, and is not interrupted.
        """
        self._heartbeats[name] = _Heartbeat(timeout)
        thread = threading.Thread(target=self._run, args=(name, step, pause), name=name, daemon=True)
        self._threads.append(thread)
        thread.start()

    def sleep(self, seconds: float) -> None:
        """Sleep, but return at once when the process is stopping."""
        self._stopping.wait(seconds)

    def step_seconds(self) -> dict[str, float]:
        """Return how long each loop has been in its current step."""
        now = self._clock()
        return {name: now - (heartbeat.step_began or now) for name, heartbeat in list(self._heartbeats.items())}

    def stuck(self) -> dict[str, str]:
        """Return a message for each loop that has stopped, or has completed no step within its timeout."""
        found = {name: f"The {name} has stopped. {cause}" for name, cause in list(self.stopped_for_good.items())}
        for name, seconds in self.step_seconds().items():
            heartbeat = self._heartbeats[name]
            if seconds > heartbeat.timeout:
                found[name] = f"The {name} is stuck: it has been on one step for {seconds:.0f} s."
            elif heartbeat.broken_since and self._clock() - heartbeat.broken_since > heartbeat.timeout:
                found[name] = f"The {name} is stuck: each of its steps fails with {self.problems.get(name)}."
        return found

    def stop(self) -> bool:
        """Wait for each loop to finish its step. Return whether there were loops, and all of them ended in time."""
        self._stopping.set()
        deadline = time.monotonic() + _STOP_TIMEOUT
        for thread in self._threads:
            thread.join(max(0.0, deadline - time.monotonic()))
        return bool(self._threads) and not any(thread.is_alive() for thread in self._threads)

    def _run(self, name: str, step: LoopStep, pause: float) -> None:
        while not self._stopping.is_set():
            try:
                is_busy = self._timed(name, step)
            except NotReady:
                self.sleep(_NOT_READY_PAUSE)
            except NewerFormat as error:
                self.problems[name] = str(error)
                self.stopped_for_good[name] = str(error)
                logger.error("The %s has stopped%s. %s", name, _where(error), error)
                return
            except Exception as error:
                self._note_failure(name, error)
                self.sleep(max(pause, _MIN_RETRY_PAUSE))
            else:
                self.problems.pop(name, None)
                self._heartbeats[name].broken_since = None
                self.sleep(0 if is_busy else pause)

    def _timed(self, name: str, step: LoopStep) -> bool | None:
        heartbeat = self._heartbeats[name]
        heartbeat.step_began = self._clock()
        try:
            return step()
        finally:
            heartbeat.step_began = None

    def _note_failure(self, name: str, error: Exception) -> None:
        """Log a failure once, however often it repeats. Only our own messages are logged, as others may quote text."""
        if isinstance(error, LogFull | UserError):
            cause = str(error)
            details = cause
        else:
            cause = type(error).__name__
            details = describe_failure(error)
            if engine_code := _engine_code(error):
                cause = engine_code
                details = f"{engine_code}, as {details}"
        if self.problems.get(name) != cause:
            logger.error("The %s failed%s, and will try again: %s", name, _where(error), details)
        self.problems[name] = cause
        heartbeat = self._heartbeats[name]
        is_outage = isinstance(error, LogFull | UserError | OSError) or _is_clickhouse_error(error)
        heartbeat.broken_since = None if is_outage else heartbeat.broken_since or self._clock()


def _engine_code(error: Exception) -> str | None:
    """Return ClickHouse's name for the error, such as UNKNOWN_TABLE."""
    return getattr(error, "name", None) if _is_clickhouse_error(error) else None


def _is_clickhouse_error(error: Exception) -> bool:
    return type(error).__module__.startswith("clickhouse_connect")  # A sidecar must not import the client.


def _where(error: Exception) -> str:
    position = position_of(error)
    return f" at {position}" if position else ""
