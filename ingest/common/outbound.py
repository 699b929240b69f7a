"""Outbound HTTP calls (to judges, webhooks and Collectors) with a total deadline, and retries.

An HTTP client's read timeout restarts with each byte, so a trickling response would never time out. Only a cancellable
call can have a total deadline, so all calls run on one background event loop while the caller's thread waits.
"""

import asyncio
import os
import threading
import time
from collections.abc import Callable, Mapping
from email.utils import parsedate_to_datetime
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import TypeVar

import httpx
import tenacity

_MAX_RESPONSE_BYTES = 16 * 2**20
_PROXY_VARIABLES = ["NO_PROXY", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"]
_starting = threading.Lock()
_started: list[tuple[asyncio.AbstractEventLoop, httpx.AsyncClient]] = []
Answer = TypeVar("Answer")

_MAX_RETRY_AFTER = 3600.0
_MAX_BACKOFF = 60.0  # Retries sleep in CLI commands, which someone is waiting for.


def post(url: str, content: bytes, headers: Mapping[str, str], seconds: float) -> httpx.Response:
    """POST and block until the whole response has arrived, for at most `seconds`.

    Raises `httpx.HTTPError` on a transport error, a timeout or a body over 16 MiB, but not on an error status.
    """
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
            if len(body) > _MAX_RESPONSE_BYTES:
                raise httpx.DecodingError("the answer is too large")
    response.headers.pop("content-encoding", None)  # The body is already decoded.
    return httpx.Response(response.status_code, headers=response.headers, content=bytes(body), request=response.request)


def _loop_and_client() -> tuple[asyncio.AbstractEventLoop, httpx.AsyncClient]:
    with _starting:
        if not _started:
            client = new_client()
            loop = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="outbound calls", daemon=True).start()
            _started.append((loop, client))
        return _started[0]


class UnusableSetting(httpx.HTTPError):
    """An environment variable keeps any HTTP client from being built. The message names it, without its value."""


def new_client() -> httpx.AsyncClient:
    """Build a client by the environment's proxy and TLS settings. Raises `UnusableSetting`."""
    try:
        no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
        # No connection limit: one hanging host could otherwise exhaust the pool for all.
        return httpx.AsyncClient(timeout=None, limits=httpx.Limits(max_connections=None), cookies=no_cookies)
    except OSError:
        suspects, remedy = ["SSL_CERT_FILE", "SSL_CERT_DIR"], "it must name certificates in PEM"
    except ImportError:
        suspects, remedy = _PROXY_VARIABLES[1:], "a SOCKS proxy needs `pip install socksio`"
    except (httpx.InvalidURL, ValueError):
        suspects, remedy = _PROXY_VARIABLES, "it has something that is no URL or host name"
    names = " or ".join(name for name in os.environ if name.upper() in suspects and os.environ[name])
    raise UnusableSetting(f"{names} cannot be used: {remedy}.")


class Unavailable(Exception):
    """A transient failure: the request is valid and can be retried. The message never quotes the request."""

    def __init__(self, cause: str, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


def retry_after(headers: Mapping[str, str]) -> float:
    """Return the delay in seconds that a `Retry-After` header (number or date) asks for: 0 if none, at most an hour."""
    value = headers.get("retry-after", "0")
    try:
        seconds = float(value) if value[:1].isdigit() else parsedate_to_datetime(value).timestamp() - time.time()
    except ValueError:
        return 0.0
    return max(0.0, min(seconds, _MAX_RETRY_AFTER))


def with_retries(
    request: Callable[[], Answer],
    attempts: int = 3,
    is_worth_retrying: Callable[[Unavailable], bool] = lambda error: True,
) -> Answer:
    """Call `request`, retrying on `Unavailable` after its `retry_after` or a linear backoff.

    Reraises the last error.
    """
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
        return min(error.retry_after, _MAX_BACKOFF)
    return state.attempt_number / 2
