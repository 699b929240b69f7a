"""A prefilter that finds, in one pass over a text, which of several regexes may match it.

Python's `re` tries a pattern at every offset, and most patterns match nowhere. An RE2 set scans once for all of them,
but has no lookaround, so it gets a relaxed form of each pattern that matches wherever the original does.

Relaxing needs the private `re._parser` and `re._compiler`, which no other module uses. On a Python newer than
`_NEWEST_TESTED_PYTHON` they are not touched and every pattern is run, which is slower and finds the same.
"""

import functools
import re
import sys
from typing import Any

import re2

_NEWEST_TESTED_PYTHON = (3, 15)  # Raise it once tests/samplers/test_prefilter.py passes with the higher value.
_IS_ENABLED = sys.version_info[:2] <= _NEWEST_TESTED_PYTHON
if _IS_ENABLED:
    from re import _compiler, _parser  # type: ignore[attr-defined]

_ASCII = "".join(map(chr, range(128)))
# Replaces every non-ASCII character, and is accepted wherever one might be.
_WILDCARD = "?"
_WITH_FOREIGN_CASES = "iksIKS"  # Ignoring case, also matched by İ, ı, the Kelvin sign and the long s.
_MOST_COUNTED = 2  # Counting further would multiply RE2's states.

Node = tuple[Any, Any]  # An operator of a parsed pattern, and its argument.


class Prefilter:
    def __init__(self, *patterns: re.Pattern[str]) -> None:
        self._patterns = patterns
        self._relaxed = re2.Set.SearchSet()
        for pattern in patterns:
            self._relaxed.Add(_relaxed_form(pattern))
        self._relaxed.Add(r"\A")  # Always matches, to tell an RE2 failure from no match.
        self._relaxed.Compile()

    def candidates(self, text: str) -> list[re.Pattern[str]]:
        """Return, in their order, the patterns that may match a text. There are no false negatives."""
        numbers = self._relaxed.Match(text.encode("ascii", errors="replace"))
        if not numbers:
            return list(self._patterns)
        return [self._patterns[number] for number in sorted(numbers)[:-1]]

    def finditer(self, text: str) -> list[re.Match[str]]:
        """Return the matches of each pattern in turn."""
        return [match for pattern in self.candidates(text) for match in pattern.finditer(text)]


def _relaxed_form(pattern: re.Pattern[str]) -> str:
    if not _IS_ENABLED:
        return ""  # Matches every text.
    return _relax(_parser.parse(pattern.pattern, pattern.flags), pattern.flags, is_last=True)


def _relax(nodes: Any, flags: int, is_last: bool) -> str:
    """Return RE2 syntax that matches wherever the parsed `nodes` do. `is_last` says that they end the pattern."""
    last = len(nodes) - 1
    return "".join(_relax_node(node, flags, is_last and place == last) for place, node in enumerate(nodes))


def _relax_node(node: Node, flags: int, is_last: bool) -> str:
    operator, argument = node
    match str(operator), argument:
        case ("LITERAL", code) if code < 128 and chr(code) not in _WITH_FOREIGN_CASES:
            return f"(?i:\\x{code:02x})" if flags & re.IGNORECASE else f"\\x{code:02x}"
        case ("LITERAL" | "NOT_LITERAL" | "ANY", _):
            return _one_character((operator, argument), flags)
        case ("IN", members):
            return _one_character((operator, tuple(members)), flags)
        case ("SUBPATTERN", (_, added, removed, inner)):
            return _relax(inner, (flags | added) & ~removed, is_last)
        case ("BRANCH", (_, branches)):
            return f"(?:{'|'.join(_relax(branch, flags, is_last) for branch in branches)})"
        case ("MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT", (least, most, inner)):
            return f"(?:{_relax(inner, flags, is_last=False)}){{{least},{most if most <= _MOST_COUNTED else ''}}}"
        case ("ASSERT", (1, ahead)) if is_last:  # What must follow the match may as well be a part of it.
            return _relax(ahead, flags, is_last)
        case ("AT", _parser.AT_BEGINNING):
            return "(?m:^)"
        case ("AT", _parser.AT_END):
            return "(?m:$)"
        case ("ASSERT" | "ASSERT_NOT" | "AT", _):
            return ""
    raise ValueError(f"a pattern with {operator} cannot be prefiltered")


@functools.cache
def _one_character(node: Node, flags: int) -> str:
    alone = _compiler.compile(_parser.SubPattern(_parser.State(), [node]), flags)
    return "[" + "".join(f"\\x{ord(character):02x}" for character in [*alone.findall(_ASCII), _WILDCARD]) + "]"
