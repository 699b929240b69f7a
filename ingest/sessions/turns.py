"""Reads the spans of one service in one trace into a turn."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import NamedTuple

from ingest import dialects
from ingest.common.failures import describe_failure
from ingest.config import SessionsConfig
from ingest.dialects.base import Dialect
from ingest.model import UNVERSIONED, Operation, OperationKind, Turn
from ingest.otlp.spans import Span
from ingest.providers.messages import HistoryReader

logger = logging.getLogger(__name__)

_VERSION_KEYS = dict.fromkeys(["service.version", "gen_ai.agent.version"])
_EARLIEST = 946_684_800  # A time before the year 2000 comes from a clock that was never set.
_FOLDED_FIELDS = tuple(field.name for field in fields(Operation) if field.name != "inside_tool")


class ClassifiedSpan(NamedTuple):
    span: Span
    kind: OperationKind
    dialect: Dialect


ClassifiedSpans = dict[str, ClassifiedSpan]  # The key is the span's id.


def outermost_first(classified: ClassifiedSpans) -> list[Span]:
    """Returns the spans by start. Of two that start together, the one that ends later comes first."""
    spans = [item.span for item in classified.values()]
    return sorted(spans, key=lambda span: (span.start, -span.end))


def find_attribute(spans: Sequence[Span], keys: Mapping[str, None]) -> str:
    """Returns the value of the first key that any of the spans, or failing that their resource, has a value for."""
    of_spans = [span.attributes for span in spans]
    of_resource = [spans[0].resource.attributes] if spans else []
    for candidates in (of_spans, of_resource):
        holders = [attributes for attributes in candidates if not attributes.keys().isdisjoint(keys.keys())]
        if not holders:
            continue
        for key in keys:
            for attributes in holders:
                if attributes.get(key) not in (None, ""):
                    return str(attributes[key])
    return ""


def read_turn(
    classified: ClassifiedSpans,
    trace: dict[str, Span],
    history: HistoryReader,
    config: SessionsConfig,
    received: float,
    tally: Counter[str],
) -> Turn:
    """Reads one service's GenAI spans into a turn. `trace` holds every span of the trace, by id."""
    spans = outermost_first(classified)
    parents = _genai_parents(classified, trace)
    _link_wrappers(spans, trace)

    agent_spans = []
    operations = []
    for span in spans:
        if classified[span.id].kind == "agent":
            agent_spans.append(span)
        else:
            operations.append(_read_operation(classified[span.id], history, tally))
    _assign_agents_and_tools(operations, spans, classified, parents)
    operations = _fold_wrappers(operations, parents)

    # An agent span repeats its children's content, so it is read only where they lack it.
    calls = [operation for operation in operations if operation.kind == "model"]
    has_content = bool(calls) and all(call.input and not call.input_cut for call in calls)
    if agent_spans and not has_content:
        operations.append(_read_operation(classified[agent_spans[0].id], history, tally))
    history.end_turn()

    other_spans = [span for span in trace.values() if span.id not in classified]
    all_spans = spans + other_spans
    start = min((span.start for span in spans if span.start >= _EARLIEST), default=received)
    return Turn(
        trace_id=spans[0].trace_id,
        version=_version(spans, config),
        start=start,
        end=max(start, *(span.end for span in spans)),
        received=received,
        span_ids=set(classified),
        operations=operations,
        user_id=find_attribute(all_spans, dialects.USER_KEYS),
        attributes=_kept_attributes(all_spans, config),
    )


def _link_wrappers(spans: list[Span], trace: dict[str, Span]) -> None:
    """Points each span that lost attributes to its parent, if it is that parent's only GenAI child."""
    damaged = [span for span in spans if span.lost_attributes]
    if not damaged:
        return
    children = Counter(span.parent_id for span in spans)
    for span in damaged:
        if children[span.parent_id] == 1:
            span.wrapper = trace.get(span.parent_id)


def _read_operation(item: ClassifiedSpan, history: HistoryReader, tally: Counter[str]) -> Operation:
    span, kind, dialect = item
    try:
        return dialects.read(span, kind, dialect, history)
    except Exception as error:  # Whatever one span holds, its neighbours and the log go on.
        tally["unreadable_spans"] += 1
        logger.warning("Span %s of trace %s cannot be read: %s", span.id, span.trace_id, describe_failure(error))
        return Operation(kind, span.id, span.start, span.end)


def _kept_attributes(spans: list[Span], config: SessionsConfig) -> dict[str, str]:
    keys = list(config.keep_attributes)
    if config.segment:
        keys.append(config.segment)
    attributes = {}
    for key in keys:
        if value := find_attribute(spans, {key: None}):
            attributes[key] = value
    return attributes


def _version(spans: list[Span], config: SessionsConfig) -> str:
    if config.version:
        parts = [find_attribute(spans, {key: None}) for key in config.version]
        version = "+".join(part for part in parts if part)
    else:
        version = str(spans[0].resource.attributes.get("service.version") or "")
    return version or find_attribute(spans, _VERSION_KEYS) or UNVERSIONED


def _genai_parents(classified: ClassifiedSpans, trace: dict[str, Span]) -> dict[str, str]:
    """Returns each span's nearest GenAI ancestor, past any HTTP or framework spans between them."""
    nearest: dict[str, str] = {}
    for span_id in classified:
        path = []
        current = span_id
        while current in trace and current not in nearest and (current == span_id or current not in classified):
            nearest[current] = ""  # This also ends a cycle of parents.
            path.append(current)
            current = trace[current].parent_id
        found = current if current in classified and current != span_id else nearest.get(current, "")
        nearest.update(dict.fromkeys(path, found))
    return nearest


def _assign_agents_and_tools(
    operations: list[Operation], spans: list[Span], classified: ClassifiedSpans, parents: dict[str, str]
) -> None:
    """Sets on each operation the agent that did it, and the tool inside which it ran."""
    agent_of: dict[str, str] = {}
    tool_of: dict[str, str] = {}
    for span in spans:
        chain: dict[str, None] = {}
        current = span.id
        while current and current not in agent_of and current not in chain:
            chain[current] = None
            current = parents[current]
        for span_id in reversed(chain):
            parent = parents[span_id]
            agent_of[span_id] = dialects.agent_name(*classified[span_id]) or agent_of.get(parent, "")
            if parent and classified[parent].kind in ("tool", "retrieval"):
                tool_of[span_id] = parent
            else:
                tool_of[span_id] = tool_of.get(parent, "")
    for operation in operations:
        operation.agent = agent_of[operation.span_id]
        operation.inside_tool = tool_of[operation.span_id]


def _fold_wrappers(operations: list[Operation], parents: dict[str, str]) -> list[Operation]:
    """Makes one operation, with the facts of both, of a call that a framework and the client under it both traced."""
    by_id = {operation.span_id: operation for operation in operations}
    wrapped = defaultdict(list)
    for inner in operations:
        outer = by_id.get(parents[inner.span_id])
        if outer and outer.kind == inner.kind and (inner.kind == "model" or outer.name == inner.name):
            wrapped[outer.span_id].append(inner)
    if not wrapped:
        return operations
    for outer in reversed(operations):
        inners = wrapped.get(outer.span_id, [])
        if len(inners) == 1 and inners[0].span_id in by_id:
            inner = by_id.pop(inners[0].span_id)
            for name in _FOLDED_FIELDS:
                if not getattr(outer, name) and getattr(inner, name):
                    setattr(outer, name, getattr(inner, name))
        elif inners:  # The framework retried, and its attempts are the calls.
            del by_id[outer.span_id]
    return list(by_id.values())
