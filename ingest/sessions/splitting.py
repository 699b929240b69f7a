"""Splitting of one service's spans in a trace by conversation, for traces that serve several at once."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ingest.model import Turn
from ingest.otlp.spans import Span
from ingest.sessions.open_trace import OpenTrace
from ingest.sessions.span_tree import ClassifiedSpans, find_session_id, lineage, outermost_first


class ConversationSpans(NamedTuple):
    """The spans of one conversation in a trace."""

    session_id: str  # Empty if the spans have no session id.
    classified: ClassifiedSpans
    spans: dict[str, Span]
    is_one_of_several: bool = False
    unowned: frozenset[str] = frozenset()  # Span ids with no clear conversation: counted here, but without their text.


def split_by_conversation(
    classified: ClassifiedSpans, trace: OpenTrace, keys: Mapping[str, None]
) -> list[ConversationSpans]:
    """Return the spans of each conversation in the trace. A sub-agent stays with its parent run, whatever its id."""
    if not trace.has_several_ids:
        return [ConversationSpans(find_session_id(outermost_first(classified), keys), classified, trace.spans)]
    lineages = {span_id: lineage(item.span, trace.spans) for span_id, item in classified.items()}
    owners = {span_id: _id_of_run(path, classified, keys) for span_id, path in lineages.items()}
    calls = [span_id for span_id, item in classified.items() if item.kind == "model" or item.span.error]
    members: dict[str, list[str]] = defaultdict(list, {owners[span_id]: [] for span_id in calls if owners[span_id]})
    crashed = _failed_before_any_call(trace, lineages, members, keys)
    if len(members) + len(crashed) <= 1:
        # A session id on an inner span wins, if all model calls agree on it.
        outside_tools = [lineages[span_id] for span_id in calls if not _is_in_a_tool(lineages[span_id], classified)]
        inner_ids = {find_session_id(path, keys) for path in outside_tools}
        session_id = (inner_ids.pop() if len(inner_ids) == 1 else "") or next(iter(members), "")
        return [
            ConversationSpans(session_id or find_session_id(outermost_first(classified), keys), classified, trace.spans)
        ]

    unowned = frozenset(span_id for span_id, owner in owners.items() if owner not in members)
    for span_id in classified.keys() - unowned:
        members[owners[span_id]].append(span_id)
    members[max(members, key=lambda session_id: len(members[session_id]))] += unowned
    return crashed + [
        ConversationSpans(
            session_id,
            {span_id: classified[span_id] for span_id in sorted(own)},
            {span.id: span for span_id in sorted(own) for span in lineages[span_id]},
            is_one_of_several=True,
            unowned=unowned,
        )
        for session_id, own in members.items()
    ]


def _failed_before_any_call(
    trace: OpenTrace, lineages: dict[str, list[Span]], named: Collection[str], keys: Mapping[str, None]
) -> list[ConversationSpans]:
    """Return the spans of each further conversation whose non-GenAI span failed before it made any call."""
    around_calls = {span.id for path in lineages.values() for span in path}
    parts = {}
    for span in trace.spans.values():
        session_id = find_session_id([span], keys) if span.error and span.id not in around_calls else ""
        path = lineage(span, trace.spans) if named and session_id and session_id not in named else []
        if path and path[0].id in around_calls and not find_session_id(path[:-1], keys):
            parts[session_id] = ConversationSpans(
                session_id, {}, {item.id: item for item in path}, is_one_of_several=True
            )
    return list(parts.values())


def drop_text(turn: Turn, span_ids: frozenset[str]) -> None:
    """Remove the input, output and error message of the given spans' operations, in place."""
    for operation in turn.operations:
        if operation.span_id in span_ids:
            operation.input = ()
            operation.output = operation.arguments = operation.result = None
            operation.error = operation.error and operation.error_type


def _id_of_run(path: list[Span], classified: ClassifiedSpans, keys: Mapping[str, None]) -> str:
    """Return the session id of the outermost GenAI span that has or inherits one, ignoring spans inside tools."""
    for depth, span in enumerate(path, 1):
        if item := classified.get(span.id):
            session_id = find_session_id(path[:depth], keys)
            if session_id or item.kind == "tool":
                return session_id
    return ""


def _is_in_a_tool(path: list[Span], classified: ClassifiedSpans) -> bool:
    return any(span.id in classified and classified[span.id].kind == "tool" for span in path)
