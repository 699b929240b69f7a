"""Works out which tools an endpoint is told of."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from ingest.common.values import first, parse
from scorers.rules.schemas import declared_definitions, schema_of
from tracejury.common.errors import UserError
from tracejury.offline.agents import bare_tools
from tracejury.offline.shadow.draw import Drawn


def offered_tools(file: Path | None, drawn: Drawn) -> list[dict[str, Any]]:
    """Return the tool definitions in `file`, or else those in the traces plus stubs for undeclared tools."""
    if file:
        given = _in_openais_form(file.read_text(encoding="utf-8-sig"))
        if not given:
            raise UserError(f"{file}: expected a JSON list of tools, each with a name and parameters")
        return list(given.values())
    declared: dict[str, dict[str, Any]] = {}
    arguments: dict[str, set[str]] = defaultdict(set)
    for recording in drawn.recordings:
        for definitions in {
            call.tool_definitions for call in recording.session.operations("model") if not call.is_internal
        }:
            declared |= _in_openais_form(definitions)
        for step in recording.session.steps:
            if step.kind == "tool" and not step.internal:
                values, _ = parse(step.arguments)
                arguments[step.name].update(values if isinstance(values, dict) else ())
    undeclared = {name: sorted(arguments[name]) for name in sorted(arguments.keys() - declared.keys())}
    return [declared[name] for name in sorted(declared)] + bare_tools(undeclared)


def _in_openais_form(definitions: str) -> dict[str, dict[str, Any]]:
    tools = {}
    for tool in declared_definitions(definitions):
        if name := first(tool, "name"):
            described = {"name": name, "description": first(tool, "description") or ""}
            tools[name] = {
                "type": "function",
                "function": described | {"parameters": schema_of(tool) or {"type": "object"}},
            }
    return tools
