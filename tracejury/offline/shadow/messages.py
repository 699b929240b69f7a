"""Selection of the agent messages to replay, and substitution of a candidate's message for a recorded one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ingest.chat_format import to_messages
from ingest.model import ChatMessage, Operation, Session, Step, Turn
from scorers.scope import IndexedSession


def replayable_indexes(session: Session, after: str) -> list[int]:
    """Return the step indexes of the agent messages that were captured in full, as was everything before them.

    `after` is the input that a message must follow: "user", "tool" or "any".
    """
    if session.may_lack_beginning():
        return []
    indexed = IndexedSession(session)
    indexes = []
    last_input = ""
    for index, step in enumerate(session.steps):
        if step.internal or (step.kind == "assistant" and step.error):
            continue
        if not _is_whole(step):
            break
        if step.kind == "assistant" and not step.inherited and last_input and after in ("any", last_input):
            calls = _calls_of(indexed, index)
            if len(calls) == step.requests and all(call.arguments is not None and not call.cut for call in calls):
                indexes.append(index)
        if step.kind == "user" or (step.kind == "tool" and last_input):
            last_input = step.kind
    return indexes


def _is_whole(step: Step) -> bool:
    has_content = step.text is not None or bool(step.requests or step.error)
    return has_content and not step.cut and not step.unread


def _calls_of(indexed: IndexedSession, index: int) -> list[Step]:
    steps = indexed.session.steps
    return [step for step in steps[index + 1 :] if step.kind == "tool" and indexed.asker_of(step) is steps[index]]


def recorded_message(session: Session, index: int) -> list[Step]:
    """Return production's message and its tool calls, without results, to match what a candidate produces."""
    calls = [replace(call, text=None, error="") for call in _calls_of(IndexedSession(session), index)]
    return [replace(session.steps[index], text=session.steps[index].text or ""), *calls]


def steps_of(message: ChatMessage, finish_reason: str, in_place_of: Step) -> list[Step]:
    calls = message.get("tool_calls", [])
    said = replace(in_place_of, text=message["content"] or "", requests=len(calls), finish_reason=finish_reason)
    return [said, *_call_steps(calls, said)]


def _call_steps(calls: list[ChatMessage], asker: Step) -> Iterator[Step]:
    for number, call in enumerate(calls):
        step = Step("tool", f"{asker.id}.{number}", asker.turn, None, agent=asker.agent, call_id=call["id"])
        yield replace(step, name=call["function"]["name"], arguments=call["function"]["arguments"])


def as_messages(steps: Sequence[Step], system: str = "") -> list[ChatMessage]:
    """Return the chat messages to send to an agent. Retrieved documents become system messages, in their position."""
    if system:
        steps = [Step("system", "", 1, system), *(step for step in steps if step.kind != "system")]
    return to_messages([replace(step, kind="system") if step.kind == "retrieval" else step for step in steps])


def with_message(session: Session, index: int, message: list[Step]) -> Session:
    """Return the session cut at `index`, with `message` appended.

    The history is marked inherited, so it is not scored.
    """
    recorded_call = IndexedSession(session).operations.get(message[0].id)
    call = Operation(
        "model", message[0].id, 0, 0, tool_definitions=recorded_call.tool_definitions if recorded_call else ""
    )
    earlier = [replace(step, inherited=True) for step in session.steps[:index]]
    turn = Turn("", session.version, 0, 0, 0, set(), [call])
    return replace(session, steps=[*earlier, *message], turns=[turn], traces=[])


def as_text(message: list[Step]) -> str:
    said, *calls = message
    return "\n".join(filter(None, [said.text, *(f"calls {call.name}({call.arguments})" for call in calls)]))
