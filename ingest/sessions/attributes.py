"""Finds a trace's ids and labels, whichever of its spans has them."""

from collections.abc import Callable, Mapping, Sequence

from ingest.otlp.spans import Span


def find_attribute(spans: Sequence[Span], keys: Mapping[str, None], accepts: Callable[[str], bool] = bool) -> str:
    """Returns the value of the first key that any of the spans, or failing that their resource, has a value for."""
    of_spans = [span.attributes for span in spans]
    of_resource = [spans[0].resource.attributes] if spans else []
    for candidates in (of_spans, of_resource):
        holders = [attributes for attributes in candidates if not attributes.keys().isdisjoint(keys.keys())]
        if not holders:
            continue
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
