"""Dispatch of the rule-based detectors for one piece of text."""

import re
from collections.abc import Iterator

from samplers.deidentify import addresses, chinese, code, dialogue, numbers, patterns
from samplers.deidentify.labels import IDENTIFIER, KEEP
from samplers.deidentify.message_formats import find_in_messages
from samplers.deidentify.names.cascade import find_in_identifiers, find_names
from samplers.deidentify.names.cues import STOP_WORDS
from samplers.deidentify.numbers import find_national_ids
from samplers.deidentify.spans import EntitySpan, coverage
from samplers.deidentify.words import HAN, WORD

_HAS_HAN = re.compile(HAN)
_HAS_DIGIT = re.compile(r"\d")
_CHAT_APP = re.compile("wx|wechat|weixin|qq")
_ONLY_DIGITS = re.compile("[0-9]{1,30}")
_MOST_WORDS = 4
_PLAIN_NUMBER = re.compile(r"#?[A-Z]?[0-9.]{1,30}")


def whole_field(text: str, kind: str) -> Iterator[EntitySpan]:
    """Yield spans that cover a value whose key marks it as personal.

    A name is split into words and an address into parts, so that each matches its mentions in prose.
    """
    if kind == "NAME" and not re.search(rf"[\d@]|{HAN}", text) and (words := list(WORD.finditer(text))):
        is_a_name = len(words) <= _MOST_WORDS  # Else the field has a remark.
        for word in words:
            is_certain = is_a_name and (len(words) == 1 or word[0].lower() not in STOP_WORDS)
            yield EntitySpan(*word.span(), kind, "always" if is_certain else "anywhere")
        yield from (EntitySpan(*rest.span(), kind) for rest in re.finditer("[\u2e80-\U0010ffff]+", text))
    elif kind == "ADDRESS":
        for part in re.finditer(r"[^,\s](?:[^,\n]*[^,\s])?", text):
            yield EntitySpan(*part.span(), kind, "anywhere" if _HAS_DIGIT.search(part[0]) else "whole_value")
    else:
        start = len(text) - len(text.lstrip())
        yield EntitySpan(start, len(text.rstrip()), kind, "always")


def scan(text: str, question: str, kind: str | None, has_model: bool) -> list[EntitySpan]:
    """Return the spans that the rules detect in prose, or in a value whose key is not personal."""
    if kind == KEEP and _PLAIN_NUMBER.fullmatch(text):
        return []
    found = list(patterns.find_shapes(text))
    if kind is None and not question and _ONLY_DIGITS.fullmatch(text):  # No label or name to look for.
        return [*found, *find_national_ids(text), *numbers.find_numbers(text, question)]
    if kind == KEEP:
        found = [item for item in found if item.type not in ("ID", "IP")]
    found += code.find_in_code(text)
    found += patterns.find_labelled(text, question)
    if question and len(text) < dialogue.LONGEST_TURN:
        found += dialogue.answered_words(text, question)
    found += find_in_messages(text)
    found += addresses.find_addresses(text)
    if kind != KEEP and _HAS_DIGIT.search(text):
        checked = [*find_national_ids(text), *numbers.find_routing_numbers(text)]
        found += [item for item in checked if not patterns.follows_order_label(text, item.start)]
        covered = coverage(found, len(text))
        found += [item for item in numbers.find_numbers(text, question) if not all(covered[item.start : item.end])]
    has_han = _has_han(text)
    if has_han:
        found += chinese.find_chinese(text, question)
    if has_han or _CHAT_APP.search(text.lower()) or _has_han(question):
        found += chinese.find_chat_ids(text, question)
    found += find_in_identifiers(text)
    if may_mention_names(text, kind):
        covered = coverage(found, len(text))
        found += [item for item in find_names(text, question, has_model) if not covered[item.start]]
    return found


def may_mention_names(text: str, kind: str | None) -> bool:
    """Return whether to look for names: not in an identifier, nor a short value under a key such as `city`."""
    return kind != IDENTIFIER and (kind != KEEP or len(text) >= 40)


def _has_han(text: str) -> bool:
    return not text.isascii() and _HAS_HAN.search(text) is not None
