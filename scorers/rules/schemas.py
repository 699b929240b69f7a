"""Defines JSON Schema and JMESPath, as rules use them."""

import functools
from typing import Annotated, Any

import jmespath
import jsonschema_rs
import orjson
from pydantic import AfterValidator

from ingest.common.values import first, parse


def _validator(schema: Any) -> Any:
    """Compiles a schema. Schemas also come from traces, so no reference is fetched and patterns run in linear time."""
    return jsonschema_rs.validator_for(schema, offline=True, pattern_options=jsonschema_rs.RegexOptions())


@functools.lru_cache(256)
def _compiled(schema: bytes) -> Any:
    return _validator(orjson.loads(schema))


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


def violation(schema: Any, value: Any) -> str | None:
    """Returns where and how the value first breaks a schema or a compiled one, or None if it does not.

    The text names keys, but quotes no value.
    """
    validator = _compiled(orjson.dumps(schema)) if isinstance(schema, dict) else schema
    error = next(iter(validator.iter_errors(value)), None)
    if error is None:
        return None
    where = ".".join(map(str, error.instance_path)) or "the top level"
    keyword = str(error.schema_path[-1]) if error.schema_path else "false"
    if keyword in ("required", "additionalProperties"):  # Other messages quote the value.
        return f"{where}: {error.message}"
    return f"{where}: breaks `{keyword}`"


@functools.lru_cache(256)
def declared_tools(definitions: str) -> dict[str, Any]:
    """Returns, by name, a validator for each tool that a model was offered, or None for one with no usable schema."""
    items, cut = parse(definitions)
    if cut or not isinstance(items, list):
        return {}
    validators = {}
    for item in items:
        definition, _ = parse(item)
        # Gemini groups its tools, OpenAI wraps each one, and others list them bare.
        tools = first(definition, "function_declarations", "functionDeclarations")
        tools = tools or [first(definition, "function", "toolSpec") or definition]
        for tool in tools:
            validators[str(first(tool, "name"))] = _validator_of_tool(tool)
    return validators


def _validator_of_tool(tool: Any) -> Any:
    schema, _ = parse(first(tool, "parameters", "inputSchema", "input_schema", "parameters_json_schema"))
    schema = first(schema, "json") or schema  # Bedrock wraps it once more.
    if not isinstance(schema, dict):
        return None
    try:
        return _validator(schema)
    except ValueError:  # Gemini's dialect, for one, is not JSON Schema.
        return None
