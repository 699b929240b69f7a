"""Conversion of steps to OpenAI chat messages, the format in which the API and the exports give a conversation."""

from typing import Any

from ingest.model import Step


def to_messages(steps: list[Step]) -> list[dict[str, Any]]:
    """Return the conversation as chat messages.

    Retrieved documents, failed model calls and internal steps (those that the user never saw) are left out.
    """
    messages: list[dict[str, Any]] = []
    asker: dict[str, Any] | None = None
    agents = {step.agent for step in steps if step.agent and not step.internal}
    for number, step in enumerate(steps):
        was_stopped = step.error or (step.end_state == "cancelled" and not step.requests)
        is_failed_call = step.kind == "assistant" and was_stopped and not step.text
        if step.internal or step.kind == "retrieval" or is_failed_call:
            continue
        if step.kind != "tool":
            message = _spoken_message(step, names_agent=len(agents) > 1)
            messages.append(message)
            may_ask_for_tools = step.kind == "assistant" and (step.requests or not step.text)
            asker = message if may_ask_for_tools else None
            continue
        if asker is None:
            asker = {"role": "assistant", "content": None}
            messages.append(asker)
        call_id = step.call_id or f"call_{number}"
        function = {"name": step.name, "arguments": step.arguments}
        asker.setdefault("tool_calls", []).append({"id": call_id, "type": "function", "function": function})
        if step.text is not None or step.traced:
            content = step.error if step.text is None and step.error else step.text
            messages.append({"role": "tool", "tool_call_id": call_id, "content": content})
    return messages


def _spoken_message(step: Step, names_agent: bool) -> dict[str, Any]:
    only_asks_for_tools = step.requests and not step.text
    message = {"role": step.kind, "content": None if only_asks_for_tools else step.text}
    if names_agent and step.agent and step.kind == "assistant":
        message["name"] = step.agent
    return message
