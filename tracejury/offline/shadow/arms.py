"""The arms of a shadow run (candidates, and an optional baseline agent), and the tools that they are offered."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from ingest.common.values import first, parse
from scorers.rules.schemas import declared_definitions, schema_of
from tracejury.common.errors import UserError
from tracejury.offline.agents import Agent, choose_agent, stub_tools
from tracejury.offline.shadow.sample import Sample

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


def offered_tools(file: Path | None, sampled: Sample) -> list[dict[str, Any]]:
    """Return the tool definitions in `file`, or else those in the traces plus stubs for undeclared tools."""
    if file:
        given = _as_openai_tools(file.read_text(encoding="utf-8-sig"))
        if not given:
            raise UserError(f"{file}: expected a JSON list of tools, each with a name and parameters")
        return list(given.values())
    declared: dict[str, dict[str, Any]] = {}
    arguments: dict[str, set[str]] = defaultdict(set)
    for recording in sampled.recordings:
        for definitions in {
            call.tool_definitions for call in recording.session.operations("model") if not call.is_internal
        }:
            declared |= _as_openai_tools(definitions)
        for step in recording.session.steps:
            if step.kind == "tool" and not step.internal:
                values, _ = parse(step.arguments)
                arguments[step.name].update(values if isinstance(values, dict) else ())
    undeclared = {name: sorted(arguments[name]) for name in sorted(arguments.keys() - declared.keys())}
    return [declared[name] for name in sorted(declared)] + stub_tools(undeclared)


def _as_openai_tools(definitions: str) -> dict[str, dict[str, Any]]:
    tools = {}
    for tool in declared_definitions(definitions):
        if name := first(tool, "name"):
            described = {"name": name, "description": first(tool, "description") or ""}
            tools[name] = {
                "type": "function",
                "function": described | {"parameters": schema_of(tool) or {"type": "object"}},
            }
    return tools
