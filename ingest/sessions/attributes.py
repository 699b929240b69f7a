"""Finds a trace's ids and labels, whichever of its spans has them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ingest.otlp.spans import Span


def find_attribute(spans: Sequence[Span], keys: Mapping[str, None], accepts: Callable[[str], bool] = bool) -> str:
    """Returns the value of the first key that any of the spans, or failing that their resource, has a value for."""
    wanted = keys.keys()
    holders = [span.attributes for span in spans if not wanted.isdisjoint(span.attributes.keys())]
    if holders and (value := _first_value(holders, keys, accepts)):
        return value
    if spans and not wanted.isdisjoint(spans[0].resource.attributes.keys()):
        return _first_value([spans[0].resource.attributes], keys, accepts)
    return ""


def _first_value(holders: list[dict[str, Any]], keys: Iterable[str], accepts: Callable[[str], bool]) -> str:
    for key in keys:
        for attributes in holders:
            if attributes.get(key) is not None and accepts(str(attributes[key])):
                return str(attributes[key])
    return ""


def find_session_id(spans: Sequence[Span], keys: Mapping[str, None]) -> str:
    return find_attribute(spans, keys, _names_a_conversation)


def _names_a_conversation(value: str) -> bool:
    """Agent Framework gives the id of the previous response, which is new at every call. Spring AI has a default."""
    return value not in ("", "default") and not value.startswith("resp_")
