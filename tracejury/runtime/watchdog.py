"""Ends the process when one input has hung the worker, since a thread cannot be stopped.

Whatever runs the service starts it again. The journal then knows the input, and the second time it is set aside.
"""

import faulthandler
import logging
import os
from collections import Counter
from collections.abc import Callable

from tracejury.worker.journal import Journal

logger = logging.getLogger(__name__)

PAUSE = 1.0
_PATIENCE = {"pipeline": 120, "masking": 900}  # These count pauses, so a machine that was asleep is not a hang.
_EXIT_CODE = 70


class Watchdog:
    def __init__(self, journal: Journal, end_process: Callable[[int], object] = os._exit) -> None:
        self._journal = journal
        self._end_process = end_process
        self._moves_seen = dict(journal.moves)
        self._pauses: Counter[str] = Counter()

    def step(self) -> None:
        for hand, moves in self._journal.moves.items():
            is_on_the_same = self._journal.is_busy(hand) and moves == self._moves_seen[hand]
            self._pauses[hand] = self._pauses[hand] + 1 if is_on_the_same else 0
            self._moves_seen[hand] = moves
            if self._pauses[hand] >= _PATIENCE[hand]:
                logger.critical("One input has held the %s for %d s, so this process ends.", hand, _PATIENCE[hand])
                self._end_process(_EXIT_CODE)

    def step_and_arm(self) -> None:
        """Native code can hang with the interpreter's lock, and stop this thread too. A native timer covers that."""
        self.step()
        faulthandler.dump_traceback_later(_PATIENCE["pipeline"], exit=True, file=2)

    def disarm(self) -> None:
        faulthandler.cancel_dump_traceback_later()
