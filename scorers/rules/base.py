"""The base class of rules."""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

from pydantic import model_validator

from ingest.common.config import Section
from scorers.scope import Level, Scope, When
from scorers.verdict import Finding


class Rule(Section):
    """A deterministic check. Its fields are its config parameters, and are hashed into its scorer version.

    One instance serves all sessions, so it must be stateless.
    """

    level: ClassVar[Level] = "turn"  # The default. A criterion may override it.
    needs_several_steps: ClassVar[bool] = False  # Whether `level: step` is invalid.
    reads_text: ClassVar[bool] = True  # Whether a failure needs text, and so is kept on rescoring once text is gone.
    undone_later: ClassVar[bool] = False  # Whether a later turn can turn a failure into a pass.
    shorthand: ClassVar[str] = ""  # The parameter that a bare string or list in the config sets.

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
        """Yield a finding for each item checked, or nothing if the rule does not apply.

        `Rubric.score` calls this for each scope (a step, a turn or the whole session), and again after a late turn. The
        worst finding becomes the verdict. The check runs on the worker's thread, so it must be fast; only the `python`
        rule blocks, on its subprocess. Missing content must give `unknown`, never `fail`. An exception is logged, and
        gives the scope an `error` finding.
        """
        raise NotImplementedError

    def rests_on_text(self, failure: Finding) -> bool:
        return self.reads_text

    def why_it_cannot_fail(self, level: Level, when: When) -> str:
        """Return why the rule could never fail with a criterion's `level` and `when` filter, or "" if it can."""
        return ""

    def names(self) -> set[str]:
        """Return the tool and agent names in the rule's parameters."""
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
