"""Works out what a JSON key says about its value."""

import functools
import re
from collections.abc import Sequence

from samplers.deidentify.decode import Piece

KEEP = "KEEP"  # The value is an id, an amount, a time or a place, so its digits are no phone and its words no name.

_PEOPLE = (
    "user|customer|client|passenger|travell?er|guest|recipient|receiver|sender|contact|holder|cardholder|owner|buyer"
    "|payee|payer|beneficiary|patient|member|employee|person|applicant|consignee|driver|billing|shipping|profile|author"
)
# Each is matched against the end of the key, written in snake case. The first that matches decides.
_TYPES = {
    "EMAIL": r"e_?mail(_?address)?|邮箱|电子邮件",
    "IP": r"ip(v[46])?(_?addr(ess)?)?|remote_addr|mac_address",
    "PHONE": r"(tele|cell|mobile)?phone(_?(number|num|no))?|(mobile|cell|tel|fax|msisdn|whatsapp|contact(?=_n))"
    r"(_?(number|num|no))?|\w*(电话|手机)(号码?)?|联系方式",
    "SECRET": r"pass(word|wd|phrase|code)|pwd|secret(_key)?|(api|access|private)_?key|authorization|cookie|pin(_code)?"
    r"|(access|refresh|auth|id|api|bearer|session|security)_?token|^token|cvv2?|cvc|otp|credentials?"
    r"|(security|verification)_(code|answer)|\w*密码|验证码",
    "CARD": r"(credit_?|debit_?)?card(_?(number|num|no))?|cc(_?(number|num))?|pan|\w*卡号",
    "BANK": r"iban|bban|(account|acct|routing)_?(number|num|no)|bank_?account|sort_code|\w*账号",
    "ID": r"ssn|social_security(_number)?|(passport|licen[sc]e|national_id|tax_id|id_?card|identity"
    r"|resident_id)_?(number|no|id)"
    r"|passport|drivers?_licen[sc]e|national_id|tax_(id|number)|id_?(card|number|no)|(身份证|护照|证件)(号码?)?",
    "BIRTHDATE": r"dob|birth_?(date|day)|date_?of_?birth|born|生日|出生(日期|年月)",
    "POSTCODE": r"(zip|post|postal)_?code|zip|邮编",
    "ADDRESS": r"(address|addr|street)(_?(line|name))?(_?\d)?|house_number|\w*(地址|住址)",
    "USERNAME": r"user_?name|login|screen_name|(wechat|weixin|wx|qq)(_?id)?|open_?id|微信号?",
    "NAME": rf"(first|last|full|given|family|middle|maiden|sur|nick|legal|real|display|f|l|{_PEOPLE})_?name"
    r"|name_on_card|card_?holder|account_holder|\w*姓名|收[件货]人|联系人|寄件人|乘机人|持卡人",
    KEEP: r"(?<!user_)(?<!customer_)ids?|sku|ean|upc|isbn|gtin|barcode|(order|tracking|invoice|ticket|serial|item"
    r"|product|reference|transaction|confirmation|booking)(_?(number|num|no|code))?|price|amount|total|balance|cost|time(stamp)?"
    r"|city|state|country|colou?r|brand|origin|destination"
    r"|ts|at|date|created|updated|ms|size|count|version|\w*(单号|编号)",
}
_PATTERNS = {kind: re.compile(rf"(?:^|_)(?:{words})(?:e?s)?$") for kind, words in _TYPES.items()}
_PERSON = re.compile(rf"(?:^|_)(?:{_PEOPLE})s?(?:_(?:info|details?|data))?$")
_PERSONAL = {"EMAIL", "PHONE", "BIRTHDATE", "ID", "ADDRESS"}
_NOT_A_VALUE = {"true", "false", "null", "none", "n/a", "unknown", "yes", "no", "string", "required", "invalid"}
_PARTS_OF = {
    "NAME": {"first", "last", "given", "family", "middle", "full"},
    "ADDRESS": {"line", "line1", "line2", "line_1", "line_2", "lines", "unit", "apartment", "apt", "number", "detail"},
}
# A value must have this to be of the type, so that `"email": "sent"` and `"card": "visa"` stay.
_NEEDS = dict.fromkeys(("PHONE", "CARD", "BANK", "ID", "BIRTHDATE", "POSTCODE", "IP"), re.compile(r"\d"))
_NEEDS["EMAIL"] = re.compile(r"@|\bat\b")


@functools.lru_cache(4096)
def _snake(key: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|\W+", "_", key).lower().strip("_")


@functools.lru_cache(4096)
def _type_of_key(key: str) -> str | None:
    return next((kind for kind, pattern in _PATTERNS.items() if pattern.search(key)), None)


@functools.lru_cache(4096)
def _type_under_parent(key: str, parent: str) -> str | None:
    """Returns the type that a key gives its value, in an object that is itself the value of `parent`."""
    key = _snake(key)
    parent = _snake(parent)
    parent_type = "NAME" if parent == "name" else _type_of_key(parent)
    is_part = key in _PARTS_OF.get(parent_type or "", ())
    is_parents_value = key in ("number", "value") and parent_type not in (None, KEEP)
    if is_part or is_parents_value:
        return parent_type
    if key == "name" and _PERSON.search(parent):
        return "NAME"
    return _type_of_key(key)


def _has_personal_key(keys: Sequence[str]) -> bool:
    return any(_type_of_key(_snake(key[:80])) in _PERSONAL for key in keys[:50])


def field_type(piece: Piece) -> str | None:
    """Returns the type that a piece's key gives it, or None if the key says nothing or the value does not fit."""
    if not piece.key or len(piece.key) > 80:
        return None
    kind = _type_under_parent(piece.key, piece.parent_key[:80])
    # A bare `name` is a person's beside other personal fields.
    if _snake(piece.key) == "name" and _has_personal_key(piece.siblings):
        kind = "NAME"
    if kind and kind != KEEP:
        value = piece.text.strip()
        if value.lower() in _NOT_A_VALUE or (kind in _NEEDS and not _NEEDS[kind].search(value)):
            return None
    return kind
