"""Makes every call to an outside service: a judge, a webhook or a Collector.

An HTTP client's timeouts start again with each byte, so an answer that trickles would never end. Only a call that can
be cancelled has a total limit, and so they all run on one event loop, for which the caller's thread waits.
"""

import asyncio
import threading
from collections.abc import Mapping
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx

_LARGEST_ANSWER = 16 * 2**20
_starting = threading.Lock()
_started: list[tuple[asyncio.AbstractEventLoop, httpx.AsyncClient]] = []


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
