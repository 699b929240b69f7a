"""Tells the names of companies, places and days from those of the people after whom they are called."""

import re

_MONTHS = r"Jan(?:uary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|Aug(?:ust)?|Sept?|November|December|JANUARY|APRIL|AUGUST"
_WEEKDAYS = r"(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|Mon|Tues?|Thu|Fri|Sun"
_CALENDAR = re.compile(rf"(?:{_WEEKDAYS})(?: (?:{_MONTHS}))?|{_MONTHS}")
_BEFORE_A_DATE = re.compile(
    r"(?:\d[ /-]|\b(?:in|on|since|until|last|next|every|early|late|mid|during|into)[ -])$", re.I
)
_AFTER_A_DATE = re.compile(r"[ /-] ?\d|,? [A-Z][a-z]{2,8} \d")
_THING_BEFORE = re.compile(
    r"\b(?:St\.?|Saint|San|Hotel|Chez|Fort|Mount|Lake|Port|Santa|Monte|Rio|New|Banco|Banque|Storm|Hurricane|MV"
    r"|Suite|Maison) $"
)
_LEGAL_FORMS = r"Inc|LLC|LLP|Ltd|LTD|Limited|Corp|Corporation|Company|Co\.|GmbH|KG|AG|PLC|plc|Pty|PTE|Pte|BV|ApS|SAS"
_KINDS = (
    "University|College|School|Academy|Hospital|Clinic|Bank|Savings|Holdings?|Capital|Group|Fund|Foundation|Institute"
    "|Insurance|Airport|Stadium|Museum|Cent(?:er|re)|Hotel|Award|Prize|Scholarship|Act|Exchange|County|COUNTY|Bakery"
    "|Sons|Dental|Associates|Partners|Industries|Logistics|Motors|Publishing|Consulting|Society|Freight|Management"
    "|Theatre|Room"
)
_THING_AFTER = re.compile(
    rf"(?: (?:&|[A-Z][\w']+)){{0,3}},? (?:{_LEGAL_FORMS})(?!\w)|(?: (?:&|[A-Z][\w']+)){{0,2}} (?:{_KINDS})\b"
    r"|'s (?:disease|syndrome|cyst|palsy|lymphoma)| (?:branch|airport|flight)\b"
)
_ENDS_AS_A_THING = re.compile(rf" (?:{_LEGAL_FORMS}|{_KINDS}|branch|airport)$")
_ENDS_IN_A_LEGAL_FORM = re.compile(rf" (?:{_LEGAL_FORMS})\.?$")
_BEGINS_AS_A_THING = re.compile(r"(?:Hotel|Chez|Fort|Mount|Banco|Banque|Hurricane|Suite|Maison) ")
# These are far more often a firm, a brand or a method than a customer.
_FAMOUS = re.compile(
    r"\b(?:morgan stanley|j\.? ?p\.? morgan|goldman sachs|charles schwab|merrill lynch|wells fargo|raymond james"
    r"|julius baer|baillie gifford|franklin templeton|rowe price|fannie mae|freddie mac|sallie mae|dow jones"
    r"|ernst & young|grant thornton|johnson & johnson|procter & gamble|eli lilly|philip morris|lockheed martin"
    r"|john deere|harley.davidson|mercedes.benz|aston martin|alfa romeo|rolls.royce|hewlett.packard|walt disney"
    r"|ralph lauren|tommy hilfiger|calvin klein|michael kors|hugo boss|louis vuitton|christian dior|marc jacobs"
    r"|kate spade|est[eé]e lauder|levi strauss|victoria'?s secret|marks & spencer|ben (?:&|and) jerry'?s|tim hortons"
    r"|trader joe'?s|papa john'?s|jack daniel'?s|herman miller|monte carlo|black.scholes|dodd.frank|sarbanes.oxley)\b",
    re.IGNORECASE,
)
_LONGEST_FAMOUS = 24


def is_an_organisation(name: str) -> bool:
    """Says so of a value that is labelled as a name. Someone may be called Ann Bank, so that takes three words."""
    ending = name[-20:]
    return bool(_ENDS_IN_A_LEGAL_FORM.search(ending) or (name.count(" ") > 1 and _ENDS_AS_A_THING.search(ending)))


def names_a_thing(text: str, start: int, end: int) -> bool:
    """Says whether a name, or the words around it, make it that of a company, a place or a date."""
    name = text[start:end]
    before = text[max(0, start - 12) : start]
    if _CALENDAR.fullmatch(name) and (_BEFORE_A_DATE.search(before) or _AFTER_A_DATE.match(text, end)):
        return True
    if _THING_BEFORE.search(before) or _THING_AFTER.match(text, end):
        return True
    if _BEGINS_AS_A_THING.match(name) or _ENDS_AS_A_THING.search(name):
        return True
    nearby = _FAMOUS.finditer(text, max(0, start - _LONGEST_FAMOUS), end + _LONGEST_FAMOUS)
    return any(famous.start() <= start and end <= famous.end() for famous in nearby)
