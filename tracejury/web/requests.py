"""Request helpers for every process, including a sidecar: the caller, error responses and body limits."""

import asyncio
import contextlib
import io
import zlib
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Annotated
from urllib.parse import unquote

from fastapi import Depends, HTTPException, Request, Response
from fastapi.responses import JSONResponse

from ingest.otlp.requests import MAX_BODY_BYTES
from tracejury.runtime.intake import Intake
from tracejury.web.access import Caller

_INFLATED_AT_ONCE = 2**20
_LONGEST_UPLOAD = 120


async def the_service(request: Request) -> Intake:
    service: Intake = request.app.state.service
    return service


async def _actor(request: Request) -> str:
    return (await _caller(request)).name


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


def wants_a_page(request: Request) -> bool:
    return request.method == "GET" and "text/html" in request.headers.get("accept", "")


def error_response(request: Request, status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    """Return an error page to a browser if this process has the console, and JSON otherwise."""
    error_page = getattr(request.app.state, "error_page", None)
    if error_page and wants_a_page(request):
        page: Response = error_page(request, status, detail)
        return page
    return JSONResponse({"detail": detail}, status, headers)


Receiving = Annotated[Intake, Depends(the_service)]
Calling = Annotated[Caller, Depends(_caller)]
Actor = Annotated[str, Depends(_actor)]


@contextlib.asynccontextmanager
async def body_of(request: Request) -> AsyncIterator[bytes]:
    """Yield the request body, which counts against the in-flight limit until the block ends. May raise LogFull."""
    # JSON takes several times the memory of protobuf while it is parsed.
    weight = 2 if "json" in request.headers.get("content-type", "") else 1
    with request.app.state.service.in_flight.request() as claim:
        try:
            async with asyncio.timeout(_LONGEST_UPLOAD):
                body = await _read_body(request, lambda size: claim(size * weight))
        except TimeoutError:
            raise HTTPException(408, f"the body has not arrived within {_LONGEST_UPLOAD} s") from None
        yield body


async def _read_body(request: Request, claim: Callable[[int], None]) -> bytes:
    """Read and decompress the body as a stream, so that memory use never exceeds the size limit."""
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "deflate", ""):
        raise HTTPException(415, "Content-Encoding must be gzip, deflate or none")
    _check_size(int(request.headers.get("content-length", 0)))
    chunks = _within_the_limit(request.stream())
    if encoding in ("gzip", "deflate"):
        chunks = _within_the_limit(_inflated(chunks, encoding))
    body = io.BytesIO()
    try:
        async for chunk in chunks:
            claim(len(chunk))
            body.write(chunk)
    except zlib.error:
        raise HTTPException(400, f"the body is not valid {encoding}") from None
    return body.getvalue()


async def _within_the_limit(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    size = 0
    async for chunk in chunks:
        size += len(chunk)
        _check_size(size)
        yield chunk


async def _inflated(chunks: AsyncIterator[bytes], encoding: str) -> AsyncIterator[bytes]:
    inflater = None
    async for chunk in chunks:
        while chunk:
            if inflater is None or inflater.eof:  # Members of a gzip file may follow one another.
                inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
            yield inflater.decompress(chunk, _INFLATED_AT_ONCE)
            chunk = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    if inflater and not inflater.eof:
        yield inflater.flush()
        if not inflater.eof:
            raise HTTPException(400, f"the {encoding} body is cut short")


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HTTPException(413, f"the body is over {MAX_BODY_BYTES // 2**20} MiB; send smaller batches")


def typed_name(request: Request, cookie: str) -> str:
    return unquote(request.cookies.get(f"tracejury_{cookie}", ""))[:100]


def _guest(request: Request) -> str:
    return typed_name(request, "guest")


Guest = Annotated[str, Depends(_guest)]  # A random name that the browser gives an anonymous reviewer.


def own_address(request: Request) -> str:
    """Return the request's path and query as they were sent, so that an encoded slash in a name stays encoded."""
    return f"{request.scope['raw_path'].decode(errors='replace')}?{request.url.query}"
