"""Masks the sessions that take long, in a thread of its own, so that they hold up no other."""

import itertools
import queue
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from ingest.model import SessionKey
from ingest.sessions.open_session import OpenSession
from samplers.pick import Pick
from samplers.transcript import Transcript
from tracejury.worker.journal import Journal

_MOST_WAITING = 20


@dataclass(slots=True)
class Deferred:
    """This is a session that has been picked, and is stored once it is masked."""

    closed: OpenSession
    pick: Pick
    name: bytes
    mask: Callable[[], Transcript]
    masked: Transcript | None = None
    done: threading.Event = field(default_factory=threading.Event)


class MaskingLane:
    """It remembers each session from `start` until `keep_only` drops it. Only the pipeline calls it."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._by_session: dict[SessionKey, Deferred] = {}
        self._queue: queue.PriorityQueue[tuple[bool, int, Deferred]] = queue.PriorityQueue()
        self._tickets = itertools.count()
        self._thread: threading.Thread | None = None

    @property
    def is_full(self) -> bool:
        return self._queue.qsize() >= _MOST_WAITING

    @property
    def has_finished_any(self) -> bool:
        return any(deferred.done.is_set() for deferred in self._all())

    def of(self, key: SessionKey) -> Deferred | None:
        return self._by_session.get(key)

    def is_busy_with(self, key: SessionKey) -> bool:
        deferred = self.of(key)
        return deferred is not None and not deferred.done.is_set()

    def wait_for_the_oldest(self, seconds: float) -> None:
        if waiting := self._all():
            waiting[0].done.wait(seconds)

    def keep_only(self, is_kept: Callable[[OpenSession], bool]) -> None:
        self._by_session = {key: deferred for key, deferred in self._by_session.items() if is_kept(deferred.closed)}

    def start(self, deferred: Deferred, is_urgent: bool) -> None:
        """An urgent session goes first, since its alert waits until it is stored."""
        self._by_session[deferred.closed.key] = deferred
        self._queue.put((not is_urgent, next(self._tickets), deferred))
        if self._thread is None:
            self._thread = threading.Thread(target=self._work, name="masking lane", daemon=True)
            self._thread.start()

    def _all(self) -> list[Deferred]:
        """Returns a copy, since a flush waits without the pipeline's lock."""
        return list(self._by_session.values())

    def _work(self) -> None:
        while True:
            self._mask(self._queue.get()[-1])

    def _mask(self, deferred: Deferred) -> None:
        with self._journal.holding("masking", deferred.name):
            deferred.masked = deferred.mask()  # It withholds the text, and raises nothing.
        deferred.done.set()
