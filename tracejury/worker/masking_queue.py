"""The background masking queue: one thread that masks large or slow sessions, so that they delay no others."""

import itertools
import queue
import threading
from concurrent.futures import Future

from samplers.transcript import SESSION_BUDGET, Transcript
from tracejury.worker.crash_markers import CrashMarkers
from tracejury.worker.mask import MaskingJob


class MaskingQueue:
    def __init__(self, markers: CrashMarkers) -> None:
        self._markers = markers
        self._queue: queue.PriorityQueue[tuple[bool, int, MaskingJob, Future[Transcript]]] = queue.PriorityQueue()
        self._sequence = itertools.count()
        self._thread: threading.Thread | None = None

    def submit(self, job: MaskingJob, is_urgent: bool) -> Future[Transcript]:
        """Queue a job without blocking. Urgent jobs run first, because a P0 alert waits until its session is stored."""
        future: Future[Transcript] = Future()
        self._queue.put((not is_urgent, next(self._sequence), job, future))
        if self._thread is None:
            self._thread = threading.Thread(target=self._work, name="masking queue", daemon=True)
            self._thread.start()
        return future

    def _work(self) -> None:
        while True:
            self._run(*self._queue.get()[2:])

    def _run(self, job: MaskingJob, future: Future[Transcript]) -> None:
        if not future.set_running_or_notify_cancel():
            return
        try:
            with self._markers.working_on("masking", job.marker):
                future.set_result(job.run(SESSION_BUDGET))
        except Exception as error:
            future.set_exception(error)
