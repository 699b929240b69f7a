"""Word lists: ordinary English words from simplemma, and people's names from Faker's locales."""

import functools
import importlib
import pkgutil
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterable
from importlib.metadata import version

from faker.providers import person
from faker.providers.person.en_US import Provider as UnitedStates

from samplers.inference.loading import cached_file

Word = re.Match[str]  # A match of WORD.

_LATIN_GREEK_CYRILLIC = [*range(0x530), *range(0x1E00, 0x1F00)]
CAPITAL = "[" + "".join(chr(code) for code in _LATIN_GREEK_CYRILLIC if chr(code).isupper()) + "]"
HAN = "[\u3400-\u9fff]"
_ALPHABETIC = r"[^\W\d_\u2e80-\U0010ffff]"
_LETTERS = f"[A-Za-z]++|{_ALPHABETIC}"  # The first alternative is a fast path.
WORD = re.compile(rf"(?:{_LETTERS})(?:{_LETTERS}|[\u0300-\u036f])*+(?:(?<=\b[OD])'{_ALPHABETIC}++)?")
# Faker has only formal names, and lacks short forms and names that are words.
_SHORT_FORMS = """will rob bob pat dee ben tom tim sam dan jim joe jo jon ken kim liz meg matt mike nick pete phil ray
    ron russ steve sue ted tess val vic zoe raj jun jen jess josh kat kate lou mel nat abby al andy bec cam chris dave
    deb ed fran greg jeff max mo sal stu tony chuck hank bill jack frank art gus joss gaz baz kev trev jez mick
    bex dre col vik raf gabe nate zach izzy ollie"""
_WORD_NAMES = """rose lily ivy daisy violet poppy holly hazel heather iris jasmine olive willow hope faith grace joy
    destiny harmony melody summer autumn dawn sky skye river brook ruby pearl amber jade crystal penny ginger sage
    robin hunter mason carter cooper parker tanner chase grant drew miles mark cliff clay dale glen heath lance wade
    earl june"""
_OTHER_WORDS = """will rob pat sue max bill jack frank art chuck ray cam dan don guy gene herb may april june carol
    christian colon candy sandy misty randy perry chad drake reed ross tiffany victoria virginia georgia jordan
    austin"""
_ALSO_WORDS = frozenset(f"{_WORD_NAMES} {_OTHER_WORDS}".split())
_FAMILIAR = frozenset(f"{_SHORT_FORMS} {_WORD_NAMES}".split())


@functools.cache
def _ordinary() -> frozenset[str]:
    calendar = {"april", "june", "july", "august", "january", "sunday", "monday", "tuesday", "friday"}
    return _cached_list("simplemma", "words", _read_the_dictionary) | calendar


@functools.cache
def _names(*attributes: str) -> frozenset[str]:
    # Raise the suffix whenever the extraction changes, to invalidate cached files.
    return _cached_list("faker", f"{attributes[0]}-2", lambda: _read_the_locales(attributes))


def _cached_list(package: str, name: str, read: Callable[[], Iterable[str]]) -> frozenset[str]:
    """Return a word list through the disk cache, which is several times faster than reading it from its package."""
    # The file is compressed for its checksum, since a damaged list would mask less, and nothing would show it.
    found = cached_file(f"{package}-{version(package)}-{name}", lambda: zlib.compress("\n".join(read()).encode()))
    try:
        return frozenset(
            zlib.decompress(found if isinstance(found, bytes) else found.read_bytes()).decode().split("\n")
        )
    except zlib.error:
        return frozenset(read())


def _read_the_dictionary() -> list[str]:
    from simplemma.strategies.dictionaries import DefaultDictionaryFactory

    lemmas = DefaultDictionaryFactory(cache_max_size=0).get_dictionary("en")
    return [word for word, lemma in lemmas.items() if word.islower() and lemma.islower()]


def _read_the_locales(attributes: Iterable[str]) -> set[str]:
    names: set[str] = set()
    for locale in pkgutil.iter_modules(person.__path__):
        provider = importlib.import_module(f"{person.__name__}.{locale.name}").Provider
        for attribute in attributes:
            listed = getattr(provider, attribute, ())
            if not isinstance(listed, property):
                names.update(name.lower() for name in listed)
    # Add unaccented spellings, as people type them, except those that are also words, as "iban" (from Ibán) is.
    unaccented = (re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", name)) for name in names)
    return names | {name for name in unaccented if name.isascii() and name not in _ordinary()} - {"iban"}


@functools.cache
def plain_words() -> frozenset[str]:
    """Return the ordinary words that are nobody's given name: most of any text, which name detection can skip."""
    return _ordinary() - _FAMILIAR - _names("first_names", "first_romanized_names")


def is_ordinary(word: str) -> bool:
    word = word.lower()
    return word in _ordinary() or (word.endswith(("less", "able", "free")) and word[:-4] in _ordinary())


def is_given_name(word: str) -> bool:
    return word.lower() in _FAMILIAR or word.lower() in _names("first_names", "first_romanized_names")


def is_family_name(word: str) -> bool:
    return word.lower() in _names("last_names", "last_romanized_names")


def is_listed_name(word: str) -> bool:
    return is_given_name(word) or is_family_name(word)


def is_popular_given_name(word: str) -> bool:
    return word.title() in UnitedStates.first_names or word.lower() in _FAMILIAR


def is_chiefly_a_name(word: str) -> bool:
    """Return whether a word is a common given name, and seldom anything else, even if the dictionary has it."""
    return len(word) > 2 and is_popular_given_name(word) and word not in _ALSO_WORDS


def may_identify(word: str) -> bool:
    """Return whether a lower-case word is a name, a rare word or a number longer than a year or a page number."""
    if word.isdigit():
        return len(word) > 4
    return len(word) > 2 and word not in plain_words()


def load() -> None:
    """Load every list now, which blocks for about a second, so that the first session does not wait."""
    plain_words()
    is_family_name("")
