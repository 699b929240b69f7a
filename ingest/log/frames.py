"""Defines how a record lies in a file of the embedded log: a checksum, a header, and the payload."""

import re
import struct
import zlib
from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

import zstandard

from ingest.log import RecordKind

_WORTH_COMPRESSING = 64 * 2**10  # A request of this size is mostly resent history, and shrinks tenfold or more.
_QUICK = -5  # This level of Zstandard finds the repeats, and does little else.
_CHECKSUM = struct.Struct("<I")
_HEADER = struct.Struct("<IdB")  # It holds the payload's length, the log time and the kind.
_OVERHEAD = _CHECKSUM.size + _HEADER.size
# A header ends with the top byte of a positive time, and a small kind.
_END_OF_A_HEADER = re.compile(rb"(?=[\x3f-\x42][\x01-\x1f])")

Content = bytes | mmap


class Frame(NamedTuple):
    kind: int
    time: float
    payload: bytes


class FilePart(NamedTuple):
    """This is a part of a file. It has no frame if it is damaged, or if a crash tore it before it was acknowledged."""

    frame: Frame | None
    end: int
    lost: int = 0


def compress(kind: int, payload: bytes) -> tuple[int, bytes]:
    """Returns a record's kind and payload as they are stored. A compressed payload ends with its own kind."""
    if len(payload) < _WORTH_COMPRESSING:
        return kind, payload
    return RecordKind.COMPRESSED, zstandard.compress(payload, level=_QUICK) + bytes([kind])


def decompress(frame: Frame) -> tuple[RecordKind, bytes]:
    """Returns a record's kind and payload as they were appended."""
    if frame.kind != RecordKind.COMPRESSED:
        return RecordKind(frame.kind), frame.payload
    return RecordKind(frame.payload[-1]), zstandard.decompress(frame.payload[:-1])


def pack(frame: Frame) -> bytes:
    header = _HEADER.pack(len(frame.payload), frame.time, frame.kind)
    return _CHECKSUM.pack(zlib.crc32(frame.payload, zlib.crc32(header))) + header + frame.payload


def parts_of_file(content: Content, at: int = 0) -> Iterator[FilePart]:
    """Reads a file's content from a frame's start. Damage costs only the records that it touches."""
    while at < len(content):
        end = _stated_end(content, at)
        frame = _frame_between(content, at, end)
        part = FilePart(frame, end) if frame else _past_the_damage(content, at)
        yield part
        at = part.end


def _stated_end(content: Content, at: int) -> int:
    return at + _OVERHEAD + int.from_bytes(content[at + _CHECKSUM.size : at + _CHECKSUM.size + 4], "little")


def _frame_between(content: Content, start: int, end: int) -> Frame | None:
    """Returns the frame if its checksum holds with this length, whatever length its header states."""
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
    # Where the headers are gone too, it is known only that there was at least one more.
    return FilePart(None, end, lost if is_all_counted else lost + 1)


def _looks_like_a_header(content: Content, start: int) -> bool:
    return bool(_END_OF_A_HEADER.match(content, start + _OVERHEAD - 2))


def _is_torn(content: Content, start: int) -> bool:
    """A crash may leave the beginning of a record, or zeros, at the end of a file."""
    rest = content[start:]
    return len(rest) < _OVERHEAD or _looks_like_a_header(content, start) or not rest.strip(b"\0")


def _next_sound_frame(content: Content, after: int) -> int:
    for mark in _END_OF_A_HEADER.finditer(content, after + 2 * _OVERHEAD - 2):
        start = mark.start() + 2 - _OVERHEAD
        if _frame_between(content, start, _stated_end(content, start)):
            return start
    return len(content)
