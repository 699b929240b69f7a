"""Queries over a trace's span tree: what a span inherits from its ancestors, and attribute lookup across spans."""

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


ClassifiedSpans = dict[str, ClassifiedSpan]  # By span id.


class Ancestry(NamedTuple):
    """What a span inherits from its ancestors."""

    parent: str = ""  # Nearest GenAI ancestor, skipping HTTP and framework spans.
    agent: str = ""
    tool: str = ""  # Span id of the enclosing tool call or retrieval.
    is_guarded: bool = False
    is_named_aside: bool = False  # Matches `sessions.side_calls`, or an ancestor does.
    is_planning: bool = False
    in_a_call: bool = False  # Inside a model call, a tool call or a retrieval.
    reaches_root: bool = False  # Every span from here up to a root has ended.


_NO_ANCESTORS = Ancestry()


def ancestries(classified: ClassifiedSpans, trace: dict[str, Span], side_calls: SideCalls) -> dict[str, Ancestry]:
    """Return the ancestry of every span in the trace, by span id."""
    found: dict[str, Ancestry] = {}
    for span_id in trace:
        path = []
        while span_id in trace and span_id not in found:
            found[span_id] = _NO_ANCESTORS  # Also breaks a cycle of parent ids.
            path.append(trace[span_id])
            span_id = trace[span_id].parent_id
        for span in reversed(path):
            found[span.id] = _ancestry(span, found.get(span.parent_id, _NO_ANCESTORS), classified, side_calls)
    return found


def _ancestry(span: Span, above: Ancestry, classified: ClassifiedSpans, side_calls: SideCalls) -> Ancestry:
    parent = classified.get(span.parent_id)
    own_agent = dialects.agent_name(*classified[span.id]) if span.id in classified else ""
    is_named = matches(span.name, side_calls.spans) or matches(own_agent, side_calls.agents)
    kinds = dialects.declared_kinds(span)
    return Ancestry(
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
    """Return a span's ancestors within its service, outermost first, followed by the span itself."""
    line = {span.id: span}
    while (parent := trace.get(span.parent_id)) and parent.id not in line:
        if parent.resource.service != span.resource.service:
            break
        line[parent.id] = span = parent
    return list(reversed(line.values()))


def find_attribute(spans: Sequence[Span], keys: Mapping[str, None], accepts: Callable[[str], bool] = bool) -> str:
    """Return the first accepted value of `keys` on any of the spans, else on their resource, else ""."""
    wanted = keys.keys()
    sources = [span.attributes for span in spans if not wanted.isdisjoint(span.attributes.keys())]
    if sources and (value := _first_value(sources, keys, accepts)):
        return value
    if spans and not wanted.isdisjoint(spans[0].resource.attributes.keys()):
        return _first_value([spans[0].resource.attributes], keys, accepts)
    return ""


def _first_value(sources: list[dict[str, Any]], keys: Iterable[str], accepts: Callable[[str], bool]) -> str:
    for key in keys:
        for attributes in sources:
            if attributes.get(key) is not None and accepts(str(attributes[key])):
                return str(attributes[key])
    return ""


def find_all_values(spans: Iterable[Span], keys: Mapping[str, None]) -> tuple[str, ...]:
    """Return the distinct values of `keys` on the spans and their resources, sorted."""
    sources = {id(source): source for span in spans for source in (span.attributes, span.resource.attributes)}
    values = (source[key] for source in sources.values() for key in keys.keys() & source.keys())
    return tuple(sorted({str(value) for value in values if value is not None} - {""}))


def find_lineage_values(
    classified: ClassifiedSpans, trace: dict[str, Span], keys: Mapping[str, None]
) -> tuple[str, ...]:
    """Return the distinct values of `keys` on the GenAI spans and on their ancestors within the service."""
    return find_all_values((span for item in classified.values() for span in lineage(item.span, trace)), keys)


def find_session_id(spans: Sequence[Span], keys: Mapping[str, None]) -> str:
    return find_attribute(spans, keys, _names_a_conversation)


def _names_a_conversation(value: str) -> bool:
    """Return whether a value is a real session id, and not Spring AI's default or Agent Framework's response id."""
    return value not in ("", "default") and not value.startswith("resp_")


def outermost_first(classified: ClassifiedSpans) -> list[Span]:
    """Return the spans sorted by start time, with the longer first in a tie."""
    spans = [item.span for item in classified.values()]
    return sorted(spans, key=lambda span: (span.start, -span.end))
