"""Merging of config documents, before they are validated."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError

Document = dict[str, Any]


def with_overrides(document: Document, overrides: Document) -> Document:
    """Return the document for one service. Maps merge by key, anything else replaces, and null removes a key."""
    base = {key: value for key, value in document.items() if key != "services"}
    if "base_url" in (overrides.get("judge") or {}) and base.get("judge"):
        # Another endpoint must never get this one's credentials.
        base["judge"] = {key: value for key, value in base["judge"].items() if key == "daily_tokens"}
    if signals := overrides.get("signals"):
        # A signal's bare name is null and lists it, so here it takes `false` to remove one.
        named = {name: None if signal is False else signal or {} for name, signal in signals.items()}
        overrides = overrides | {"signals": named}
    # A section whose keys are all commented out is null, and must not reset the top level's masking or retention.
    return _merged(base, {key: value for key, value in overrides.items() if value is not None or key == "judge"})


def _merged(base: Any, changes: Document) -> Document:
    merged = dict(base) if isinstance(base, dict) else {}
    for key, value in changes.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merged(merged.get(key), value) if isinstance(value, dict) else value
    return merged


def with_keys_of(document: Document, other: Document, dotted_keys: Iterable[str]) -> Document:
    """Return the document with another's values for some sections, or keys of sections."""
    document = dict(document)
    for section, _, key in (dotted.partition(".") for dotted in dotted_keys):
        theirs = other.get(section) or {}
        document[section] = _merged(document.get(section), {key: theirs.get(key)}) if key else theirs
    return document


@contextlib.contextmanager
def errors_under(*location: str) -> Iterator[None]:
    """Prefix the locations of validation errors, so that they name the line of the override."""
    try:
        yield
    except ValidationError as error:
        problems: list[InitErrorDetails] = [
            {
                "type": PydanticCustomError(problem["type"], "{message}", {"message": problem["msg"]}),
                "loc": (*location, *problem["loc"]),
                "input": problem["input"],
            }
            for problem in error.errors()
        ]
        raise ValidationError.from_exception_data(error.title, problems) from None
