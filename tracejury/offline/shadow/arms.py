"""The arms of a shadow run (candidates, and an optional baseline agent), and the tools that they are offered."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from tracejury.common.errors import UserError
from tracejury.offline.agents import Agent, choose_agent

PRODUCTION = "production"
BASELINE = "baseline"

Given = TypeVar("Given")


@dataclass(slots=True, frozen=True)
class ReplayedAgent:
    name: str
    agent: Agent
    system: str = ""  # If set, replaces the recorded system prompt.


def baseline(agent: str | None, model: str, python: str | None) -> list[ReplayedAgent]:
    return [ReplayedAgent(BASELINE, choose_agent(agent, model, python, "TRACEJURY_BASELINE_KEY"))] if agent else []


def candidates(
    agents: list[str], models: list[str], prompts: list[Path], versions: list[str], python: str | None
) -> list[ReplayedAgent]:
    """Build the candidate arms.

    An option that is given once applies to all; repeated options are matched by position.
    """
    count = max(len(agents), len(models), len(prompts))
    names = versions or (["candidate"] if count == 1 else [f"candidate {number + 1}" for number in range(count)])
    if len(names) != count or len(set(names) - {PRODUCTION, BASELINE}) != count:
        raise UserError(f"Give each of the {count} candidates a --version of its own, or give none.")
    texts = [prompt.read_text(encoding="utf-8-sig") for prompt in prompts] or [""]
    options = _each(agents, count, "--agent"), _each(models, count, "--model"), _each(texts, count, "--system")
    return [
        ReplayedAgent(name, choose_agent(agent, model, python), text)
        for name, agent, model, text in zip(names, *options, strict=True)
    ]


def _each(values: Sequence[Given], count: int, option: str) -> list[Given]:
    if len(values) not in (1, count):
        raise UserError(f"There are {count} candidates, so give {option} once or {count} times.")
    return list(values) * (count // len(values))
