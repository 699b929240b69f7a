"""Base class and field types for config sections, and matching of tool names against configured patterns."""

import difflib
import functools
from collections.abc import Iterable
from typing import Annotated, Any

import durationpy
import re2
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, GetJsonSchemaHandler, WithJsonSchema

_Name = Annotated[str, Field(min_length=1)]
ToolNames = _Name | Annotated[tuple[_Name, ...], Field(min_length=1)]


def _as_seconds(value: object) -> object:
    return durationpy.from_str(value.replace(" ", "")).total_seconds() if isinstance(value, str) else value


# Seconds. The upper limit keeps every derived timestamp within the range of the store's columns.
Duration = Annotated[
    float,
    Field(ge=0, le=10_000 * 86400, allow_inf_nan=False),
    BeforeValidator(_as_seconds),
    WithJsonSchema({"anyOf": [{"title": "duration", "type": ["string", "number"]}]}),
]


@functools.cache
def compiled(pattern: str) -> Any:
    """Return the cached RE2 compilation of a pattern. Raises `re2.error`."""
    options = re2.Options()
    options.log_errors = False
    return re2.compile(pattern, options)


def check_pattern(pattern: str) -> str:
    try:
        compiled(pattern)
    except re2.error as error:
        raise ValueError(f"not an RE2 pattern: {error.args[0].decode()}") from None
    return pattern


# User-supplied patterns run on RE2, which matches in linear time.
Pattern = Annotated[str, Field(min_length=1), AfterValidator(check_pattern)]


def _as_names(value: object) -> object:
    items = value if isinstance(value, list | tuple) else [value]
    return [str(item) if isinstance(item, bool | int | float) else item for item in items]


# One name or a list of names.
Names = Annotated[
    tuple[str, ...],
    BeforeValidator(_as_names),
    WithJsonSchema({"anyOf": [{"title": "names", "type": ["string", "number", "boolean", "array"]}]}),
]


def unknown_key(key: str, known: Iterable[str]) -> str:
    """Return the error message for an unknown config key, with the closest known key as a suggestion."""
    close = difflib.get_close_matches(key, known, n=1)
    return f"unknown key (did you mean `{close[0]}`?)" if close else "unknown key"


class Section(BaseModel):
    """A config section: immutable, and rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @classmethod
    def short_forms(cls) -> list[dict[str, Any]]:
        """Return the JSON Schemas of the shorthand values that the config accepts in place of this section."""
        return []

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        schema = handler(core_schema)
        return {"anyOf": [schema, *cls.short_forms()]} if cls.short_forms() else schema


def as_tuple(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def is_named(tool: str, names: str | Iterable[str]) -> bool:
    """Return whether a tool's name matches any of `names`, in which `*` is a wildcard."""
    return any(tool == name or ("*" in name and _fits(tool, name)) for name in as_tuple(names))


def in_words(names: str | Iterable[str]) -> str:
    """Return tool names for a message, as "a or b"."""
    return names if isinstance(names, str) else " or ".join(names)


@functools.lru_cache(4096)
def _fits(tool: str, pattern: str) -> bool:
    return bool(compiled("(?s)" + ".*".join(map(re2.escape, pattern.split("*")))).fullmatch(tool))
