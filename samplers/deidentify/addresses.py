"""Detection of street addresses in Latin script: a street, then the unit, places and postcode that follow it."""

import re
from collections.abc import Iterator

from faker.providers.address.en_US import Provider as UnitedStates

from samplers.deidentify.labels import ROLE, type_of_label
from samplers.deidentify.prefilter import Prefilter
from samplers.deidentify.spans import EntitySpan, matches
from samplers.deidentify.words import CAPITAL

_WORD = rf"{CAPITAL}[^\W\d_]{{0,30}}(?:['.-][^\W\d_]{{1,20}}){{0,2}}\.?"
_LINK = (
    r"(?:de|dei|degli|del|della|delle|des|y|yr|du|di|da|do|dos|das|la|las|le|los|el|van|von|der|den|of|the|al|[dl]')"
)
_WORDS = rf"(?:{_LINK} ?){{0,2}}{_WORD}(?: (?:{_LINK} ?){{0,2}}{_WORD}){{0,4}}"
_NUMBER = r"\d{1,6}[A-Za-z]?(?:[/-]\d{1,4}){0,2}(?:-?(?:bis|I{1,3})\b)?(?![\w:%])(?![.,]\d)"
_START = r"(?<![\w$#:/.-])"
_COMMON_KINDS = (
    "street|st|str|road|rd|avenue|ave|av|boulevard|blvd|lane|ln|drive|dr|court|ct|place|pl|terrace|highway|hwy|parkway|pkwy"
    "|crescent|broadway|way|circle|square|sq|close"
)
_BRITISH_KINDS = "Cottages Gardens Grove Mews Parade Quay Row Walk Wharf Rise Green Hill Cross Marg Nagar"
_OTHER_KINDS = "Trl Ter Terr Cir Cres Bend Xing Aly Plz Tpke Expy Fwy Hts"
_TITLED_KINDS = {
    *UnitedStates.street_suffixes,
    *_COMMON_KINDS.title().split("|"),
    *f"{_BRITISH_KINDS} {_OTHER_KINDS}".split(),
}
_KINDS = "|".join(sorted({*_TITLED_KINDS, *map(str.upper, _TITLED_KINDS)}, key=lambda kind: (-len(kind), kind)))
_DIRECTION = r"(?: (?:[NS][EW]?|[EW]|North|South|East|West)\b)?"
_KIND_FIRST = (
    r"rue|avenue|av\.|avda\.|avenida|boulevard|bd\.?|chemin|quai|cours|impasse|all[ée]e|via|viale|corso|piazza|largo|vicolo|strada"
    r"|calle|c/|paseo|plaza|camino|carrer|carretera|ctra\.|rua|praça|travessa|estrada|ul\.|ulica|al\.|jalan|jl\.|οδός|λεωφόρος|ул\."
    r"|str\.|jr\.|heol|ffordd"
)
_KIND_GLUED = (
    "stra(?:ss|ß)e|str\\.|gasse|weg|platz|allee|damm|ring|laan|straat|plein|gracht|dreef|vej|vejen|gade|stræde|vænget|gatan|vägen|väg"
    "|veien|vegen|gata|gate|katu|tie|kuja|polku|vegur|braut|straeti|mnt|iela|gatvė|ulice"
)
_UNIT_NUMBER = r"[A-Za-z]?-?\d{1,5}(?:[/-]\d{1,4}|[A-Za-z])?\b"
_UNIT = rf"(?:(?i:apt|apartment|suite|ste|unit|flat|floor|room|rm|building|bldg)\b\.? ?#?|# ?){_UNIT_NUMBER}"
# Units that count only straight after a street. The last are floor and door, as in Spain, Portugal and Denmark.
_FURTHER_UNIT = (
    rf"(?:{_UNIT}|(?i:unit|apt|flat) [A-Hb-h]\b|\d\d?(?:st|nd|rd|th) (?i:floor)"
    rf"|(?i:lot|level|trlr|apto|dpto|piso|bl|sc|ap)\b\.? ?{_UNIT_NUMBER}"
    r"|\d\d?[º°](?: ?(?:\dª|[A-D]\b|(?i:esq|dto|izq|dcha)\w{0,6}))?|\d\. ?(?:tv|th|mf)\b)"
)
_HOUSE = rf"(?:{_WORD} ){{1,3}}(?i:House|Cottage|Lodge|Farm|Barn|Forge|Mill|Mansions|Rectory|Vicarage)"
_BRITISH_POSTCODE = r"[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2}\b"
_LEAD = rf"(?:{_NUMBER},? ){{0,2}}"

_STREET = re.compile(
    _START
    + "(?:"
    + "|".join(
        [
            rf"(?:{_UNIT},? )?{_HOUSE}, (?:{_NUMBER} )?{_WORDS} (?:{_KINDS})\b",
            rf"(?:{_UNIT},? )?{_NUMBER},? {_LEAD}(?:(?:{_WORD}|\d{{1,3}}(?:st|nd|rd"
            rf"|th)) ){{0,4}}(?:(?<=[^\d,] )(?:{_KINDS})"
            rf"|(?<=[^\d,] )(?i:{_COMMON_KINDS})|Broadway)\b{_DIRECTION}(?: {_NUMBER})?",
            rf"{_LEAD}(?i:{_KIND_FIRST}) {_WORDS},? (?:n[ro]\.? )?{_NUMBER}",
            rf"{_NUMBER},? {_LEAD}(?:(?:North|South|East|West) )?(?i:{_KIND_FIRST}) {_WORDS}",
            rf"{_LEAD}(?:{_WORD} ){{0,2}}{CAPITAL}[\w-]{{2,30}}(?: ?(?i:{_KIND_GLUED})(?<![Rr]ing)| (?:u\.|utca|út"
            rf"|tér)) {_NUMBER}\.?",
            rf"{_LEAD}{_WORDS} (?i:{_COMMON_KINDS})\.? {_NUMBER}",
            rf"{_NUMBER},? {_LEAD}(?i:rue|calle|rua|avenida)(?: [^\W\d]{{1,20}}){{1,3}}(?: {_WORD})?",
            rf"(?:the )?corner of {_LEAD}{_WORDS}(?: {_NUMBER}\.?)?(?: {_WORD})? and {_WORDS}",
            # Any words and numbers count, where a unit, or a town with its postcode, follows.
            rf"(?:{_NUMBER} {_LEAD}{_WORDS}(?: {_NUMBER})?|{_WORDS} {_NUMBER})(?=[,\s>]{{1,4}}(?:(?!#){_UNIT}"
            rf"|{_WORDS}(?:, [A-Z]{{2}},? \d{{5}}|,? {_BRITISH_POSTCODE})))",
            rf"{_WORDS} {_NUMBER}(?=(?:, |\n)(?!19\d\d |20\d\d )\d{{4,5}} {_WORD}(?:[,\n]|$))",
            rf"(?!19\d\d|20\d\d){_NUMBER} {_WORDS} {_NUMBER}(?<!19\d\d)(?<!20\d\d)(?=,|\.?\s*$|\n)",
            rf"{_NUMBER} (?:Route|Highway|County Road) \d{{1,4}}{_DIRECTION}",
            r"(?:(?:Lot|Blk|Block|House|Villa|VILLA) \d{1,4}[A-Z]?,? ){1,2}"
            rf"(?:(?i:road|street|block) [A-Z\d]{{1,4}}\b|{_WORDS}(?: {_NUMBER})?|(?=\d))",
            r"\d{1,5} [NSEW] \d{2,5} [NSEW]\b",
            r"(?:Route|RR) \d{1,3},? Box \d{1,5}",
            r"(?i:(?:p\.? ?o\.? box|postbox|postfach) \d{1,6})",
            r"(?i:(?:(?:psc|unit) \d{1,5},? box \d{1,5}|(?:uss|usns|usnv|uscgc) \w{1,20})[,\s]{1,3}[adf]po a[aep]"
            r" \d{5})",
            r"(?i:apt|apartment|suite)\b\.? ?#?\d{1,5}[A-Za-z]?\b",
        ]
    )
    + ")"
)
_LOWER_CASE = re.compile(
    rf"{_START}(?:{_UNIT},? )?\d{{1,6}}[a-z]? "
    r"(?:(?!(?:the|a|an|of|to|in|on|at|for|and|or|per|is|my|more|hours?|minutes?|mins?|miles?|days?)\b)"
    r"(?:[a-z]{1,20}|\d{1,3}(?:st|nd|rd|th)) ){1,3}(?:street|st|road|rd|avenue|ave|boulevard|blvd|lane|ln|drive"
    r"|dr(?! [a-z])|terrace|crescent|grove|mews|gardens)\b"
    # Everyday words count only with one word before them, after "at", "to" or a flat's number.
    r"|(?:(?<=\bat )|(?<=\bto )|(?<=\d, ))\d{1,3} (?!star\b|km\b|mile)[a-z]{4,20} (?:close|court|place|way|row)\b"
)
# After words that announce an address, any capitalised words with a house number count as an address.
_ANNOUNCED = re.compile(
    r"(?i:\baddress(?: is| was| to|:|(?= \d))"
    r"|\b(?:live[sd]?|living|located|resides?|residing|resident|domiciled|staying"
    r"|is) (?:at|on)|\b(?:ship|send"
    r"|sent|deliver|mail)"
    r"(?:ed|ped)?(?: \w{1,10}){0,3} to|\bmoved to)[\s:]{1,4}"
    rf"(?P<value>{_NUMBER},? {_LEAD}{_WORDS}(?: {_NUMBER})?|{_WORDS} {_NUMBER})"
)
_STREETS = Prefilter(_STREET, _LOWER_CASE, _ANNOUNCED)
_NOT_A_STREET = re.compile(
    r"\b(?:[AP]M|[ECMP][SD]?T|UTC|GMT|USD|EUR|Gate|Terminal|Order|Flight|Item|Page|Step|Version|Level|GB|TB|January|February|March"
    r"|April|May|June|July|August|September|October|November|December|Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec)\b"
)
_IS_STREET = re.compile(rf"\b(?i:{_COMMON_KINDS})\b")
_POSTCODE = r"\d{4,6}(?:-\d{3,4})?\b|[A-Z]\w{1,3} ?\d[A-Z]\w\b"
_NEXT_PART = re.compile(
    rf"(?:\.(?! {CAPITAL}[a-z]{{0,9}} [a-z]))?"
    rf"(?:[, ]{{0,2}}\n[\s>,]{{0,6}}|, ?| (?={_FURTHER_UNIT}|{_POSTCODE}|{CAPITAL}))"
    rf"(?:(?P<unit>{_FURTHER_UNIT})|(?P<postcode>{_POSTCODE})(?!-?\d| \d(?!\d\d[ .-]\d{{3}}|\d{{9}}))"
    rf"|(?P<place>{_WORDS}(?: \({_WORDS}\))?)(?=\s?[\n,.?!;)]|\s*$| \w{{0,2}}\d| [a-z]))"
)
_STARTS_A_SENTENCE = re.compile(
    r"(?:I|My|We|He|She|They|Please|Thanks?|The|It|And|If|Could|Can|Would|Is|Do|Let|Also|Yes|No)\b"
)
_GOES_ON_AS_A_LINE = re.compile(r" [a-z]{3}|[^\n]{0,20}:")
_MAX_PARTS = 7


def find_addresses(text: str) -> Iterator[EntitySpan]:
    streets = [found for pattern in _STREETS.candidates(text) for found in matches(pattern, text, "ADDRESS")]
    for start, end, *_ in streets:
        street = text[start:end]
        if _NOT_A_STREET.search(street) and not _IS_STREET.search(street):
            continue
        yield EntitySpan(start, start + len(street.rstrip(".")), "ADDRESS")
        yield from _further_parts(text, end)


def _further_parts(text: str, end: int) -> Iterator[EntitySpan]:
    """Yield the unit, the places and the postcode that follow the street which ends at `end`.

    Each is a span of its own, so that it gets the same placeholder as the same field in a tool's JSON.
    """
    has_postcode = False
    for _ in range(_MAX_PARTS):
        part = _NEXT_PART.match(text, end)
        if not part or not part.lastgroup:
            return
        kind = part.lastgroup
        if _STARTS_A_SENTENCE.match(part[kind]):
            return
        value = part[kind].rstrip(".")
        if kind == "place":
            begins_a_line_of_its_own = "\n" in part[0] and _GOES_ON_AS_A_LINE.match(text, part.end())
            if (
                begins_a_line_of_its_own
                or (has_postcode and "\n\n" in part[0])
                or type_of_label(value) not in (None, ROLE)
            ):
                return
            if part[0].startswith(". ") and not _IS_STREET.search(text[max(0, end - 5) : end]):
                return  # The full stop ends a sentence, and not an abbreviation such as "St."
            before_full_stop, _, _ = value.partition(". ")
            if len(before_full_stop) > 3 or (len(before_full_stop) == 2 and before_full_stop.isupper()):
                value = before_full_stop
        has_postcode |= kind == "postcode"
        start = part.start(kind)
        end = start + len(value)
        yield EntitySpan(
            start,
            end,
            type="POSTCODE" if kind == "postcode" else "ADDRESS",
            propagation="whole_value" if kind == "place" else "anywhere",
        )
