"""Starts the agent under test, a function or a model, which is given a conversation and gives its next message."""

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


# It raises AgentFailed or OurError. It raises TimeoutError once its deadline has passed.
NextMessage = Callable[[list[ChatMessage]], Answer]


class AgentFailed(Exception):
    """The agent did not do its job, and that counts against it."""


class OurError(Exception):
    """The run says nothing about the agent."""


def seconds_until(deadline: float) -> float:
    """Deadlines go by `time.monotonic`. Raises TimeoutError if this one has passed."""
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
            raise OurError(f"the model {self.name} cannot be asked ({error})") from None


@dataclass(slots=True, frozen=True)
class FunctionAgent:
    name: str
    python: str
    source_hash: str  # This is of the file that holds the function.

    @property
    def identity(self) -> object:
        return self.name, self.source_hash

    @contextmanager
    def start(self, tools: list[dict[str, Any]], deadline: float) -> Iterator[NextMessage]:
        """Each start has a process of its own, so that no run sees another's state, and one that hangs can be ended."""
        try:
            function = UserFunction(self.name, self.python, seconds_until(deadline))
        except CannotLoad as error:
            raise OurError(str(error)) from None

        def next_message(messages: list[ChatMessage]) -> Answer:
            try:
                answer: ChatMessage = function.call("agent", seconds_until(deadline), messages=messages)
            except FunctionRaised as error:
                if error.type_name == "SystemExit":  # That is how a program says that it is not set up.
                    raise OurError(f"the agent exited: {str(error)[:200]}") from None
                raise AgentFailed(f"the agent raised {error.type_name}: {str(error)[:200]}") from None
            except ProcessDied:
                raise OurError("the trial's process died") from None
            tokens = [as_count(first(answer.get("usage"), name)) for name in ("prompt_tokens", "completion_tokens")]
            return Answer(answer, str(answer.get("model") or ""), tokens[0], tokens[1])

        with contextlib.closing(function):
            yield next_message


Agent = Model | FunctionAgent


def choose_agent(name: str, model: str, python: str | None, key_variable: str = "TRACEJURY_AGENT_KEY") -> Agent:
    """Returns the agent that `--agent` names. Raises UserError if it is a function that cannot be loaded."""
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


def as_assistant_message(answer: ChatMessage, place: int) -> ChatMessage:
    """Keeps only the text and the calls of an agent's answer. `place` makes up the ids that it left out."""
    message: ChatMessage = {"role": "assistant", "content": as_text(answer.get("content"))}
    try:
        for number, call in enumerate(answer.get("tool_calls") or ()):
            function = {"name": call["function"]["name"], "arguments": as_text(call["function"].get("arguments") or {})}
            plain = {"id": call.get("id") or f"call_{place}_{number}", "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(plain)
    except (LookupError, TypeError, AttributeError):
        raise AgentFailed("the agent's `tool_calls` are not in OpenAI's chat format") from None
    return message


def bare_tools(arguments: Mapping[str, Iterable[str]]) -> list[dict[str, Any]]:
    """Describes tools of which only the names of their arguments are known."""
    tools = []
    for name, keys in arguments.items():
        parameters = {"type": "object", "properties": {key: {} for key in keys}}
        tools.append({"type": "function", "function": {"name": name, "parameters": parameters}})
    return tools
