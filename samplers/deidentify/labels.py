"""The entity type that a label implies. A label is a JSON key, a tag, a column header or a form's caption."""

import functools
import re

from samplers.deidentify.prefilter import Prefilter

KEEP = "KEEP"  # Not personal: an id, an amount, a time or a place, whose digits are no phone and words no name.
IDENTIFIER = "IDENTIFIER"  # The name of a model, a tool or a document, whose words are no person's name.
ROLE = "ROLE"  # A person's name if it looks like one; otherwise a company, an id or a message.
LONGEST_LABEL = 80

_PEOPLE = (
    "user|customer|client|passenger|pax|travell?er|guest|recipient|receiver|sender|contact|(card|policy|account)?holder"
    "|owner|buyer|seller|payee|payer|beneficiary|patient|member|employee|person|individual|applicant|consignee|driver"
    "|author|student|pupil|participant|attendee|candidate|parent|guardian|child|spouse|partner|mother|father|kin"
    "|dependant|dependent|tenant|landlord|resident|borrower|guarantor|debtor|insured|claimant|witness|signatory|nominee"
    "|plaintiff|defendant|petitioner|respondent|taxpayer|subscriber|donor|volunteer|visitor|doctor|physician|nurse"
    "|teacher|manager|supervisor|officer|advis[eo]r|attorney|trustee|executor|remitter|investor|assignee|referee"
    "|renter|lessee|lessor|grantor|grantee|depositor|shareholder|director|clerk|pt|approver|player"
)
_THINGS = (
    "(colou?r|brand|company|organi[sz]ation|org|employer|merchant|vendor|supplier|manufacturer|store|shop|restaurant|hotel"
    "|bank|branch|school|university|product|item|device|model|plan|course|venue|vehicle|vessel|hall"
    "|scheme|fund|equipment|app|station|program(me)?|campaign|tariff?)(_?name)?"
)
_NUMBER = r"_?(number|num|nbr|no|nr|id|code)"
# Patterns for the end of a label in snake case. The first that matches decides.
_TYPES = {
    "EMAIL": r"e_?mail(_?addr(ess)?)?|邮箱|电子邮件",
    "IP": r"ip(v[46])?(_?addr(ess)?)?|remote_addr|(mac|server|web|wallet|host|base|memory)_address",
    "PHONE": r"(\w*phone|mobile|mob|cell|tel|ph|fax|msisdn|whats_?app|landline|gsm|tel[eé]fon[eo]?|handy|mobil|tlf"
    rf"|portable)({_NUMBER})?"
    r"|hp|cb|ctc|(contact|callback|home|emergency)_?(number|num|no)|\w*(电话|手机)(号码?)?|联系方式",
    "SECRET": r"\w*pass(word|wd|phrase|code|wort)|pass|pwd?|secret(_key)?"
    r"|(api|access|private|transaction|signing)_?key|authorization|cookie"
    r"|pin(_?(code|number))?|(access|refresh|auth|id|api|bearer|session|security)_?token|^token|cv[vc]2?|csc|otp"
    r"|credentials?|(security|verification|access|recovery|lockbox|safe|door|gate|alarm)_?(code|answer)|mot_de_passe|contraseña|\w*密码|验证码",
    "CARD": rf"(credit_?|debit_?)?(?<!id_)(?<!identity_)(?<!residence_)(?<!green_)card({_NUMBER})?|cc({_NUMBER})?|pan"
    r"|\w*卡号",
    "BANK": r"(iban|bban|routing|aba|rtn|bsb|clabe|transit|bank_?acc(oun)?t|a_c|dda|loan|checking|savings"
    rf"|ifsc|acctid|bankid|ira)({_NUMBER})?|sort(ing)?_?code"
    r"|(account|acct|acc)(_?(number|num|nbr|no|nr))?|kontonummer|\w*账[号户]",
    "ID": r"(\w*passport|passeport|pasaporte|reisepass|(\w*driv(er|ing)s?_?)?lic(en[sc]e)?|dl|\w*ssn|sin|nino?"
    r"|kennitala|secu|[ie]?tin|ein"
    r"|social(_?(security|insurance|sec))?|soc_?sec|national(_?(insurance|identity|identification|registration))?"
    r"|(nat(ional|l)?|tax(payer)?|gov(ernment|t)?|state|personal|citizen|resident|voter|photo|patient)_?id(entification)?"
    r"|id(entity|entification)?_?(card|doc(ument)?)|travel_?document|residence_?card|emirates_?id|identity|identification|tax(payer)?_?(file|reference)|utr|tfn|nhs|medicare"
    r"|medical_?record|mrn|(residence|work)_?permit|green_?card|aadhaa?r|cpf|dni|nie|nif|curp|rfc|rut|nric|hkid|bsn"
    r"|cui[lt]|t_c|kimlik|nik|cdl|hk_id"
    rf"|pesel|personnummer|jmbg|tckn|egn|cnp|afm|amka|hetu|cedula|sv_nr|cpr|nir|ppsn?|oib|codice_?fiscale|steuer_?id|(personal)?ausweis(nummer)?)({_NUMBER})?"
    r"|(id|tax|ni|ss|ic|personal|visa|alien|insurance|doc)_?(number|num|no|nr)|(tax|fiscal|personal)_?code"
    r"|\w*(身份证|护照|证件|驾驶证|社保|台胞证|通行证)(号码?)?",
    "BIRTHDATE": r"d_?o_?b|bod|birth_?(date|day|dt)|date_?of_?birth|born|geburtsdatum|生日|出生(日期|年月)",
    "POSTCODE": r"(zip|post|postal)_?code|zip|plz|邮编",
    "ADDRESS": r"(\w*address|addr?|street|strt|residence|domicile|adresse|dirección|indirizzo|stra(ss|ß)e)"
    r"(_?(line|ln|name|nm))?|(house|building|bldg|street|apartment|apt|flat)_?(number|num|nb|no|nr)"
    r"|building|mailing|premises|\w*(地址|住址)",
    "USERNAME": r"user_?name|login|screen_name|(wechat|weixin|wx|qq)(_?id)?|open_?id|微信号?",
    "NAME": r"(first|last|full|given|family|middle|maiden|sur|fore|nick|legal|real|display|preferred|printed|second|f|l"
    rf"|billing|shipping|profile|cust|{_PEOPLE})s?_?(name|nm)|name_on_(card|account)|(card|account)_?holder"
    r"|nom|pr[ée]nom|apellido|nombre|(vor|nach|familien)name|cognome|^(given|family)|imi[eę]|nazwisko|\w*姓名|收[件货]人|联系人|寄件人|乘机人|持卡人",
    KEEP: r"(?<!user_)(?<!customer_)ids?|sku|ean|upc|isbn|gtin|barcode|(order|tracking|invoice|ticket|serial|item"
    r"|product|quote|claim|reference|ref|transaction|confirmation|booking)(_?(number|num|no|code))?|reservations"
    r"|qty|price|amount|total|balance|cost"
    rf"|time(stamp)?|city|state|country|origin|destination|{_THINGS}"
    r"|ts|at|date|created|updated|ms|size|count|version|\w*(单号|编号)",
    ROLE: rf"{_PEOPLE}|name|nm|\w+e[dn]_(by|to|for)|(bill|ship|sold)_?to|attn|attention|signature|signed|from|to|cc",
}
_TYPE_OF = {re.compile(rf"(?:^|_)(?:{words})(?:e?s)?$"): kind for kind, words in _TYPES.items()}
_LABELS = Prefilter(*_TYPE_OF)
_PERSON = re.compile(rf"(?:^|_)(?:{_PEOPLE}|billing|shipping|profile|people|dbtr|cdtr)s?(?:_(?:info|details?|data))?$")
_BUSINESS_NUMBER = re.compile(
    r"(?:^|_)(?:(?:order|tracking|invoice|ticket|item|product|transaction|confirmation|booking|reservation|shipment|quote|claim)"
    rf"(?:{_NUMBER})?|sku|ean|upc|isbn|gtin|price|amount|total|balance|\w*单号)s?$"
)
_THING = re.compile(rf"(?:^|_)(?:{_THINGS})s?$")
_PARTS_OF = {
    "NAME": {"first", "last", "given", "family", "middle", "full"},
    "ADDRESS": {"line", "lines", "unit", "apartment", "apt", "number", "detail"},
}
_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|\W+")
_NO_PART_OF_IT = re.compile(r"\([^()]*\)|\[[^\]]*\]|'s\b")
_ABBREVIATION = re.compile(r"\(([A-Z]{2,6})\)")  # May be recognised where the label's words are not.
_TAIL = re.compile(
    r"(?:_?\d++|_(?:(?<=[a-z]{4}_)[a-d]|(?<=_no_)state|abroad|details?|info|value|text|input|field|txt|str))+$"
)
_ORDERS_OF_SOMETHING = re.compile(r"(?:order|booking|reservation|invoice)s_(?:in|on|under)_(?:\w+_)?account$")
_OF_WHOM = re.compile(r"(.+?)_(?:of|for|on|during|while)_(.+)")


@functools.lru_cache(4096)
def snake(label: str) -> str:
    """Return a label in snake case, without a note in brackets, an index or a word such as `details` after it."""
    plain = _NO_PART_OF_IT.sub("", label) or label
    plain = re.sub(r"#(?![A-Za-z])", " no", plain)
    words = _BREAK.sub("_", plain).lower().strip("_")
    return _TAIL.sub("", words) or words


@functools.lru_cache(4096)
def _type_of_words(words: str) -> str | None:
    if _ORDERS_OF_SOMETHING.search(words):
        return KEEP
    kind = next((_TYPE_OF[pattern] for pattern in _LABELS.candidates(words) if pattern.search(words)), None)
    if kind in (None, ROLE) and (parts := _OF_WHOM.fullmatch(words)):
        return type_of_label(parts[1], parts[2])  # As in "Name of the applicant".
    return kind


@functools.lru_cache(4096)
def type_of_label(label: str, parent: str = "") -> str | None:
    """Return the entity type, KEEP or ROLE that a label implies, if any. `parent` labels the enclosing record."""
    if len(label) > LONGEST_LABEL:
        return None
    words = snake(label)
    parent = snake(parent[:LONGEST_LABEL])
    parent_type = "NAME" if parent == "name" else _type_of_words(parent)
    is_part = words in _PARTS_OF.get(parent_type or "", ())
    is_parents_value = words in ("number", "no", "value", "s", "n") and parent_type not in (None, KEEP, ROLE)
    if is_part or is_parents_value:
        return parent_type
    if words in ("name", "nm") and _PERSON.search(parent):
        return "NAME"
    if words in ("name", "nm") and _THING.search(parent):
        return KEEP
    note = _ABBREVIATION.search(label)
    return _type_of_words(words) or (_type_of_words(snake(note[1])) if note else None)


def forget_labels() -> None:
    """Clear the label caches, which may contain raw text, since any few words may have been tried as a label."""
    for cached in (snake, _type_of_words, type_of_label):
        cached.cache_clear()


def is_business_number(label: str) -> bool:
    """Return whether a label is that of an order, a product or an amount. A bare `id` may be a person's."""
    return len(label) <= LONGEST_LABEL and bool(_BUSINESS_NUMBER.search(snake(label)))


def is_a_reference(label: str) -> bool:
    return is_business_number(label) or snake(label[:LONGEST_LABEL]).endswith(("ref", "reference"))


def is_thing(label: str) -> bool:
    """Return whether a label's value names a company, a product or a place, which may be called after someone."""
    return len(label) <= LONGEST_LABEL and bool(_THING.search(snake(label)))
