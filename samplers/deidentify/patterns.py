"""Regex detectors for values that have a distinctive shape, such as emails and keys, or that follow a label.

Every repetition is bounded or possessive, so matching takes linear time.
"""

import ipaddress
import re
from collections.abc import Iterator

from stdnum import iban

from ingest.common.credentials import CREDENTIAL
from samplers.deidentify.code import is_source_code
from samplers.deidentify.prefilter import Prefilter
from samplers.deidentify.spans import EntitySpan, matches

_LETTER = "A-Za-z0-9À-ɏ"
_EMAIL = re.compile(
    rf"(?<![{_LETTER}])(?!git@)[{_LETTER}][{_LETTER}._%+'-]{{0,63}} ?@(?!\dx\.) ?"  # Not a remote, nor logo@2x.png.
    rf"(?:[{_LETTER}-]{{1,63}}\.){{1,6}}[A-Za-z]{{2,24}}"
)
_UPI_ID = re.compile(
    r"(?<![\w.-])[\w.-]{2,64}@(?:ok[a-z]{3,10}|[a-z]{2,12}bank|upi|[yi]bl|a[px]l|paytm|pt[a-z]{3,4}|sbi|icici)\b",
    re.ASCII,
)
_SPELLED_EMAIL = re.compile(
    r"\b(?:\w{1,30} (?:dot|underscore|dash) ){0,3}[\w.+-]{1,64}(?: \d{1,4})?"
    r"(?: ?[\[(]at[\])] ?| at (?=[\w-]{1,63} dot ))(?:[\w-]{1,63}(?:\.| ?[\[(]dot[\])] ?"
    r"| dot )){1,4}[a-z]{2,6}\b",
    re.IGNORECASE | re.ASCII,
)
_HANDLE = re.compile(
    r"(?<![\w@.])@(?!(?:type|context|graph|vocab|param|timestamp)\b)(?P<value>[A-Za-z_]\w{2,30})(?![\w/]| ?=)", re.ASCII
)
_IPV4 = re.compile(r"(?<![\d.vV])(?<![a-z]/)(?<!version )(?<!Version )\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d)")
_IPV6 = re.compile(
    r"(?<![A-Za-z0-9])(?:[0-9A-Fa-f]{0,4}:){2,7}(?:\d{1,3}(?:\.\d{1,3}){3}|[0-9A-Fa-f]{1,4}|:?)(?![A-Za-z0-9])"
)
_PREFIX = re.compile(r"/\d\d?\b")
# A word for a version, or a product's name in mid-sentence.
_BEFORE_A_VERSION = re.compile(
    r"(?:\b(?i:versions?|release|build|upgraded? to|patch)(?: is)?:?|[a-z,] (?!IP)[A-Z]\w+) $"
)
_MAC = re.compile(r"\b[0-9A-Fa-f]{2}(?:[:-][0-9A-Fa-f]{2}){5}\b", re.ASCII)
_IBAN = re.compile(
    r"(?:(?<![A-Za-z0-9])|(?<=\?31))[A-Za-z]{2}\d{2}(?: ?[A-Za-z0-9]{4}){2,7}(?: ?[A-Za-z0-9]{1,4})?(?![A-Za-z0-9])"
)
_NEW_ZEALAND_ACCOUNT = re.compile(r"(?<![\w-])\d\d-\d{4}-\d{7}-\d{2,3}(?![\w-])")
# China's resident id, and Britain's national insurance number.
_RESIDENT_ID = re.compile(
    r"(?<![\dA-Za-z])[1-9]\d{5}[ -]?(?:19|20)\d\d[ -]?(?:0[1-9]|1[0-2])[0-3]\d[ -]?\d{3}[\dXx](?!\d)"
    r"|\b[A-CEGHJ-PR-TW-Z]{2} ?\d\d ?\d\d ?\d\d ?[A-D]\b",
    re.ASCII,
)
_ORDER_LABEL = re.compile(
    r"(?:[单编]号|订单|流水号?|\b(?:order|booking|invoice|tracking|ticket|reservation|confirmation|transaction"
    r"|item|product|case|claim|sku)s?"
    r"\W{0,3}(?:id|ref(?:erence)?|code)?\W{0,3}(?:number|no)?s?(?: is| was| are)?)\W{0,4}是?$",
    re.IGNORECASE,
)

_IN_TRANSIT = re.compile(
    r"(?:\b(?:Bearer|Authorization: ?Basic) |[?&;](?i:(?:access_|api_?)?(?:token|key)|password|secret|sig(?:nature)?)=)"
    r"(?P<value>(?=[^\s&]{0,60}[\d=])[\w.~+/=%-]{8,}+)",
    re.ASCII,
)
_PREFIXED_KEY = re.compile(r"\b[a-z]{2,8}_(?:live|test|prod|secret)_(?=[A-Za-z]*\d)[A-Za-z\d]{16,}")
# Skips `cache_key`, `primary_key` and the like, whose values are hashes or ids rather than secrets.
_ASSIGNED_KEY = re.compile(
    r"(?<![A-Za-z])(?!(?i:cache|idempotency|primary|foreign|partition|sort|row|object|routing|dedup|public))"
    r"""[A-Za-z]{1,30}_?(?i:key)["']? ?[:=] ?["']?(?P<value>(?=[A-Za-z]{0,60}\d)[A-Za-z\d]{20,})"""
)
# A long run of letters and digits soon after a word for a key. A hash has no prefix and only one case.
_MENTIONED_KEY = re.compile(
    r"(?i:key|token|secret)\b[^.]{1,40}?(?<![\w/-])(?=\w{0,40}\d)"
    r"(?P<value>(?:[a-z]{2,6}_|(?=\w{0,40}[a-z])(?=\w{0,40}[A-Z]))[A-Za-z\d]{24,200}+)(?![\w/-])",
    re.ASCII,
)
# A word with a digit and a mark inside it is a password, unless it is like ticket#7, flags&0x1 or Sheet!A1.
_LIKE_A_PASSWORD = re.compile(
    r"""(?<![^\s"'=/:(\[])(?=[\w!#$&*]{8})(?=[\w!#$&*]{0,60}\d)(?![A-Za-z][a-z]{0,30}#)"""
    r"[A-Za-z\d]{0,20}[a-z][A-Za-z\d]{0,20}(?!![A-Z]{1,2}\d+\b|&0x)[!#&][A-Za-z\d][A-Za-z\d!#$&*]{1,24}+"
    r"(?![\w=(;/-]|\.\w)",
    re.ASCII,
)
_IN_URL = re.compile(r"://(?P<value>[^\s/:@]{0,64}:[^\s/@]{1,128})@")

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
DATE = (
    rf"\d{{4}}[-/.年]\d\d?[-/.月]\d\d?[日号]?|\d\d?[-/.]\d\d?[-/.]\d{{2,4}}|(?:19|20)\d\d[01]\d[0-3]\d"
    rf"|(?:{_MONTH} {_DAY}|{_DAY}(?: of)? {_MONTH})(?:,? \d{{4}})?|\d\d?月\d\d?[日号]"
)
_CODE = (
    r"(?:(?-i:(?!ID|NO|DOB|SSN)[A-Z]{1,3}) (?=\d))?(?=[A-Za-z-]{0,12}\d|(?-i:[A-Z]{1,4}-[A-Z]{6}))"
    r"[A-Za-z0-9]{1,34}(?:(?!/[A-Z]{4}/)(?:[./-]| (?=\d))[A-Za-z0-9]{1,20}){0,6}"
)


def _labelled(labels: str, value: str, gap: int) -> re.Pattern[str]:
    """Return a pattern for a value at most `gap` characters after its label, with no digit or full stop between."""
    between = rf"(?:[^\d.!?。]|(?<=no)\.){{0,{gap}}}?"
    # A Chinese label may touch a letter.
    whole = (
        rf"(?:(?<![a-z])|(?![a-z]))(?:{labels})(?:(?![a-z])|(?<![a-z])){between}(?<![a-z0-9$£€#])#?(?P<value>{value})"
    )
    return re.compile(whole, re.IGNORECASE)


BIRTH_LABELS = r"born|birth(?:day|date)?|dob|d\.o\.b\.?|生日|出生"
ID_LABELS = (
    r"ssn|social security|my social(?= is| number|(?![ -][a-z]))|passport|driv(?:er'?s?|ing) licen[sc]e"
    r"|licen[sc]e (?:number|no|plate|is)|national (?:id|insurance|identity)"
    r"|tax(?:payer)? (?:id|identification|number|file)|(?-i:[EI]?TIN|EIN|SIN|NHS)|id(?:entity)? card|id number"
    r"|government id|emirates id|codice fiscale|(?-i:PPSN?|NRIC|NIK|CDL|CUI[LT]|SS ?#)"
    r"|alien (?:registration )?number|identifying number"
    r"|medical record|aadhaar|(?:health plan|insurance|medicare|certificate) (?:id|number)|身[份分]证|身[份分]證"
    r"|护照|護照|台胞证|通行证|证件号?|社保卡?号|医保卡?号|驾驶?[证照]"
)
BANK_LABELS = (
    r"iban|bban|(?:account|acct|a/c)[.,]? ?(?:number|num|no|#)|(?:bank|checking|savings) account|routing"
    r"|sort(?:ing)? code|branch code|(?-i:IFSC|BSB)|direct debit from|(?:(?-i:ISA|IRA)|saver|account),? number(?:ed)?"
    r"|银行账[号户]|存折"
)
_ZIP = r"zip(?![ -](?:file|archive|folder))"
_SECRET_LABELS = (
    r"pin|cvv2?|cvc|otp|passcode|(?:security|verification|one-time|access|lockbox|safe|door|gate|alarm) code"
    r"|(?:digits|code|number) on the back|[34]-digit code|验证码|安全码|密码"
)
_POSTCODE = r"\d{4,6}(?:-\d{4})?\b|[a-z]\w{1,3} ?\d[a-z]\w\b"
_POSTCODE_LABELS = rf"zip ?code|{_ZIP}|post(?:al)? ?code|邮编"
_POSTCODE_THEN_LABEL = re.compile(
    rf"(?<![\w$£€#.-])(?P<value>{_POSTCODE})(?:,? (?:is|was|that'?s|that is) (?:my|our|the)(?: [a-z]+)? |是我?的?| \()"
    rf"(?:{_POSTCODE_LABELS})(?![a-z])",
    re.IGNORECASE | re.ASCII,
)
# By pattern, the entity type and the minimum length of a value.
_LABELLED = {
    _labelled(BIRTH_LABELS, DATE, 40): ("BIRTHDATE", 4),
    _labelled(ID_LABELS, _CODE, 40): ("ID", 6),
    _labelled(BANK_LABELS, rf"(?=[\w -]{{0,12}}\d[ -]?\d[ -]?\d{{2}}){_CODE}", 30): ("BANK", 6),
    _labelled(r"licen[sc]e|(?-i:DNI|RG|NIC)", rf"(?=[\w.-]{{0,8}}\d\d\.?\d\d){_CODE}", 4): ("ID", 7),
    _labelled("account(?: is| was)?|账[号户]", r"\d(?:[ -]?\d){6,20}", 4): ("BANK", 7),
    _labelled(_SECRET_LABELS, r"\d{3,8}(?![a-z\d])", 16): ("SECRET", 3),
    _labelled(_POSTCODE_LABELS, _POSTCODE, 16): ("POSTCODE", 4),
    _POSTCODE_THEN_LABEL: ("POSTCODE", 4),
}
_SECRET = re.compile(
    r"(?<![a-z])(?:pass(?:word|wd|phrase)|pwd?|secret(?:[ _]key)?|(?:api|access|private)[ _-]?key|token|cookie"
    r"|identified by"
    r"|密码|密钥|口令)(?:(?![a-z])|(?<![a-z]))"
    r"""(?P<link>(?:["'*]{0,2} ?(?:[:=]|(?:is|was|to)\b:?|[\u4e00-\u9fff]{0,3}?(?:是|为|改成))"""
    r"""|(?: [a-z]{1,12}){1,4}? (?:is|to)\b:?)?)"""
    r"""[\s"'`*]{0,4}"""
    r"(?P<value>(?![>_])(?:(?!</)[!-~]){4,}+)",
    re.IGNORECASE,
)
_USERNAME = re.compile(
    r"""\b(?:user ?name|login|handle)(?: is|:|=) ?["']?(?P<value>[A-Za-z][\w.-]{2,40}\w)""", re.IGNORECASE
)
_BORN_LONG_AGO = re.compile(rf"(?<![\w-])(?=.{{0,18}}\b(?:19\d\d|200\d)(?!\d))(?:{DATE})", re.IGNORECASE | re.ASCII)
_SECRET_WORDS = r"\b(?:password|pin|cvv|(?:security|verification) code)\b|密码|验证码"
# By pattern of a question, the entity type that it asks for and the pattern of the answer.
_ANSWERS = {
    re.compile(rf"(?<![a-z])(?:{ID_LABELS})(?![a-z])", re.I): ("ID", re.compile(rf"(?=[\w -]{{6}}){_CODE}", re.ASCII)),
    re.compile(rf"(?<![a-z])(?:{BANK_LABELS})", re.I): ("BANK", re.compile(r"\d[\d -]{5,30}\d")),
    re.compile(_SECRET_WORDS, re.I): ("SECRET", re.compile(r"^(?=.*\d)\S+$")),
    re.compile(rf"\b(?:{_ZIP}|postal|postcode)\b", re.I): ("POSTCODE", re.compile(r"(?<![\w#$.-])\d{5}\b")),
}
_UNLIKE_A_WORD = re.compile(r"\d|[a-z][A-Z]|[A-Z]{2}[a-z]|[^\w'/,.:?()\"-]")
# In the log of a chat, a question is followed by the next speaker and the first sentence of their answer.
_EXCHANGE = re.compile(r"\?\n[^\n]{0,30}?: (?P<answer>(?:[^\n.]|\.(?!\s)){1,59})")
_ASKS_BIRTH = re.compile(BIRTH_LABELS, re.IGNORECASE)

# Patterns whose matches need no validation.
_SURE_SHAPES = {
    **dict.fromkeys((_EMAIL, _SPELLED_EMAIL), "EMAIL"),
    _HANDLE: "USERNAME",
    **dict.fromkeys((CREDENTIAL, _PREFIXED_KEY, _ASSIGNED_KEY, _IN_TRANSIT, _IN_URL), "SECRET"),
    **dict.fromkeys((_MENTIONED_KEY, _LIKE_A_PASSWORD), "SECRET"),
    _MAC: "IP",
    **dict.fromkeys((_NEW_ZEALAND_ACCOUNT, _UPI_ID), "BANK"),
}
_SHAPES = Prefilter(*_SURE_SHAPES, _IPV4, _IPV6, _RESIDENT_ID, _IBAN)
_AFTER_LABELS = Prefilter(*_LABELLED, _SECRET, _USERNAME)
_QUESTIONS = Prefilter(_ASKS_BIRTH, *_ANSWERS)


def follows_order_label(text: str, at: int) -> bool:
    """Return whether the nearest label before offset `at` is an order's, which overrides any label further off."""
    return bool(_ORDER_LABEL.search(text[max(0, at - 40) : at]))


def find_shapes(text: str) -> Iterator[EntitySpan]:
    for pattern in _SHAPES.candidates(text):
        if pattern is _IBAN:
            yield from _ibans(text)
        elif pattern is _RESIDENT_ID:
            yield from (found for found in matches(pattern, text, "ID") if not follows_order_label(text, found.start))
        elif pattern in (_IPV4, _IPV6):
            yield from (found for found in matches(pattern, text, "IP") if _is_a_host(text, found))
        else:
            yield from matches(pattern, text, _SURE_SHAPES[pattern])


def _ibans(text: str) -> Iterator[EntitySpan]:
    for match in _IBAN.finditer(text):
        # The pattern may have taken in short words that follow, so they are dropped until it has its country's form.
        candidate = match[0]
        while candidate and not _is_an_iban(candidate):
            candidate, _, _ = candidate.rpartition(" ")
        if candidate:
            yield EntitySpan(match.start(), match.start() + len(candidate), "BANK")


def _is_an_iban(number: str) -> bool:
    """Return whether a number is an IBAN. In capitals, wrong check digits pass: a mistyped IBAN is still personal."""
    if number[:2].isupper() and len(number) > 14:
        number = number[:2] + iban.calc_check_digits(number) + number[4:]
    return bool(iban.is_valid(number, check_country=False))


def _is_a_host(text: str, found: EntitySpan) -> bool:
    """Return whether a match is some machine's address, and not a network, a mask, a version or a piece of code."""
    value = text[found.start : found.end]
    try:
        address = ipaddress.ip_address(value)
    except ValueError:
        return False
    if isinstance(address, ipaddress.IPv6Address):
        # The addresses in use begin with four digits, where `1::2` and `a::b` do not.
        is_written_out = value.find(":") == 4 or value.count(":") > 4 or bool(address.ipv4_mapped)
        return is_written_out and any(map(str.isdigit, value)) and not address.is_loopback
    first, second, third, last = address.packed
    if address.is_loopback or address.is_unspecified or first == 255 or (last == 0 and _PREFIX.match(text, found.end)):
        return False
    before = text[max(0, found.start - 30) : found.start]
    has_small_numbers = first != 10 and max(first, second, third) < 32  # As one address in 500 has.
    return not before.endswith("==") and not (has_small_numbers and _BEFORE_A_VERSION.search(before))


def find_labelled(text: str, question: str) -> Iterator[EntitySpan]:
    """Yield the values that follow a label. The preceding `question` is the label of a bare value."""
    for pattern in _AFTER_LABELS.candidates(text):
        if pattern is _SECRET:
            yield from _secrets(text)
        elif pattern is _USERNAME:
            yield from (
                found for found in matches(pattern, text, "USERNAME") if not text[found.start : found.end].isalpha()
            )
        else:
            yield from _values_after_labels(text, pattern)
    if "birth" in text.lower():
        yield from matches(_BORN_LONG_AGO, text, "BIRTHDATE")
    if question:
        yield from _answers(text, question)
    for exchange in _EXCHANGE.finditer(text):
        at = exchange.start("answer")
        line = text[max(0, exchange.start() - 120) : exchange.start()].rpartition("\n")[2]
        for found in _answers(exchange["answer"], line):
            yield found._replace(start=at + found.start, end=at + found.end)


def _answers(text: str, question: str) -> Iterator[EntitySpan]:
    asking = [pattern for pattern in _QUESTIONS.candidates(question) if pattern.search(question)]
    if _ASKS_BIRTH in asking:
        yield from matches(_BORN_LONG_AGO, text, "BIRTHDATE")
    for pattern in asking:
        if pattern in _ANSWERS and len(text) < 60:
            yield from _bare_answers(text, pattern)


def _values_after_labels(text: str, pattern: re.Pattern[str]) -> Iterator[EntitySpan]:
    kind, shortest = _LABELLED[pattern]
    for found in matches(pattern, text, kind):
        length = found.end - found.start
        if length >= shortest and not follows_order_label(text, found.start):
            yield found._replace(propagation="anywhere" if length > 4 else "whole_value")


def _secrets(text: str) -> Iterator[EntitySpan]:
    for match in _SECRET.finditer(text):
        value = match["value"].rstrip(".,;)\"'`")
        if len(value) < 4 or is_source_code(value):
            continue
        is_unlike_a_word = _UNLIKE_A_WORD.search(value.rstrip("!*")) and not value.startswith("<")
        is_assigned_password = match["link"].strip("\"'* ") in (":", "=") and "pass" in match[0].lower()
        if is_unlike_a_word or is_assigned_password:
            start = match.start("value")
            yield EntitySpan(start, start + len(value), "SECRET")


def _bare_answers(text: str, pattern: re.Pattern[str]) -> Iterator[EntitySpan]:
    kind, answer = _ANSWERS[pattern]
    for found in matches(answer, text, kind):
        if found.end - found.start > 2 and not follows_order_label(text, found.start):
            yield found
