"""Defines how the config names tools: by a name, a pattern in which `*` stands for any text, or a list of those."""

import functools
from collections.abc import Iterable
from typing import Annotated

import re2
from pydantic import Field

from ingest.common.config import compiled

_Name = Annotated[str, Field(min_length=1)]
ToolNames = _Name | Annotated[tuple[_Name, ...], Field(min_length=1)]


def as_tuple(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def is_named(tool: str, names: str | Iterable[str]) -> bool:
    return any(tool == name or ("*" in name and _fits(tool, name)) for name in as_tuple(names))


def in_words(names: str | Iterable[str]) -> str:
    return names if isinstance(names, str) else " or ".join(names)


@functools.lru_cache(4096)
def _fits(tool: str, pattern: str) -> bool:
    return bool(compiled("(?s)" + ".*".join(map(re2.escape, pattern.split("*")))).fullmatch(tool))
