"""Validation of labelled values: whether a value fits its label's entity type, and where it ends."""

import re
from collections.abc import Sequence

from samplers.deidentify.labels import KEEP, ROLE, is_a_reference, snake, type_of_label
from samplers.deidentify.names.cues import PARTICLE, TITLE, has_a_legal_form, may_be_a_company
from samplers.deidentify.patterns import DATE
from samplers.deidentify.spans import Piece
from samplers.deidentify.words import CAPITAL, HAN, WORD, is_family_name, is_given_name, is_listed_name, is_ordinary

_PERSONAL = {"EMAIL", "PHONE", "BIRTHDATE", "ID", "ADDRESS"}
_NOT_A_VALUE = {
    *("true", "false", "null", "none", "n/a", "na", "unknown", "yes", "no", "string", "required", "invalid"),
    *("tbd", "tbc", "optional", "redacted", "pending", "not provided", "same as above", "to be confirmed"),
}
_DAY = r"(?:19|20)\d\d-[01]\d-[0-3]\d"
# What a value of each type must contain, so that `"email": "sent"` and `"card": "visa"` stay.
_NEEDS = {
    **dict.fromkeys(("BIRTHDATE", "POSTCODE", "IP"), re.compile(r"\d")),
    "CARD": re.compile(r"\d\D*\d"),
    **dict.fromkeys(("PHONE", "BANK"), re.compile(rf"^(?![$€£¥]|-?[\d,]+\.\d\d$|{_DAY}$)(?:\D*\d){{4}}")),
    "ID": re.compile(rf"^(?=.{{5}})(?![A-Za-z-]+-\d\.\d|{_DAY}$).*\d"),
    "EMAIL": re.compile(r"@|\bat\b"),
}

_AFTER_A_NAME = {"MR", "MRS", "MS", "MD", "RN", "CPA", "PhD", "Esq"}
_INITIAL_FIRST = re.compile(r"[A-Z]\. ?[A-Z][a-z]")
_CONTRACTION = re.compile(r"\w+'(?:m|ll|d|ve|re|t)\b")
_ON_SALE = re.compile("product|item|brand", re.IGNORECASE)
_TWO_WORDS = re.compile(r"[^\W\d] [^\W\d]{2}")

_NAME_WORD = rf"{CAPITAL}[^\W\d_]*+(?:(?:''|['-])[^\W\d_]++)*+(?:(?<=\b.)\.)?(?![\d@]|_[^\W_])"
_CODE_WORD = r"(?:[A-Za-z]*+\d[A-Za-z\d]*+|[A-Z]{1,9}\b(?=[ ./-]{1,2}[A-Z]*\d)|(?<=\d[ ./-])[A-Z]{1,2}\b(?! ?[a-z:]))"
_CODE = rf"[+(]{{0,2}}{_CODE_WORD}(?:(?! {{2}}| HTTP|/[A-Z]{{4}}/)[ ./()-]{{1,3}}{_CODE_WORD}){{0,9}}"
_CODES = re.compile(
    rf"(?:(?:[A-Z][a-z]*\.?|[A-Z]{{2,3}},|[A-Z]{{2}} DL|no\.?) |#|\([^()\d]{{1,20}}\) ){{0,2}}?(?P<value>{_CODE})"
)
# By type, the pattern of the value at the start of what follows a label.
_EXTENTS = {
    "NAME": re.compile(
        rf"{TITLE}?(?P<value>(?:{PARTICLE}){{0,2}}{_NAME_WORD}(?:(?:, | |/)(?:{PARTICLE}){{0,2}}{_NAME_WORD}){{0,5}}"
        rf"|[^\W\d_]+(?:[ '-][^\W\d_]+){{0,2}}(?=\s*$)|{HAN}{{2,4}}(?!{HAN}))"
    ),
    "ADDRESS": re.compile(r"(?P<value>(?!0x|\S*(?:@|://))(?:[^.!?。(]|\.(?! \w+ [a-z])(?!$)){1,150})"),
    "BIRTHDATE": re.compile(rf"(?P<value>{DATE})", re.IGNORECASE),
    # A placeholder, a variable or a call is no secret. A plain word counts only if nothing follows it.
    "SECRET": re.compile(r"(?![<$*{\[]|[a-z_.]+\()(?P<value>\S{3,}+(?=\s*$)|(?=\S*[^A-Za-z\s.,:])\S{3,}+)"),
    "USERNAME": re.compile(r"(?P<value>[\w.-]{3,40}+)(?=\s*$|[,(])"),
    **dict.fromkeys(("PHONE", "CARD", "BANK", "ID", "POSTCODE"), _CODES),
}


def field_type(piece: Piece) -> str | None:
    """Return the entity type that a value's label implies, or KEEP if it is not personal.

    Returns None if the label implies nothing, or the value does not fit it.
    """
    kind = label_type(piece)
    if kind is None:
        return None
    if kind == KEEP:
        return None if " " in piece.text and _may_name_someone(piece) else KEEP
    value = piece.text.strip()
    if value.lower() in _NOT_A_VALUE or (kind in _NEEDS and not _NEEDS[kind].search(value)):
        return None
    if kind == "NAME" and snake(piece.key) == "name" and has_a_legal_form(value):
        return None
    if kind == ROLE:
        return "NAME" if _looks_like_a_name(value) else None
    return kind


def label_type(piece: Piece) -> str | None:
    kind = type_of_label(piece.key, piece.parent_key) if piece.key else None
    # Beside other personal fields, a bare `name` is a person's, and so is a form's "ID".
    if kind == ROLE and snake(piece.key) == "name" and _has_personal_label(piece.siblings):
        return "NAME"
    if kind == KEEP and piece.key.strip() == "ID" and _has_personal_label(piece.siblings):
        return "ID"
    return kind


def _may_name_someone(piece: Piece) -> bool:
    """Return whether a non-personal field may contain a name, as in "Ann Lee's phone" or "Ann Lee rent"."""
    if "'s " in piece.text:
        return not _ON_SALE.search(f"{piece.parent_key} {piece.key}")
    return is_a_reference(piece.key) and bool(_TWO_WORDS.search(piece.text))


def _has_personal_label(labels: Sequence[str]) -> bool:
    return any(type_of_label(label) in _PERSONAL for label in labels[:50])


def _looks_like_a_name(value: str) -> bool:
    match = _EXTENTS["NAME"].fullmatch(value)
    if not match or not value[0].isupper() or may_be_a_company(value):
        return False
    if _CONTRACTION.match(value):  # In a chat log, "Customer:" labels what was said, not a name.
        return False
    if _INITIAL_FIRST.match(match["value"]):
        return True
    words = WORD.findall(match["value"])
    if len(words) == 1:
        return is_given_name(words[0]) and not is_ordinary(words[0])
    are_listed = [is_listed_name(word) or not is_ordinary(word) for word in words]
    is_unusual = any(not is_ordinary(word) and word.istitle() for word in words)
    return (is_unusual and 2 * sum(are_listed) >= len(words)) or (all(are_listed) and is_given_name(words[0]))


def value_in(text: str, kind: str) -> tuple[int, int] | None:
    """Return the extent of the value at the start of `text`, which follows a label and may go on past the value."""
    pattern = _EXTENTS.get("NAME" if kind == ROLE else kind)
    match = pattern and pattern.match(text)
    if not match:
        return None
    start, end = match.span("value")
    if kind in ("NAME", ROLE):
        return None if may_be_a_company(text[: end + 6]) and kind == ROLE else (start, _end_of_name(text, start, end))
    if kind == "ADDRESS" and not _looks_like_an_address(match["value"]):
        return None
    return start, start + len(match["value"].rstrip(" ,;"))


def _end_of_name(text: str, start: int, end: int) -> int:
    """Return the offset where a name ends: at the next label, a degree, or a comma after its second word."""
    words = list(WORD.finditer(text, start, end))
    for number, word in enumerate(words[1:], 1):
        follows_comma = text[word.start() - 2 : word.start()] == ", "
        is_label = type_of_label(word[0]) and not is_family_name(word[0]) and len(word[0]) > 2
        if is_label or word[0] in _AFTER_A_NAME or (follows_comma and number > 1):
            return words[number - 1].end()
    return end


def _looks_like_an_address(value: str) -> bool:
    words = WORD.findall(value)
    is_mostly_capitalised = 2 * sum(word[0].isupper() for word in words) >= len(words)
    return is_mostly_capitalised or (len(words) <= 8 and bool(re.search(r"\d", value)))
