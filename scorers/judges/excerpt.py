"""Fits records into a token budget, keeping first the parts that the replies refer to, and marking every cut."""

import re
from bisect import bisect_right
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal

import orjson

from scorers.citations import cited, offered

_TOKEN = re.compile(r"[A-Za-z]{1,8}|\d{1,3}|[^\s\w]{1,3}|\S")
_WORD = re.compile(r"[a-z]{4,}|\d{2,}|[\u3400-\u9fff]{2}")
_PASSAGE = re.compile(r".{1,400}(?:\n|$)|.{1,400}[.!?。] ?|.{1,400}\s|.{1,400}", re.DOTALL)
_SMALL = 160  # characters: less than this is kept or cut whole
_MAX_DEPTH = 12


def count_tokens(text: str) -> int:
    """An estimate that needs no model's vocabulary: a word, three digits, three marks or one Chinese character."""
    return len(_TOKEN.findall(text))


@dataclass(slots=True)
class EvidenceEntry:
    kind: Literal["reply", "user", "call", "prompt", "source"]
    label: str
    content: Any  # text, a JSON structure, or None if it was not captured


@dataclass(slots=True)
class _Part:
    """Its own text, which is kept or cut whole, and the parts inside it."""

    text: str
    parts: list["_Part"] = field(default_factory=list)
    key: str = ""
    brackets: str = ""
    rank: float = float("inf")


def _json(value: Any) -> str:
    return orjson.dumps(value).decode()


def _split(value: Any, depth: int = 0) -> _Part:
    text = value if isinstance(value, str) and not depth else _json(value)
    if len(text) <= _SMALL or depth > _MAX_DEPTH:
        return _Part(text)
    if isinstance(value, list):
        return _Part("", [_split(item, depth + 1) for item in value], brackets="[]")
    if not isinstance(value, dict):
        return _Part("", [_Part(passage) for passage in _PASSAGE.findall(text)])
    # A record's own short fields stay together, since an amount means nothing without its id.
    fields = {key: _split(item, depth + 1) for key, item in value.items()}
    own = [key for key, part in fields.items() if not part.parts and not isinstance(value[key], dict | list)]
    own += [
        key for key, part in fields.items() if own and key not in own and len(part.text) in range(1, _SMALL * 2 // 3)
    ]
    own = own if len(own) <= 16 else []  # a table, not a record
    for key, part in fields.items():
        part.key = _json(key) + ":"
    inner = [part for key, part in fields.items() if key not in own]
    return _Part(",".join(fields[key].key + fields[key].text for key in own), inner, brackets="{}")


def _render(part: _Part, limit: float) -> str | None:
    """With the parts whose rank is under the limit; None if nothing is left."""
    inner = [_render(item, limit) for item in part.parts]
    if part.rank >= limit and not any(text is not None for text in inner):
        return None
    pieces = [part.text] if part.text or not part.parts else []
    for is_cut, run in groupby(inner, key=lambda text: text is None):
        texts = list(run)
        pieces += [f"…{len(texts)} cut…" if part.brackets else " […cut…] "] if is_cut else list(filter(None, texts))
    return part.key + part.brackets[:1] + ("," if part.brackets else "").join(pieces) + part.brackets[1:]


def _leaves(part: _Part) -> list[_Part]:
    return [part] * bool(part.text or not part.parts) + [leaf for item in part.parts for leaf in _leaves(item)]


def _line(record: EvidenceEntry, text: str) -> str:
    # Only a real record starts at the margin, so nothing in a text can pose as one.
    return "\n  ".join(f"[{record.label}] {text}".strip().splitlines())


def _text(content: Any) -> str:
    return (
        "(not captured)" if content is None else (content or "(empty)") if isinstance(content, str) else _json(content)
    )


def fit(records: list[EvidenceEntry], replies: str, budget: int) -> str:
    first_of: dict[tuple[str, str], EvidenceEntry] = {}
    for record in records:
        text = _text(record.content)
        if (
            record.kind == "source"
            and len(text) > 40
            and first_of.setdefault((record.label, text), record) is not record
        ):
            record.content = "(the same as an earlier result)"
    whole = "\n".join(_line(record, _text(record.content)) for record in records)
    if count_tokens(whole) <= budget:
        return whole
    trees = [_split(record.content or _text(record.content)) for record in records]
    order = _by_worth(records, trees, replies)
    for rank, leaf in enumerate(order):
        leaf.rank = rank

    def render(limit: int) -> str:
        lines: list[str] = []
        rendered = [(record, _render(tree, limit)) for record, tree in zip(records, trees, strict=True)]
        for is_cut, run in groupby(rendered, key=lambda pair: pair[1] is None):
            kept = [_line(record, text or "") for record, text in run]
            lines += [f"[…{len(kept)} records cut…]"] if is_cut else kept
        return "\n".join(lines)

    most = min(len(order), budget)  # each part costs at least a token
    return render(max(0, bisect_right(range(most + 1), budget, key=lambda limit: count_tokens(render(limit))) - 1))


def _by_worth(records: list[EvidenceEntry], trees: list[_Part], replies: str) -> list[_Part]:
    """The last reply; a source for each id and amount cited; the dialogue, newest first; then what is most alike."""
    leaves: dict[str, list[_Part]] = {kind: [] for kind in ("reply", "user", "call", "prompt", "source")}
    last_reply: list[_Part] = []
    for record, tree in zip(reversed(records), reversed(trees), strict=True):
        leaves[record.kind] += _leaves(tree)
        last_reply = last_reply or (_leaves(tree)[:4] if record.kind == "reply" else [])
    wanted, words = cited(replies), set(_WORD.findall(replies.lower()))
    candidates = [(leaf, offered(leaf.key + leaf.text) & wanted) for leaf in leaves["source"] + leaves["user"]]
    sources = []
    for leaf, holds in sorted(candidates, key=lambda pair: -len(pair[1]) / (len(pair[0].text) + 40)):
        if holds & wanted:
            sources.append(leaf)
            wanted -= holds

    def overlap(leaf: _Part) -> float:
        own = set(_WORD.findall(leaf.text.lower()))
        return len(own & words) / (len(own) + 2)

    # What the replies draw on without citing it still comes before old dialogue, but may not crowd all of it out.
    related = sorted(leaves["source"] + leaves["prompt"], key=overlap, reverse=True)
    dialogue = [*leaves["user"][-1:], *leaves["reply"], *leaves["user"], *leaves["call"]]
    ranked = [*last_reply, *sources, *related[:3], *dialogue, *related]
    return list({id(leaf): leaf for leaf in ranked}.values())
