"""Asks another service again when it is busy or down."""

import time
from collections.abc import Callable, Mapping
from email.utils import parsedate_to_datetime
from typing import TypeVar

import tenacity

Answer = TypeVar("Answer")

_LONGEST_RETRY_AFTER = 3600.0
_LONGEST_PAUSE = 60.0  # A person is waiting for the command that pauses.


class Unavailable(Exception):
    """Nothing is wrong with the request, and it can be made again. The message holds no part of it."""

    def __init__(self, cause: str, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


def retry_after(headers: Mapping[str, str]) -> float:
    """Returns the seconds that a `Retry-After` header asks for, as a number or as a date. Without one, it is 0."""
    value = headers.get("retry-after", "0")
    try:
        seconds = float(value) if value[:1].isdigit() else parsedate_to_datetime(value).timestamp() - time.time()
    except ValueError:
        return 0.0
    return max(0.0, min(seconds, _LONGEST_RETRY_AFTER))


def with_retries(
    request: Callable[[], Answer],
    attempts: int = 3,
    is_worth_retrying: Callable[[Unavailable], bool] = lambda error: True,
) -> Answer:
    """Makes the request until it does not raise Unavailable, sleeping in between. The last failure is raised."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: isinstance(error, Unavailable) and is_worth_retrying(error)),
        stop=tenacity.stop_after_attempt(attempts),
        wait=_pause,
        reraise=True,
    )
    return retrying(request)


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    if isinstance(error, Unavailable) and error.retry_after:
        return min(error.retry_after, _LONGEST_PAUSE)
    return state.attempt_number / 2
