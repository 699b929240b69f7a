"""Works out what each span takes over from the spans above it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from ingest import dialects
from ingest.config import SideCalls
from ingest.dialects.base import Dialect
from ingest.model import OperationKind
from ingest.otlp.spans import Span


class ClassifiedSpan(NamedTuple):
    span: Span
    kind: OperationKind
    dialect: Dialect


ClassifiedSpans = dict[str, ClassifiedSpan]  # The key is the span's id.


class Place(NamedTuple):
    parent: str = ""  # This is the nearest GenAI span above, past any HTTP or framework spans between them.
    agent: str = ""
    tool: str = ""  # This is the span of the tool inside which it ran.
    is_guarded: bool = False
    is_named_aside: bool = False
    is_planning: bool = False
    in_a_call: bool = False  # It ran inside a model call, a tool or a retrieval.
    reaches_root: bool = False  # Every span from here up to a root has ended.


_AT_THE_TOP = Place()


def places(classified: ClassifiedSpans, trace: dict[str, Span], side_calls: SideCalls) -> dict[str, Place]:
    """Returns the place of each span of the trace."""
    found: dict[str, Place] = {}
    for span_id in trace:
        path = []
        while span_id in trace and span_id not in found:
            found[span_id] = _AT_THE_TOP  # This also ends a cycle of parents.
            path.append(trace[span_id])
            span_id = trace[span_id].parent_id
        for span in reversed(path):
            found[span.id] = _place(span, found.get(span.parent_id, _AT_THE_TOP), classified, side_calls)
    return found


def _place(span: Span, above: Place, classified: ClassifiedSpans, side_calls: SideCalls) -> Place:
    parent = classified.get(span.parent_id)
    own_agent = dialects.agent_name(*classified[span.id]) if span.id in classified else ""
    is_named = matches(span.name, side_calls.spans) or matches(own_agent, side_calls.agents)
    kinds = dialects.declared_kinds(span)
    return Place(
        parent=span.parent_id if parent else above.parent,
        agent=own_agent or above.agent,
        tool=span.parent_id if parent and parent.kind in ("tool", "retrieval") else above.tool,
        is_guarded=above.is_guarded or dialects.is_guardrail(kinds),
        is_named_aside=above.is_named_aside or is_named,
        is_planning=above.is_planning or dialects.is_planning(kinds),
        in_a_call=above.in_a_call or (parent is not None and parent.kind != "agent"),
        reaches_root=above.reaches_root or span.is_root,
    )


def is_root_of_its_service(span: Span, trace: dict[str, Span]) -> bool:
    parent = trace.get(span.parent_id)
    return span.is_root or (parent is not None and parent.resource.service != span.resource.service)


def matches(name: str, patterns: tuple[str, ...]) -> bool:
    return bool(name and patterns) and any(fnmatchcase(name, pattern) for pattern in patterns)


def lineage(span: Span, trace: dict[str, Span]) -> list[Span]:
    """Returns a span and those of its service above it, the outermost first."""
    line = {span.id: span}
    while (parent := trace.get(span.parent_id)) and parent.id not in line:
        if parent.resource.service != span.resource.service:
            break
        line[parent.id] = span = parent
    return list(reversed(line.values()))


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


def outermost_first(classified: ClassifiedSpans) -> list[Span]:
    """Returns the spans by start. Of two that start together, the one that ends later comes first."""
    spans = [item.span for item in classified.values()]
    return sorted(spans, key=lambda span: (span.start, -span.end))
