"""Fitting of evidence to a token budget. What the replies cite is kept first, and every omission is marked."""

import re
from bisect import bisect_right
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

from scorers.citations import cited, offered
from scorers.judges.fragments import Fragment, as_json, split

_TOKEN = re.compile(r"[A-Za-z]{1,8}|\d{1,3}|[^\s\w]{1,3}|\S")
_WORD = re.compile(r"[a-z]{4,}|\d{2,}|[\u3400-\u9fff]{2}")
_SHORT_RESULT = 40  # Characters. A duplicate this short costs no more than a back-reference.
_FRAGMENTS_OF_LAST_REPLY = 4
_MOST_RELATED_FRAGMENTS = 3
_FRAGMENT_OVERHEAD = 40  # Approximate characters of label and punctuation per fragment.


def count_tokens(text: str) -> int:
    """Estimate tokens without a vocabulary: one per 8 letters, 3 digits, 3 punctuation marks or CJK character."""
    return len(_TOKEN.findall(text))


@dataclass(slots=True)
class EvidenceEntry:
    kind: Literal["reply", "user", "call", "prompt", "source"]
    label: str
    content: Any  # Text, a JSON value, or None if not captured.


def fit(entries: list[EvidenceEntry], reply_text: str, budget: int) -> str:
    """Render the entries in at most `budget` tokens. Mutates `entries`: duplicate results become back-references."""
    _replace_repeated_results(entries)
    whole = "\n".join(_line(entry, _content_text(entry.content)) for entry in entries)
    if count_tokens(whole) <= budget:
        return whole

    trees = [split(entry.content or _content_text(entry.content)) for entry in entries]
    ranked = _by_priority(entries, trees, reply_text)
    for rank, fragment in enumerate(ranked):
        fragment.rank = rank

    def tokens_when_keeping(kept: int) -> int:
        return count_tokens(_render(entries, trees, kept))

    most = min(len(ranked), budget)  # Each fragment costs at least one token.
    first_too_many = bisect_right(range(most + 1), budget, key=tokens_when_keeping)
    return _render(entries, trees, max(0, first_too_many - 1))


def _replace_repeated_results(entries: list[EvidenceEntry]) -> None:
    seen = set()
    for entry in entries:
        if entry.kind != "source":
            continue
        text = _content_text(entry.content)
        if len(text) > _SHORT_RESULT and (entry.label, text) in seen:
            entry.content = "(the same as an earlier result)"
        seen.add((entry.label, text))


def _content_text(content: Any) -> str:
    if content is None:
        return "(not captured)"
    if isinstance(content, str):
        return content or "(empty)"
    return as_json(content)


def _line(entry: EvidenceEntry, text: str) -> str:
    # Continuation lines are indented, so that injected text cannot pose as an entry.
    return "\n  ".join(f"[{entry.label}] {text}".strip().splitlines())


def _render(entries: list[EvidenceEntry], trees: list[Fragment], kept: int) -> str:
    """Render the `kept` top-ranked fragments, with one marker for each run of omitted entries."""
    lines: list[str | None] = []
    for entry, tree in zip(entries, trees, strict=True):
        text = tree.render(kept)
        lines.append(None if text is None else _line(entry, text))
    shown = []
    for is_cut, run in groupby(lines, key=lambda line: line is None):
        if is_cut:
            shown.append(f"[…{len(list(run))} records cut…]")
        else:
            shown.extend(filter(None, run))
    return "\n".join(shown)


def _by_priority(entries: list[EvidenceEntry], trees: list[Fragment], reply_text: str) -> list[Fragment]:
    """Rank the fragments by priority.

    The order is: the last reply, a source for each cited id and amount, the dialogue from newest to oldest, and the
    remaining sources by word overlap with the replies.
    """
    newest_first: dict[str, list[Fragment]] = {kind: [] for kind in ("reply", "user", "call", "prompt", "source")}
    last_reply: list[Fragment] = []
    for entry, tree in zip(reversed(entries), reversed(trees), strict=True):
        fragments = tree.flatten()
        newest_first[entry.kind] += fragments
        if entry.kind == "reply" and not last_reply:
            last_reply = fragments[:_FRAGMENTS_OF_LAST_REPLY]

    cited_sources = _sources_of(cited(reply_text), newest_first["source"] + newest_first["user"])
    opening_request = newest_first["user"][-1:]
    dialogue = [*opening_request, *newest_first["reply"], *newest_first["user"], *newest_first["call"]]
    reply_words = _words(reply_text)
    background = newest_first["source"] + newest_first["prompt"]
    related = sorted(background, key=lambda fragment: _likeness(fragment, reply_words), reverse=True)

    # A few uncited but related sources outrank old dialogue. The cap keeps them from displacing all of it.
    ranked = [*last_reply, *cited_sources, *related[:_MOST_RELATED_FRAGMENTS], *dialogue, *related]
    return list(dict.fromkeys(ranked))


def _sources_of(citations: set[str], candidates: list[Fragment]) -> list[Fragment]:
    """Greedily pick fragments that contain the ids and amounts in `citations`, preferring the most per character."""
    covered = {fragment: offered(fragment.key + fragment.text) & citations for fragment in candidates}

    def density(fragment: Fragment) -> float:
        return len(covered[fragment]) / (len(fragment.text) + _FRAGMENT_OVERHEAD)

    sources = []
    unsourced = set(citations)
    for fragment in sorted(candidates, key=density, reverse=True):
        if covered[fragment] & unsourced:
            sources.append(fragment)
            unsourced -= covered[fragment]
    return sources


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))


def _likeness(fragment: Fragment, reply_words: set[str]) -> float:
    words = _words(fragment.text)
    return len(words & reply_words) / (len(words) + 2)  # Smoothed, so that one-word fragments do not rank first.
