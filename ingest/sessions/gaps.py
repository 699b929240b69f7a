"""Instrumentation gaps for the coverage report: what an agent's traces lack, and how to supply it."""

import re
from typing import NamedTuple

from ingest.model import UNVERSIONED, Operation, Session, Step, Turn
from ingest.otlp.spans import Span
from ingest.providers import classify_finish_reason
from ingest.sessions.open_session import MAX_TURNS

_ADVICE = {
    "session_id": "have no session id, so each is scored as a session by itself. Set gen_ai.conversation.id or"
    " session.id on any span of the turn, or name your attribute in sessions.id_attribute.",
    "constant_id": f"have a session id that already has {MAX_TURNS:,} turns, so each is scored as a session by itself."
    " Give each conversation an id of its own.",
    "content": "have no message content, so what needs it is `unknown`. Switch content capture on: for the official"
    " instrumentors, OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only;"
    " for others see docs/instrumentation.md.",
    "version": "have no version, so releases cannot be compared. Set OTEL_RESOURCE_ATTRIBUTES=service.version=1.2.3.",
    "tokens": "have no token counts. When streaming from OpenAI, pass stream_options={'include_usage': True}.",
    "cut": "have content that was cut short. Raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"
    " and OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT.",
    "root": "have no root span, so their turns are unfinished, and what the rest of a turn could satisfy is `unknown`."
    " Their runs are still going on or were killed, or an exporter filters the root out.",
    "tool_result": "have a tool call whose result was not captured, so whether it failed is `unknown`.",
    "topic_model": "have no topic, since the topic model cannot be loaded. The worker's output says why. Set"
    " topics.model to a folder that has the model, or to `none`.",
}
_ADVICE_ON_CALLS = {
    "part": "have parts of type `{}`, which tracejury cannot read. What rests on them is `unknown`.",
    "role": "have messages with the role `{}`, which tracejury does not know. What rests on them is `unknown`.",
    "finish": "have the finish reason `{}`, which does not tell whether the reply was cut off. That is `unknown`.",
    "sampled": "are in traces that were sampled at {} before they came here. Counts are of what came, a session may"
    " lack turns, and rates are biased if the sampler favours errors. Send tracejury all traces.",
}
_LABEL = re.compile(r"[\w.: -]{1,60}", re.ASCII)
# In `tracestate`, `th` is the rejection threshold as a hex fraction; the older `p` means a probability of 2^-p.
_SAMPLING = re.compile(r"(?:^|,)\s*ot=(?:[^,]*;)?(?:th:([0-9a-f]{1,14})|p:(\d\d?))")


class DroppedCall(NamedTuple):
    """The key under which spans that no dialect recognised are counted."""

    service: str
    environment: str
    operation: str  # Empty for a service that has sent no GenAI span.


def as_label(name: str) -> str:
    """Return a name from a trace if it is short and plain enough to group by, else "(other)"."""
    return name if _LABEL.fullmatch(name) else "(other)"


def gaps_of_call(call: Operation, span: Span) -> tuple[str, ...]:
    """Return a model call's gaps as `kind:detail`: unknown parts, roles or finish reason, and upstream sampling."""
    messages = (*call.input, call.output) if call.output else call.input
    found = {name for message in messages for name in message.unknown}
    if call.finish_reason and not classify_finish_reason(call.finish_reason):
        found.add(f"finish:{call.finish_reason}")
    if not (found or span.trace_state):
        return ()
    named = [f"{kind}:{as_label(detail)}" for kind, _, detail in (name.partition(":") for name in sorted(found))]
    if span.trace_state and (share := _sampled_share(span.trace_state)) < 1:
        named.append(f"sampled:{100 * share:.2g}%")
    return tuple(named)


def _sampled_share(trace_state: str) -> float:
    found = _SAMPLING.search(trace_state)
    if not found:
        return 1.0
    rejected, halvings = found.groups()
    return 1 - int(rejected, 16) / 16.0 ** len(rejected) if rejected else 0.5 ** int(halvings)


def find_gaps(session: Session) -> list[str]:
    """Return each session-level gap once, followed by each `kind:detail` gap once per model call that has it."""
    calls = [call for call in session.operations("model") if not call.error]
    lacks_content = calls and not any(_has_content(call) for call in calls)
    found = {
        "session_id": not session.named,
        "content": lacks_content,
        "version": session.version == UNVERSIONED,
        "tokens": calls and not any(call.input_tokens for call in calls),
        "cut": any(call.input_cut or call.output_cut for call in calls),
        "root": any(turn.end_state == "unfinished" for turn in session.turns),
        "tool_result": not lacks_content and any(map(_lacks_result, session.own_steps("tool"))),
    }
    of_calls = [gap for call in session.operations("model") for gap in call.gaps]
    return [gap for gap, is_missing in found.items() if is_missing] + of_calls


def _lacks_result(step: Step) -> bool:
    # A step that lacks arguments too belongs to a turn whose text was not stored.
    return step.traced and step.text is None and not step.error and step.arguments is not None


def _has_content(call: Operation) -> bool:
    return call.input_cut or any(message.text for message in call.input)


def has_whole_content(turn: Turn) -> bool:
    """Return whether the input and output of every successful model call in the turn were captured in full."""
    for call in turn.operations:
        if call.kind == "model" and not call.error:
            has_answer = call.output is not None and (call.output.text is not None or bool(call.output.requests))
            if not has_answer or not _has_content(call) or call.input_cut or call.output_cut:
                return False
    return True


def describe_gap(gap: str, count: int, traces: int, calls: int) -> tuple[float, str]:
    """Return the share of traces or model calls that have a gap, and a sentence with that share and the remedy."""
    kind, _, detail = gap.partition(":")
    share = min(1.0, count / max(1, calls if detail else traces))
    shown = f"{max(share, 0.01):.0%}"  # A rare gap must not read as 0%.
    if detail:
        return share, f"{shown} of model calls {_ADVICE_ON_CALLS[kind].format(detail)}"
    return share, f"{shown} of traces {_ADVICE[gap]}"


def describe_dropped(operation: str, spans: int) -> str:
    if not operation:
        return (
            f"{spans:,} span{' has' if spans == 1 else 's have'} come, and none is a GenAI span that tracejury knows,"
            " so the service has no sessions. If it is an agent, see docs/instrumentation.md."
        )
    counted = (
        "1 span looks like a model call, and was" if spans == 1 else f"{spans:,} spans look like model calls, and were"
    )
    return (
        f"{counted} dropped: tracejury does not know the operation `{operation}`."
        " Set gen_ai.operation.name to `chat` on such spans."
    )
