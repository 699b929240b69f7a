"""Conversion of one service's spans in one trace into a `Turn`."""

import logging
from collections import Counter

from ingest import dialects
from ingest.common.failures import describe_failure
from ingest.common.values import first
from ingest.config import SessionsConfig, SideCalls
from ingest.model import MAX_NAME, PROMPT_NAME, PROMPT_VERSION, REGION, UNVERSIONED, Operation, Turn
from ingest.otlp.evaluations import response_key
from ingest.otlp.spans import Span
from ingest.providers.history import HistoryReader
from ingest.sessions.duplicates import merge_nested, merge_overlapping
from ingest.sessions.end_states import read_interruptions
from ingest.sessions.gaps import gaps_of_call
from ingest.sessions.span_tree import (
    Ancestry,
    ClassifiedSpan,
    ClassifiedSpans,
    ancestries,
    find_all_values,
    find_attribute,
    find_lineage_values,
    is_root_of_its_service,
    matches,
    outermost_first,
)

logger = logging.getLogger(__name__)

_VERSION_KEYS = dict.fromkeys(["service.version", "gen_ai.agent.version"])
_VARIANT_KEYS = ("feature_flag.result.variant", "feature_flag.variant", "feature_flag.result.value")
_EARLIEST = 946_684_800  # A time before the year 2000 comes from a clock that was never set.


def read_turn(
    service: str,
    classified: ClassifiedSpans,
    trace: dict[str, Span],
    history: HistoryReader,
    config: SessionsConfig,
    received: float,
    tally: Counter[str],
) -> Turn:
    """Read one service's part of a trace into a turn. An unreadable span is counted in `tally`, and does not raise.

    `classified` has the service's GenAI spans, possibly none. `trace` has every span, by id.
    """
    genai_spans = outermost_first(classified)
    ancestry_of = ancestries(classified, trace, config.side_calls)
    _link_wrappers(genai_spans, trace)
    agents, calls = _read_operations(genai_spans, classified, ancestry_of, history, config.side_calls, tally)

    own_spans = [span for span in trace.values() if span.resource.service == service]
    roots = [span for span in own_spans if is_root_of_its_service(span, trace) and not ancestry_of[span.id].in_a_call]
    calls, interruptions = read_interruptions(own_spans, classified, ancestry_of, agents, calls)
    # Work may go on after the root has ended, as when a request only starts it.
    finished = [*roots, *(item.span for item in classified.values() if _is_finished(item, ancestry_of))]
    if not classified:  # Only non-GenAI spans: the remainder of a turn whose calls arrived earlier.
        finished += [span for span in own_spans if ancestry_of[span.id].reaches_root]

    spans = genai_spans or own_spans
    all_spans = genai_spans + [span for span in trace.values() if span.id not in classified]
    start = min((span.start for span in spans if span.start >= _EARLIEST), default=received)
    links = {linked for span in own_spans for linked in span.linked_traces} - {spans[0].trace_id}
    names = {name for span in genai_spans for name in span.known_as}
    user_ids = find_all_values(all_spans, dialects.USER_KEYS)
    return Turn(
        trace_id=spans[0].trace_id,
        version=_version(spans, own_spans, config),
        start=start,
        end=max(start, *(span.end for span in spans)),
        received=received,
        span_ids=names.union(span.id for span in finished).union(item.span_id for item in interruptions),
        operations=[*agents, *calls],
        user_id=find_attribute(all_spans, dialects.USER_KEYS),
        span_user_ids=user_ids and find_lineage_values(classified, trace, dialects.USER_KEYS),
        trace_user_ids=user_ids,
        attributes=_kept_attributes(all_spans, config),
        interruptions=interruptions,
        has_root=bool(roots),
        finished_until=max((max(span.start, span.end) for span in finished), default=0.0),
        is_bare_call=len(calls) == 1 and [span.id for span in roots] == [calls[0].span_id],
        linked_trace=links.pop() if len(links) == 1 else "",
    )


def _is_finished(item: ClassifiedSpan, ancestry_of: dict[str, Ancestry]) -> bool:
    return item.kind == "agent" or ancestry_of[item.span.id].reaches_root


def _read_operations(
    spans: list[Span],
    classified: ClassifiedSpans,
    ancestry_of: dict[str, Ancestry],
    history: HistoryReader,
    side_calls: SideCalls,
    tally: Counter[str],
) -> tuple[list[Operation], list[Operation]]:
    """Return the agent runs that have content or an error, and the calls sorted by start time."""
    calls = []
    agents: dict[str, Operation] = {}
    within = {"": ""}  # Span id to the span id of its enclosing agent run.
    for span in _parents_first(spans, ancestry_of):
        ancestry = ancestry_of[span.id]
        within[span.id] = within.get(ancestry.parent, "")
        if classified[span.id].kind != "agent":
            operation = _read_operation(classified[span.id], history, tally)
            calls.append(_with_ancestry(operation, span, ancestry, within[span.id], side_calls))
        elif not (ancestry.tool or ancestry.is_guarded or _has_answer(agents.get(within[span.id]))):
            agent = _read_operation(classified[span.id], HistoryReader(), tally)
            if agent.input or agent.result or agent.error or _has_answer(agent):
                agents[span.id] = _with_ancestry(_without_history(agent), span, ancestry, "", side_calls)
                within[span.id] = span.id
    history.end_turn()
    calls.sort(key=lambda operation: (operation.start, -operation.end))
    return list(agents.values()), merge_overlapping(merge_nested(calls, ancestry_of), classified)


def _parents_first(spans: list[Span], ancestry_of: dict[str, Ancestry]) -> list[Span]:
    """Return the spans in the given order, except that a parent always precedes its children despite clock skew."""
    by_id = {span.id: span for span in spans}
    ordered: dict[str, Span] = {}
    for span in spans:
        if ancestry_of[span.id].parent in ordered:
            ordered.setdefault(span.id, span)
            continue
        waiting: dict[str, None] = {}
        span_id = span.id
        while span_id and span_id not in ordered and span_id not in waiting:
            waiting[span_id] = None
            span_id = ancestry_of[span_id].parent
        ordered.update((span_id, by_id[span_id]) for span_id in reversed(waiting))
    return list(ordered.values())


def _has_answer(agent: Operation | None) -> bool:
    return agent is not None and (agent.output is not None or bool(agent.arguments))


def _without_history(agent: Operation) -> Operation:
    """Reduce an agent run's input to its instructions and question, since its model calls repeat the history."""
    instructions = [message for message in agent.input[:-1] if message.role in ("system", "context")]
    agent.input = (*instructions, *agent.input[-1:])
    return agent


def _with_ancestry(
    operation: Operation, span: Span, ancestry: Ancestry, within: str, side_calls: SideCalls
) -> Operation:
    operation.agent = ancestry.agent
    operation.inside_tool = ancestry.tool
    operation.within = within
    operation.guarded = ancestry.is_guarded
    operation.aside |= ancestry.is_named_aside or ancestry.is_planning
    operation.is_scratchpad |= ancestry.is_planning
    if operation.kind == "model":
        asked_for = str(span.attributes.get("gen_ai.request.model") or "")
        operation.aside |= matches(operation.name, side_calls.models) or matches(asked_for, side_calls.models)
        if not (operation.output or operation.finish_reason):
            operation.awaited_response = response_key(operation.response_id)
        operation.gaps = gaps_of_call(operation, span)
    return operation


def _link_wrappers(spans: list[Span], trace: dict[str, Span]) -> None:
    """Set `wrapper` to the parent on each span that dropped attributes and is its parent's only GenAI child.

    The parent may have a copy of the lost input and output.
    """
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
    except Exception as error:  # One bad span must not stop its trace or the log.
        tally["unreadable_spans"] += 1
        logger.warning("Span %s of trace %s cannot be read: %s", span.id, span.trace_id, describe_failure(error))
        return Operation(kind, span.id, span.start, span.end)


def _kept_attributes(spans: list[Span], config: SessionsConfig) -> dict[str, str]:
    keys = filter(None, (*config.keep_attributes, config.segment, REGION))
    attributes = {key: value for key in keys if (value := find_attribute(spans, {key: None}))}
    if prompted := next((span.attributes for span in spans if PROMPT_VERSION in span.attributes), None):
        attributes |= {key: str(prompted[key]) for key in (PROMPT_NAME, PROMPT_VERSION) if key in prompted}
    return attributes


def _version(genai_spans: list[Span], spans: list[Span], config: SessionsConfig) -> str:
    if config.version:
        parts = [find_attribute(genai_spans + spans, {key: None}) or _flag_value(spans, key) for key in config.version]
        version = "+".join(part for part in parts if part)
    else:
        version = str(genai_spans[0].resource.attributes.get("service.version") or "")
    return (version or find_attribute(genai_spans, _VERSION_KEYS) or UNVERSIONED)[:MAX_NAME]


def _flag_value(spans: list[Span], key: str) -> str:
    """Return the value of a `sessions.version` key from feature flag events.

    `feature_flag.NAME` gives that flag's variant. An event attribute gives its value for every flag, joined by `+`.
    """
    values: dict[str, str] = {}
    for span in sorted(spans, key=lambda span: span.start) if key.startswith("feature_flag.") else ():
        for event in span.events:
            flag = str(event.attributes.get("feature_flag.key"))
            value = (
                first(event.attributes, *_VARIANT_KEYS) if key == f"feature_flag.{flag}" else event.attributes.get(key)
            )
            if event.name.startswith("feature_flag") and value is not None:
                values.setdefault(flag, str(value).lower() if isinstance(value, bool) else str(value))
    return "+".join(values[flag] for flag in sorted(values))
