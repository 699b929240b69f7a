"""Failure attribution: the verdict and step to blame for a failed session, and the agent module responsible."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ingest.common.config import Names, Section, is_named
from ingest.model import Step
from scorers.config import Criterion
from scorers.verdict import Verdict, locate
from scorers.versions import fingerprint

# Built-in modules, by issue-code prefix. The first match wins.
_CODE_PREFIXES = {
    "tools": ("tool_error", "unknown_tool"),
    "tool arguments": ("argument", "invalid_arguments", "changed_step"),
    "routing": ("wrong_agent",),
    "model": ("model_error", "truncated_reply", "empty_reply"),
    "runtime": ("failed_turn",),
    "grounding": ("ungrounded_id", "not_entailed", "grounded"),
    "replies": (
        "tool_name",
        "narration",
        "credential",
        "output_schema",
        "too_",
        "missing_phrase",
        "forbidden_phrase",
        "no_leaked",
    ),
    "planning": (
        "wrong_order",
        "first_failed",
        "missing_",
        "forbidden_",
        "extra_",
        "misordered_",
        "repeated_call",
        "loop",
        "stalled",
        "over_",
    ),
}


class Module(Section):
    """A part of the user's agent. A cause goes to the first module that lists its tool, agent, code or criterion."""

    name: str
    owner: str = ""
    tools: Names = ()
    agents: Names = ()
    codes: Names = ()
    criteria: Names = ()


class Cause(NamedTuple):
    criterion: str
    code: str
    subject: str  # The blamed step's tool or agent, or a failed turn's error type.

    @property
    def id(self) -> str:
        return fingerprint(*self)


def blame_ranks(criteria: Iterable[Criterion]) -> dict[str, int]:
    """Return each criterion's rank for attribution. The lowest rank is blamed, and the earliest step breaks ties.

    P2 criteria rank last. Rules rank before judges, which cannot identify the failing step.
    """
    return {criterion.name: 2 * (criterion.priority == "P2") + (criterion.rule is None) for criterion in criteria}


def earliest_failure(
    verdicts: Sequence[Verdict], steps: Sequence[Step], criteria: Sequence[Criterion]
) -> tuple[Cause, int] | None:
    """Return the cause to blame and the index of its step, or None if no verdict failed."""
    indexes = {}
    for verdict in verdicts:
        if verdict.finding.status == "fail":
            position, _, subject = locate(verdict.finding, steps)
            indexes[Cause(verdict.criterion, verdict.finding.code, subject)] = position
    ranks = blame_ranks(criteria)
    known = [cause for cause in indexes if cause.criterion in ranks]
    cause = min(known, key=lambda cause: (ranks[cause.criterion], indexes[cause], cause), default=None)
    return (cause, indexes[cause]) if cause else None


def module_of(cause: Cause, modules: Sequence[Module], criteria: Sequence[Criterion]) -> tuple[str, str]:
    """Return the name and owner of the module responsible for a cause. Either is empty if unknown."""
    criterion_owner = next((criterion.owner for criterion in criteria if criterion.name == cause.criterion), "")
    for module in modules:
        if _claims(module, cause):
            return module.name, module.owner or criterion_owner
    name = _built_in_module(cause.code)
    module_owner = next((module.owner for module in modules if module.name == name), "")
    return name, module_owner or criterion_owner


def _claims(module: Module, cause: Cause) -> bool:
    return (
        is_named(cause.subject, module.tools)
        or cause.subject in module.agents
        or cause.code in module.codes
        or cause.criterion in module.criteria
    )


def _built_in_module(code: str) -> str:
    for name, prefixes in _CODE_PREFIXES.items():
        if code.startswith(prefixes):
            return name
    return ""


def module_names(modules: Sequence[Module]) -> list[str]:
    """Return the distinct module names: configured ones first, then built-in ones."""
    configured = [module.name for module in modules]
    return list(dict.fromkeys([*configured, *_CODE_PREFIXES]))
