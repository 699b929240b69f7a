"""JSON Schema validation, JMESPath config types, and parsing of providers' tool definitions."""

import functools
import json
from typing import Annotated, Any

import jmespath
import orjson
from pydantic import AfterValidator

from ingest.common.values import first, parse
from scorers.rules.schema_work import REFERENCES, most_steps

_MOST_STEPS = 5_000_000  # A few hundredths of a second.
# When reporting errors, the validator keeps one for every step, and each may copy the value.
_MOST_STEPS_TO_EXPLAIN = 5000
_MOST_BYTES_TO_EXPLAIN = 5_000_000
_MAY_MULTIPLY_WORK = (*REFERENCES, "unevaluatedProperties", "unevaluatedItems")


class TooMuchWork(Exception):
    """Validation that was refused because it could take too long."""


class CompiledSchema:
    """A validator for untrusted schemas: no remote references, linear-time regexes, and bounded work."""

    def __init__(self, schema: dict[str, Any]) -> None:
        import jsonschema_rs  # Not installed in a sidecar, which still loads the config.

        self._schema = schema
        self._validator = jsonschema_rs.validator_for(
            schema, offline=True, pattern_options=jsonschema_rs.RegexOptions()
        )
        text = orjson.dumps(schema).decode()
        self._may_take_long = any(f'"{keyword}"' in text for keyword in _MAY_MULTIPLY_WORK)

    def violation(self, value: Any) -> str | None:
        """Describe the first violation, or return None if the value is valid. May raise TooMuchWork.

        The description names keys, but never quotes a value.
        """
        if self._may_take_long and most_steps(self._schema, value) > _MOST_STEPS:
            raise TooMuchWork
        if self._validator.is_valid(value):
            return None
        steps = most_steps(self._schema, value)
        if steps > _MOST_STEPS_TO_EXPLAIN or steps * len(json.dumps(value)) > _MOST_BYTES_TO_EXPLAIN:
            return "it breaks the schema somewhere deep inside"
        error = next(iter(self._validator.iter_errors(value)))
        where = ".".join(map(str, error.instance_path)) or "the top level"
        keyword = str(error.schema_path[-1]) if error.schema_path else "false"
        if keyword in ("required", "additionalProperties"):  # Other messages quote the value.
            return f"{where}: {error.message}"
        return f"{where}: breaks `{keyword}`"


@functools.lru_cache(256)
def _compiled(schema: bytes) -> CompiledSchema:
    return CompiledSchema(orjson.loads(schema))


def _is_schema(schema: dict[str, Any]) -> dict[str, Any]:
    try:
        _compiled(orjson.dumps(schema))
    except (ValueError, TypeError) as error:
        raise ValueError(f"not a JSON Schema: {str(error).splitlines()[0]}") from None
    return schema


def _is_path(path: str) -> str:
    try:
        jmespath.compile(path)
    except ValueError:
        raise ValueError("not a JMESPath expression, such as items[0].price") from None
    return path


Schema = Annotated[dict[str, Any], AfterValidator(_is_schema)]
JsonPath = Annotated[str, AfterValidator(_is_path)]


def violation(schema: dict[str, Any], value: Any) -> str | None:
    return _compiled(orjson.dumps(schema)).violation(value)


@functools.lru_cache(256)
def declared_tools(definitions: str) -> dict[str, CompiledSchema | None]:
    """Return a validator for each tool offered to a model, by name. None marks a tool with no usable schema."""
    return {str(first(tool, "name") or ""): _validator_of_tool(tool) for tool in declared_definitions(definitions)}


def declared_definitions(definitions: str) -> list[Any]:
    items, cut = parse(definitions)
    if cut or not isinstance(items, list):
        return []
    found: list[Any] = []
    for item in items:
        definition, _ = parse(item)
        # Gemini groups its tools, OpenAI wraps each one, and others list them directly.
        tools = first(definition, "function_declarations", "functionDeclarations")
        found += tools or [first(definition, "function", "toolSpec") or definition]
    return found


def schema_of(tool: Any) -> Any:
    schema, _ = parse(first(tool, "parameters", "inputSchema", "input_schema", "parameters_json_schema"))
    return first(schema, "json") or schema  # Bedrock adds a `json` wrapper.


def _validator_of_tool(tool: Any) -> CompiledSchema | None:
    schema = schema_of(tool)
    if not isinstance(schema, dict):
        return None
    try:
        return CompiledSchema(schema)
    except (ValueError, TypeError):  # Gemini's dialect, for example, is not valid JSON Schema.
        return None
