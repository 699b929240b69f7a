"""Reads JSON as instrumentation sends it: as text or as a structure, and sometimes cut short."""

import re
from typing import Any

import orjson
from pydantic_core import from_json

# This matches every escape, so that an escaped backslash is stepped over. Group 1 is a lone half of a surrogate pair.
_ESCAPE = re.compile(r"\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F]\w\w)|.)")
_UNFINISHED_ESCAPE = re.compile(r"(?<!\\)((?:\\\\)*)\\(?:u\w{0,3})?$")
# Half a text is worth having; half a tool's name is a wrong name.
_UNFINISHED_LABEL = re.compile(r'"(?:name|toolName|type|role|id)": ?"[^"]*$')
_STARTS_LIKE_JSON = re.compile(r'\s*(\{\s*("|$)|\[\s*(["{\[]|$))')
_PASS_OR_FAIL = {
    **dict.fromkeys(("pass", "passed", "true", "yes", "success", "1", "1.0"), True),
    **dict.fromkeys(("fail", "failed", "false", "no", "failure", "0", "0.0"), False),
}


def mend_surrogates(json_text: str) -> str:
    """Replaces half an emoji, which JavaScript leaves when it cuts a string, and strict parsers refuse."""
    return _ESCAPE.sub(lambda match: r"\ufffd" if match[1] else match[0], json_text)


def parse(value: Any) -> tuple[Any, bool]:
    """Returns a value as a structure, and whether it was cut short. Text that is not JSON stays text."""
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
    """Reads a token count. Anything that cannot be one is 0."""
    try:
        count = int(value or 0)
    except (TypeError, ValueError, OverflowError):
        return 0
    return count if 0 <= count < 2**32 else 0


def first(mapping: Any, *keys: str) -> Any:
    """Returns the value of the first key that has one, or None, also where `mapping` is not a dict."""
    if isinstance(mapping, dict):
        for key in keys:
            if (value := mapping.get(key)) is not None:
                return value
    return None


def dig(value: Any, *path: str | int) -> Any:
    """Returns what lies at a path of keys and indexes, or None if the value has another shape."""
    for step in path:
        if isinstance(step, str):
            value = value.get(step) if isinstance(value, dict) else None
        else:
            value = value[step] if isinstance(value, list) and -len(value) <= step < len(value) else None
        if value is None:
            break
    return value


def canonical(arguments: str) -> str:
    """Returns the same text for the same JSON value, whatever its spacing and order of keys."""
    value, cut = parse(arguments)
    # orjson reads an integer over 64 bits as a float, which would make two long ids equal.
    if cut or re.search(r"\d{19}", arguments):
        return "".join(arguments.split())
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()


def parse_json(text: str) -> Any:
    """Parses JSON that may hold half a surrogate pair. Any other fault raises orjson.JSONDecodeError."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return orjson.loads(mend_surrogates(text))


def as_pass_or_fail(value: Any) -> bool | None:
    """Reads a label or an outcome as people write it: True for a pass, False for a failure, and None for neither."""
    return _PASS_OR_FAIL.get(str(value).strip().lower())
