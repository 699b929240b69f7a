"""Generation of the config's JSON Schema, for editors, and of the reference page."""

from importlib import resources
from typing import Any

import orjson
import yaml

from scorers.config import BUILT_IN_JUDGED, BUILT_IN_RUBRIC, Criterion
from tracejury.config import Config

Schema = dict[str, Any]

_UNITS = ((86400, "d"), (3600, "h"), (60, "m"), (1, "s"))


def config_schema() -> Schema:
    schema = Config.model_json_schema()
    descriptions = yaml.safe_load((resources.files(__package__) / "descriptions.yaml").read_text(encoding="utf-8"))
    for name, definition in {"Config": schema, **schema["$defs"]}.items():
        for part in (definition, *definition.get("anyOf", ())):
            part.pop("description", None)  # Docstrings are for developers.
            for key, field in part.get("properties", {}).items():
                field["description"] = descriptions[name][key]
                field.pop("title", None)
                _allow_variables(field)
    schema["properties"]["criteria"].pop("default")
    _name_the_built_ins(schema)
    # A section whose keys are all commented out is null.
    for key, field in schema["properties"].items():
        shown = {name: field.pop(name) for name in ("description", "default") if name in field}
        schema["properties"][key] = shown | {"anyOf": [field, {"type": "null"}]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema | {"title": "tracejury.yaml"}


def _allow_variables(field: Schema) -> None:
    """Let a field also accept `${NAME}`, since an editor validates the file before variables are substituted."""
    field.pop("format", None)
    if field.get("type") in ("number", "integer", "boolean"):
        field |= {"type": [field["type"], "string"], "pattern": r"^\$\{\w+\}$"}
    if field.get("writeOnly"):
        field.pop("minLength", None)
    for part in _inner(field):
        _allow_variables(part)


def _name_the_built_ins(schema: Schema) -> None:
    by_name = next(form for form in schema["properties"]["built_in"]["anyOf"] if form["type"] == "object")
    by_name["propertyNames"] = {"enum": [criterion.name for criterion in BUILT_IN_RUBRIC + BUILT_IN_JUDGED]}
    by_name["propertyNames"]["enum"].append("user_satisfied")
    changes = next(form for form in by_name["additionalProperties"]["anyOf"] if form["type"] == "object")
    changes["propertyNames"] = {"enum": list(Criterion.model_fields)}


def schema_text() -> str:
    return orjson.dumps(config_schema(), option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE).decode()


def reference_page() -> str:
    schema = config_schema()
    lines = [
        "# Every key of the config",
        "",
        "`make reference` makes this page from [the config's JSON Schema](config.schema.json).",
        "A bare number for a duration is seconds.",
    ]
    waiting = [("The top level", schema)]
    listed = set()
    while waiting:
        title, definition = waiting.pop(0)
        lines += ["", f"## {title}", "", "| Key | Type | Default | Meaning |", "|---|---|---|---|"]
        for key, field in _keys_of(definition).items():
            default = "required" if key in _required_in(definition) else _default_of(field)
            lines.append(f"| `{key}` | {_type_of(field, schema)} | {default} | {field['description']} |")
            for name in _sections_in(field):
                if name not in listed and _keys_of(schema["$defs"][name]):
                    listed.add(name)
                    waiting.append((name, schema["$defs"][name]))
    return "\n".join(lines) + "\n"


def _keys_of(definition: Schema) -> Schema:
    return {
        key: field
        for part in (definition, *definition.get("anyOf", ()))
        for key, field in part.get("properties", {}).items()
    }


def _required_in(definition: Schema) -> list[str]:
    full_form: Schema = definition.get("anyOf", [definition])[0]
    return list(full_form.get("required", ()))


def _inner(field: Schema) -> list[Schema]:
    parts = [*field.get("anyOf", ()), field.get("items"), field.get("additionalProperties")]
    return [part for part in parts if isinstance(part, dict)]


def _sections_in(field: Schema) -> list[str]:
    own = [field["$ref"].rpartition("/")[2]] if "$ref" in field else []
    return own + [name for part in _inner(field) for name in _sections_in(part)]


def _type_of(field: Schema, schema: Schema) -> str:
    if "$ref" in field:
        name = field["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})" if _keys_of(schema["$defs"][name]) else "no keys"
    if "enum" in field:
        return ", ".join(f"`{value}`" for value in field["enum"])
    inner = ", or ".join(dict.fromkeys(filter(None, (_type_of(part, schema) for part in _inner(field)))))
    if "title" in field and field["title"] in ("duration", "names"):
        return str(field["title"])
    kind = field.get("type")
    match kind[0] if isinstance(kind, list) else kind:
        case "array":
            return f"list of {inner}" if inner else "list"
        case "object":
            return f"by name: {inner}" if inner else "keys and values"
        case "null":
            return ""
        case "string":
            return "text"
        case "boolean":
            return "true or false"
        case "number" | "integer" as name:
            return str(name)
    return inner


def _default_of(field: Schema) -> str:
    default = field.get("default")
    if isinstance(default, int | float) and default and any(part.get("title") == "duration" for part in _inner(field)):
        size, unit = next(pair for pair in _UNITS if default % pair[0] == 0 or pair[0] == 1)
        return f"`{default / size:g}{unit}`"
    is_plain = isinstance(default, str | int | float) or (isinstance(default, list) and default)
    return f"`{orjson.dumps(default).decode()}`" if is_plain and default != "" else ""
