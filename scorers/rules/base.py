"""A rule is its parameters, as the config gives them, and one check."""

from collections.abc import Iterable
from typing import Any, ClassVar

from pydantic import model_validator

from ingest.common.config import Section
from scorers.scope import Level, Scope
from scorers.verdict import Finding


class Rule(Section):
    level: ClassVar[Level] = "turn"

    reads_text: ClassVar[bool] = True
    undone_later: ClassVar[bool] = False  # whether a later turn can make good a failure of the session so far
    shorthand: ClassVar[str] = ""  # the parameter that a bare value or list stands for

    @model_validator(mode="before")
    @classmethod
    def _allow_shorthand(cls, value: Any) -> Any:
        return {cls.shorthand: value} if cls.shorthand and isinstance(value, str | list) else value

    def check(self, scope: Scope) -> Iterable[Finding]:
        """A finding for each thing looked at. None at all means that the rule does not apply."""
        raise NotImplementedError
