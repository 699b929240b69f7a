"""Files of traces or conversations, as people have them."""

import gzip
import io
import itertools
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import orjson
from pydantic import ValidationError

from ingest.common.values import parse_json
from ingest.files.chat import Conversation
from ingest.log import RecordKind
from ingest.otlp.requests import (
    JSON_ROOTS,
    MAX_BODY_BYTES,
    BadRequest,
    OtlpRequest,
    request_from_document,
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


def expand(paths: Iterable[Path]) -> Iterator[Path]:
    """Files as given; of a folder, the data files in and below it, by name."""
    for path in paths:
        found = sorted(path.rglob("*")) if path.is_dir() else []
        data = [f for f in found if f.name.lower().removesuffix(".gz").endswith(_SUFFIXES) and f.name[0] != "."]
        yield from [file for file in data if file.is_file()] or [path]


def read_file(path: Path, overrides: dict[str, str]) -> Iterator[FileItem]:
    """`overrides` replace fields of each conversation. A bad line costs that line only."""
    for where, document in documents(path):
        yield FileItem(where, document if isinstance(document, Export | BadInput) else _interpret(document, overrides))


def documents(path: Path) -> Iterator[tuple[str, Any]]:
    """Where each is, and its parsed JSON; or an Export for protobuf, or a BadInput."""
    try:
        with path.open("rb") as raw:
            file: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            yield from _documents(path, file)
    except IsADirectoryError:
        yield str(path), BadInput(f"the folder has no file that ends in {', '.join(_SUFFIXES)}")
    except UnicodeDecodeError:
        yield str(path), BadInput("not UTF-8 text; save it as UTF-8")
    except (gzip.BadGzipFile, EOFError, zlib.error):
        yield str(path), BadInput("the gzip data is damaged or cut short")
    except OSError as error:
        yield str(path), BadInput(str(error.strerror))


def _documents(path: Path, file: Any) -> Iterator[tuple[str, Any]]:
    # A protobuf request starts with 0x0a, as a text file with a blank first line does; but text has no control bytes.
    head = file.peek(256)[:256]
    if head.startswith(b"\n") and any(byte < 9 or 13 < byte < 32 for byte in head):
        yield str(path), _read_protobuf(file)
        return
    lines = ((n, line) for n, line in enumerate(io.TextIOWrapper(file, "utf-8-sig"), 1) if line.strip())
    opening = list(itertools.islice(lines, 2))
    if not opening:
        yield str(path), BadInput("the file is empty")
    elif opening[0][1].lstrip().startswith("[") or not any(_is_whole_object(line) for _, line in opening):
        numbered = [*opening, *lines]
        try:
            document = parse_json("".join(line for _, line in numbered))
        except orjson.JSONDecodeError as error:
            number = numbered[min(error.lineno, len(numbered)) - 1][0]
            yield f"{path}, line {number}", BadInput(f"not JSON: {error.msg}")
        else:
            if isinstance(document, list):
                yield from ((f"{path}, item {number}", item) for number, item in enumerate(document, 1))
            else:
                yield str(path), document
    else:
        for number, line in itertools.chain(opening, lines):
            try:
                yield f"{path}, line {number}", parse_json(line.removeprefix("\ufeff"))
            except orjson.JSONDecodeError as error:
                yield f"{path}, line {number}", BadInput(f"not JSON: {error.msg} at column {error.colno}")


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
        request: Any = request_from_protobuf(RecordKind.TRACES, body)[0]
        if any(
            span.trace_id for group in request.resource_spans for scope in group.scope_spans for span in scope.spans
        ):
            return Export(RecordKind.TRACES, request)
    except BadRequest:
        pass
    try:
        return Export(RecordKind.LOGS, request_from_protobuf(RecordKind.LOGS, body)[0])
    except BadRequest:
        return BadInput("not an OTLP request of traces or logs, or one that is cut short")


def _interpret(document: Any, overrides: dict[str, str]) -> Export | Conversation | BadInput:
    if isinstance(document, dict):
        try:
            for kind, roots in JSON_ROOTS.items():
                if any(root in document for root in roots):
                    return Export(kind, request_from_document(kind, document))
            if "messages" in document:
                given = {key: value for key, value in document.items() if value is not None}
                return Conversation.model_validate(given | overrides)
        except BadRequest as error:
            return BadInput(str(error))
        except ValidationError as error:
            problem = error.errors()[0]
            return BadInput(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}")
    return BadInput("expected an object with `resourceSpans`, `resourceLogs`, or `id` and `messages`")
