"""The user ids on a trace's spans: whose turn it is, for erasure, and which ids its text may mention, for masking."""

from typing import NamedTuple

from ingest.dialects import USER_KEYS
from ingest.otlp.spans import Span
from ingest.sessions.span_tree import ClassifiedSpans, find_attribute, lineage, outermost_first


class Users(NamedTuple):
    first: str  # Empty if no span names a user.
    others: tuple[str, ...] = ()  # The users of further runs, as in a batch job that sets no session ids.
    related: tuple[str, ...] = ()  # Any further id in the trace, such as a sub-agent's own for the same user.


def find_users(classified: ClassifiedSpans, trace: dict[str, Span]) -> Users:
    """Return the users of one service's GenAI spans. A sub-agent serves its parent run's user, whatever its id."""
    spans = outermost_first(classified) + [span for span in trace.values() if span.id not in classified]
    first = find_attribute(spans, USER_KEYS)
    given = (span.attributes[key] for span in spans for key in USER_KEYS.keys() & span.attributes.keys())
    further = {str(value) for value in given if value is not None} - {first, ""}
    if not further:
        return Users(first)
    of_runs = {_user_of_run(lineage(item.span, trace), classified) for item in classified.values()} - {""}
    others = of_runs - {first} if len(of_runs) > 1 else set()
    return Users(first, tuple(sorted(others)), tuple(sorted(further - others)))


def _user_of_run(path: list[Span], classified: ClassifiedSpans) -> str:
    """Return the user id of the outermost GenAI span that has one, or that inherits one from its nearest ancestor."""
    user = ""
    for span in path:
        user = find_attribute([span], USER_KEYS) or user
        if user and span.id in classified:
            break
    return user
