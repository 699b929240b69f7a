"""Composite metrics over rules: guardrail (`counts_as: breakage`) and proxy (`counts_as: symptom`).

A release is compared on the composite, so trading one kind of failure for another is not a regression.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from scorers.config import Criterion


@dataclass(slots=True, frozen=True)
class RuleGroup:
    """A composite metric. A session fails it by failing any member criterion with a code outside `ignored_codes`."""

    name: str
    role: Literal["breakage", "symptom"]
    criteria: list[str]
    ignored_codes: list[str]

    def version(self, scorer_versions: Mapping[str, str]) -> str:
        """Return the composite's version. The store's rollup builds the same string in SQL, and must match."""
        return "+".join(sorted(scorer_versions[name] for name in self.criteria))


def rule_groups(criteria: Sequence[Criterion]) -> list[RuleGroup]:
    guardrails = [criterion for criterion in criteria if criterion.counts_as == "breakage"]
    proxies = [criterion for criterion in criteria if criterion.counts_as == "symptom"]
    # `internals_shown` feeds both: leaked reasoning is a guardrail failure, but a leaked tool name is only a proxy.
    of_both = [criterion for criterion in guardrails if criterion.rule and criterion.rule.name == "internals_shown"]
    groups = [
        RuleGroup("broken_replies", "breakage", _names(guardrails), ["tool_name_shown"]),
        RuleGroup("symptoms", "symptom", _names(proxies + of_both), ["narration_shown"] if of_both else []),
    ]
    return [group for group in groups if group.criteria]


def _names(criteria: Sequence[Criterion]) -> list[str]:
    return [criterion.name for criterion in criteria]
