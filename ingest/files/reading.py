"""Format detection and parsing of input files: OTLP protobuf, JSON or JSON Lines, optionally gzipped."""

import gzip
import io
import itertools
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import orjson
from pydantic import ValidationError

from ingest.common.values import parse_json
from ingest.files.chat import Conversation
from ingest.files.downloads import as_otlp
from ingest.files.tracing_tools import rows_in, set_resource, tool_request
from ingest.log import RecordKind
from ingest.otlp.requests import (
    JSON_ROOTS,
    MAX_BODY_BYTES,
    BadRequest,
    OtlpRequest,
    request_from_json_value,
    request_from_protobuf,
)

_SUFFIXES = (".pb", ".binpb", ".protobuf", ".bin", ".otlp", ".json", ".jsonl", ".ndjson")


@dataclass(slots=True)
class Export:
    kind: RecordKind
    request: OtlpRequest


@dataclass(slots=True)
class BadInput:
    cause: str


@dataclass(slots=True)
class FileItem:
    where: str
    content: Export | Conversation | BadInput


class _NumberedLine(NamedTuple):
    number: int
    text: str


def expand(paths: Iterable[Path]) -> Iterator[Path]:
    """Yield each file as given, and for each folder the data files below it, sorted by path."""
    for path in paths:
        below = sorted(path.rglob("*")) if path.is_dir() else []
        data_files = [file for file in below if _is_data_file(file)]
        # A folder without data files is yielded too, so that reading it reports the problem.
        yield from data_files or [path]


def _is_data_file(path: Path) -> bool:
    name = path.name.lower().removesuffix(".gz")
    return name.endswith(_SUFFIXES) and not name.startswith(".") and path.is_file()


def read_file(path: Path, overrides: dict[str, str]) -> Iterator[FileItem]:
    """Yield a file's OTLP requests and conversations, with a `BadInput` for each line or item that is invalid.

    `overrides` replaces fields of each conversation, and the same resource attributes of a tracing tool's export.
    """
    for where, value in read_values(path):
        if isinstance(value, Export | BadInput):
            yield FileItem(where, value)
        elif rows := rows_in(value):
            for number, row in enumerate(rows, 1):
                yield FileItem(f"{where}, row {number}", _interpret(row, overrides))
        else:
            yield FileItem(where, _interpret(value, overrides))


def read_values(path: Path) -> Iterator[tuple[str, Any]]:
    """Yield (location, value) for each JSON value in a file. Protobuf yields an `Export`, and an error a `BadInput`."""
    try:
        with path.open("rb") as raw:
            file: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            yield from _read_values(path, file)
    except IsADirectoryError:
        yield str(path), BadInput(f"the folder has no file that ends in {', '.join(_SUFFIXES)}")
    except UnicodeDecodeError:
        yield str(path), BadInput("not UTF-8 text; save it as UTF-8")
    except (gzip.BadGzipFile, EOFError, zlib.error):
        yield str(path), BadInput("the gzip data is damaged or cut short")
    except OSError as error:
        yield str(path), BadInput(str(error.strerror))


def _read_values(path: Path, file: Any) -> Iterator[tuple[str, Any]]:
    # A protobuf request starts with 0x0a, as a text file with a blank first line does; but text has no control bytes.
    head = file.peek(256)[:256]
    if head.startswith(b"\n") and any(byte < 9 or 13 < byte < 32 for byte in head):
        yield str(path), _read_protobuf(file)
        return
    lines = _filled_lines(file)
    opening = list(itertools.islice(lines, 2))
    if not opening:
        yield str(path), BadInput("the file is empty")
    elif _is_json_lines(opening):
        yield from _read_json_lines(path, itertools.chain(opening, lines))
    else:
        yield from _read_json(path, [*opening, *lines])


def _filled_lines(file: BinaryIO) -> Iterator[_NumberedLine]:
    for number, text in enumerate(io.TextIOWrapper(file, "utf-8-sig"), 1):
        if text.strip():
            yield _NumberedLine(number, text)


def _is_json_lines(opening: list[_NumberedLine]) -> bool:
    is_array = opening[0].text.lstrip().startswith("[")
    return not is_array and any(_is_whole_object(line.text) for line in opening)


def _read_json_lines(path: Path, lines: Iterable[_NumberedLine]) -> Iterator[tuple[str, Any]]:
    for line in lines:
        where = f"{path}, line {line.number}"
        try:
            yield where, parse_json(line.text.removeprefix("\ufeff"))
        except orjson.JSONDecodeError as error:
            yield where, BadInput(f"not JSON: {error.msg} at column {error.colno}")


def _read_json(path: Path, lines: list[_NumberedLine]) -> Iterator[tuple[str, Any]]:
    """Yield the single JSON value that the lines form, or its items if it is an array."""
    try:
        value = parse_json("".join(line.text for line in lines))
    except orjson.JSONDecodeError as error:
        bad_line = lines[min(error.lineno, len(lines)) - 1]
        yield f"{path}, line {bad_line.number}", BadInput(f"not JSON: {error.msg}")
        return
    if isinstance(value, list):
        for number, item in enumerate(value, 1):
            yield f"{path}, item {number}", item
    else:
        yield str(path), value


def _is_whole_object(line: str) -> bool:
    try:
        return isinstance(parse_json(line), dict)
    except orjson.JSONDecodeError:
        return False


def _read_protobuf(file: BinaryIO) -> Export | BadInput:
    body = file.read(MAX_BODY_BYTES + 1)
    if len(body) > MAX_BODY_BYTES:
        return BadInput(f"a protobuf request may have at most {MAX_BODY_BYTES // 2**20} MiB")
    # The two kinds share their outer fields, so logs can parse as traces; but then no span has an id.
    try:
        request, _ = request_from_protobuf(RecordKind.TRACES, body)
        if _has_trace_id(request):
            return Export(RecordKind.TRACES, request)
    except BadRequest:
        pass
    try:
        return Export(RecordKind.LOGS, request_from_protobuf(RecordKind.LOGS, body)[0])
    except BadRequest:
        return BadInput("not an OTLP request of traces or logs, or one that is cut short")


def _has_trace_id(request: Any) -> bool:
    for group in request.resource_spans:
        for scope in group.scope_spans:
            if any(span.trace_id for span in scope.spans):
                return True
    return False


def _interpret(value: Any, overrides: dict[str, str]) -> Export | Conversation | BadInput:
    if isinstance(value, dict):
        try:
            if request := tool_request(value):
                set_resource(request, overrides)
                return Export(RecordKind.TRACES, request)
        except BadRequest as error:
            return BadInput(str(error))
        try:
            value = as_otlp(value)
        except (KeyError, TypeError, AttributeError):
            return BadInput("it looks like a download from Jaeger, but a span lacks a field or has one of another type")
        try:
            for kind, roots in JSON_ROOTS.items():
                if any(root in value for root in roots):
                    return Export(kind, request_from_json_value(kind, value))
            if "messages" in value or "contents" in value:
                given = {key: field for key, field in value.items() if field is not None}
                return Conversation.model_validate(given | overrides)
        except BadRequest as error:
            return BadInput(str(error))
        except ValidationError as error:
            problem = error.errors()[0]
            return BadInput(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}")
    return BadInput(
        "expected an object with `resourceSpans`, `resourceLogs`, or `id` and `messages`;"
        " or spans from Langfuse, Phoenix or LangSmith"
    )
