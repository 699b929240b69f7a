"""Runs the background threads of a process. Each repeats one step, and says so when that fails."""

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
_LEAST_PAUSE_AFTER_A_FAILURE = 2.0
_STOP_PATIENCE = 10.0  # A download or a judge may hang, and nothing is lost by leaving them.

# A step returns True if more work is waiting, and is then called again without a pause.
LoopStep = Callable[[], bool | None]


@dataclass(slots=True)
class _Heartbeat:
    patience: float
    step_began: float | None = None
    broken_since: float | None = None  # From then on, every step has met a fault of ours.


class Loops:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._heartbeats: dict[str, _Heartbeat] = {}
        self.problems: dict[str, str] = {}  # It has, by the loop's name, why its last step failed.
        self.stopped_for_good: dict[str, str] = {}  # These loops met what a newer release wrote.
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self, name: str, step: LoopStep, pause: float, patience: float = 120.0) -> None:
        """Starts a thread that calls `step` until `stop`. After it raises, a step must be safe to call again.

        A step that takes longer than `patience` is stuck.
        """
        self._heartbeats[name] = _Heartbeat(patience)
        thread = threading.Thread(target=self._run, args=(name, step, pause), name=name, daemon=True)
        self._threads.append(thread)
        thread.start()

    def sleep(self, seconds: float) -> None:
        """Sleeps, but returns at once when the process is stopping."""
        self._stopping.wait(seconds)

    def step_seconds(self) -> dict[str, float]:
        """Returns for how long each loop has been in its present step."""
        now = self._clock()
        return {name: now - (heartbeat.step_began or now) for name, heartbeat in self._heartbeats.items()}

    def stuck(self) -> dict[str, str]:
        """Returns a sentence for each loop that has stopped, or has not got through a step in its time."""
        found = {name: f"The {name} has stopped. {cause}" for name, cause in list(self.stopped_for_good.items())}
        for name, seconds in self.step_seconds().items():
            heartbeat = self._heartbeats[name]
            if seconds > heartbeat.patience:
                found[name] = f"The {name} is stuck: it has been on one step for {seconds:.0f} s."
            elif heartbeat.broken_since and self._clock() - heartbeat.broken_since > heartbeat.patience:
                found[name] = f"The {name} is stuck: each of its steps fails with {self.problems.get(name)}."
        return found

    def stop(self) -> bool:
        """Lets each loop finish its step. Returns whether there were loops, and all of them ended in time."""
        self._stopping.set()
        deadline = time.monotonic() + _STOP_PATIENCE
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
                self.sleep(max(pause, _LEAST_PAUSE_AFTER_A_FAILURE))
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
        """Logs a failure once, however often it repeats. Only our own messages are sure to quote no session."""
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
        is_an_outage = isinstance(error, LogFull | UserError | OSError) or _is_the_engines(error)
        heartbeat.broken_since = None if is_an_outage else heartbeat.broken_since or self._clock()


def _engine_code(error: Exception) -> str | None:
    """Returns ClickHouse's name for its error, such as UNKNOWN_TABLE."""
    return getattr(error, "name", None) if _is_the_engines(error) else None


def _is_the_engines(error: Exception) -> bool:
    return type(error).__module__.startswith("clickhouse_connect")  # A sidecar must not import the client.


def _where(error: Exception) -> str:
    position = position_of(error)
    return f" at {position}" if position else ""
