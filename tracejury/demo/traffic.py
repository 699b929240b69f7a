"""Simulated conversations with the shop agent, traced with the OpenTelemetry SDK."""

import json
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider, sampling
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span

from ingest.model import ChatMessage
from tracejury.demo import shop

SERVICE = "shop-agent"
_REQUESTS = (
    "Hello, I would like a refund for order #{order}. My email is customer{number}@example.com.",
    "Please refund order #{order}. You can reach me on +1 202-555-01{line:02d}.",
    "I want to return order #{order} and get a refund.",
    "Where is my order #{order}?",
    "Where is my order #{order}? It has not arrived yet.",
    "Can you send me the invoice for order #{order}?",
    "I need the invoice for order #{order} please.",
)


def _as_genai(message: ChatMessage) -> dict[str, Any]:
    if message["role"] == "tool":
        parts = [{"type": "tool_call_response", "id": message["tool_call_id"], "response": message["content"]}]
    elif calls := message.get("tool_calls"):
        parts = [{"type": "tool_call", "id": call["id"], **call["function"]} for call in calls]
    else:
        parts = [{"type": "text", "content": message["content"]}]
    return {"role": message["role"], "parts": parts}


class TracedAgent:
    def __init__(self, version: str, url: str) -> None:
        self._answer = shop.AGENTS[version]
        resource = Resource({"service.name": SERVICE, "service.version": version})
        limits = SpanLimits(max_span_attribute_length=SpanLimits.UNSET)
        self.provider = TracerProvider(sampling.ALWAYS_ON, resource, shutdown_on_exit=False, span_limits=limits)
        self.provider.add_span_processor(
            BatchSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces"), max_queue_size=100_000)
        )
        self._tracer = self.provider.get_tracer("shop")
        self._time = 0.0

    def converse(self, session_id: str, start: float, rng: random.Random) -> bool:
        """Run one conversation, backdated to `start` (Unix seconds), and return whether the task was completed."""
        self._time = start
        order = str(rng.randrange(10_000, 100_000))
        request = rng.choice(_REQUESTS).format(order=order, number=rng.randrange(10**4), line=rng.randrange(100))
        messages: list[ChatMessage] = [{"role": "system", "content": shop.SYSTEM_PROMPT}]
        self._turn(session_id, messages, request)
        refunded = any("refund_id" in message["content"] for message in messages if message["role"] == "tool")
        mistake = refunded and shop.run_tool("get_order_status", order)["status"] != "delivered"
        self._time += rng.uniform(5, 30)
        self._turn(session_id, messages, "That is wrong, the parcel is still on its way." if mistake else "Thank you.")
        return not mistake and rng.random() < 0.88

    def _turn(self, session_id: str, messages: list[ChatMessage], text: str) -> None:
        messages.append({"role": "user", "content": text})
        with self._span("invoke_agent", SERVICE, 0.01) as turn:
            turn.set_attributes({"gen_ai.agent.name": SERVICE, "gen_ai.conversation.id": session_id})
            while calls := self._ask_model(messages).get("tool_calls"):
                for call in calls:
                    messages.append({"role": "tool", "tool_call_id": call["id"], "content": self._run_tool(call)})

    def _ask_model(self, messages: list[ChatMessage]) -> ChatMessage:
        with self._span("chat", "scripted", 0.8) as span:
            answer = self._answer(messages)
            given = json.dumps([_as_genai(message) for message in messages])
            output = json.dumps([_as_genai(answer)])
            span.set_attributes({"gen_ai.request.model": "scripted", "gen_ai.input.messages": given})
            span.set_attributes({"gen_ai.output.messages": output, "gen_ai.usage.input_tokens": len(given) // 4})
            span.set_attribute("gen_ai.usage.output_tokens", len(output) // 4)
        messages.append(answer)
        return answer

    def _run_tool(self, call: dict[str, Any]) -> str:
        name = call["function"]["name"]
        arguments = call["function"]["arguments"]
        with self._span("execute_tool", name, 0.2) as span:
            result = json.dumps(shop.run_tool(name, **json.loads(arguments)))
            span.set_attributes({"gen_ai.tool.name": name, "gen_ai.tool.call.id": call["id"]})
            span.set_attributes({"gen_ai.tool.call.arguments": arguments, "gen_ai.tool.call.result": result})
        return result

    @contextmanager
    def _span(self, operation: str, subject: str, seconds: float) -> Iterator[Span]:
        attributes = {"gen_ai.operation.name": operation}
        with self._tracer.start_as_current_span(
            f"{operation} {subject}", attributes=attributes, start_time=int(self._time * 1e9), end_on_exit=False
        ) as span:
            yield span
            self._time += seconds
            span.end(int(self._time * 1e9))
