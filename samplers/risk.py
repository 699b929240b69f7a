"""The risk assessment of a session: the reasons to pick it more often than at random."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from ingest.common.config import compiled, is_named
from ingest.model import Session
from samplers.config import HighRisk

TopicRisk = Literal["no_topic", "growing_topic"]


class HighRiskReason(StrEnum):
    """Prefixes of the stored reasons that always pick a session. The rule, tool or signal follows the prefix."""

    P0 = "p0:"
    TOOL = "tool:"
    PATTERN = "pattern:"
    ATTRIBUTE = "attribute:"
    FEEDBACK = "feedback:"


def is_high_risk(reasons: Iterable[str]) -> bool:
    """Return whether any of a session's stored reasons is high-risk, rather than a quota or the random sample."""
    return any(reason.startswith(tuple(HighRiskReason)) for reason in reasons)


@dataclass(slots=True, frozen=True)
class Risk:
    always: tuple[str, ...] = ()
    common: tuple[str, ...] = ()  # Reasons under a quota, as together they would pick a third of all traffic.
    tools: frozenset[str] = frozenset()


def assess(
    session: Session,
    tools: Iterable[str],
    failed: dict[str, str],
    negative: Collection[str],
    topic: TopicRisk | None,
    config: HighRisk,
) -> Risk:
    """Return the reasons to pick a session.

    `failed` maps each failed rule to its priority, and `negative` names the signals whose value is bad.
    """
    called = frozenset(tools)
    texts = _texts(session)
    always = [f"{HighRiskReason.P0}{name}" for name, priority in failed.items() if priority == "P0"]
    always += [f"{HighRiskReason.TOOL}{name}" for name in config.tools if any(is_named(tool, name) for tool in called)]
    for number, pattern in enumerate(config.patterns, 1):
        if any(compiled(pattern).search(text) for text in texts):
            always.append(f"{HighRiskReason.PATTERN}{number}")  # The pattern's own text may name someone.
    for name, values in config.attributes.items():
        value = session.attributes.get(name)
        if value is not None and value.lower() in map(str.lower, values):
            always.append(f"{HighRiskReason.ATTRIBUTE}{name}")
    always += [f"{HighRiskReason.FEEDBACK}{name}" for name in config.signals if name in negative]
    common = []
    if "P1" in failed.values():
        common.append("failed_rule")
    if any(step.error for step in session.steps):
        common.append("error")
    if "handoff" in negative:
        common.append("handoff")
    if topic:
        common.append(topic)
    return Risk(always=tuple(always), common=tuple(common), tools=called)


def _texts(session: Session) -> list[str]:
    """Return the texts and the tool arguments of a session, without its system prompts."""
    texts = []
    for step in session.steps:
        if step.kind == "system":
            continue
        if step.text:
            texts.append(step.text)
        if step.arguments:
            texts.append(step.arguments)
    return texts
