"""Splitting of text and JSON into a tree of fragments that can be omitted individually."""

import re
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import orjson

_PASSAGE = re.compile(r".{1,400}(?:\n|$)|.{1,400}[.!?。] ?|.{1,400}\s|.{1,400}", re.DOTALL)
_SMALL = 160  # Characters. A value this short is never split.
_SHORT_FIELD = 106  # Characters. A shorter list or object stays with its parent's scalar fields.
_MOST_RECORD_FIELDS = 16  # An object with more fields is treated as a table of separable rows.
_MAX_DEPTH = 12


@dataclass(slots=True, eq=False)
class Fragment:
    """A tree node: text that is kept or omitted as a unit, and child fragments."""

    text: str
    children: list["Fragment"] = field(default_factory=list)
    key: str = ""  # Quoted key and colon, for a member of a JSON object.
    brackets: str = ""  # "[]", "{}", or empty for text.
    rank: float = float("inf")  # Lower ranks are kept first.

    def flatten(self) -> list["Fragment"]:
        """Return the subtree in pre-order, without pure containers."""
        fragments = []
        if self.text or not self.children:
            fragments.append(self)
        for child in self.children:
            fragments += child.flatten()
        return fragments

    def render(self, kept: int) -> str | None:
        """Render the fragments ranked below `kept`, with omissions marked, or return None if there are none."""
        child_texts = [child.render(kept) for child in self.children]
        if self.rank >= kept and all(text is None for text in child_texts):
            return None
        pieces = [self.text] if self.text else []
        for is_cut, run in groupby(child_texts, key=lambda text: text is None):
            if not is_cut:
                pieces.extend(filter(None, run))
            elif self.brackets:
                pieces.append(f"…{len(list(run))} cut…")
            else:
                pieces.append(" […cut…] ")
        if not self.brackets:
            return self.key + "".join(pieces)
        return self.key + self.brackets[0] + ",".join(pieces) + self.brackets[1]


def as_json(value: Any) -> str:
    return orjson.dumps(value).decode()


def split(value: Any, depth: int = 0) -> Fragment:
    """Split a value into a tree: lists by item, objects by field, and text by passage."""
    is_bare_text = isinstance(value, str) and depth == 0
    text = value if is_bare_text else as_json(value)
    if len(text) <= _SMALL or depth > _MAX_DEPTH:
        return Fragment(text)
    if isinstance(value, list):
        return Fragment("", [split(item, depth + 1) for item in value], brackets="[]")
    if isinstance(value, dict):
        return _split_object(value, depth)
    return Fragment("", [Fragment(passage) for passage in _PASSAGE.findall(text)])


def _split_object(value: dict[str, Any], depth: int) -> Fragment:
    fields = {name: split(item, depth + 1) for name, item in value.items()}
    for name, fragment in fields.items():
        fragment.key = as_json(name) + ":"
    together = _record_fields(value, fields)
    text = ",".join(fields[name].key + fields[name].text for name in together)
    children = [fragment for name, fragment in fields.items() if name not in together]
    return Fragment(text, children, brackets="{}")


def _record_fields(value: dict[str, Any], fields: dict[str, Fragment]) -> list[str]:
    """Return the short fields that must stay together, since an amount is meaningless without its id."""
    plain = []
    short_structures = []
    for name, fragment in fields.items():
        if not fragment.children and not isinstance(value[name], dict | list):
            plain.append(name)
        elif not fragment.children and len(fragment.text) < _SHORT_FIELD:
            short_structures.append(name)
    together = plain + short_structures
    if not plain or len(together) > _MOST_RECORD_FIELDS:
        return []
    return together
