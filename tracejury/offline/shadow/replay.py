"""Replay of sampled sessions: ask each arm for each message, score the answers, and write the results.

An arm is an agent under comparison: a candidate, or the baseline agent.
"""

import functools
import math
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from ingest.common.values import canonical
from ingest.model import Operation, Session, Step
from scorers.judges.evidence import EvidenceSource, build_evidence
from scorers.prices import Price, cost_of
from scorers.rules.flow import UNTIMED
from scorers.scope import IndexedSession, Scope
from scorers.versions import fingerprint
from tracejury.common.terminal import stderr
from tracejury.offline.agents import AgentFailed, HarnessError, NextMessage, as_assistant_message
from tracejury.offline.pairwise import Entry, JudgedPair, PairwiseJudge
from tracejury.offline.resuming import Row, finished_rows, run_jobs
from tracejury.offline.scoring import Scored, Scorer
from tracejury.offline.shadow.arms import BASELINE, PRODUCTION, ReplayedAgent
from tracejury.offline.shadow.criteria import GIVES_AN_ANSWER, MessageCriteria
from tracejury.offline.shadow.messages import as_messages, as_text, recorded_message, steps_of, with_message
from tracejury.offline.shadow.sample import Recording, Sample
from tracejury.offline.stored_rules import with_likely_values

# How a message compares with production's. Any two text replies count as the same action.
Likeness = Literal["same", "other_arguments", "other_tool", "reply_for_call", "call_for_reply", "no_answer"]


class Action(BaseModel):
    likeness: Likeness
    tools: list[str] = []
    text: str
    statuses: dict[str, str]
    tokens: int | None = None  # Tokens, cost and seconds are None if unknown.
    cost: float | None = None
    seconds: float | None = None


class ReplayedMessage(BaseModel):
    turn: int
    actions: dict[str, Action]  # By arm, including production.
    pairs: list[JudgedPair] = []


class Replayed(BaseModel):
    session: str  # Masked session id.
    weight: float = 1.0  # Sampling weight of each of its messages.
    points: list[ReplayedMessage] = []
    preferences: list[dict[str, Any]] = []
    error: str = ""  # A harness error. If set, the session is left out of the report.

    @property
    def lacks_a_verdict(self) -> bool:
        outcomes = [pair.outcome for message in self.points for pair in message.pairs]
        actions = [action for message in self.points for action in message.actions.values()]
        return "error" in outcomes or any("error" in action.statuses.values() for action in actions)


_TOKENS_OF_CONTEXT = 6000
_LONGEST_SHOWN = 300
_CONVERSATION: list[EvidenceSource] = ["conversation"]
_PROMPT_AND_CONVERSATION: list[EvidenceSource] = ["system_prompt", "conversation"]


@dataclass(slots=True, frozen=True)
class _Answer:
    steps: list[Step]  # If the agent failed, one step with the error text.
    call: Operation | None
    has_failed: bool = False


@dataclass(slots=True, frozen=True)
class _Position:
    """The position of one message in a sampled session, with the masked copy of that session."""

    recording: Recording
    masked: Scored
    index: int


class Replayer:
    def __init__(
        self,
        arms: list[ReplayedAgent],
        tools: list[dict[str, Any]],
        scorer: Scorer,
        prices: Mapping[str, Price],
        pairwise_judge: PairwiseJudge | None,
        timeout: float,
    ) -> None:
        self._arms = arms
        self._tools = tools
        self._scorer = scorer
        self._prices = prices
        self._timeout = timeout
        self.pairwise_judge = pairwise_judge
        self.criteria = MessageCriteria(scorer.criteria, scorer)
        self.candidates = [arm.name for arm in arms if arm.name != BASELINE]
        self.reference = BASELINE if len(self.candidates) < len(arms) else PRODUCTION

    def key_of(self, recording: Recording) -> str:
        """Return the `--resume` key: a hash of the session, its sampled messages, the arms and the criteria."""
        arms = [(arm.name, arm.agent.identity, arm.system) for arm in self._arms]
        questions = self.criteria.versions, self.pairwise_judge.provenance if self.pairwise_judge else None
        session = recording.session
        return fingerprint(*session.key, session.steps, recording.indexes, arms, self._tools, questions)

    def most_calls_for(self, recording: Recording) -> int:
        for_criteria = (1 + len(self._arms)) * len(self.criteria.judged) * self._scorer.judge.juror_count
        for_pairs = 2 * math.comb(1 + len(self.candidates), 2) if self.pairwise_judge else 0
        return len(recording.indexes) * (len(self._arms) + for_criteria + for_pairs)

    def replay(self, recording: Recording) -> Replayed:
        session = recording.session
        masked = Scored(session, []) if recording.is_masked else self._scorer.masked(session, [])
        shown_id = session.key.id if recording.is_masked else self._scorer.masked_text(session.key.id, masked)
        result = Replayed(session=shown_id, weight=recording.weight)
        try:
            by_arm = {PRODUCTION: [_recorded(session, index) for index in recording.indexes]}
            by_arm |= {arm.name: self._answers_of(arm, recording) for arm in self._arms}
            for number, index in enumerate(recording.indexes):
                answers = {name: own[number] for name, own in by_arm.items()}
                self._add_message(result, _Position(recording, masked, index), answers)
        except HarnessError as error:
            return Replayed(session=shown_id, error=self._scorer.masked_text(str(error), masked) or "an error")
        except TimeoutError:
            return Replayed(session=shown_id, error=f"an agent took over {self._timeout:g} s (--timeout)")
        return result

    def _answers_of(self, arm: ReplayedAgent, recording: Recording) -> list[_Answer]:
        with arm.agent.start(self._tools, time.monotonic() + self._timeout) as agent:
            return [_ask(agent, arm.system, recording.session, index) for index in recording.indexes]

    def _add_message(self, result: Replayed, at: _Position, answers: dict[str, _Answer]) -> None:
        recorded = answers[PRODUCTION]
        masked = {name: self._masked(answer, recorded, at) for name, answer in answers.items()}
        answered = {name: masked[name] for name, answer in answers.items() if not answer.has_failed}
        judged = self._judged(answered, at)
        replayed = ReplayedMessage(turn=recorded.steps[0].turn, actions={})
        for name, answer in answers.items():
            statuses = {GIVES_AN_ANSWER: "fail"}
            if name in answered:
                statuses = {GIVES_AN_ANSWER: "pass"} | self._by_rules(answer, at) | judged[name]
            replayed.actions[name] = self._action(answer, recorded.steps, masked[name], statuses)
        result.points.append(replayed)
        if self.pairwise_judge:
            self._add_pairs(result, self.pairwise_judge, at, answered)

    def _masked(self, answer: _Answer, recorded: _Answer, at: _Position) -> list[Step]:
        if as_text(answer.steps) == as_text(recorded.steps):
            return recorded_message(at.masked.session, at.index)
        return self._scorer.masked_later(answer.steps, at.masked)

    def _by_rules(self, answer: _Answer, at: _Position) -> dict[str, str]:
        session = with_message(at.recording.session, at.index, answer.steps)
        # An agent that echoes a secret's placeholder would have leaked the secret.
        return self.criteria.by_rules(with_likely_values(session) if at.recording.is_masked else session)

    def _judged(self, messages: dict[str, list[Step]], at: _Position) -> dict[str, dict[str, str]]:
        """Return each arm's judged statuses. Identical messages are judged once."""
        distinct = {as_text(message): message for message in messages.values()}
        statuses = {}
        for text, message in distinct.items():
            session = with_message(at.masked.session, at.index, message)
            statuses[text] = self.criteria.by_judges(session, ends_the_turn=len(message) == 1)
        return {name: statuses[as_text(message)] for name, message in messages.items()}

    def _action(self, answer: _Answer, recorded: list[Step], masked: list[Step], statuses: dict[str, str]) -> Action:
        call = answer.call or Operation("model", "", 0, 0)
        return Action(
            likeness="no_answer" if answer.has_failed else _likeness(answer.steps[1:], recorded[1:]),
            tools=sorted({step.name for step in masked[1:]}),
            text=as_text(masked)[:_LONGEST_SHOWN],
            statuses=statuses,
            tokens=call.input_tokens + call.output_tokens or None,
            cost=cost_of([call], self._prices),
            seconds=call.end - call.start if call.end - call.start > UNTIMED else None,
        )

    def _add_pairs(
        self, result: Replayed, pairwise_judge: PairwiseJudge, at: _Position, answered: dict[str, list[Step]]
    ) -> None:
        session = at.masked.session
        before = session.steps[: at.index]
        prompts = {arm.name: self._scorer.masked_text(arm.system, at.masked) for arm in self._arms if arm.system}
        entries = {}
        for name in filter(answered.__contains__, (self.reference, *self.candidates)):
            messages = as_messages([*before, *answered[name]], prompts.get(name, ""))
            entries[name] = Entry(as_text(answered[name]), messages)
        if len({entry.text for entry in entries.values()}) < 2:
            return
        so_far = Scope(IndexedSession(replace(session, steps=before)), 0, before)
        # The recorded system prompt would penalise a candidate that correctly follows its own.
        context = (
            build_evidence(so_far, _CONVERSATION if prompts else _PROMPT_AND_CONVERSATION, _TOKENS_OF_CONTEXT) or ""
        )
        replayed = result.points[-1]
        replayed.pairs = pairwise_judge.compare(context, entries)
        source = session.key._asdict() | {"id": result.session, "version": session.version, "turn": replayed.turn}
        result.preferences += pairwise_judge.preferences(replayed.pairs, entries, source)


def _recorded(session: Session, index: int) -> _Answer:
    call = IndexedSession(session).operations.get(session.steps[index].id)
    return _Answer(recorded_message(session, index), call)


def _ask(agent: NextMessage, system: str, session: Session, index: int) -> _Answer:
    in_place_of = session.steps[index]
    began = time.time()
    try:
        answer = agent(as_messages(session.steps[:index], system))
        steps = steps_of(as_assistant_message(answer.message, index), answer.finish_reason, in_place_of)
    except AgentFailed as failure:
        return _Answer([replace(in_place_of, text=str(failure), requests=0)], None, has_failed=True)
    call = Operation("model", "", began, time.time(), answer.model)
    return _Answer(steps, replace(call, input_tokens=answer.input_tokens, output_tokens=answer.output_tokens))


def _likeness(calls: list[Step], recorded: list[Step]) -> Likeness:
    if bool(calls) != bool(recorded):
        return "call_for_reply" if calls else "reply_for_call"
    if {call.name for call in calls} != {call.name for call in recorded}:
        return "other_tool"
    own, theirs = (
        sorted((call.name, canonical(call.arguments or "{}")) for call in side) for side in (calls, recorded)
    )
    return "same" if own == theirs else "other_arguments"


def replay_all(
    sampled: Sample, replayer: Replayer, budget: int, output: Path, resume: bool, parallel: int
) -> tuple[list[Replayed], list[str]]:
    """Replay the sample within a budget of calls, and return the finished sessions and the errors of the rest."""

    def replay(recording: Recording) -> Row:
        return replayer.replay(recording).model_dump()

    waiting = {replayer.key_of(recording): recording for recording in sampled.recordings}
    kept = finished_rows(output, waiting, "error") if resume else []
    kept = [row for row in kept if not Replayed.model_validate(row).lacks_a_verdict]
    for row in kept:
        row["weight"] = waiting.pop(row["key"]).weight  # The weight depends on this run's sample size.
    jobs = {}
    calls = 0
    for key, recording in waiting.items():
        if calls + replayer.most_calls_for(recording) > budget:
            break
        calls += replayer.most_calls_for(recording)
        jobs[key] = functools.partial(replay, recording)

    from_before = f" {len(kept)} are kept from before." if kept else ""
    stderr.print(
        f"Replaying {len(jobs)} sessions of {' '.join(sampled.source)}, in at most {calls:,} calls.{from_before}"
    )
    results = [Replayed.model_validate(row) for row in (*kept, *run_jobs(jobs, kept, output, parallel))]
    problems = Counter(result.error for result in results if result.error)
    errors = [f"{count} sessions: {problem}. Fix that, and pass --resume." for problem, count in problems.items()]
    if left := [recording for key, recording in waiting.items() if key not in jobs]:
        needed = sum(map(replayer.most_calls_for, left))
        errors.append(f"{len(left)} sessions were over the budget. Pass --resume, with a --budget of {needed}.")
    return [result for result in results if not result.error], errors
