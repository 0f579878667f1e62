"""A request's body as it arrives: limited in size and time, unpacked, and checked for its end."""

import asyncio
import zlib
from collections.abc import AsyncIterator

from fastapi import Request
from python_multipart.multipart import parse_options_header
from starlette.types import Message

from service.errors import BadRequest, TooLarge, UnsupportedEncoding, UploadStalled

_Chunks = AsyncIterator[bytes]
_LEAST_BYTES_IN_TIME = 1024
_UNPACKED_AT_ONCE = 1 << 20
_GZIP = 16 + zlib.MAX_WBITS
_LONGEST_EPILOGUE = 4096


def guarded(request: Request, most_bytes: int, cure: str, idle_seconds: float) -> Request:
    """The same request, whose body raises the cause if it is too large, stalls or is not whole."""
    refusal = TooLarge(f"The upload is over {most_bytes:,} bytes. {cure}")
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise refusal
    chunks = _limited(_in_time(request.stream(), idle_seconds), most_bytes, refusal)
    encoding = request.headers.get("content-encoding", "").strip().lower()
    if encoding in ("gzip", "x-gzip"):
        chunks = _limited(_gunzipped(chunks), most_bytes, refusal)
    elif encoding not in ("", "identity"):
        raise UnsupportedEncoding(f"The body's Content-Encoding is {encoding!r}. Send it as it is, or with gzip.")
    if boundary := boundary_of(request):
        chunks = _up_to_last_boundary(chunks, boundary)

    async def receive() -> Message:
        chunk = await anext(chunks, None)
        return {"type": "http.request", "body": chunk or b"", "more_body": chunk is not None}

    return Request(request.scope, receive)


def boundary_of(request: Request) -> bytes | None:
    """None unless the body is a multipart form."""
    content_type = request.headers.get("content-type", "")
    is_form = content_type.lower().startswith("multipart/form-data")
    return parse_options_header(content_type)[1].get(b"boundary") if is_form else None


async def _in_time(chunks: _Chunks, seconds: float) -> _Chunks:
    """Only the time spent waiting for the caller counts, and a trickle does not start the clock again."""
    clock, left, received = asyncio.get_running_loop().time, seconds, 0
    while True:
        began = clock()
        try:
            async with asyncio.timeout(left):
                chunk = await anext(chunks, None)
        except TimeoutError as error:
            raise UploadStalled(f"The upload brought less than 1 KiB in {seconds:g} s. Send it again.") from error
        if chunk is None:
            return
        received += len(chunk)
        left, received = (seconds, 0) if received >= _LEAST_BYTES_IN_TIME else (left - (clock() - began), received)
        yield chunk


async def _limited(chunks: _Chunks, most_bytes: int, refusal: TooLarge) -> _Chunks:
    received = 0
    async for chunk in chunks:
        received += len(chunk)
        if received > most_bytes:
            raise refusal
        yield chunk


async def _gunzipped(chunks: _Chunks) -> _Chunks:
    """A gzip stream may be several members in a row."""
    member = zlib.decompressobj(_GZIP)
    try:
        async for chunk in chunks:
            while chunk:
                member = zlib.decompressobj(_GZIP) if member.eof else member
                yield await asyncio.to_thread(member.decompress, chunk, _UNPACKED_AT_ONCE)
                chunk = member.unused_data if member.eof else member.unconsumed_tail
    except zlib.error as error:
        raise BadRequest(f"The body is not the gzip that its Content-Encoding says ({error}).") from error
    if not member.eof:
        raise BadRequest("The gzip body ends too early. Send it again.")


async def _up_to_last_boundary(chunks: _Chunks, boundary: bytes) -> _Chunks:
    """The form's parser would drop an unfinished part without a word."""
    last, tail = b"--" + boundary + b"--", b""
    async for chunk in chunks:
        tail = (tail + chunk[-_LONGEST_EPILOGUE:])[-_LONGEST_EPILOGUE:]
        yield chunk
    if last not in tail:
        raise BadRequest("The multipart body ends before its last boundary, so a file may be missing. Send it again.")
