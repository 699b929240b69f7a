"""Scorer results: a `Finding` for one check, and a `Verdict` for one criterion on one session."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from ingest.model import EndState, Step

Status = Literal["pass", "fail", "not_applicable", "unknown", "error"]


@dataclass(slots=True, frozen=True)
class Finding:
    status: Status
    code: str = ""
    rationale: str = ""  # Stored unmasked for every session, so limited to numbers and tool names.
    step: str = ""  # Id of the blamed step.
    seen: str = ""  # May quote the conversation. Stored only masked, and only with a transcript.
    error_type: str = ""  # Set for a failed turn. Failures are grouped by it.


@dataclass(slots=True, frozen=True)
class Verdict:
    criterion: str
    scorer_version: str
    finding: Finding
    turns: Sequence[tuple[int, Status]] = ()  # (turn number, status), for turn-level and step-level criteria.
    failures: Sequence[Finding] = ()  # One for each failed step. `finding` is the first.


PASS = Finding("pass")
NOT_APPLICABLE = Finding("not_applicable")
NO_CONTENT = Finding("unknown", "no_content", "The content that this needs was not captured.")
WITHHELD_LANGUAGE = Finding("unknown", "withheld", "The text is withheld, since masking does not cover its language.")
NOT_UNDERSTOOD = Finding("unknown", "not_understood", "A part or a finish reason is of a type that is not known.")
NOT_ENDED: dict[EndState, Finding] = {
    "cancelled": Finding("unknown", "cancelled", "The user cancelled the turn."),
    "awaiting_approval": Finding("unknown", "awaiting_approval", "The turn waits for approval."),
    "unfinished": Finding("unknown", "unfinished", "The turn has no root span yet: it is running, or was killed."),
}

_PRECEDENCE: dict[Status, int] = {"fail": 0, "error": 1, "unknown": 2, "pass": 3, "not_applicable": 4}


def worst(findings: Iterable[Finding]) -> Finding:
    """Return the first finding of the worst status, in the order fail, error, unknown, pass, not_applicable."""
    worst_finding = NOT_APPLICABLE
    worst_rank = len(_PRECEDENCE)
    for finding in findings:
        rank = _PRECEDENCE[finding.status]
        if rank < worst_rank:
            worst_finding = finding
            worst_rank = rank
    return worst_finding


def locate(finding: Finding, steps: Sequence[Step]) -> tuple[int, Step | None, str]:
    """Return a failure's sort position, its blamed step, and its subject (a tool, an agent or an error type).

    A failed turn sorts first, since it costs the user most. A failure with no blamed step sorts last.
    """
    position, step = next(((at, step) for at, step in enumerate(steps) if step.id == finding.step), (len(steps), None))
    if finding.error_type:
        return 0, step, finding.error_type
    return position, step, step.actor if step else ""


def scorer_raised(type_name: str) -> Finding:
    """Return the `error` finding for an exception in a scorer, which does not count against the agent."""
    return Finding("error", "scorer_raised", f"The scorer raised {type_name}.")


def seen_by_criterion(verdicts: Iterable[Verdict]) -> dict[str, str]:
    return {verdict.criterion: verdict.finding.seen for verdict in verdicts if verdict.finding.seen}


def failures_by_step(findings: Iterable[Finding]) -> list[Finding]:
    by_step: dict[str, Finding] = {}
    for finding in findings:
        if finding.status == "fail" and finding.step:
            by_step.setdefault(finding.step, finding)
    return list(by_step.values())
