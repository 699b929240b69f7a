"""The scenario format: the user's messages and reactions, and the fixtures that stand in for tools."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field, RootModel, ValidationError, model_validator

from ingest.common.config import Pattern, Section
from ingest.common.values import as_text, parse
from ingest.files.reading import BadInput, read_values
from ingest.model import ChatMessage
from scorers.rules.tools import is_error_text
from tracejury.common.errors import UserError, first_problem
from tracejury.config.loading import load_yaml
from tracejury.offline.agents import stub_tools
from tracejury.offline.gate.runs import Task


class Reaction(Section):
    if_agent_says: Pattern
    say: str


class Fixture(Section):
    tool: str
    arguments: dict[str, Any] = {}  # Required arguments. If empty, any call of the tool matches.
    exact: bool = False  # Whether additional arguments prevent a match.
    result: Any
    borrowed_from: str = ""

    @property
    def closeness(self) -> tuple[int, bool]:
        return len(self.arguments), self.exact

    def answers(self, tool: str, arguments: Any) -> bool:
        given = arguments if isinstance(arguments, dict) else {}
        if tool != self.tool or not self.arguments.keys() <= given.keys():
            return False
        if self.exact and given.keys() != self.arguments.keys():
            return False
        # YAML reads 12345 as a number, but the agent may send it as a string.
        return all(value in (given[name], parse(given[name])[0]) for name, value in self.arguments.items())


class Scenario(Task):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    id: str = Field(min_length=1)
    opening: str = Field(min_length=1)
    goal: str = ""
    persona: str = ""
    script: tuple[str, ...] = ()
    reactions: tuple[Reaction, ...] = ()
    done_when: Pattern | None = None
    give_up_after: int = Field(2, ge=1)
    max_turns: int = Field(20, ge=1)
    system: str = ""
    tools: list[dict[str, Any]] = []
    fixtures: tuple[Fixture, ...] = ()
    attributes: dict[str, str] = {}
    # Additional fields of an exported case.
    expected: str = ""
    date: Any = None
    cause: Any = None
    source: Any = None

    @model_validator(mode="before")
    @classmethod
    def _from_a_recording(cls, given: Any) -> Any:
        """Convert recorded `messages` into a user script and tool fixtures."""
        if not isinstance(given, dict) or "messages" not in given:
            return given
        try:
            opening, *script = _said_by("user", given["messages"])
            system = next(iter(_said_by("system", given["messages"])), "")
            fixtures = _recorded_fixtures(given["messages"])
        except (LookupError, TypeError, AttributeError, ValueError):
            raise ValueError("`messages` must be in OpenAI's chat format, and have a user's message") from None
        recorded = {"opening": opening, "script": script, "system": system, "max_turns": max(20, 1 + len(script))}
        rest = {name: value for name, value in given.items() if name != "messages"}
        return recorded | rest | {"fixtures": [*fixtures, *given.get("fixtures", ())]}

    @property
    def is_scripted(self) -> bool:
        return bool(self.script or self.reactions or self.source or not self.goal)

    @property
    def offered_tools(self) -> list[dict[str, Any]]:
        """The tool definitions for an endpoint: `tools`, or else stubs derived from the fixtures."""
        if self.tools:
            return self.tools
        arguments: dict[str, list[str]] = defaultdict(list)
        for fixture in self.fixtures:
            arguments[fixture.tool] += fixture.arguments
        return stub_tools(arguments)


def _said_by(role: str, messages: list[ChatMessage]) -> list[str | None]:
    return [as_text(message["content"]) for message in messages if message["role"] == role]


def _recorded_fixtures(messages: list[ChatMessage]) -> list[dict[str, Any]]:
    calls = {}
    fixtures = []
    for message in messages:
        for call in message.get("tool_calls") or ():
            calls[call["id"]] = call["function"]
        if message["role"] == "tool":
            call = calls[message["tool_call_id"]]
            arguments, _ = parse(call["arguments"])
            required = arguments if isinstance(arguments, dict) else {}
            # The error may be about a missing argument, so it must not match a call that adds one.
            exact = is_error_text(as_text(message["content"]) or "")
            fixtures.append({"tool": call["name"], "arguments": required, "exact": exact, "result": message["content"]})
    return fixtures


class _Scenarios(RootModel[list[Scenario]]):
    root: list[Scenario] = []

    @model_validator(mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return given.get("scenarios", [given]) if isinstance(given, dict) else given


def load_scenarios(paths: list[Path]) -> list[Scenario]:
    """Load YAML or JSON Lines files, or folders of them. Raises UserError on any invalid one, before a trial runs."""
    files = []
    for path in paths:
        files += sorted(path.rglob("[!.]*.[yj]*[ln]")) if path.is_dir() else [path]
    scenarios: dict[str, Scenario] = {}
    for file in files:
        is_yaml = file.suffix.lower() in (".yaml", ".yml")
        for scenario in load_yaml(file, _Scenarios).root if is_yaml else _from_json(file):
            if scenario.id in scenarios:
                raise UserError(f"{file}: two scenarios have the id {scenario.id}")
            scenarios[scenario.id] = scenario
    if not scenarios:
        raise UserError("The files contain no scenario.")
    return list(scenarios.values())


def _from_json(file: Path) -> list[Scenario]:
    found = []
    for where, value in read_values(file):
        if isinstance(value, BadInput):
            raise UserError(f"{where}: {value.cause}")
        try:
            found.append(Scenario.model_validate(value))
        except ValidationError as error:
            raise UserError(f"{where}: {first_problem(error, 'scenario')}") from None
    return found
