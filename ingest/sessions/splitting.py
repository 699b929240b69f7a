"""Divides one service's part of a trace among the conversations that its spans name."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ingest.model import Turn
from ingest.otlp.spans import Span
from ingest.sessions.open_trace import OpenTrace
from ingest.sessions.span_tree import ClassifiedSpans, find_session_id, lineage, outermost_first


class Share(NamedTuple):
    """The spans of one conversation in a trace."""

    session_id: str  # It is empty if they name none.
    classified: ClassifiedSpans
    spans: dict[str, Span]
    is_one_of_several: bool = False
    unowned: frozenset[str] = frozenset()  # These could be any conversation's, so they count here without their text.


def divide(classified: ClassifiedSpans, trace: OpenTrace, keys: Mapping[str, None]) -> list[Share]:
    """Return a share for each conversation. A sub-agent belongs to the run around it, whatever its own id."""
    if not trace.has_several_ids:
        return [Share(find_session_id(outermost_first(classified), keys), classified, trace.spans)]
    lineages = {span_id: lineage(item.span, trace.spans) for span_id, item in classified.items()}
    owners = {span_id: _id_of_run(line, classified, keys) for span_id, line in lineages.items()}
    calls = [span_id for span_id, item in classified.items() if item.kind == "model" or item.span.error]
    members: dict[str, list[str]] = defaultdict(list, {owners[span_id]: [] for span_id in calls if owners[span_id]})
    crashed = _crashed_at_once(trace, lineages, members, keys)
    if len(members) + len(crashed) <= 1:
        # A more specific attribute further in names the conversation, if all the calls agree on it.
        outside_tools = [lineages[span_id] for span_id in calls if not _is_in_a_tool(lineages[span_id], classified)]
        inner_ids = {find_session_id(line, keys) for line in outside_tools}
        session_id = (inner_ids.pop() if len(inner_ids) == 1 else "") or next(iter(members), "")
        return [Share(session_id or find_session_id(outermost_first(classified), keys), classified, trace.spans)]

    unowned = frozenset(span_id for span_id, owner in owners.items() if owner not in members)
    for span_id in classified.keys() - unowned:
        members[owners[span_id]].append(span_id)
    members[max(members, key=lambda session_id: len(members[session_id]))] += unowned
    return crashed + [
        Share(
            session_id,
            {span_id: classified[span_id] for span_id in sorted(own)},
            {span.id: span for span_id in sorted(own) for span in lineages[span_id]},
            is_one_of_several=True,
            unowned=unowned,
        )
        for session_id, own in members.items()
    ]


def _crashed_at_once(
    trace: OpenTrace, lineages: dict[str, list[Span]], named: Collection[str], keys: Mapping[str, None]
) -> list[Share]:
    """Return a share for each further conversation whose plain span failed before it made a call."""
    around_calls = {span.id for line in lineages.values() for span in line}
    shares = {}
    for span in trace.spans.values():
        session_id = find_session_id([span], keys) if span.error and span.id not in around_calls else ""
        line = lineage(span, trace.spans) if named and session_id and session_id not in named else []
        if line and line[0].id in around_calls and not find_session_id(line[:-1], keys):
            shares[session_id] = Share(session_id, {}, {item.id: item for item in line}, is_one_of_several=True)
    return list(shares.values())


def drop_text(turn: Turn, span_ids: frozenset[str]) -> None:
    """Remove from a turn the content of the given spans."""
    for operation in turn.operations:
        if operation.span_id in span_ids:
            operation.input = ()
            operation.output = operation.arguments = operation.result = None
            operation.error = operation.error and operation.error_type


def _id_of_run(line: list[Span], classified: ClassifiedSpans, keys: Mapping[str, None]) -> str:
    """Return the id at the outermost GenAI span that has or inherits one. What runs inside a tool has no say."""
    for depth, span in enumerate(line, 1):
        if item := classified.get(span.id):
            session_id = find_session_id(line[:depth], keys)
            if session_id or item.kind == "tool":
                return session_id
    return ""


def _is_in_a_tool(line: list[Span], classified: ClassifiedSpans) -> bool:
    return any(span.id in classified and classified[span.id].kind == "tool" for span in line)
