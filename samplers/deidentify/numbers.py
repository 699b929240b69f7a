"""Detection of card, phone and id numbers, told from order numbers, amounts and times by shape, checksum and cue."""

import importlib
import re
from collections.abc import Iterator

from stdnum import iban, luhn
from stdnum.us import rtn

from samplers.deidentify.prefilter import Prefilter
from samplers.deidentify.spans import EntitySpan

_RUN = re.compile(
    r"(?<!\d)(?:\+ ?|\((?=\+?\d{1,4}\))\+?)?\d{1,40}(?:(?:[ ./-]|[ -]?\(|\)[ .-]?| - )\d{1,19}){0,9}"
    r"(?P<extension> ?(?:x|ext\.? ?)\d{1,5}\b)?",
    re.ASCII,
)
_DATE = re.compile(
    r"(?:19|20)\d\d([-/.])\d\d?\1\d\d?(?!\d)|\d\d?([-/.])\d\d?\2(?:19|20)\d\d(?!\d)|(?:19|20)\d\d ?- ?(?:19|20)\d\d$"
    r"|\d\d/\d\d/\d\d (?=\d{1,6}$)"
)
_AMOUNT = re.compile(r"\d+\.\d+(?:(?: - |[ /-])\d+(?:\.\d+)?)*|\d{1,3}(?:\.\d{1,3}){3}")
_CARD_PREFIX = re.compile(r"[3-6]|2[2-7]|2131|1800")
_CARD_GROUPS = re.compile(
    r"(?<!\d)(?:\d{4}([ -])\d{4}\1\d{4}\1\d{4}(?:\1\d{3}(?![\d/]))?|\d{4}([ -])\d{6}\2\d{4,5})(?!\d)"
)
_SURE_PHONE = re.compile(
    r"(?<!\d)(?:(?:(?:00)?1[ .-])?(?:\(\d{3}\) ?|\d{3}[ ./-])\d{3}[ .-]\d{4}"
    r"|(?:(?:00)?86[ -]?)?1[3-9]\d[ -]?\d{4}[ -]?\d{4})(?!\d)"
)
_SSN = re.compile(r"(?<![\d-])\d{3}([ -])\d{2}\1\d{4}(?![\d-])")
_ROUTING = Prefilter(re.compile(r"(?<![\w#.-])(?:0[1-9]|1[0-2]|2[1-9]|3[0-2])\d{7}(?![\w-]|\.\d)"))
_ABOUT_BANKING = re.compile(r"\b(?:ach|aba|wire|bank|bk|fedwire|rdfi|routing|deposit|remittance)\b", re.IGNORECASE)

# The cue nearest to the number decides. Each may be followed by a few words, but not by the end of a sentence.
_CUES = {
    "KEEP": r"\b(?:orders?|items?|products?|tracking|invoice|ticket|reference|ref|sku|isbn|serial|transaction|booking"
    r"|confirmation|timestamp|case|claim|quote|dispute|accession|shipment|total|amount|price|cost code"
    r"|waybill|offset)(?![a-z])|[单编]号|订单|流水|货号|运单|条码",
    "CARD": r"\b(?:card|visa|mastercard|amex|cc)(?![a-z])|卡号?",
    "PHONE": r"\b(?:(?:tele|cell)?phone|tel|mobile|cell|fax|call(?:ed|ing)?|text|sms|messages?|whatsapp|reach(?:ed)?"
    r"|dial|ring"
    r"|contact(?:ed)?|desk|(?:my|new|this|his|her) number)(?![a-z])|电话|電話|手机|手機|座机|联系|聯繫|号码|打",
}
_CUE = re.compile("|".join(f"(?P<{kind}>{words})" for kind, words in _CUES.items()), re.IGNORECASE | re.ASCII)
_SENTENCE_END = re.compile(r"(?<!\bno)(?<!\btel)[.!?;]\s|。", re.IGNORECASE)
_PARTS_FROM_ITS_LABEL = re.compile(r"[,\d]|[\u4e00-\u9fff]{3}")
_LABEL_AFTER = re.compile(r"[ (-]{1,2}(?:office|fax|mobile|cell|home|work)\b", re.IGNORECASE)

_CODE_BEFORE = re.compile(r"(?s)(?:[A-Za-z]-?|.[A-Za-z])\Z")
_CODE_AFTER = re.compile(r"[A-Za-z]\w{0,8}\d|:\d", re.ASCII)

# Each key is a module of python-stdnum. Most ids of digits alone have too weak a check, and need their label.
_SHAPES = {
    "it.codicefiscale": r"[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]",
    "es.dni": r"\d{8}-?[A-Z]",
    "es.nie": r"[XYZ]-?\d{7}-?[A-Z]",
    "br.cpf": r"\d{3}\.\d{3}\.\d{3}-\d\d",
    "mx.curp": r"[A-Z]{4}\d{6}[HM][A-Z]{5}[A-Z\d]\d",
    "cl.rut": r"\d\d?\.\d{3}\.\d{3}-[\dK]",
    "ar.cuit": r"2[0347]-\d{8}-\d",
    "in_.pan": r"[A-Z]{3}P[A-Z]\d{4}[A-Z]",
    "fr.nir": r"[12] \d\d \d\d \d[\dAB] \d{3} \d{3} \d\d",
    "ch.ssn": r"756\.\d{4}\.\d{4}\.\d\d",
    "be.nn": r"\d\d\.\d\d\.\d\d-\d{3}\.\d\d",
    "se.personnummer": r"(?:19|20)?\d{6}[-+]\d{4}",
    "fi.hetu": r"\d{6}[-+A]\d{3}[\dA-Y]",
    "ie.pps": r"\d{7}[A-W][AHWTX]?",
    "za.idnr": r"[4-9]\d[01]\d[0-3]\d{5}[01]8\d",
    "kr.rrn": r"\d{6}-[1-8]\d{6}",
    "my.nric": r"\d{6}-\d\d-\d{4}",
    "pk.cnic": r"\d{5}-\d{7}-\d",
    "th.pin": r"\d-\d{4}-\d{5}-\d\d-\d",
}
# Nothing else has these shapes, so a number with a wrong checksum counts too.
_UNMISTAKABLE = {"it.codicefiscale", "br.cpf", "mx.curp", "in_.pan", "fr.nir", "ch.ssn", "pk.cnic", "th.pin"}
# No stdnum module: a British driving licence, a Hong Kong identity card, and an Emirates id.
_UNCHECKED = r"[A-Z][A-Z9]{4}\d{6}[A-Z][A-Z9]\d[A-Z]{2}|[A-Z]\d{6}\([\dA]\)|784-\d{4}-\d{7}-\d"
_PATTERNS = {name: re.compile(shape) for name, shape in _SHAPES.items()}
_CANDIDATE = Prefilter(re.compile(rf"(?<![\w#-])(?:{_UNCHECKED}|{'|'.join(_SHAPES.values())})(?![\w-])", re.ASCII))


def find_numbers(text: str, question: str) -> Iterator[EntitySpan]:
    """Yield the cards, phones and ids in a text. The preceding `question` is the cue for a bare number."""
    for run in _RUN.finditer(text):
        if len(run[0]) < 7:
            continue
        start, end = run.span()
        cue = _nearest_cue(text[max(0, start - 48) : start])
        if cue is None and len(text) < 80:
            cue = _only_cue(question)
        if cue is None and _is_part_of_a_code(text, run):
            continue
        is_id = cue == "KEEP" or (cue is None and text[start - 1 : start] == "#")
        if _LABEL_AFTER.match(text, end):
            cue = "PHONE"
        without_extension = run[0].removesuffix(run["extension"] or "")
        if kind := _classify(without_extension, cue, is_id):
            yield EntitySpan(start, end, kind)
        else:
            yield from _find_inside(run[0], start, is_id)


def find_routing_numbers(text: str) -> Iterator[EntitySpan]:
    """Yield US routing numbers: nine digits with a valid prefix and check digit, in a text about banking."""
    candidates = [match for match in _ROUTING.finditer(text) if rtn.is_valid(match[0])]
    if candidates and _ABOUT_BANKING.search(text):
        yield from (EntitySpan(*match.span(), "BANK") for match in candidates)


def is_personal_whatever_its_label(code: str) -> bool:
    return iban.is_valid(code) or _classify(code, "KEEP", is_id=True) is not None


def _is_part_of_a_code(text: str, run: re.Match[str]) -> bool:
    start, end = run.span()
    if _CODE_BEFORE.match(text[max(0, start - 2) : start]):
        return True
    return run[0].isdigit() and bool(_CODE_AFTER.match(text[end : end + 10]))


def _find_inside(run: str, start: int, is_id: bool) -> Iterator[EntitySpan]:
    """Yield the values in a run that joins two numbers, such as a card and its expiry date."""
    for pattern, kind in ((_CARD_GROUPS, "CARD"), (_SURE_PHONE, "PHONE"), (_SSN, "ID")):
        for part in pattern.finditer(run):
            follows_space = part.start() > 0 and run[part.start() - 1] == " "
            if follows_space or not is_id:
                yield EntitySpan(start + part.start(), start + part.end(), kind)
    if is_id or _AMOUNT.fullmatch(run):
        return
    for part in re.finditer(r"\d{14,}", run):
        if _is_card(part[0]):
            yield EntitySpan(start + part.start(), start + part.end(), "CARD")


def _only_cue(question: str) -> str | None:
    """Return the kind of number that a question asks for, unless it mentions several kinds."""
    kinds = {cue.lastgroup for cue in _CUE.finditer(question)}
    return kinds.pop() if len(kinds) == 1 else None


def _nearest_cue(before: str) -> str | None:
    """Return the kind of the last cue before a number, unless something separates the two."""
    cues = list(_CUE.finditer(before))
    if not cues:
        return None
    nearest = cues[-1]
    between = before[nearest.end() :]
    # An id follows its label closely; "my order is late, 415 555 0142" is a phone.
    if nearest.lastgroup == "KEEP" and (len(between) > 16 or _PARTS_FROM_ITS_LABEL.search(between)):
        return None
    if _SENTENCE_END.search(between) or re.search(r"\d{5}", between):
        return None
    return nearest.lastgroup


def _is_card(digits: str) -> bool:
    return 14 <= len(digits) <= 19 and bool(_CARD_PREFIX.match(digits)) and luhn.is_valid(digits)


def _classify(run: str, cue: str | None, is_id: bool) -> str | None:
    digits = re.sub(r"\D", "", run)
    size = len(digits)
    groups = re.findall(r"\d+", run)
    if _DATE.match(run) or (_AMOUNT.fullmatch(run) and not (cue == "PHONE" and len(groups) == 2 and size >= 7)):
        return None
    if run.startswith(("+", "(+")):
        return "PHONE" if 8 <= size <= 16 else None
    if _SURE_PHONE.fullmatch(run) and not (is_id and len(groups) == 1):
        return "PHONE"
    if _CARD_GROUPS.fullmatch(run) and (not is_id or _is_card(digits)):
        return "CARD"
    if is_id:
        return None
    is_timestamp = size == 13 and digits[0] == "1" and len(groups) == 1
    if _is_card(digits):
        return "CARD"
    if cue == "CARD" and 12 <= size <= 19 and not is_timestamp and (size > 13 or luhn.is_valid(digits)):
        return "CARD"
    is_short_visa = size == 13 and digits[0] == "4" and luhn.is_valid(digits)
    is_unionpay = size in (16, 19) and digits.startswith("62")
    if is_short_visa or is_unionpay:
        return "CARD"
    if _SSN.fullmatch(run):
        return "ID"
    if cue == "PHONE" and 7 <= size <= 15 and not is_timestamp:
        return "PHONE"
    return "PHONE" if _is_grouped_like_a_phone(run, groups) or re.fullmatch(r"0[1-9]\d{9}|0[67]\d{8}", run) else None


def _is_grouped_like_a_phone(run: str, groups: list[str]) -> bool:
    if not 9 <= sum(map(len, groups)) <= 13:
        return False
    is_national = groups[0].startswith("0") or "(" in run
    if is_national:
        return len(groups) > 1
    return len(groups) > 2 and min(map(len, groups[1:])) > 1 and not re.search("/| - ", run)


def find_national_ids(text: str) -> Iterator[EntitySpan]:
    """Yield unlabelled national ids that have a distinctive shape and, unless it is unmistakable, a valid checksum."""
    for match in _CANDIDATE.finditer(text):
        fitting = [name for name, pattern in _PATTERNS.items() if pattern.fullmatch(match[0])]
        if not fitting or any(_is_one(match[0], name) for name in fitting):
            yield EntitySpan(*match.span(), "ID")


def _is_one(number: str, module: str) -> bool:
    return module in _UNMISTAKABLE or importlib.import_module(f"stdnum.{module}").is_valid(number)
