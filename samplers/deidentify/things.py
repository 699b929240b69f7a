"""Tells the names of companies, places and days from those of the people after whom they are called."""

import re

_MONTHS = r"Jan(?:uary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|Aug(?:ust)?|Sept?|November|December|JANUARY|APRIL|AUGUST"
_WEEKDAYS = r"(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|Mon|Tues?|Thu|Fri|Sun"
_CALENDAR = re.compile(rf"(?:{_WEEKDAYS})(?: (?:{_MONTHS}))?|{_MONTHS}")
_BEFORE_A_DATE = re.compile(r"(?:\d[ /-]|\b(?:in|since|until|last|next|every|early|late|mid|during|into)[ -])$", re.I)
_BEFORE_A_DAY = re.compile(r"\bon $", re.I)
_AFTER_A_DATE = re.compile(r"[ /-] ?\d|,? [A-Z][a-z]{2,8} \d")
_ANNOUNCES_A_PERSON = re.compile(
    r"\b(?:names?(?: is|'s|:)|mrs?\.?|ms\.?|miss|dr\.?|i'?m|i am|this is|passenger:?|patient:?|regards,|thanks,)\s+$",
    re.IGNORECASE,
)
_THING_BEFORE = re.compile(
    r"\b(?:St\.?|Saint|San|Hotel|Chez|Fort|Mount|Lake|Port|Santa|Monte|Rio|New|Banco|Banque|Storm|Hurricane|MV) $"
)
_LEGAL_FORMS = r"Inc|LLC|LLP|Ltd|LTD|Corp|Corporation|Company|Co\.|GmbH|KG|AG|PLC|plc|Pty|PTE|Pte|BV|ApS"
_KINDS = (
    "University|College|School|Academy|Hospital|Clinic|Bank|Savings|Holdings?|Capital|Group|Fund|Foundation|Institute"
    "|Insurance|Airport|Stadium|Museum|Cent(?:er|re)|Hotel|Award|Prize|Scholarship|Act|Exchange|County|COUNTY|Bakery"
    "|Sons|Dental|Associates|Industries|Motors"
)
_THING_AFTER = re.compile(
    rf"(?: (?:&|[A-Z][\w']+)){{0,2}}(?:,? (?:{_LEGAL_FORMS})(?!\w)| (?:{_KINDS})\b)"
    r"|'s (?:disease|syndrome|cyst|palsy|lymphoma)"
)
_ENDS_IN_A_LEGAL_FORM = re.compile(rf" (?:{_LEGAL_FORMS})\.?$")
# A value whose label allows either a person or a company is a company's if it has one of these anywhere.
_OF_A_COMPANY = re.compile(
    rf"\b(?:{_LEGAL_FORMS}|limited|sa|nv|co|group|bank|holdings|services|team|trust|fund|partners|insurance|hospital"
    r"|clinic|university|school|department|support|sons|bakery|dental|trading|exporters|imports|logistics)\b",
    re.IGNORECASE,
)
# These are far more often a firm, a brand or a method than a customer.
_FAMOUS = re.compile(
    r"\b(?:morgan stanley|j\.? ?p\.? morgan|goldman sachs|charles schwab|merrill lynch|wells fargo"
    r"|julius baer|baillie gifford|franklin templeton|rowe price|fannie mae|freddie mac|sallie mae|dow jones"
    r"|ernst & young|grant thornton|johnson & johnson|procter & gamble|eli lilly|philip morris|lockheed martin"
    r"|john deere|harley.davidson|mercedes.benz|aston martin|alfa romeo|rolls.royce|hewlett.packard|walt disney"
    r"|ralph lauren|tommy hilfiger|calvin klein|michael kors|hugo boss|louis vuitton|christian dior|marc jacobs"
    r"|kate spade|est[eé]e lauder|levi strauss|victoria'?s secret|marks & spencer|ben (?:&|and) jerry'?s|tim hortons"
    r"|trader joe'?s|papa john'?s|jack daniel'?s|herman miller|monte carlo|black.scholes|dodd.frank|sarbanes.oxley)\b",
    re.IGNORECASE,
)
_LONGEST_FAMOUS = 24


def may_be_a_company(name: str) -> bool:
    return bool(_OF_A_COMPANY.search(name))


def has_a_legal_form(name: str) -> bool:
    return bool(_ENDS_IN_A_LEGAL_FORM.search(name[-20:]))


def names_a_thing(text: str, start: int, end: int) -> bool:
    """Says whether a name, or the words around it, make it that of a company, a place or a date."""
    name = text[start:end]
    before = text[max(0, start - 16) : start]
    if _ANNOUNCES_A_PERSON.search(before):
        return False
    if is_in_a_date(text, start, end):
        return True
    if _THING_BEFORE.search(before) or _THING_AFTER.match(text, end) or has_a_legal_form(name):
        return True
    return is_famous(text, start, end)


def is_in_a_date(text: str, start: int, end: int) -> bool:
    """Says whether a word such as May or April is a month or a day here."""
    name = text[start:end]
    before = text[max(0, start - 16) : start]
    if not _CALENDAR.fullmatch(name) or _ANNOUNCES_A_PERSON.search(before):
        return False
    is_a_day = name.endswith("day") and _BEFORE_A_DAY.search(before)
    return bool(is_a_day or _BEFORE_A_DATE.search(before) or _AFTER_A_DATE.match(text, end))


def is_famous(text: str, start: int, end: int) -> bool:
    """Says whether a name is a part of a well-known firm's, and nobody has introduced themselves by it."""
    for famous in _FAMOUS.finditer(text, max(0, start - _LONGEST_FAMOUS), end + _LONGEST_FAMOUS):
        if famous.start() <= start and end <= famous.end():
            return not _ANNOUNCES_A_PERSON.search(text, max(0, famous.start() - 16), famous.start())
    return False
