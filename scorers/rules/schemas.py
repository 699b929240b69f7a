"""JSON Schema and JMESPath, as rules use them."""

import functools
from typing import Annotated, Any

import jmespath
import jsonschema_rs
import orjson
from pydantic import AfterValidator

from ingest.common.values import first, parse


def _validator(schema: Any) -> Any:
    """Schemas also come from traces, so nothing that one refers to is fetched, and its patterns run in linear time."""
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
    """Where and how the value breaks a schema or a compiled one. It names keys, but quotes no value."""
    validator = _compiled(orjson.dumps(schema)) if isinstance(schema, dict) else schema
    for error in validator.iter_errors(value):
        where = ".".join(map(str, error.instance_path)) or "the top level"
        keyword = str(error.schema_path[-1]) if error.schema_path else "false"
        return f"{where}: {error.message if keyword in ('required', 'additionalProperties') else f'breaks `{keyword}`'}"
    return None


@functools.lru_cache(256)
def declared_tools(definitions: str) -> dict[str, Any]:
    """By name, a validator of each tool that a model call was offered; None where its schema cannot be used."""
    items, cut = parse(definitions)
    tools: dict[str, Any] = {}
    for item in items if isinstance(items, list) and not cut else ():
        item = parse(item)[0]
        for tool in first(item, "function_declarations") or [first(item, "function") or item]:
            schema = parse(first(tool, "parameters", "inputSchema", "input_schema", "parameters_json_schema"))[0]
            try:
                tools[str(first(tool, "name"))] = _validator(schema) if isinstance(schema, dict) else None
            except ValueError:  # Gemini's dialect, for one
                tools[str(first(tool, "name"))] = None
    return tools
