"""Tells, in one quick pass over a text, which of several patterns are worth running on it.

Python tries a pattern at each position in turn, and most patterns match nowhere. RE2 reads a text once for all of them,
but cannot look around. So it is given each pattern in a looser form, which matches wherever the pattern does.
That form is made with the private parser of `re`, which a property test holds to its present behaviour.
"""

import functools
import re
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any

import re2

_ASCII = "".join(map(chr, range(128)))
# Any other character is encoded as this one, which passes wherever such a character might.
_WILDCARD = "?"
_WITH_FOREIGN_CASES = "iksIKS"  # Ignoring case, these also match İ, ı, the Kelvin sign and the long s.
_MOST_COUNTED = 2  # Counting further would multiply RE2's states.

Node = tuple[Any, Any]  # This is an operator of a parsed pattern, with its argument.


class Prefilter:
    def __init__(self, *patterns: re.Pattern[str]) -> None:
        self._patterns = patterns
        self._loosened = re2.Set.SearchSet()
        for pattern in patterns:
            self._loosened.Add(_loosen(_parser.parse(pattern.pattern, pattern.flags), pattern.flags, is_last=True))
        self._loosened.Add(r"\A")  # RE2 answers a failure as it does no match, so one pattern always matches.
        self._loosened.Compile()

    def candidates(self, text: str) -> list[re.Pattern[str]]:
        """Returns, in their order, the patterns that may match in a text. The others surely do not."""
        numbers = self._loosened.Match(text.encode("ascii", errors="replace"))
        if not numbers:
            return list(self._patterns)
        numbers.sort()
        numbers.pop()
        return [self._patterns[number] for number in numbers] if numbers else []

    def finditer(self, text: str) -> list[re.Match[str]]:
        """Returns the matches of each pattern in turn."""
        return [match for pattern in self.candidates(text) for match in pattern.finditer(text)]


def _loosen(nodes: Any, flags: int, is_last: bool) -> str:
    """`is_last` says that nothing of the whole pattern follows these nodes."""
    last = len(nodes) - 1
    return "".join(_loosen_node(node, flags, is_last and place == last) for place, node in enumerate(nodes))


def _loosen_node(node: Node, flags: int, is_last: bool) -> str:
    operator, argument = node
    match str(operator), argument:
        case ("LITERAL", code) if code < 128 and chr(code) not in _WITH_FOREIGN_CASES:
            return f"(?i:\\x{code:02x})" if flags & re.IGNORECASE else f"\\x{code:02x}"
        case ("LITERAL" | "NOT_LITERAL" | "ANY", _):
            return _one_character((operator, argument), flags)
        case ("IN", members):
            return _one_character((operator, tuple(members)), flags)
        case ("SUBPATTERN", (_, added, removed, inner)):
            return _loosen(inner, (flags | added) & ~removed, is_last)
        case ("BRANCH", (_, branches)):
            return f"(?:{'|'.join(_loosen(branch, flags, is_last) for branch in branches)})"
        case ("MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT", (least, most, inner)):
            return f"(?:{_loosen(inner, flags, is_last=False)}){{{least},{most if most <= _MOST_COUNTED else ''}}}"
        case ("ASSERT", (1, ahead)) if is_last:  # What must follow the match may as well be a part of it.
            return _loosen(ahead, flags, is_last)
        case ("AT", _parser.AT_BEGINNING):
            return "(?m:^)"
        case ("AT", _parser.AT_END):
            return "(?m:$)"
        case ("ASSERT" | "ASSERT_NOT" | "AT", _):
            return ""
    raise ValueError(f"a pattern with {operator} cannot be screened")


@functools.cache
def _one_character(node: Node, flags: int) -> str:
    alone = _compiler.compile(_parser.SubPattern(_parser.State(), [node]), flags)
    return "[" + "".join(f"\\x{ord(character):02x}" for character in [*alone.findall(_ASCII), _WILDCARD]) + "]"
