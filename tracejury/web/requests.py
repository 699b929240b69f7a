"""Holds what the routes of every process share, a sidecar's included."""

import zlib
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from ingest.otlp.requests import MAX_BODY_BYTES
from tracejury.runtime.intake import Intake
from tracejury.web.access import Caller

_INFLATED_AT_ONCE = 2**20


async def the_service(request: Request) -> Intake:
    service: Intake = request.app.state.service
    return service


async def _actor(request: Request) -> str:
    return (await _caller(request)).name


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


Receiving = Annotated[Intake, Depends(the_service)]
Calling = Annotated[Caller, Depends(_caller)]
Actor = Annotated[str, Depends(_actor)]


async def read_body(request: Request) -> bytes:
    """Decompresses the body as it arrives, so that no more than the limit is ever held."""
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "deflate", ""):
        raise HTTPException(415, "Content-Encoding must be gzip, deflate or none")
    _check_size(int(request.headers.get("content-length", 0)))
    chunks = _within_the_limit(request.stream())
    if encoding in ("gzip", "deflate"):
        chunks = _within_the_limit(_inflated(chunks, encoding))
    try:
        return b"".join([chunk async for chunk in chunks])
    except zlib.error:
        raise HTTPException(400, f"the body is not valid {encoding}") from None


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
