"""Makes every call to an outside service: a judge, a webhook or a Collector.

An HTTP client's timeouts start again with each byte, so an answer that trickles would never end. Only a call that can
be cancelled has a total limit, and so they all run on one event loop, for which the caller's thread waits.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Mapping
from email.utils import parsedate_to_datetime
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import TypeVar

import httpx
import tenacity

_LARGEST_ANSWER = 16 * 2**20
_starting = threading.Lock()
_started: list[tuple[asyncio.AbstractEventLoop, httpx.AsyncClient]] = []
Answer = TypeVar("Answer")

_LONGEST_RETRY_AFTER = 3600.0
_LONGEST_PAUSE = 60.0  # A person is waiting for the command that pauses.


def post(url: str, content: bytes, headers: Mapping[str, str], seconds: float) -> httpx.Response:
    """Blocks until the whole answer has come, for at most so many seconds. Raises `httpx.HTTPError`."""
    loop, client = _loop_and_client()
    call = asyncio.wait_for(_post(client, url, content, headers), seconds)
    try:
        return asyncio.run_coroutine_threadsafe(call, loop).result()
    except TimeoutError:
        raise httpx.ReadTimeout(f"there was no whole answer in {seconds:g} s") from None


async def _post(client: httpx.AsyncClient, url: str, content: bytes, headers: Mapping[str, str]) -> httpx.Response:
    async with client.stream("POST", url, content=content, headers=headers) as response:
        body = bytearray()
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > _LARGEST_ANSWER:
                raise httpx.DecodingError("the answer is too large")
    response.headers.pop("content-encoding", None)  # It has been decoded.
    return httpx.Response(response.status_code, headers=response.headers, content=bytes(body), request=response.request)


def _loop_and_client() -> tuple[asyncio.AbstractEventLoop, httpx.AsyncClient]:
    with _starting:
        if not _started:
            loop = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="outside calls", daemon=True).start()
            no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
            # With a limit on connections, one service that hangs could use up those of the others.
            client = httpx.AsyncClient(timeout=None, limits=httpx.Limits(max_connections=None), cookies=no_cookies)
            _started.append((loop, client))
        return _started[0]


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
