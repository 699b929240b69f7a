"""Replay of sampled sessions: ask each arm for each message, score the answers, and write the results."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ingest.common.values import canonical
from ingest.model import Operation, Session, Step
from scorers.judges.evidence import EvidenceSource, build_evidence
from scorers.prices import Price, cost_of
from scorers.rules.flow import UNTIMED
from scorers.scope import IndexedSession, Scope
from scorers.versions import fingerprint
from tracejury.offline.agents import AgentFailed, NextMessage, OurError, as_assistant_message
from tracejury.offline.pairwise import Entry, Referee
from tracejury.offline.scoring import Scored, Scorer
from tracejury.offline.shadow import points
from tracejury.offline.shadow.arms import BASELINE, PRODUCTION, ReplayedAgent
from tracejury.offline.shadow.criteria import GIVES_AN_ANSWER, MessageCriteria
from tracejury.offline.shadow.draw import Recording
from tracejury.offline.shadow.results import Action, Likeness, Point, Replayed
from tracejury.offline.stored_rules import with_likely_values

_TOKENS_OF_CONTEXT = 6000
_LONGEST_SHOWN = 300
_TALK: list[EvidenceSource] = ["conversation"]
_PROMPT_AND_TALK: list[EvidenceSource] = ["system_prompt", "conversation"]


@dataclass(slots=True, frozen=True)
class _Said:
    steps: list[Step]  # If the agent failed, one step with the error text.
    call: Operation | None
    has_failed: bool = False


@dataclass(slots=True, frozen=True)
class _Place:
    """One message of a recording, with the masked copy of that recording."""

    recording: Recording
    masked: Scored
    place: int


class Replayer:
    def __init__(
        self,
        arms: list[ReplayedAgent],
        tools: list[dict[str, Any]],
        scorer: Scorer,
        prices: Mapping[str, Price],
        referee: Referee | None,
        timeout: float,
    ) -> None:
        self._arms = arms
        self._tools = tools
        self._scorer = scorer
        self._prices = prices
        self._timeout = timeout
        self.referee = referee
        self.criteria = MessageCriteria(scorer.criteria, scorer)
        self.candidates = [arm.name for arm in arms if arm.name != BASELINE]
        self.reference = BASELINE if len(self.candidates) < len(arms) else PRODUCTION

    def key_of(self, recording: Recording) -> str:
        """Return the `--resume` key: a hash of the session, its sampled messages, the arms and the criteria."""
        arms = [(arm.name, arm.agent.identity, arm.system) for arm in self._arms]
        questions = self.criteria.versions, self.referee.provenance if self.referee else None
        session = recording.session
        return fingerprint(*session.key, session.steps, recording.places, arms, self._tools, questions)

    def most_calls_for(self, recording: Recording) -> int:
        for_criteria = (1 + len(self._arms)) * len(self.criteria.judged) * self._scorer.judge.seats
        for_pairs = 2 * math.comb(1 + len(self.candidates), 2) if self.referee else 0
        return len(recording.places) * (len(self._arms) + for_criteria + for_pairs)

    def replay(self, recording: Recording) -> Replayed:
        session = recording.session
        masked = Scored(session, []) if recording.is_masked else self._scorer.masked(session, [])
        shown_id = session.key.id if recording.is_masked else self._scorer.masked_text(session.key.id, masked)
        result = Replayed(session=shown_id, weight=recording.weight)
        try:
            by_arm = {PRODUCTION: [_recorded(session, place) for place in recording.places]}
            by_arm |= {arm.name: self._answers_of(arm, recording) for arm in self._arms}
            for number, place in enumerate(recording.places):
                answers = {name: own[number] for name, own in by_arm.items()}
                self._add_point(result, _Place(recording, masked, place), answers)
        except OurError as error:
            return Replayed(session=shown_id, error=self._scorer.masked_text(str(error), masked) or "an error")
        except TimeoutError:
            return Replayed(session=shown_id, error=f"an agent took over {self._timeout:g} s (--timeout)")
        return result

    def _answers_of(self, arm: ReplayedAgent, recording: Recording) -> list[_Said]:
        with arm.agent.start(self._tools, time.monotonic() + self._timeout) as agent:
            return [_ask(agent, arm.system, recording.session, place) for place in recording.places]

    def _add_point(self, result: Replayed, at: _Place, answers: dict[str, _Said]) -> None:
        recorded = answers[PRODUCTION]
        masked = {name: self._masked(answer, recorded, at) for name, answer in answers.items()}
        answered = {name: masked[name] for name, answer in answers.items() if not answer.has_failed}
        judged = self._judged(answered, at)
        point = Point(turn=recorded.steps[0].turn, actions={})
        for name, answer in answers.items():
            statuses = {GIVES_AN_ANSWER: "fail"}
            if name in answered:
                statuses = {GIVES_AN_ANSWER: "pass"} | self._by_rules(answer, at) | judged[name]
            point.actions[name] = self._action(answer, recorded.steps, masked[name], statuses)
        result.points.append(point)
        if self.referee:
            self._add_pairs(result, self.referee, at, answered)

    def _masked(self, answer: _Said, recorded: _Said, at: _Place) -> list[Step]:
        if points.as_text(answer.steps) == points.as_text(recorded.steps):
            return points.recorded_message(at.masked.session, at.place)
        return self._scorer.masked_later(answer.steps, at.masked)

    def _by_rules(self, answer: _Said, at: _Place) -> dict[str, str]:
        session = points.with_message(at.recording.session, at.place, answer.steps)
        # An agent that echoes a secret's placeholder would have leaked the secret.
        return self.criteria.by_rules(with_likely_values(session) if at.recording.is_masked else session)

    def _judged(self, messages: dict[str, list[Step]], at: _Place) -> dict[str, dict[str, str]]:
        """Return each arm's judged statuses. Identical messages are judged once."""
        distinct = {points.as_text(message): message for message in messages.values()}
        statuses = {}
        for text, message in distinct.items():
            session = points.with_message(at.masked.session, at.place, message)
            statuses[text] = self.criteria.by_judges(session, ends_the_turn=len(message) == 1)
        return {name: statuses[points.as_text(message)] for name, message in messages.items()}

    def _action(self, answer: _Said, recorded: list[Step], masked: list[Step], statuses: dict[str, str]) -> Action:
        call = answer.call or Operation("model", "", 0, 0)
        return Action(
            likeness="no_answer" if answer.has_failed else _likeness(answer.steps[1:], recorded[1:]),
            tools=sorted({step.name for step in masked[1:]}),
            text=points.as_text(masked)[:_LONGEST_SHOWN],
            statuses=statuses,
            tokens=call.input_tokens + call.output_tokens or None,
            cost=cost_of([call], self._prices),
            seconds=call.end - call.start if call.end - call.start > UNTIMED else None,
        )

    def _add_pairs(self, result: Replayed, referee: Referee, at: _Place, answered: dict[str, list[Step]]) -> None:
        session = at.masked.session
        before = session.steps[: at.place]
        prompts = {arm.name: self._scorer.masked_text(arm.system, at.masked) for arm in self._arms if arm.system}
        entries = {}
        for name in filter(answered.__contains__, (self.reference, *self.candidates)):
            messages = points.as_messages([*before, *answered[name]], prompts.get(name, ""))
            entries[name] = Entry(points.as_text(answered[name]), messages)
        if len({entry.text for entry in entries.values()}) < 2:
            return
        so_far = Scope(IndexedSession(replace(session, steps=before)), 0, before)
        # The recorded system prompt would penalise a candidate that correctly follows its own.
        context = build_evidence(so_far, _TALK if prompts else _PROMPT_AND_TALK, _TOKENS_OF_CONTEXT) or ""
        point = result.points[-1]
        point.pairs = referee.compare(context, entries)
        source = session.key._asdict() | {"id": result.session, "version": session.version, "turn": point.turn}
        result.preferences += referee.preferences(point.pairs, entries, source)


def _recorded(session: Session, place: int) -> _Said:
    call = IndexedSession(session).operations.get(session.steps[place].id)
    return _Said(points.recorded_message(session, place), call)


def _ask(agent: NextMessage, system: str, session: Session, place: int) -> _Said:
    in_place_of = session.steps[place]
    began = time.time()
    try:
        answer = agent(points.as_messages(session.steps[:place], system))
        steps = points.steps_of(as_assistant_message(answer.message, place), answer.finish_reason, in_place_of)
    except AgentFailed as failure:
        return _Said([replace(in_place_of, text=str(failure), requests=0)], None, has_failed=True)
    call = Operation("model", "", began, time.time(), answer.model)
    return _Said(steps, replace(call, input_tokens=answer.input_tokens, output_tokens=answer.output_tokens))


def _likeness(calls: list[Step], recorded: list[Step]) -> Likeness:
    if bool(calls) != bool(recorded):
        return "call_for_reply" if calls else "reply_for_call"
    if {call.name for call in calls} != {call.name for call in recorded}:
        return "other_tool"
    own, theirs = (
        sorted((call.name, canonical(call.arguments or "{}")) for call in side) for side in (calls, recorded)
    )
    return "same" if own == theirs else "other_arguments"
