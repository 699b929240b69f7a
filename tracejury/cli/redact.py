"""`tracejury redact`: run the masker on JSON Lines from standard input."""

import io
import sys
from typing import Any

import orjson

from ingest.common.values import first, parse_json
from samplers.deidentify.masker import Masker
from samplers.deidentify.spans import apply
from tracejury.common.errors import UserError
from tracejury.common.terminal import stderr


def redact(masker: Masker) -> None:
    """Print one masked line for each input line.

    Lines that share a `session_id` share placeholders. A bad line prints an `error` object, so output stays aligned
    with input, and UserError is raised at the end.
    """
    bad = 0
    try:
        for number, line in enumerate(io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig"), 1):
            if not line.strip():
                continue
            answer = _redacted(masker, line)
            if "error" in answer:
                bad += 1
                stderr.print(f"line {number}: {answer['error']}")
            print(orjson.dumps(answer).decode())
    except UnicodeDecodeError:
        raise UserError("The input is not UTF-8 text; save it as UTF-8.") from None
    if bad:
        raise UserError(f"{bad} lines could not be read; the rest were.")


def _redacted(masker: Masker, line: str) -> dict[str, Any]:
    try:
        row = parse_json(line)
    except orjson.JSONDecodeError as error:
        return {"text": None, "spans": [], "error": f"not JSON: {error.msg}"}
    if not isinstance(first(row, "text"), str):
        return {"text": None, "spans": [], "error": "expected an object with a `text`"}
    (found,) = masker.find(str(row.get("session_id", "")), [row["text"]])
    spans = [{"start": item.start, "end": item.end, "type": item.type} for item in found]
    return {"text": apply(row["text"], found), "spans": spans}
