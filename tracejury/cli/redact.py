"""`tracejury redact` runs the masker alone, on JSON Lines."""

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
    """Each line is a session of its own, unless lines share a `session_id`. A bad line keeps its place."""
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
