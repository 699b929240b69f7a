"""Unix time that never goes back, for ordering and for timeouts."""

import threading

_CATCH_UP_RATE = 0.9


class SteadyTime:
    """The readings of a wall clock, kept from going back.

    After the clock is set back, time goes on from where it was. It runs a tenth slower until the clock has caught up.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._time = 0.0
        self._reading: float | None = None

    def at(self, reading: float, reached: float = 0.0) -> float:
        """Return the time, given what the clock reads now.

        `reached` is a time that is known to have passed, as from another process or from before a restart.
        """
        with self._lock:
            passed = 0.0 if self._reading is None else max(0.0, reading - self._reading)
            self._reading = reading
            self._time = max(reading, reached, self._time + _CATCH_UP_RATE * passed)
            return self._time
