"""Defines what a scorer answers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from ingest.model import EndState, Step

Status = Literal["pass", "fail", "not_applicable", "unknown", "error"]


@dataclass(slots=True, frozen=True)
class Finding:
    status: Status
    code: str = ""
    rationale: str = ""  # It is stored for every session, so it holds only numbers and tool names.
    step: str = ""  # This is the id of the step to blame.
    seen: str = ""  # It may quote the conversation, so it is stored only de-identified and with a transcript.
    error_type: str = ""  # A failed turn has one, and its problem is named by that.


@dataclass(slots=True, frozen=True)
class Verdict:
    criterion: str
    scorer_version: str
    finding: Finding
    turns: Sequence[tuple[int, Status]] = ()  # Only a criterion that is asked of each turn or step has these.
    failures: Sequence[Finding] = ()  # It has one for each step that failed, and `finding` is only the first.


PASS = Finding("pass")
NOT_APPLICABLE = Finding("not_applicable")
NO_CONTENT = Finding("unknown", "no_content", "The content that this needs was not captured.")
NOT_UNDERSTOOD = Finding("unknown", "not_understood", "A part or a finish reason is of a type that is not known.")
NOT_ENDED: dict[EndState, Finding] = {
    "cancelled": Finding("unknown", "cancelled", "The user cancelled the turn."),
    "awaiting_approval": Finding("unknown", "awaiting_approval", "The turn waits for approval."),
    "unfinished": Finding("unknown", "unfinished", "The turn has no root span yet: it is running, or was killed."),
}

_PRECEDENCE: dict[Status, int] = {"fail": 0, "error": 1, "unknown": 2, "pass": 3, "not_applicable": 4}


def worst(findings: Iterable[Finding]) -> Finding:
    """Returns the finding that stands for many: the first failure, and a pass only where nothing is in doubt."""
    worst_finding = NOT_APPLICABLE
    worst_rank = len(_PRECEDENCE)
    for finding in findings:
        rank = _PRECEDENCE[finding.status]
        if rank < worst_rank:
            worst_finding = finding
            worst_rank = rank
    return worst_finding


def locate(finding: Finding, steps: Sequence[Step]) -> tuple[int, Step | None, str]:
    """Return a failure's position among its session's, its step, and its subject: a tool, an agent or an error type.

    A failed turn comes first, since no earlier failure cost the user as much. One that blames no step comes last.
    """
    position, step = next(((at, step) for at, step in enumerate(steps) if step.id == finding.step), (len(steps), None))
    if finding.error_type:
        return 0, step, finding.error_type
    return position, step, step.actor if step else ""


def scorer_raised(type_name: str) -> Finding:
    """Returns the finding for a scorer that broke, which is our failure and says nothing of the agent."""
    return Finding("error", "scorer_raised", f"The scorer raised {type_name}.")


def seen_by_criterion(verdicts: Iterable[Verdict]) -> dict[str, str]:
    return {verdict.criterion: verdict.finding.seen for verdict in verdicts if verdict.finding.seen}


def failures_by_step(findings: Iterable[Finding]) -> list[Finding]:
    by_step: dict[str, Finding] = {}
    for finding in findings:
        if finding.status == "fail" and finding.step:
            by_step.setdefault(finding.step, finding)
    return list(by_step.values())
