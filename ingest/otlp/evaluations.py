"""Parsing of `gen_ai.evaluation.result` events, in which some applications send user feedback."""

import hashlib
import math
from dataclasses import dataclass
from typing import Any

from ingest.common.values import as_pass_or_fail, first
from ingest.dialects import SESSION_KEYS
from ingest.otlp.spans import Event, Resource

EVALUATION = "gen_ai.evaluation.result"
# Resource attribute that the receiver sets on data sent with a service-scoped token.
OWN_SERVICE_ONLY = "tracejury.own_service_only"
_FEEDBACK_IS_GOOD = {
    **dict.fromkeys(("up", "thumbs_up", "positive", "good", "like", "satisfied"), True),
    **dict.fromkeys(("down", "thumbs_down", "negative", "bad", "dislike", "dissatisfied"), False),
}


@dataclass(slots=True, frozen=True)
class Evaluation:
    service: str
    session_id: str  # Empty if the event identifies only a trace or a response.
    trace_id: str
    response_id: str
    name: str
    value: float
    explanation: str
    own_service_only: bool


def read_evaluation(event: Event, trace_id: str, resource: Resource, id_attribute: str | None) -> Evaluation | None:
    """Return the event's evaluation, or None if it lacks a name, a value, or a session, trace or response id."""
    body = event.body if isinstance(event.body, dict) else {}
    values: dict[str, Any] = body | event.attributes
    name = values.get("gen_ai.evaluation.name")
    label = str(values.get("gen_ai.evaluation.score.label")).lower().replace(" ", "_")
    is_good = _FEEDBACK_IS_GOOD.get(label, as_pass_or_fail(label))
    try:
        value = float(values.get("gen_ai.evaluation.score.value", math.nan if is_good is None else is_good))
    except (TypeError, ValueError):
        return None
    session_keys = [id_attribute] if id_attribute else SESSION_KEYS
    session_id = first(values, *session_keys) or ""
    response_id = str(values.get("gen_ai.response.id") or "")
    if not name or not math.isfinite(value) or not (session_id or trace_id or response_id):
        return None
    explanation = str(values.get("gen_ai.evaluation.explanation") or "")
    return Evaluation(
        service=resource.service,
        session_id=str(session_id),
        trace_id=trace_id,
        response_id=response_id,
        name=str(name)[:1000],
        value=value,
        explanation=explanation[:20_000],
        own_service_only=OWN_SERVICE_ONLY in resource.attributes,
    )


def response_key(response_id: str) -> str:
    """Return the short hash under which a response id is stored, or "" for an empty id."""
    return response_id and hashlib.blake2b(response_id.encode(), digest_size=8).hexdigest()
