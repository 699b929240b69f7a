"""Replacement of large encoded blobs by a note, before they are scored or stored. Masking takes the small ones."""

import re

_LINE_BREAK = r"(?:\\{0,4}r|\r)?(?:\\{1,4}n|\n)"  # Also as JSON escapes it.
_BASE64 = r"(?:[\w+/-]|\\/)"
_BLOB = re.compile(
    rf"data:(?P<type>[\w.+-]+/[\w.+-]+);base64,(?:{_BASE64}{{60,}}+{_LINE_BREAK})*+{_BASE64}*+=*"
    rf"|(?<![\w+/-])(?P<wrapped>(?:{_BASE64}{{60,}}+{_LINE_BREAK}){{8,}}+(?:{_BASE64}*+=*+(?=[\n\\\"']|$))?)"
    rf"|(?<![\w+/-]){_BASE64}{{1024,}}+=*",
    re.ASCII,
)


def without_blobs(text: str) -> str:
    """Return the text with a note such as `[image/png]` or `[binary]` for each blob."""
    return _BLOB.sub(_note, text) if ";base64," in text or _has_a_long_run(text) else text


def looks_like_base64(run: str) -> bool:
    """Return whether a run of base64's alphabet mixes its cases as encoded data does, and paths and slugs do not."""
    head = run[:256]
    return 0.25 < sum(map(str.isupper, head)) / len(head) < 0.75 and 14 * head.count("/") < len(head)


def _note(blob: re.Match[str]) -> str:
    is_one_word = not blob["wrapped"] and "-" not in blob[0] and "_" not in blob[0]
    return f"[{blob['type'] or 'binary'}]" if blob["type"] or is_one_word or looks_like_base64(blob[0]) else blob[0]


def _has_a_long_run(text: str) -> bool:
    """Return whether the text has a long run without spaces or quotes: a cheap prefilter for the regex."""
    for start in range(0, len(text) - 511, 512):
        stretch = text[start : start + 512]
        if " " not in stretch and '"' not in stretch:
            return True
    return False
