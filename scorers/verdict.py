"""What a scorer answers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from ingest.model import Step

Status = Literal["pass", "fail", "not_applicable", "unknown", "error"]


@dataclass(slots=True, frozen=True)
class Finding:
    status: Status
    code: str = ""
    rationale: str = ""  # numbers and tool names only: it is stored for every session
    step: str = ""  # the id of the step to blame
    seen: str = ""  # may quote the conversation, so it is stored only de-identified and with a transcript


@dataclass(slots=True, frozen=True)
class Verdict:
    criterion: str
    scorer_version: str
    finding: Finding
    turns: Sequence[tuple[int, Status]] = ()  # for a criterion that is asked of each turn or step


PASS = Finding("pass")
NOT_APPLICABLE = Finding("not_applicable")
NO_CONTENT = Finding("unknown", "no_content", "The content that this needs was not captured.")

_PRECEDENCE: dict[Status, int] = {"fail": 0, "error": 1, "unknown": 2, "pass": 3, "not_applicable": 4}


def worst(findings: Iterable[Finding]) -> Finding:
    """One finding for many: the first failure, and a pass only where nothing is in doubt."""
    found, rank = NOT_APPLICABLE, len(_PRECEDENCE)
    for finding in findings:
        if _PRECEDENCE[finding.status] < rank:
            found, rank = finding, _PRECEDENCE[finding.status]
    return found


def locate(step_id: str, steps: Sequence[Step]) -> tuple[int, Step | None]:
    """The blamed step and its place. A failure that blames none comes after them all."""
    return next(((place, step) for place, step in enumerate(steps) if step.id == step_id), (len(steps), None))


def scorer_raised(type_name: str) -> Finding:
    """A scorer that broke is our failure, and says nothing of the agent."""
    return Finding("error", "scorer_raised", f"The scorer raised {type_name}.")


def seen_by_criterion(verdicts: Iterable[Verdict]) -> dict[str, str]:
    return {verdict.criterion: verdict.finding.seen for verdict in verdicts if verdict.finding.seen}
