"""The spans of one service in one trace, read into a turn."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import fields

from ingest import dialects
from ingest.common.failures import describe_failure
from ingest.config import SessionsConfig
from ingest.dialects.base import Dialect
from ingest.model import UNVERSIONED, Operation, OperationKind, Turn
from ingest.otlp.spans import Span
from ingest.providers.messages import HistoryReader

logger = logging.getLogger(__name__)

Classified = dict[str, tuple[Span, OperationKind, Dialect]]
_VERSION_KEYS = dict.fromkeys(["service.version", "gen_ai.agent.version"])
_EARLIEST = 946_684_800  # the year 2000: a time before it comes from a clock that was never set


def find_attribute(spans: Sequence[Span], keys: Mapping[str, None]) -> str:
    """The value of the first key that any of the spans, or failing that their resource, has a value for."""
    for holders in ([span.attributes for span in spans], [span.resource.attributes for span in spans[:1]]):
        holders = [attributes for attributes in holders if not attributes.keys().isdisjoint(keys.keys())]
        for key in keys if holders else ():
            for attributes in holders:
                if attributes.get(key) not in (None, ""):
                    return str(attributes[key])
    return ""


def read_turn(
    classified: Classified,
    trace: dict[str, Span],
    history: HistoryReader,
    config: SessionsConfig,
    received: float,
    tally: Counter[str],
) -> Turn:
    """`classified` holds the service's GenAI spans by id, and `trace` every span of the trace."""
    spans = sorted((span for span, _, _ in classified.values()), key=lambda span: (span.start, -span.end))
    parents = _genai_parents(classified, trace)

    if damaged := [span for span in spans if span.lost_attributes]:
        children = Counter(span.parent_id for span in spans)
        for span in (span for span in damaged if children[span.parent_id] == 1):
            span.wrapper = trace.get(span.parent_id)

    def read(span: Span) -> list[Operation]:
        try:
            return [dialects.read(*classified[span.id], history)]
        except Exception as error:  # whatever one span holds, its neighbours and the log go on
            tally["unreadable_spans"] += 1
            logger.warning("Span %s of trace %s cannot be read: %s", span.id, span.trace_id, describe_failure(error))
            return [Operation(classified[span.id][1], span.id, span.start, span.end)]

    operations = [operation for span in spans if classified[span.id][1] != "agent" for operation in read(span)]
    _attribute(operations, spans, classified, parents)
    operations = _fold_wrappers(operations, parents)
    # An agent span repeats its children's content, so it is read only where they lack it.
    calls = [operation for operation in operations if operation.kind == "model"]
    if not calls or not all(call.input and not call.input_cut for call in calls):
        agents = [span for span in spans if classified[span.id][1] == "agent"]
        operations += [operation for span in agents[:1] for operation in read(span)]

    history.end_turn()
    nearby = [*spans, *(span for span in trace.values() if span.id not in classified)]
    start = min((span.start for span in spans if span.start >= _EARLIEST), default=received)
    kept = (*config.keep_attributes, *filter(None, [config.segment]))
    return Turn(
        trace_id=spans[0].trace_id,
        version=_version(spans, config),
        start=start,
        end=max(start, *(span.end for span in spans)),
        received=received,
        span_ids=set(classified),
        operations=operations,
        user_id=find_attribute(nearby, dialects.USER_KEYS),
        attributes={key: value for key in kept if (value := find_attribute(nearby, {key: None}))},
    )


def _version(spans: list[Span], config: SessionsConfig) -> str:
    if config.version:
        version = "+".join(filter(None, (find_attribute(spans, {key: None}) for key in config.version)))
    else:
        version = str(spans[0].resource.attributes.get("service.version") or "")
    return version or find_attribute(spans, _VERSION_KEYS) or UNVERSIONED


def _genai_parents(classified: Classified, trace: dict[str, Span]) -> dict[str, str]:
    """Each span's nearest GenAI ancestor, past any HTTP or framework spans between them."""
    nearest: dict[str, str] = {}
    for span_id in classified:
        path, current = [], span_id
        while current in trace and current not in nearest and (current == span_id or current not in classified):
            nearest[current] = ""  # also ends a cycle of parents
            path.append(current)
            current = trace[current].parent_id
        found = current if current in classified and current != span_id else nearest.get(current, "")
        nearest.update(dict.fromkeys(path, found))
    return nearest


def _attribute(operations: list[Operation], spans: list[Span], classified: Classified, parents: dict[str, str]) -> None:
    """Says which agent did each operation, and inside which tool."""
    context: dict[str, tuple[str, str]] = {}
    for span in spans:
        chain: dict[str, None] = {}
        current = span.id
        while current and current not in context and current not in chain:
            chain[current] = None
            current = parents[current]
        for span_id in reversed(chain):
            parent = parents[span_id]
            agent, tool = context.get(parent, ("", ""))
            if parent and classified[parent][1] in ("tool", "retrieval"):
                tool = parent
            context[span_id] = dialects.agent_name(*classified[span_id]) or agent, tool
    for operation in operations:
        operation.agent, operation.inside_tool = context[operation.span_id]


def _fold_wrappers(operations: list[Operation], parents: dict[str, str]) -> list[Operation]:
    """A framework and the client under it may both trace one call. It is counted once, with the facts of both."""
    by_id = {operation.span_id: operation for operation in operations}
    wrapped = defaultdict(list)
    for inner in operations:
        outer = by_id.get(parents[inner.span_id])
        if outer and outer.kind == inner.kind and (inner.kind == "model" or outer.name == inner.name):
            wrapped[outer.span_id].append(inner)
    for outer in reversed(operations) if wrapped else ():
        inners = wrapped.get(outer.span_id, [])
        if len(inners) == 1 and inners[0].span_id in by_id:
            inner = by_id.pop(inners[0].span_id)
            for name in (field.name for field in fields(Operation) if field.name != "inside_tool"):
                if not getattr(outer, name) and getattr(inner, name):
                    setattr(outer, name, getattr(inner, name))
        elif inners:  # a framework's retries: the attempts are the calls
            del by_id[outer.span_id]
    return list(by_id.values())
