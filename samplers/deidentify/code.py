"""Detection in paths and encoded strings, and the signs that a value is source code and not data."""

import base64
import binascii
import re
from collections.abc import Iterator
from itertools import pairwise

from ingest.providers.blobs import looks_like_base64
from samplers.deidentify.prefilter import Prefilter
from samplers.deidentify.spans import EntitySpan, matches
from samplers.deidentify.words import is_family_name, is_given_name, is_listed_name, is_ordinary

# In C:\Users\tom, decoding has taken `\t` for a tab.
_HOME_FOLDER = re.compile(
    r"(?:(?<![\w.])(?:(?:/mnt)?(?:/[a-z])?/Users|(?:/var|/usr|/export)?/home|[A-Za-z]:\\{1,4}Users)"
    r"(?:[/\\]{1,4}|(?=[\t\r\n]\w))|(?<![\w~])~(?=[a-z][\w.-]{1,30}/))"
    r"(?P<value>[\t\r\n]?\w[\w.'-]{0,40}+(?: [\w.'-]{1,30}+(?=[/\\]))?)"
)
_FLATTENED_HOME = re.compile(r"(?<![\w-])-(?:Users|home)-(?P<value>\w{2,40})-")  # A folder named after a path.
_SERVICE_ACCOUNTS = {"ubuntu", "ec2-user", "vscode", "jovyan", "appuser", "linuxbrew", "circleci", "jenkins", "dev"}
_SHELL_PROMPT = re.compile(r"(?<![\w.-])(?P<value>[a-z][\w.-]{1,31})@[\w-]{1,63}(?::~| ~)")
_DOCUMENT = re.compile(
    r"(?<![\w.-])(?P<value>[\w.-]{3,120}?)\.(?:pdf|docx?|odt|rtf|txt|xlsx?|csv|pptx?|jpe?g|png|heic|zip|eml|vcf|mp[34])\b",
    re.IGNORECASE,
)
_PART_OF_A_FILE_NAME = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])")
_BASE64 = re.compile(r"(?<![\w+/-])[\w+/-]{16,}+={0,6}", re.ASCII)
_HEX = re.compile(r"(?<![\w])(?:0x)?(?P<value>[0-9A-Fa-f]{2}(?: ?[0-9A-Fa-f]{2}){7,}+)(?!\w)")
_PATTERNS = Prefilter(_HOME_FOLDER, _FLATTENED_HOME, _SHELL_PROMPT, _DOCUMENT, _BASE64, _HEX)
_LONGEST_HASH = 200  # Characters of hex.
_SHORTEST_BINARY = 60  # Characters: a line of PEM or MIME. Shorter random strings are ids.

_ROOTS = "process|import|os|self|this|config|cfg|settings|env|secrets|var|req|request|args|options|props|form|user|data"
_SOURCE_CODE = re.compile(
    r"(?:str(?:ing)?|String|bytes|SecretStr|None|null|undefined)(?:[,;)]|$)"  # A type.
    rf"""|(?:{_ROOTS})\.[A-Za-z_.]+(?:[\[(,;)]|$)|[a-z_.]+(?:\(|\[["'])"""  # An attribute, a call or an item.
    r"""|\$\{[A-Z_]+|\$[A-Z]+_[A-Z_]+$|[a-z-]+=["']"""  # A shell's variable, or a tag's attribute.
)


def is_source_code(value: str) -> bool:
    """Return whether what follows a label such as `password` only names a secret: a type, a call or a variable."""
    return _SOURCE_CODE.match(value) is not None


def find_in_code(text: str) -> Iterator[EntitySpan]:
    """Yield the logins in home folders and prompts, the names in documents' file names, and encoded data."""
    for pattern in _PATTERNS.candidates(text):
        for found in matches(pattern, text, "ENCODED"):
            value = text[found.start : found.end]
            if pattern is _DOCUMENT:
                yield from _names_in_file_name(text, found)
            elif pattern in (_HOME_FOLDER, _FLATTENED_HOME, _SHELL_PROMPT):
                if value not in _SERVICE_ACCOUNTS and (is_listed_name(value) or not is_ordinary(value)):
                    yield found._replace(type="USERNAME")
            elif _is_encoded(value):
                yield found._replace(propagation="whole_value")


def _names_in_file_name(text: str, stem: EntitySpan) -> Iterator[EntitySpan]:
    """Yield each given name that is next to a family name, in either order, with that name."""
    parts = list(_PART_OF_A_FILE_NAME.finditer(text, stem.start, stem.end))
    for pair in pairwise(parts):
        for given, family in (pair[0][0], pair[1][0]), (pair[1][0], pair[0][0]):
            is_surname = is_family_name(family) or (len(family) > 4 and not is_ordinary(family))
            is_plain = is_ordinary(given) and is_ordinary(family) and not (given.istitle() and family.istitle())
            if len(given) > 2 and is_given_name(given) and is_surname and not is_plain:
                yield from (EntitySpan(*part.span(), "NAME") for part in pair)


def _is_encoded(value: str) -> bool:
    """Return whether a string is long base64 or hex, or decodes to text from hex, base32 or base64."""
    if len(value) >= _SHORTEST_BINARY and looks_like_base64(value):
        return True
    if len(value) > _LONGEST_HASH and _HEX.fullmatch(value) and re.search("[A-Fa-f]", value):
        return True
    head = value.replace(" ", "").rstrip("=")[:64]
    head = head[: len(head) // 8 * 8]
    # The last character may be cut, and UTF-16 has a zero byte after each.
    for decode in bytes.fromhex, base64.b32decode, base64.urlsafe_b64decode:
        try:
            decoded = decode(head).removeprefix(b"\xff\xfe").replace(b"\0", b"").decode(errors="replace")[:-1]
        except (ValueError, binascii.Error):
            continue
        is_text = "\ufffd" not in decoded and re.sub(r"\s", "", decoded).isprintable()
        if is_text and not value.isdigit() and re.search(r"[^\W\d_]{3}|\d{4}", decoded):
            return True
    return False
