"""Lenient readers for JSON as instrumentation sends it: as text or as a structure, and sometimes truncated."""

import re
from typing import Any

import orjson
from pydantic_core import from_json

# Matches every escape, so that an escaped backslash is skipped. Group 1 is an unpaired surrogate.
_ESCAPE = re.compile(r"\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F]\w\w)|.)")
_UNFINISHED_ESCAPE = re.compile(r"(?<!\\)((?:\\\\)*)\\(?:u\w{0,3})?$")
# Truncated text is still useful, but a truncated tool name, role or id is wrong.
_UNFINISHED_LABEL = re.compile(r'"(?:name|toolName|type|role|id)": ?"[^"]*$')
_STARTS_LIKE_JSON = re.compile(r'\s*(\{\s*("|$)|\[\s*(["{\[]|$))')
_PASS_OR_FAIL = {
    **dict.fromkeys(("pass", "passed", "true", "yes", "success", "1", "1.0"), True),
    **dict.fromkeys(("fail", "failed", "false", "no", "failure", "0", "0.0"), False),
}


def mend_surrogates(json_text: str) -> str:
    """Replace unpaired surrogates, which JavaScript leaves when it truncates a string and strict parsers reject."""
    return _ESCAPE.sub(lambda match: r"\ufffd" if match[1] else match[0], json_text)


def parse(value: Any) -> tuple[Any, bool]:
    """Return the parsed value and whether it was truncated JSON. Text that is not JSON is returned unchanged."""
    if not isinstance(value, str):
        return value, False
    try:
        return orjson.loads(value), False
    except orjson.JSONDecodeError:
        if not _STARTS_LIKE_JSON.match(value):
            return value, False
    mended = mend_surrogates(value)
    try:
        return from_json(mended), False
    except ValueError:
        pass
    try:
        head = mended[:-64]
        tail = _UNFINISHED_ESCAPE.sub(r"\1", mended[-64:])
        tail = _UNFINISHED_LABEL.sub("", tail)
        return from_json(head + tail, allow_partial="trailing-strings"), True
    except ValueError:
        return value, False


def as_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return orjson.dumps(value, default=str).decode()


def as_count(value: Any) -> int:
    """Return a token count, or 0 for anything that is not a 32-bit unsigned integer."""
    try:
        count = int(value or 0)
    except (TypeError, ValueError, OverflowError):
        return 0
    return count if 0 <= count < 2**32 else 0


def first(mapping: Any, *keys: str) -> Any:
    """Return the first value under `keys` that is not None. Return None if there is none or `mapping` is no dict."""
    if isinstance(mapping, dict):
        for key in keys:
            if (value := mapping.get(key)) is not None:
                return value
    return None


def dig(value: Any, *path: str | int) -> Any:
    """Return the value at a path of keys and indexes, or None if the structure has another shape."""
    for step in path:
        if isinstance(step, str):
            value = value.get(step) if isinstance(value, dict) else None
        else:
            value = value[step] if isinstance(value, list) and -len(value) <= step < len(value) else None
        if value is None:
            break
    return value


def canonical(arguments: str) -> str:
    """Return JSON text with whitespace and key order normalised, for comparison."""
    value, cut = parse(arguments)
    # orjson reads an integer over 64 bits as a float, which would make two long ids equal.
    if cut or re.search(r"\d{19}", arguments):
        return "".join(arguments.split())
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()


def parse_json(text: str) -> Any:
    """Parse JSON, tolerating unpaired surrogates. Raises `orjson.JSONDecodeError` on any other error."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return orjson.loads(mend_surrogates(text))


def as_pass_or_fail(value: Any) -> bool | None:
    """Return True for a label such as "pass" or "yes", False for "fail" or "no", and None for anything else."""
    return _PASS_OR_FAIL.get(str(value).strip().lower())
