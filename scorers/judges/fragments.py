"""Splits a text or a JSON value into fragments that can be left out one by one, and prints what is left."""

import re
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import orjson

_PASSAGE = re.compile(r".{1,400}(?:\n|$)|.{1,400}[.!?。] ?|.{1,400}\s|.{1,400}", re.DOTALL)
_SMALL = 160  # A value of up to this many characters is kept or cut whole.
_SHORT_FIELD = 106  # A list or an object whose own text is shorter stays with the plain fields of its record.
_MOST_RECORD_FIELDS = 16  # An object with more is a table, whose rows may be cut one by one.
_MAX_DEPTH = 12


@dataclass(slots=True, eq=False)
class Fragment:
    """A fragment has its own text, which is kept or cut whole, and the fragments inside it."""

    text: str
    children: list["Fragment"] = field(default_factory=list)
    key: str = ""  # In a JSON object, this is the quoted key with its colon.
    brackets: str = ""  # A list or an object has a pair, and text has none.
    rank: float = float("inf")  # The lower it is, the sooner the fragment is kept.

    def flatten(self) -> list["Fragment"]:
        """Returns this fragment and all inside it, in order, without those that only hold others."""
        fragments = []
        if self.text or not self.children:
            fragments.append(self)
        for child in self.children:
            fragments += child.flatten()
        return fragments

    def render(self, kept: int) -> str | None:
        """Returns the text of what ranks under `kept`, with each cut marked, or None if nothing does."""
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
    """Returns the value as a tree: a list is split into its items, an object into fields, and text into passages."""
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
    """Returns the names of the short fields that must stay together, since an amount means nothing without its id."""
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
