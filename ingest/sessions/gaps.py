"""Finds what an agent's traces lack, and how its owner can supply it."""

from collections.abc import Mapping

from ingest.model import UNVERSIONED, Operation, Session, Turn

_ADVICE = {
    "session_id": "have no session id, so each is scored as a session by itself. Set gen_ai.conversation.id or"
    " session.id on any span of the turn, or name your attribute in sessions.id_attribute.",
    "content": "have no message content, so what needs it is `unknown`. Switch content capture on: for the official"
    " instrumentors, OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only;"
    " for others see docs/instrumentation.md.",
    "version": "have no version, so releases cannot be compared. Set OTEL_RESOURCE_ATTRIBUTES=service.version=1.2.3.",
    "tokens": "have no token counts. When streaming from OpenAI, pass stream_options={'include_usage': True}.",
    "cut": "have content that was cut short. Raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"
    " and OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT.",
}


def find_gaps(session: Session) -> list[str]:
    calls = [call for call in session.operations("model") if not call.error]
    found = {
        "session_id": not session.named,
        "content": calls and not any(_has_content(call) for call in calls),
        "version": session.version == UNVERSIONED,
        "tokens": calls and not any(call.input_tokens for call in calls),
        "cut": any(call.input_cut or call.output_cut for call in calls),
    }
    return [gap for gap, is_missing in found.items() if is_missing]


def _has_content(call: Operation) -> bool:
    return call.input_cut or any(message.text for message in call.input)


def has_whole_content(turn: Turn) -> bool:
    """Says whether all that the turn's model calls were given and said was captured."""
    for call in turn.operations:
        if call.kind == "model" and not call.error:
            has_answer = call.output is not None and (call.output.text is not None or bool(call.output.requests))
            if not has_answer or not _has_content(call) or call.input_cut or call.output_cut:
                return False
    return True


def describe_gaps(traces_with: Mapping[str, int], traces: int) -> dict[str, str]:
    """Returns, for each gap that some traces have, a sentence with their share and the remedy."""
    descriptions = {}
    for gap, advice in _ADVICE.items():
        if count := traces_with.get(gap):
            share = max(count / traces, 0.01)  # A rare gap must not read as 0%.
            descriptions[gap] = f"{share:.0%} of traces {advice}"
    return descriptions
