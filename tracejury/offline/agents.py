"""Adapters for the agent under test: a Python function, or an OpenAI-compatible endpoint.

Both take the conversation so far and return the next message.
"""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ingest.common.outbound import Unavailable, with_retries
from ingest.common.values import as_count, as_text, first
from ingest.model import ChatMessage
from scorers.judges.endpoint import Completion, Endpoint, Rejected
from scorers.user_code import CannotLoad, FunctionRaised, ProcessDied, UserFunction
from tracejury.common.errors import UserError

_REQUEST_TIMEOUT = 120.0


class Answer(NamedTuple):
    message: ChatMessage
    model: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    finish_reason: str = ""


# Raises AgentFailed, HarnessError, or TimeoutError after the deadline.
NextMessage = Callable[[list[ChatMessage]], Answer]


class AgentFailed(Exception):
    """A failure that counts against the agent."""


class HarnessError(Exception):
    """A failure of the test setup, which says nothing about the agent."""


def seconds_until(deadline: float) -> float:
    """Return the time left until a `time.monotonic` deadline. Raises TimeoutError if it has passed."""
    seconds = deadline - time.monotonic()
    if seconds <= 0:
        raise TimeoutError
    return seconds


@dataclass(slots=True, frozen=True)
class Model:
    url: str
    name: str
    key: str | None
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def identity(self) -> object:
        return self.url, self.name

    @contextmanager
    def start(self, tools: list[dict[str, Any]], deadline: float) -> Iterator[NextMessage]:
        parameters = {"tools": tools} if tools else {}

        def next_message(messages: list[ChatMessage]) -> Answer:
            said = self.complete(messages, deadline, **parameters)
            return Answer(said.message, self.name, said.input_tokens, said.output_tokens, said.finish_reason)

        yield next_message

    def complete(self, messages: list[ChatMessage], deadline: float, **parameters: Any) -> Completion:
        def request() -> Completion:
            timeout = min(_REQUEST_TIMEOUT, seconds_until(deadline))
            return Endpoint(self.url, self.name, self.key, timeout, self.headers).complete(messages, {}, **parameters)

        try:
            return with_retries(request)
        except (Unavailable, Rejected) as error:
            raise HarnessError(f"the model {self.name} cannot be asked ({error})") from None


@dataclass(slots=True, frozen=True)
class FunctionAgent:
    """A user's agent function, plain or async, which runs in a process of its own.

    The function is called once for each assistant message. Its one argument is the conversation so far: a list of dicts
    in OpenAI's chat format, ending with a `user` or a `tool` message. It returns the next message, as a string or as a
    dict with `content`, `tool_calls`, and optionally `model` and `usage`. An exception fails the run.

    Example:
        def reply(messages):
            if messages[-1]["role"] == "tool":
                return f"Its status is {messages[-1]['content']}."
            return {"tool_calls": [{"function": {"name": "get_order_status", "arguments": {"order_id": "7"}}}]}
    """

    name: str
    python: str
    source_hash: str  # Of the function's source file.

    @property
    def identity(self) -> object:
        return self.name, self.source_hash

    @contextmanager
    def start(self, tools: list[dict[str, Any]], deadline: float) -> Iterator[NextMessage]:
        """Load the function in a fresh process, so that trials share no state and a hung one can be killed."""
        try:
            function = UserFunction(self.name, self.python, seconds_until(deadline))
        except CannotLoad as error:
            raise HarnessError(str(error)) from None

        def next_message(messages: list[ChatMessage]) -> Answer:
            try:
                answer: ChatMessage = function.call("agent", seconds_until(deadline), messages=messages)
            except FunctionRaised as error:
                if error.type_name == "SystemExit":  # Usually missing configuration, such as an API key.
                    raise HarnessError(f"the agent exited: {str(error)[:200]}") from None
                raise AgentFailed(f"the agent raised {error.type_name}: {str(error)[:200]}") from None
            except ProcessDied:
                raise HarnessError("the trial's process died") from None
            tokens = [as_count(first(answer.get("usage"), name)) for name in ("prompt_tokens", "completion_tokens")]
            return Answer(answer, str(answer.get("model") or ""), tokens[0], tokens[1])

        with contextlib.closing(function):
            yield next_message


Agent = Model | FunctionAgent


def choose_agent(name: str, model: str, python: str | None, key_variable: str = "TRACEJURY_AGENT_KEY") -> Agent:
    """Return the agent that `--agent` names. Raises UserError if its function cannot be loaded."""
    if name.startswith(("http://", "https://")):
        return Model(name, model, os.environ.get(key_variable))
    is_ours = name.startswith("tracejury.")
    python = python or (sys.executable if is_ours else _active_python())
    try:
        with contextlib.closing(UserFunction(name, python)) as function:
            return FunctionAgent(name, python, function.source_hash)
    except CannotLoad as error:
        raise UserError(f"--agent: {error}. It was tried in {python}; --python names another.") from None


def _active_python() -> str:
    environment = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    return str(Path(environment, "bin", "python")) if environment else sys.executable


def as_assistant_message(answer: ChatMessage, index: int) -> ChatMessage:
    """Normalise an answer to `content` and `tool_calls`.

    Missing call ids are generated from `index`. Raises AgentFailed if the calls are malformed.
    """
    message: ChatMessage = {"role": "assistant", "content": as_text(answer.get("content"))}
    try:
        for number, call in enumerate(answer.get("tool_calls") or ()):
            function = {"name": call["function"]["name"], "arguments": as_text(call["function"].get("arguments") or {})}
            plain = {"id": call.get("id") or f"call_{index}_{number}", "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(plain)
    except (LookupError, TypeError, AttributeError):
        raise AgentFailed("the agent's `tool_calls` are not in OpenAI's chat format") from None
    return message


def stub_tools(arguments: Mapping[str, Iterable[str]]) -> list[dict[str, Any]]:
    """Return stub tool definitions, given only each tool's argument names."""
    tools = []
    for name, keys in arguments.items():
        parameters = {"type": "object", "properties": {key: {} for key in keys}}
        tools.append({"type": "function", "function": {"name": name, "parameters": parameters}})
    return tools
