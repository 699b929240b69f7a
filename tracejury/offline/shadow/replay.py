"""Replays one session: asks each arm at each point, and scores what it says."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ingest.common.values import canonical
from ingest.model import Operation, Session, Step
from scorers.judges.evidence import build_evidence
from scorers.prices import Price, cost_of
from scorers.rules.course import UNTIMED
from scorers.scope import IndexedSession, Scope
from scorers.versions import fingerprint
from tracejury.offline.agents import AgentFailed, NextMessage, OurError, as_assistant_message
from tracejury.offline.pairwise import Entry, Referee
from tracejury.offline.scoring import Scored, Scorer
from tracejury.offline.shadow import points
from tracejury.offline.shadow.arms import BASELINE, PRODUCTION, Arm
from tracejury.offline.shadow.criteria import GIVES_AN_ANSWER, MessageCriteria
from tracejury.offline.shadow.draw import Recording
from tracejury.offline.shadow.results import Action, Likeness, Point, Replayed

_TOKENS_OF_CONTEXT = 6000
_LONGEST_SHOWN = 300


@dataclass(slots=True, frozen=True)
class _Said:
    steps: list[Step]  # If the agent failed, the only step has what went wrong.
    call: Operation | None
    has_failed: bool = False


class Replayer:
    def __init__(
        self,
        arms: list[Arm],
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
        """A session is resumed only for the same points, agents and questions."""
        arms = [(arm.name, arm.agent.identity, arm.system) for arm in self._arms]
        referee = self.referee.provenance if self.referee else None
        steps = recording.session.steps
        return fingerprint(*recording.session.key, steps, recording.places, arms, self.criteria.versions, referee)

    def most_calls_for(self, recording: Recording) -> int:
        for_criteria = (1 + len(self._arms)) * len(self.criteria.judged) * self._scorer.judge.seats
        for_pairs = 2 * math.comb(1 + len(self.candidates), 2) if self.referee else 0
        return len(recording.places) * (len(self._arms) + for_criteria + for_pairs)

    def replay(self, recording: Recording) -> Replayed:
        session = recording.session
        result = Replayed(session=session.key.id)
        masked = Scored(session, []) if recording.is_masked else self._scorer.masked(session, [])
        try:
            answers = {PRODUCTION: [_recorded(session, place) for place in recording.places]}
            answers |= {arm.name: self._answers_of(arm, recording) for arm in self._arms}
            for number, place in enumerate(recording.places):
                self._add_point(result, session, masked, place, {name: own[number] for name, own in answers.items()})
        except OurError as error:
            (problem,) = self._scorer.masked_later([Step("system", "", 1, str(error))], masked)
            return Replayed(session=result.session, error=problem.text or "an error")
        except TimeoutError:
            return Replayed(session=result.session, error=f"an agent took over {self._timeout:g} s (--timeout)")
        return result

    def _answers_of(self, arm: Arm, recording: Recording) -> list[_Said]:
        with arm.agent.start(self._tools, time.monotonic() + self._timeout) as agent:
            return [_ask(agent, arm.system, recording.session, place) for place in recording.places]

    def _add_point(
        self, result: Replayed, session: Session, masked: Scored, place: int, said: dict[str, _Said]
    ) -> None:
        recorded = said[PRODUCTION].steps
        shown = {points.as_text(recorded): points.recorded_message(masked.session, place)}
        judged: dict[str, dict[str, str]] = {}  # Arms that say the same are masked and judged once.
        point = Point(turn=recorded[0].turn, actions={})
        answered = {}
        for name, answer in said.items():
            text = points.as_text(answer.steps)
            if text not in shown:
                shown[text] = self._scorer.masked_later(answer.steps, masked)
            statuses = {GIVES_AN_ANSWER: "fail" if answer.has_failed else "pass"}
            if not answer.has_failed:
                answered[name] = shown[text]
                if text not in judged:
                    for_the_judge = points.with_message(masked.session, place, shown[text])
                    judged[text] = self.criteria.by_judges(for_the_judge, ends_the_turn=len(answer.steps) == 1)
                statuses |= self.criteria.by_rules(points.with_message(session, place, answer.steps)) | judged[text]
            point.actions[name] = self._action(answer, recorded, shown[text], statuses)
        result.points.append(point)
        if self.referee:
            self._add_pairs(result, self.referee, masked.session, place, answered)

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

    def _add_pairs(
        self, result: Replayed, referee: Referee, masked: Session, place: int, answered: dict[str, list[Step]]
    ) -> None:
        before = masked.steps[:place]
        entries = {
            name: Entry(points.as_text(answered[name]), points.as_messages([*before, *answered[name]]))
            for name in (self.reference, *self.candidates)
            if name in answered
        }
        if len({entry.text for entry in entries.values()}) > 1:
            so_far = Scope(IndexedSession(replace(masked, steps=before)), 0, before)
            context = build_evidence(so_far, ["system_prompt", "conversation"], _TOKENS_OF_CONTEXT) or ""
            point = result.points[-1]
            point.pairs = referee.compare(context, entries)
            source = masked.key._asdict() | {"version": masked.version, "turn": point.turn}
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
