"""Conversion of a session's turns into the flat list of steps that scorers read."""

from collections import defaultdict

from ingest.dialects.errors import CANCELLED
from ingest.model import Interruption, Message, Operation, Step, StepKind
from ingest.sessions.end_states import Ending
from ingest.sessions.histories import asks_for_tools, last_answer, question_of
from ingest.sessions.new_input import Prompts, ThreadState
from ingest.sessions.tool_calls import ToolCalls

FAILURE_SUFFIX = "-error"  # Id suffix of the synthetic step for a failed run.
_STEP_KINDS: dict[str, StepKind] = {"system": "system", "user": "user", "assistant": "assistant"}
_MIN_TEMPLATE_CHARS = 40  # Characters beyond the user's question that make a message a prompt template.


class StepBuilder:
    """An accumulator of `steps`, which adds each resent message only once. Add turns in order."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._threads: dict[str, ThreadState] = defaultdict(ThreadState)
        self._tools = ToolCalls(self.steps)
        self._prompts = Prompts()
        self._turn = 0

    def add_turn(self, operations: list[Operation], ending: Ending) -> None:
        self._turn += 1
        self._threads[""].this_turn.clear()
        begin = len(self.steps)
        agents = [operation for operation in operations if operation.kind == "agent" and not operation.aside]
        unopened = {agent.span_id: agent for agent in agents}
        self._tools.start_turn(self._turn, [operation for operation in operations if operation.kind == "tool"])
        for operation in operations:
            if operation.kind == "model":
                self._add_call(operation, unopened)
            elif operation.kind != "agent":
                self._tools.add_run(operation)
        self._tools.end_turn()
        for agent in unopened.values():
            self._add_agents_context(agent, agent)
        for agent in agents:
            self._add_agents_exchange(agent, begin)
        if ending.state == "failed" and ending.cause:
            self._add_failure(ending.cause, begin)
        if ending.state != "answered":
            for step in self.steps[begin:]:
                step.end_state = ending.state

    def _add_failure(self, cause: Interruption, begin: int) -> None:
        """End a failed turn with a step that has its error in place of the reply."""
        answers = [step for step in self.steps[begin:] if step.kind == "assistant" and not step.inherited]
        last = next((step for step in reversed(answers) if not step.internal), None)
        error = cause.message or cause.error_type
        if last and last.id == cause.span_id:
            last.error = last.error or error
            return
        if last and not (last.requests or last.error or last.cut):
            last.internal = True  # The user never got this reply.
        agent = last.agent if last else ""
        self.steps.append(
            Step(
                "assistant",
                cause.span_id + FAILURE_SUFFIX,
                self._turn,
                text=None,
                agent=agent,
                error=error,
                traced=True,
            )
        )

    def _add_call(self, call: Operation, unopened_agents: dict[str, Operation]) -> None:
        if call.aside:
            # A side call's input repeats the conversation, so take only its own tools' results.
            for message in call.input[last_answer(call.input) + 1 :]:
                if message.role == "tool":
                    self._tools.add_result(message, call, is_new=True)
        else:
            begin = len(self.steps)
            self._add_prompt(call)
            self._add_input(call)
            if not call.inside_tool and (agent := unopened_agents.pop(call.within, None)):
                self._add_agents_prompt(agent, call, begin)
                self._unwrap_question(question_of(agent), begin, call)
                self._add_agents_context(agent, call)
        self._add_answer(call)

    def _add_agents_prompt(self, agent: Operation, call: Operation, begin: int) -> None:
        """Add the system prompt from the agent's span, if none of that agent's model calls has had a prompt."""
        speaker = (False, call.agent)
        prompts = [message for message in agent.input if message.role == "system" and message.text]
        if self._prompts.is_first(speaker):
            for index, message in enumerate(prompts):
                self._prompts.remember(speaker, message.text or "")
                self.steps.insert(begin + index, self._step_of(call, f"prompt{index}", message))

    def _add_prompt(self, call: Operation) -> None:
        speaker = (call.is_internal, call.agent)
        is_first = self._prompts.is_first(speaker)
        for index, message in enumerate(call.input):
            if message.role != "system":
                continue
            if is_first:
                self._prompts.remember(speaker, message.text or "")
                self._add_message(call, index, message)
            elif new_text := self._prompts.new_sentences(speaker, message.text or ""):
                self._add_message(call, index, Message("context", new_text)).name = "system prompt"

    def _add_input(self, call: Operation) -> None:
        """Add steps for the messages that are new in a model call's input."""
        thread = self._threads[call.thread]
        unseen, fresh = thread.locate_new(call)
        self._add_history(call, unseen, fresh)

        pending = tuple(message for message in call.input[fresh:] if message.role not in ("system", "assistant"))
        repeated = thread.count_repeated(fresh, pending)
        # Where the whole history was replaced, what leads up to the user's message is a summary of it.
        history_was_replaced = thread.answer is not None and fresh == 0
        newest = max((index for index, message in enumerate(pending) if message.role == "user"), default=len(pending))
        counts: dict[Message, int] = {}
        for index, message in enumerate(pending):
            if message.role == "tool":
                if index >= repeated:
                    self._tools.add_result(message, call, is_new=True)
                continue
            counts[message] = counts.get(message, 0) + 1
            # A retry within a turn is given the same user message again.
            if index >= repeated and counts[message] > thread.this_turn.get(message, 0):
                if thread.answer_was_scratchpad:  # The framework's feedback on a scratchpad comes under the user role.
                    new_text = self._prompts.new_sentences((call.is_internal, call.agent), message.text or "")
                    message = Message("context", new_text)
                step = self._add_message(call, len(call.input) - len(pending) + index, message)
                step.cut = call.input_cut
                step.inherited = history_was_replaced and index < newest
        for message, count in counts.items():
            thread.this_turn[message] = max(count, thread.this_turn.get(message, 0))
        thread.fresh = fresh
        thread.pending = pending
        thread.started = True

    def _add_history(self, call: Operation, start: int, stop: int) -> None:
        for index in range(start, stop):
            message = call.input[index]
            if message.role == "tool":
                self._tools.add_result(message, call, is_new=False)
            elif message.role != "system":
                step = self._step_of(call, index, message)
                step.inherited = True
                self._tools.add_served(step, message, call)
                self.steps.append(step)
                self._tools.add_requests(step, message, call)

    def _add_message(self, call: Operation, place: int | str, message: Message) -> Step:
        self.steps.append(self._step_of(call, place, message))
        return self.steps[-1]

    def _step_of(self, call: Operation, place: int | str, message: Message) -> Step:
        return Step(
            kind=_STEP_KINDS.get(message.role, "retrieval"),
            id=f"{call.span_id}-{place}",
            turn=self._turn,
            text=message.text,
            name="context" if message.role == "context" else "",
            agent=call.agent if message.role == "system" else "",
            requests=len(message.requests),
            internal=call.is_internal,
            before=call.span_id if call.kind == "model" else "",
            unread=bool(message.unknown),
        )

    def _add_answer(self, call: Operation) -> None:
        answer = call.output
        is_cancelled = call.error_type == CANCELLED
        step = Step(
            kind="assistant",
            id=call.span_id,
            turn=self._turn,
            text=answer.text if answer else None,
            name=call.name,
            agent=call.agent,
            error="" if is_cancelled else call.error,
            finish_reason=call.finish_reason,
            requests=len(answer.requests) if answer else int(asks_for_tools(call)),
            traced=True,
            internal=call.is_internal or call.is_scratchpad,
            cut=call.output_cut or is_cancelled,
            unread=bool(answer and answer.unknown),
        )
        if answer:
            self._tools.add_served(step, answer, call)
        self.steps.append(step)
        if answer:
            self._tools.add_requests(step, answer, call)
        thread = self._threads[call.thread]
        thread.answer_was_scratchpad = call.is_scratchpad
        if not call.error:
            thread.answer = None if call.output_cut else answer

    def _unwrap_question(self, question: str, begin: int, call: Operation) -> None:
        """Split a templated user message into the bare question and a context step."""
        asked = [step for step in self.steps[begin:] if step.kind == "user" and not step.inherited]
        text = (asked[-1].text or "") if asked else ""
        if question and question in text and len(text) - len(question) >= _MIN_TEMPLATE_CHARS:
            asked[-1].text = question
            self._add_message(call, "template", Message("context", text))
            self._prompts.remember((False, call.agent), text)

    def _add_agents_context(self, agent: Operation, receiver: Operation) -> None:
        """Add the instructions and retrieved documents that are on an agent span but in no model call's input."""
        given = [message.text for message in agent.input if message.role in ("system", "context")]
        for number, text in enumerate(filter(None, [*given, agent.result])):
            is_in_input = receiver is not agent and any(text in (message.text or "") for message in receiver.input)
            if not is_in_input and (new_text := self._prompts.new_sentences((False, agent.agent), text)):
                self._add_message(receiver, f"context{number}", Message("context", new_text))

    def _add_agents_exchange(self, agent: Operation, begin: int) -> None:
        """Add the question and the answer from an agent span, where no model call has them."""
        shown = [step for step in self.steps[begin:] if not step.internal and not step.inherited]
        question = agent.input[-1] if agent.input and not agent.input_cut else None
        if (
            question
            and question.role == "user"
            and not question.unknown
            and not any(step.kind == "user" for step in shown)
        ):
            index = begin
            while index < len(self.steps) and self.steps[index].kind == "system":
                index += 1
            self.steps.insert(index, Step(kind="user", id=f"{agent.span_id}-0", turn=self._turn, text=question.text))
        text = agent.output.text if agent.output else None
        answers = [step for step in shown if step.kind == "assistant"]
        if text is not None and not answers:
            self.steps.append(Step(kind="assistant", id=agent.span_id, turn=self._turn, text=text, agent=agent.agent))
            self.steps[-1].cut = agent.output_cut
        elif text and answers[-1].error and not agent.error:  # The agent recovered with an answer of its own.
            self.steps.append(Step(kind="assistant", id=agent.span_id, turn=self._turn, text=text, agent=agent.agent))
        elif text and answers[-1].text is None and not answers[-1].requests:
            answers[-1].text = text
            answers[-1].cut = agent.output_cut
