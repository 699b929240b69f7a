"""Steps as messages in OpenAI's chat format, which is how the API and the exports give a conversation."""

from typing import Any

from ingest.model import Step


def to_messages(steps: list[Step]) -> list[dict[str, Any]]:
    """The conversation as the user's side of it went. Work inside tools and retrieved documents are in the steps."""
    messages: list[dict[str, Any]] = []
    asker: dict[str, Any] | None = None
    agents = {step.agent for step in steps if step.agent and not step.internal}
    for number, step in enumerate(steps):
        if step.internal or step.kind == "retrieval" or (step.kind == "assistant" and step.error and not step.text):
            continue
        if step.kind != "tool":
            message = {"role": step.kind, "content": None if step.requests and not step.text else step.text}
            messages.append(
                message | ({"name": step.agent} if len(agents) > 1 and step.agent and step.kind == "assistant" else {})
            )
            asker = messages[-1] if step.kind == "assistant" and (step.requests or not step.text) else None
            continue
        if asker is None:
            messages.append(asker := {"role": "assistant", "content": None})
        call_id = step.call_id or f"call_{number}"
        function = {"name": step.name, "arguments": step.arguments}
        asker.setdefault("tool_calls", []).append({"id": call_id, "type": "function", "function": function})
        if step.text is not None or step.traced:
            content = step.error if step.text is None and step.error else step.text
            messages.append({"role": "tool", "tool_call_id": call_id, "content": content})
    return messages
