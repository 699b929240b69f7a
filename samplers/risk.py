"""Why a session might deserve a closer look."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from ingest.common.config import compiled
from ingest.model import Session
from samplers.config import HighRisk


class HighRiskReason(StrEnum):
    """The reasons that pick every session that has them. Each is stored as this prefix, followed by its subject."""

    P0 = "p0:"
    TOOL = "tool:"
    PATTERN = "pattern:"
    ATTRIBUTE = "attribute:"
    FEEDBACK = "feedback:"


def is_high_risk(reasons: Iterable[str]) -> bool:
    """Says whether a session's stored reasons hold a high-risk one, and not only a quota or the luck of the draw."""
    return any(reason.startswith(tuple(HighRiskReason)) for reason in reasons)


@dataclass(slots=True, frozen=True)
class Risk:
    always: tuple[str, ...] = ()
    common: tuple[str, ...] = ()  # these would pick a third of all traffic, so each has a quota
    tools: frozenset[str] = frozenset()


def assess(
    session: Session,
    tools: Iterable[str],
    failed: dict[str, str],
    negative: Iterable[str],
    handed_off: bool,
    config: HighRisk,
) -> Risk:
    """`failed` has the priority of each failed rule, and `negative` the signals whose value is bad."""
    called = frozenset(tools)
    texts = [text for step in session.steps if step.kind != "system" for text in (step.text, step.arguments) if text]
    always = [f"{HighRiskReason.P0}{name}" for name, priority in failed.items() if priority == "P0"]
    always += [f"{HighRiskReason.TOOL}{name}" for name in config.tools if name in called]
    always += [
        f"{HighRiskReason.PATTERN}{number}"  # not its text, which may name someone
        for number, pattern in enumerate(config.patterns, 1)
        if any(compiled(pattern).search(text) for text in texts)
    ]
    always += [
        f"{HighRiskReason.ATTRIBUTE}{name}"
        for name, values in config.attributes.items()
        if name in session.attributes and session.attributes[name].lower() in map(str.lower, values)
    ]
    always += [f"{HighRiskReason.FEEDBACK}{name}" for name in config.signals if name in negative]
    common = {
        "failed_rule": "P1" in failed.values(),
        "error": any(step.error for step in session.steps),
        "handoff": handed_off,
    }
    return Risk(tuple(always), tuple(reason for reason, applies in common.items() if applies), called)
