"""The on-disk layout of an embedded log record (checksum, header, payload), and recovery from corruption."""

import re
import struct
import zlib
from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

import zstandard

from ingest.log import RecordKind

_WORTH_COMPRESSING = 64 * 2**10  # A request of this size is mostly resent history, and shrinks tenfold or more.
_ZSTD_LEVEL = -5  # A fast Zstandard level, which removes repeats and does little else.
_CHECKSUM = struct.Struct("<I")
_HEADER = struct.Struct("<IdB")  # Payload length, ingestion time, record kind.
_OVERHEAD = _CHECKSUM.size + _HEADER.size
# For resynchronising: a header ends with the top byte of a positive timestamp, then a small record kind.
_END_OF_A_HEADER = re.compile(rb"(?=[\x3f-\x42][\x01-\x1f])")

Content = bytes | mmap


class Frame(NamedTuple):
    kind: int
    time: float
    payload: bytes


class FilePart(NamedTuple):
    """A byte range of a segment, up to `end`. `frame` is None for corrupt data or a torn, unacknowledged write."""

    frame: Frame | None
    end: int
    lost: int = 0


def compress(kind: int, payload: bytes) -> tuple[int, bytes]:
    """Return a record's kind and payload as stored. A compressed payload ends with a byte for its original kind."""
    if len(payload) < _WORTH_COMPRESSING:
        return kind, payload
    return RecordKind.COMPRESSED, zstandard.compress(payload, level=_ZSTD_LEVEL) + bytes([kind])


def decompress(frame: Frame) -> tuple[RecordKind, bytes]:
    """Return a record's kind and payload as they were appended."""
    if frame.kind != RecordKind.COMPRESSED:
        return RecordKind(frame.kind), frame.payload
    return RecordKind(frame.payload[-1]), zstandard.decompress(frame.payload[:-1])


def pack(frame: Frame) -> bytes:
    header = _HEADER.pack(len(frame.payload), frame.time, frame.kind)
    return _CHECKSUM.pack(zlib.crc32(frame.payload, zlib.crc32(header))) + header + frame.payload


def parts_of_file(content: Content, at: int = 0) -> Iterator[FilePart]:
    """Yield the frames of a segment from offset `at`, resynchronising after corruption and counting lost records."""
    while at < len(content):
        end = _stated_end(content, at)
        frame = _frame_between(content, at, end)
        part = FilePart(frame, end) if frame else _past_the_damage(content, at)
        yield part
        at = part.end


def _stated_end(content: Content, at: int) -> int:
    return at + _OVERHEAD + int.from_bytes(content[at + _CHECKSUM.size : at + _CHECKSUM.size + 4], "little")


def _frame_between(content: Content, start: int, end: int) -> Frame | None:
    """Return the frame in this byte range if its checksum matches, ignoring the length that its header states."""
    if not start + _OVERHEAD <= end <= len(content):
        return None
    _, time, kind = _HEADER.unpack_from(content, start + _CHECKSUM.size)
    payload = content[start + _OVERHEAD : end]
    header = _HEADER.pack(len(payload), time, kind)
    is_sound = _CHECKSUM.unpack_from(content, start) == (zlib.crc32(payload, zlib.crc32(header)),)
    return Frame(kind, time, payload) if is_sound else None


def _past_the_damage(content: Content, start: int) -> FilePart:
    end = _next_sound_frame(content, start)
    if frame := _frame_between(content, start, end):  # Only its length was damaged.
        return FilePart(frame, end)
    lost = 0
    while _stated_end(content, start) <= end and _looks_like_a_header(content, start):
        lost += 1
        start = _stated_end(content, start)
    is_all_counted = start == end or (end == len(content) and _is_torn(content, start))
    # If headers are corrupt too, we know only that at least one more record was lost.
    return FilePart(None, end, lost if is_all_counted else lost + 1)


def _looks_like_a_header(content: Content, start: int) -> bool:
    return bool(_END_OF_A_HEADER.match(content, start + _OVERHEAD - 2))


def _is_torn(content: Content, start: int) -> bool:
    """Return whether the rest of the file is what a crash leaves: the start of a record, or zeros."""
    rest = content[start:]
    return len(rest) < _OVERHEAD or _looks_like_a_header(content, start) or not rest.strip(b"\0")


def _next_sound_frame(content: Content, after: int) -> int:
    for mark in _END_OF_A_HEADER.finditer(content, after + 2 * _OVERHEAD - 2):
        start = mark.start() + 2 - _OVERHEAD
        if _frame_between(content, start, _stated_end(content, start)):
            return start
    return len(content)
