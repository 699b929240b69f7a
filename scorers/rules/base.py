"""A rule is its parameters, as the config gives them, and one check."""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

from pydantic import model_validator

from ingest.common.config import Section
from scorers.scope import Level, Scope, When
from scorers.verdict import Finding


class Rule(Section):
    """A rule is a check that needs no model. Its fields are its parameters, and they enter its version.

    One instance is made when the config is read, and serves all sessions, so it must keep no state about any of them.
    """

    level: ClassVar[Level] = "turn"  # A criterion may give another.
    needs_several_steps: ClassVar[bool] = False  # If so, it means nothing at `level: step`.
    reads_text: ClassVar[bool] = True  # If so, an earlier failure stands once the blamed step's text is gone.
    undone_later: ClassVar[bool] = False  # If so, a later turn can make good a failure of the session so far.
    shorthand: ClassVar[str] = ""  # A bare value or list in the config stands for this parameter.

    @model_validator(mode="before")
    @classmethod
    def _allow_shorthand(cls, value: Any) -> Any:
        if cls.shorthand and isinstance(value, str | list):
            return {cls.shorthand: value}
        return value

    @classmethod
    def short_forms(cls) -> list[dict[str, Any]]:
        return [{"type": ["string", "array"]}] if cls.shorthand else []

    def check(self, scope: Scope) -> Iterable[Finding]:
        """Yields a finding for each thing that it looked at, and none at all if the rule does not apply.

        `Rubric.score` calls this once for each scope of every session, and again when a late turn revises the session.
        The worst finding becomes the verdict. Other sessions wait meanwhile, so it must be quick; only the `python`
        rule blocks, on its own process. Missing content is an `unknown` finding, never a failure. If this raises, the
        exception is logged and the scope's finding is `error`.
        """
        raise NotImplementedError

    def rests_on_text(self, failure: Finding) -> bool:
        return self.reads_text

    def why_it_cannot_fail(self, level: Level, when: When) -> str:
        """Returns the reason if a criterion with this level and condition could only ever pass, and else nothing."""
        return ""

    def names(self) -> set[str]:
        """Returns the tools and agents that its parameters name."""
        return set(_names_in(self.model_dump()))


def _names_in(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for inner_key, inner in value.items():
            yield from _names_in(inner, inner_key)
    elif isinstance(value, tuple):
        for item in value:
            yield from _names_in(item, key)
    elif isinstance(value, str) and key in ("tool", "tools", "agent", "first", "then", "ignore"):
        yield value
