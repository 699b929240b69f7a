"""Gathers rules into groups that a release is judged on as one, so that one kind of failure may give way to another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from scorers.config import Criterion


@dataclass(slots=True, frozen=True)
class RuleGroup:
    """A session fails a group if it fails any of its criteria, with a code that is not ignored."""

    name: str
    role: Literal["breakage", "symptom"]
    criteria: list[str]
    ignored_codes: list[str]

    def version(self, scorer_versions: Mapping[str, str]) -> str:
        """The store's rollup makes the same text from each session's own verdicts."""
        return "+".join(sorted(scorer_versions[name] for name in self.criteria))


def rule_groups(criteria: Sequence[Criterion]) -> list[RuleGroup]:
    breakage = [criterion for criterion in criteria if criterion.counts_as == "breakage"]
    symptoms = [criterion for criterion in criteria if criterion.counts_as == "symptom"]
    # This one rule finds both kinds. A reply that names a tool still answers; one with a model's workings is broken.
    of_both = [criterion for criterion in breakage if criterion.rule and criterion.rule.name == "internals_shown"]
    groups = [
        RuleGroup("broken_replies", "breakage", _names(breakage), ["tool_name_shown"]),
        RuleGroup("symptoms", "symptom", _names(symptoms + of_both), ["narration_shown"] if of_both else []),
    ]
    return [group for group in groups if group.criteria]


def _names(criteria: Sequence[Criterion]) -> list[str]:
    return [criterion.name for criterion in criteria]
