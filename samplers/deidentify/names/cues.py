"""Word lists and context patterns that mark a word as a person's name, or rule it out."""

import re

from samplers.deidentify.labels import type_of_label
from samplers.deidentify.prefilter import Prefilter
from samplers.deidentify.words import Word, is_listed_name, is_ordinary

# Parts of a name

_PARTICLES = "van von de der den del della da di dos la le bin binti ibn abu al el ten ter mc lil"
PARTICLES = frozenset(_PARTICLES.split())
PARTICLE = f"(?:{_PARTICLES.replace(' ', '|')})[ -]"
# Common surnames that are also particles or dictionary words.
SHORT_SURNAMES = frozenset(
    ["le", "vo", "ng", "li", "wu", "xu", "yu", "ho", "lu", "hu", "ko", "lim", "min", "tan", "lam"]
)
_TITLES = "mr mrs ms miss mx dr prof"
TITLE = rf"(?i:(?:{_TITLES.replace(' ', '|')}|sir|rev)\b\.? )"

# Words that are not names

_GRAMMAR = "i a an and the is not no yes so to in on at of or it my me he we you be do go ok hi as if us for can add"
STOP_WORDS = frozenset(f"{_TITLES} sir madam doña señor señora herr frau {_GRAMMAR}".split())
_CHAT_WORDS = """his her im ive youve youre shes hes theyre thats dont cant wont didnt isnt pls plz thx btw idk asap
    tho ur just here there sure sorry fine good done back still new well only very any all else one long young happy
    ready late early home true free right left lost first last other more mine hiya heya tonite xmas tryna
    congrats appt acct bc nada sim tues weds thurs"""
_CHAT_STOP_WORDS = STOP_WORDS | set(_CHAT_WORDS.split())
_CHAT_SLANG = re.compile(
    r"lo+l|lmf?ao+|omg|smh|bru?[ao]?h?|a?(?:h+[ae]+){2,9}h*|alot|lotta|kinda|sorta|yall|aka|ftw|(?:w|c|sh)oulda"
    r"|hmm|ugh|nope|yep|yup|wow|yikes|oops|eek"
    r"|(?:has|have|had|was|were|are|does|[wc]ould|should|ai)nt|(?:else|what|there|here|where|who|let)s|\w*(\w)\1\1\w*",
    re.I,
)
# Given names and family names that are more often verbs or months when in lower case.
_AMBIGUOUS_GIVEN_NAMES = "will may hope mark bill grant chase sue rob pat drew max art april june"
AMBIGUOUS_GIVEN_NAMES = frozenset(_AMBIGUOUS_GIVEN_NAMES.split())
AMBIGUOUS_FAMILY_NAMES = frozenset(["said", "hung", "will", "may", "rang", "came", "went", "sent"])
_WAYS_TO_PAY = {"visa", "mastercard", "paypal", "amex", "maestro", "unionpay", "alipay", "klarna", "zelle", "venmo"}
_TECHNOLOGIES = {"wi", "fi", "wifi", "bluetooth", "ethernet", "android", "google", "wechat", "whatsapp"}
_ASSISTANTS = {"claude", "gemini", "llama", "mistral"}
_BRANDS = _WAYS_TO_PAY | _TECHNOLOGIES | _ASSISTANTS
_CAMEL_CASE = re.compile("[A-Z][a-z]{2,}[A-Z]|[a-z]+[A-Z][a-z]+[A-Z]")
_AFTER_A_LETTER = re.compile(r"(?<=\b[A-Z]-)")

# Context before a name

_ROLES = (
    "mum|mom|mother|dad|father|wife|husband|partner|son|daughter|brother|sister|uncle|aunt|auntie|cousin|nephew|niece"
    r"|grand\w+|step(?:son|daughter|dad|mum|mom|\w+ther)|nan|gran|friend|mate|(?:boy|girl)friend|bf|gf|fianc[eé]e?|ex"
    "|kid|child|baby|twins?|(?:room|flat|house)mate"
    "|neighbou?r|landlord|landlady|tenant|colleague|coworker|boss|manager|assistant|carer|agent|rep|driver|courier"
    "|technician|engineer|doctor|nurse|teacher|guest|passenger|recipient|holder|contact|law|guy|lady|woman|man"
)
_ROLE = re.compile(_ROLES)
_TITLE_BEFORE = re.compile(r"(?<!\d )\b(?:mrs?|ms|dr) $", re.IGNORECASE)
# After an announcement, such as "my name is" or a title, even a word on no name list is taken for a name.
_ANNOUNCEMENT = Prefilter(
    re.compile(
        r"(?:\b(?:my|her|his|first|last|full|maiden|given|family|middle|legal|customer|passenger)(?:'s)? ?name"
        r"(?: is| was|'s|:)|\b(?:first|last|full) name\?|\b(?:first|last|family|given|sur) ?names?(?= (?-i:[A-Z]{3}))"
        rf"|\bsurname(?: is|:)|\b(?:{_TITLES.replace(' ', '|')})\.?|\bunder the name(?: of)?)[\s*\"']{{1,4}}",
        re.IGNORECASE,
    )
)
I_AM = re.compile(r"\b(?:i'?m|i am) $", re.IGNORECASE)
NAME_IS = re.compile(r"\bname(?:'s| is|:|d) $")
_SURNAME_IS = re.compile(r"\b(?:my|her|his) (?:maiden |last |family |sur)name is $")
_SURNAME_OR_INITIALS = re.compile(r"\b(?:surname|name(?: is)?(?: [a-z]){2,3}) $")
# After an introduction, such as "this is" or "my daughter", a word is taken for a name only if it is a plausible name.
_INTRODUCTION = re.compile(
    rf"\b(?:(?:{_ROLES})(?:'?s name)?(?: is)?|(?:sur)?names?(?:'s| is| was)?|called|named|calls? me|i go by"
    r"|spelt|spelled|signed(?: by)?|i'?m|i am|this is|it's|attn|care of|c/o|cc|dear|hi|hello|hey|welcome"
    r"|thanks(?: to)?|thank you|thx|cheers|regards|sincerely|love from|told|tell|ask(?:ed| for)?"
    r"|(?:^|(?:hi|hey|hello|yes|yeah|yo|btw),? )its|(?:sp\w+|talk\w*|chat\w*|booked) (?:to|with))[,:]?[\s*\"'(]{1,4}$",
    re.IGNORECASE,
)
# The introductions that outweigh the signs of a company or a date, as in "I'm Grant Thornton".
_STRONG_INTRODUCTION = re.compile(
    r"\b(?:names?(?: is|'s|:)|mrs?\.?|ms\.?|miss|dr\.?|i'?m|i am|this is|passenger:?|patient:?|regards,|thanks,)\s+$",
    re.IGNORECASE,
)
# The weakest cue: a word that takes a person as its object, and many things too.
PREPOSITION = re.compile(r"\b(?:with|by|to|for|from|and|or|not|under|put|add|remove) $")
ASKS_NAME = re.compile(r"\b(?:your|first|last|full|passenger'?s?) names?\b", re.IGNORECASE)
_AFTER_A_WORD = re.compile(r"[a-z],? $")

# Context after a name

# What only a person does.
PERSONAL_ACTION = re.compile(
    r" (?:here\b|speaking|is my \w+|(?:said|says|told|asked|approved|promised|sent|called|ordered|booked|paid|signed"
    r"|wants|helped|thinks|mentioned|emailed|confirmed|passed away)\b"
    r"|from (?:your|the|support|sales|accounts|billing)|at your|needs)"
)
# What follows the subject of a sentence: a possessive, a verb or a pause.
PREDICATE = re.compile(
    r" ?' ?s\b| (?:is|was|has|had|did|can|could|would|will|and|said|told|[a-z]{2,}(?:ed|s))\b| ?[,?!]"
)
# What shows that a name in lower case has ended.
END_OF_NAME = re.compile(
    r"$|[,.!?)]|'s\b| (?:and|btw|from|here|again|by|who|she|he|but|i|on|at|in|is|was|has|had|took|got|\w+ed\b|\d"
    r"|not|earlier|yesterday|today|last|about|back|uses|needs|wants|said|says|are|will|would|can)"
)
# What shows "will" or "may" to be a modal verb.
AFTER_A_MODAL = re.compile(r" (?:not|i|he|she|needs?|proceed|exceed|back|about|by|on|at|in)\b")
END_OF_CLAUSE = re.compile(r"$|[,.!?]")
# Words that can follow "my last name is" or a given name, and are no surname.
_NOT_A_SURNAME = re.compile(
    r"\w+(?:ed|ing|ly|elt)|wrong|(?:in)?correct|different|now|also|too|that|this|what|cut|blank|short|like|same|under"
    r"|has|was|needs|should|please|change|field|but|empty|null|thanks|again|though"
)

# Codes, dates, places and companies

REST_OF_A_CODE = re.compile(r"(?<=[A-Z]{2})\d[A-Z\d]")
AMONG_BOOKING_CODES = re.compile(r"(?<=\b[A-Z]{6}), (?=[A-Z]{0,5}\d)[A-Z\d]{6}\b")
# Before a state or an airport code, Charlotte is a city. Codes that are also degrees, such as MD and PA, are left out.
_STATES = (
    "A[BKLRZ]|BC|C[AOT]|D[CE]|FL|GA|HI|I[ALN]|K[SY]|LA|M[BEINOT]|N[BCDEHJMSVY]|O[HKNR]|QC|RI|S[CDK]|T[NX]|U[KST]|V[AT]"
    "|W[AIVY]"
)
_TITLES_OF_PEOPLE = "C[A-Z]O|[AES]VP|VIP|CPA|MBA|PHD|DDS|MRS|ADT|CHD|INF"
BEFORE_A_STATE = re.compile(rf", ?(?:{_STATES})\b| \((?!{_TITLES_OF_PEOPLE})[A-Z]{{3}}\)")
_MONTHS = r"Jan(?:uary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|Aug(?:ust)?|Sept?|November|December|JANUARY|APRIL|AUGUST"
_WEEKDAYS = r"(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|Mon|Tues?|Thu|Fri|Sun"
_CALENDAR = re.compile(rf"(?:{_WEEKDAYS})(?: (?:{_MONTHS}))?|{_MONTHS}")
_BEFORE_A_DATE = re.compile(r"(?:\d[ /-]|\b(?:in|since|until|last|next|every|early|late|mid|during|into)[ -])$", re.I)
_BEFORE_A_DAY = re.compile(r"\bon $", re.I)
_AFTER_A_DATE = re.compile(r"[ /-] ?\d|,? [A-Z][a-z]{2,8} \d")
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
# Words that make a company of a value whose label, such as `payee`, allows either a person or a company.
_OF_A_COMPANY = re.compile(
    rf"\b(?:{_LEGAL_FORMS}|limited|sa|nv|co|group|bank|holdings|services|team|trust|fund|partners|insurance|hospital"
    r"|clinic|university|school|department|support|sons|bakery|dental|trading|exporters|imports|logistics)\b",
    re.IGNORECASE,
)
# Names that far more often mean a company, a brand or a method than a customer.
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


def follows(pattern: re.Pattern[str], word: Word) -> bool:
    """Return whether a pattern that ends in `$` matches within the 32 characters before a word."""
    return pattern.search(word.string, max(0, word.start() - 32), word.start()) is not None


def precedes(pattern: re.Pattern[str], word: Word) -> bool:
    """Return whether a pattern matches right after a word."""
    return pattern.match(word.string, word.end()) is not None


def announced_offsets(text: str) -> set[int]:
    """Return the offsets that follow an announcement of a name, such as "my name is" or a title."""
    return {cue.end() for cue in _ANNOUNCEMENT.finditer(text)}


def is_introduced(word: Word) -> bool:
    """Return whether a word follows a phrase that a name often follows, such as "my daughter" or "ask"."""
    return follows(_INTRODUCTION, word)


def follows_a_title(word: Word) -> bool:
    return follows(_TITLE_BEFORE, word)


def is_given_as_a_surname(word: Word) -> bool:
    """Return whether a word follows "my last name is" or initials, and is not a remark such as "misspelt"."""
    is_plausible = is_listed_name(word[0]) or not is_ordinary(word[0])
    is_expected = follows(_SURNAME_IS, word) or (is_plausible and follows(_SURNAME_OR_INITIALS, word))
    return is_expected and may_be_a_surname(word[0])


def may_be_a_surname(word: str) -> bool:
    return not is_chat_word(word) and not _NOT_A_SURNAME.fullmatch(word)


def is_mid_sentence(word: Word) -> bool:
    return follows(_AFTER_A_WORD, word)


def is_chat_word(word: str) -> bool:
    """Return whether a word is slang or a lower-case stop word, which a name list or the model may take for a name."""
    return word in _CHAT_STOP_WORDS or bool(_CHAT_SLANG.fullmatch(word))


def is_role(word: str) -> bool:
    """Return whether a lower-case word is a relation or a job that a name may follow, such as "son" or "driver"."""
    return bool(_ROLE.fullmatch(word))


def is_label(word: str) -> bool:
    """Return whether a word is a field label, such as "phone". In title case, "Iban" and "Nino" are names instead."""
    kind = type_of_label(word)
    return kind is not None and (not is_listed_name(word) or (not word.istitle() and kind in ("ID", "BANK")))


def is_brand(word: str) -> bool:
    return word.lower() in _BRANDS or bool(_CAMEL_CASE.match(word) and not word.startswith("Mac"))


def is_in_a_compound(word: Word) -> bool:
    """Return whether a word is a dictionary word after a letter and a hyphen, as in "T-Shirt"."""
    return bool(_AFTER_A_LETTER.match(word.string, word.start())) and is_ordinary(word[0])


def may_be_a_company(name: str) -> bool:
    return bool(_OF_A_COMPANY.search(name))


def has_a_legal_form(name: str) -> bool:
    return bool(_ENDS_IN_A_LEGAL_FORM.search(name[-20:]))


def names_a_thing(text: str, start: int, end: int) -> bool:
    """Return whether the name at `text[start:end]` is, by its wording or context, a company, a place or a date."""
    name = text[start:end]
    before = text[max(0, start - 16) : start]
    if _STRONG_INTRODUCTION.search(before):
        return False
    if is_in_a_date(text, start, end):
        return True
    if _THING_BEFORE.search(before) or _THING_AFTER.match(text, end) or has_a_legal_form(name):
        return True
    return _is_famous(text, start, end)


def is_in_a_date(text: str, start: int, end: int) -> bool:
    """Return whether `text[start:end]`, such as May or April, is used as a month or a weekday."""
    name = text[start:end]
    before = text[max(0, start - 16) : start]
    if not _CALENDAR.fullmatch(name) or _STRONG_INTRODUCTION.search(before):
        return False
    is_a_day = name.endswith("day") and _BEFORE_A_DAY.search(before)
    return bool(is_a_day or _BEFORE_A_DATE.search(before) or _AFTER_A_DATE.match(text, end))


def _is_famous(text: str, start: int, end: int) -> bool:
    """Return whether a name is part of a well-known company's, and nobody introduces themselves by it."""
    for famous in _FAMOUS.finditer(text, max(0, start - _LONGEST_FAMOUS), end + _LONGEST_FAMOUS):
        if famous.start() <= start and end <= famous.end():
            return not _STRONG_INTRODUCTION.search(text, max(0, famous.start() - 16), famous.start())
    return False
