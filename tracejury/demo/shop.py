"""A scripted shop agent in two versions.

The canary refunds without checking the order's status, and so refunds orders that are still in transit.
"""

import json
from collections.abc import Callable
from typing import Any

from ingest.model import ChatMessage

BASELINE = "1.7.0"
CANARY = "1.8.0"
SYSTEM_PROMPT = "You are the support agent of an online shop. Check an order's status before you refund it."


def _say(text: str) -> ChatMessage:
    return {"role": "assistant", "content": text}


def _call(messages: list[ChatMessage], name: str, **arguments: Any) -> ChatMessage:
    call = {
        "id": f"call_{len(messages)}",
        "type": "function",
        "function": {"name": name, "arguments": json.dumps(arguments)},
    }
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def _answer(messages: list[ChatMessage], skips_check: Callable[[str], bool]) -> ChatMessage:
    """Return the next assistant message, as a model would."""
    request = next(message["content"] for message in messages if message["role"] == "user")
    order = request.partition("#")[2].split()[0].rstrip(".?")
    last = messages[-1]
    if last["role"] == "user":
        if last["content"] is not request and any(message["role"] == "assistant" for message in messages):
            return _say("I am sorry about that." if "wrong" in last["content"] else "You are welcome. Have a good day.")
        if "refund" in request and skips_check(order):
            return _call(messages, "issue_refund", order_id=order)
        return _call(messages, "get_order_status", order_id=order)
    result = json.loads(last["content"])
    if "refund_id" in result:
        return _say(f"I have refunded order #{order}. Your reference is {result['refund_id']}.")
    if "invoice" in request:
        return _say(f"I have sent you the invoice for order #{order}, of ${result['total']:.2f}.")
    if "refund" not in request:
        return _say(f"Order #{order} is {result['status']}.")
    if result["status"] == "delivered":
        return _call(messages, "issue_refund", order_id=order)
    return _say(f"Order #{order} is still {result['status']}. I can refund it once it has arrived.")


def careful_agent(messages: list[ChatMessage]) -> ChatMessage:
    return _answer(messages, lambda order: False)


def hasty_agent(messages: list[ChatMessage]) -> ChatMessage:
    return _answer(messages, lambda order: int(order) % 4 != 0)


def run_tool(name: str, order_id: str) -> dict[str, Any]:
    if name == "issue_refund":
        return {"refund_id": f"R-{int(order_id) * 7 % 10_000:04d}"}
    return {"status": "in transit" if int(order_id) % 5 < 3 else "delivered", "total": int(order_id) % 90 + 9.9}


AGENTS = {BASELINE: careful_agent, CANARY: hasty_agent}
