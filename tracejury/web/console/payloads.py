"""Makes a tool's arguments and results fit to read, without changing any value."""

import contextlib
import json
import re

import orjson

_ESCAPES = re.compile(r"(?:\\+u(?!00[0-9])[0-9a-fA-F]{4})+")  # Those of ASCII and of control characters stay.


def indented(text: str) -> str:
    with contextlib.suppress(ValueError, RecursionError, orjson.JSONEncodeError):
        # A number is kept as it was written, since a float cannot hold every one.
        value = json.loads(text, parse_int=orjson.Fragment, parse_float=orjson.Fragment, parse_constant=orjson.Fragment)
        if isinstance(value, dict | list):
            text = orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()
    return unescaped(text)


def unescaped(text: str) -> str:
    """Shows the characters that JSON has escaped, also where that JSON is inside a string or was cut short."""

    def characters(escapes: re.Match[str]) -> str:
        return bytes.fromhex(re.sub(r"\\+u", "", escapes[0])).decode("utf-16-be", "replace")

    return _ESCAPES.sub(characters, text)
