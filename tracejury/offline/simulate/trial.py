"""One trial of one scenario: the loop between agent, tool fixtures and simulated user."""

import itertools
import time
from dataclasses import dataclass

from ingest.common.values import as_text, parse
from ingest.model import ChatMessage
from tracejury.offline.agents import Agent, AgentFailed, HarnessError, Model, NextMessage, as_assistant_message
from tracejury.offline.simulate.scenario import Scenario
from tracejury.offline.simulate.users import PlayedUser, ScriptedUser

_MOST_STEPS_IN_A_TURN = 30


@dataclass(slots=True, frozen=True)
class Players:
    agent: Agent
    user: Model | None
    system: str  # If set, replaces the scenario's system prompt.


@dataclass(slots=True)
class PlayedTrial:
    messages: list[ChatMessage]
    latency: float = 0.0
    failure: str = ""  # The agent's failure, if any.
    error: str = ""  # A harness error, if any.


def play(scenario: Scenario, players: Players, timeout: float) -> PlayedTrial:
    deadline = time.monotonic() + timeout
    user: ScriptedUser | PlayedUser = ScriptedUser(scenario)
    if players.user and not scenario.is_scripted:
        user = PlayedUser(scenario, players.user, deadline)
    dialogue = _Dialogue(scenario, players.system or scenario.system)
    played = PlayedTrial(dialogue.messages)
    try:
        with players.agent.start(scenario.offered_tools, deadline) as agent:
            dialogue.run(agent, user)
    except AgentFailed as failure:
        played.failure = str(failure)
    except HarnessError as error:
        played.error = str(error)
    except TimeoutError:
        played.error = f"the trial took over {timeout:g} s (--timeout)"
    played.latency = dialogue.latency
    return played


class _Dialogue:
    def __init__(self, scenario: Scenario, system: str) -> None:
        self._scenario = scenario
        self._unused = list(scenario.fixtures)
        self.messages: list[ChatMessage] = [{"role": "system", "content": system}] if system else []
        self.messages.append({"role": "user", "content": scenario.opening})
        self.latency = 0.0

    def run(self, agent: NextMessage, user: ScriptedUser | PlayedUser) -> None:
        stalled = 0
        for turn in itertools.count(1):
            response = user.respond(self.messages, self._agents_turn(agent))
            if response.message is None:
                return
            stalled = 0 if response.progress else stalled + 1
            if stalled >= self._scenario.give_up_after:
                raise AgentFailed(f"the user gave up after {stalled} turns without progress")
            if turn == self._scenario.max_turns:
                raise AgentFailed(f"the user was not done after {turn} turns")
            self.messages.append({"role": "user", "content": response.message})

    def _agents_turn(self, agent: NextMessage) -> list[ChatMessage]:
        """Answer the agent's tool calls until it replies, and return the turn's messages."""
        first_message = len(self.messages)
        began = time.monotonic()
        for _ in range(_MOST_STEPS_IN_A_TURN):
            message = as_assistant_message(agent(self.messages).message, index=len(self.messages))
            self.messages.append(message)
            if "tool_calls" not in message:
                self.latency += time.monotonic() - began
                return self.messages[first_message:]
            for call in message["tool_calls"]:
                result = self._result(call["function"]["name"], call["function"]["arguments"])
                self.messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        raise AgentFailed(f"the agent gave no reply in {_MOST_STEPS_IN_A_TURN} steps")

    def _result(self, tool: str, arguments_text: str) -> str:
        """Return the best-matching fixture's result. Equal matches are used in order, and the last one repeats."""
        arguments, _ = parse(arguments_text)
        fitting = [fixture for fixture in self._scenario.fixtures if fixture.answers(tool, arguments)]
        if not fitting:
            raise HarnessError(f"no fixture answers a call of {tool}")
        closeness = max(fixture.closeness for fixture in fitting)
        closest = [fixture for fixture in fitting if fixture.closeness == closeness]
        fixture = next((fixture for fixture in closest if fixture in self._unused), closest[-1])
        if fixture in self._unused:
            self._unused.remove(fixture)
        return as_text(fixture.result) or ""
