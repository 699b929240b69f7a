"""Defines the types that the sections of the config are built from."""

import functools
from typing import Annotated, Any

import durationpy
import re2
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field


def _as_seconds(value: object) -> object:
    return durationpy.from_str(value.replace(" ", "")).total_seconds() if isinstance(value, str) else value


# The upper limit keeps every time that is derived from a duration within what the store can hold.
Duration = Annotated[float, BeforeValidator(_as_seconds), Field(ge=0, le=10_000 * 86400, allow_inf_nan=False)]


@functools.cache
def compiled(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    return re2.compile(pattern, options)


def _compiles(pattern: str) -> str:
    try:
        compiled(pattern)
    except re2.error as error:
        raise ValueError(f"not an RE2 pattern: {error.args[0].decode()}") from None
    return pattern


# Users' patterns run on RE2, whose time is linear whatever the pattern.
Pattern = Annotated[str, Field(min_length=1), AfterValidator(_compiles)]


def _as_names(value: object) -> object:
    items = value if isinstance(value, list | tuple) else [value]
    return [str(item) if isinstance(item, bool | int | float) else item for item in items]


# This takes one name, or a list of them.
Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)
