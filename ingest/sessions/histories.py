"""Helpers for comparing a model's answers with the history that later calls resend."""

from collections.abc import Hashable, Iterable, Sequence
from functools import reduce
from itertools import pairwise

from ingest.model import Message, Operation
from ingest.providers import classify_finish_reason
from ingest.providers.messages import joined_answer


def last_answer(messages: Sequence[Message]) -> int:
    """Return the index of the last assistant message, or -1 if there is none."""
    index = len(messages) - 1
    while index >= 0 and messages[index].role != "assistant":
        index -= 1
    return index


def prompt_of(call: Operation) -> str:
    return (call.input[0].text or "") if call.input and call.input[0].role == "system" else ""


def question_of(call: Operation) -> str:
    """Return the text of the last user message in a call's input, or ""."""
    for message in reversed(call.input):
        if message.role == "user":
            return (message.text or "").strip()
    return ""


def answer_of(call: Operation) -> str:
    return ((call.output and call.output.text) or "").strip()


def answer_key(answer: Message) -> Hashable:
    """Return a key that matches an answer to its copy in later history, where whitespace and arguments may differ."""
    if answer.requests:
        return tuple([(request.name, request.call_id) for request in answer.requests])
    return (answer.text or "").strip()


def asks_for_tools(call: Operation) -> bool:
    if call.output and call.output.requests:
        return True
    return classify_finish_reason(call.finish_reason) == "tools"


def extends(earlier: Operation, later: Operation) -> bool:
    """Return whether the earlier call's input is a proper prefix of the later one's, ignoring system prompts."""
    before = _conversation(earlier)
    after = _conversation(later)
    return 0 < len(before) < len(after) and after[: len(before)] == before


def _conversation(call: Operation) -> list[Message]:
    return [message for message in call.input if message.role != "system"]


def recover_outputs(operations: Iterable[Operation]) -> None:
    """Fill in each model call's missing content, in place, from the history that the next call resends."""
    calls = [op for op in operations if op.kind == "model" and not op.is_internal and not op.error]
    for call, later in reversed(list(pairwise(calls))):
        index = last_answer(later.input)
        if index < 0 or later.input_cut or not _may_lack(call.output, later.input[index]):
            continue
        if not call.input_cut and extends(call, later):
            _recover_from_extension(call, later)
        elif call.output is None or (call.output.text is None and _tools(call.output) == _tools(later.input[index])):
            call.output = later.input[index]
            call.output_cut = False
            if not call.input or call.input_cut:
                call.input = later.input[:index]
                call.input_cut = False


def _may_lack(answer: Message | None, resent: Message) -> bool:
    """Return whether an output may be less complete than its copy in a later call's history.

    LiteLLM's output omits the ids of tool calls, and Pipecat's omits the tool calls themselves.
    """
    if answer is None or (answer.text is None and not answer.unknown):
        return True
    return bool(resent.requests) and not any(request.call_id for request in answer.requests)


def _recover_from_extension(call: Operation, later: Operation) -> None:
    added = _conversation(later)[len(_conversation(call)) :]
    # Pipecat puts each of several parallel calls in a message of its own, followed by its result.
    answers: list[Message] = []
    for message in added:
        if message.role == "user" or (answers and message.role == "assistant" and not message.requests):
            break
        if message.role == "assistant":
            answers.append(message)
    if not answers:
        return
    resent = reduce(joined_answer, answers)
    known = call.output
    if known is None or not known.requests or _tools(known) == _tools(resent):
        call.output = resent._replace(text=answer_of(call) or resent.text)
        call.output_cut = False


def _tools(message: Message) -> list[str]:
    return [request.name for request in message.requests]
