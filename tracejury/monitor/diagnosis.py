"""Attribution of a rise in a failure rate to the judge, the traffic mix or the agent."""

import functools
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from alerts.evidence import SegmentResult
from alerts.notify.alert import Diagnosis
from alerts.notify.wording import listed
from alerts.stats.counts import Counts, Stratum
from alerts.stats.drift import LEAST_REFERENCE, cause_of_rise, mix_or_rate
from alerts.stats.validity import TOPIC, Segment, rose_most, segment_name, segments_of
from ingest.model import Session, SessionKey
from tracejury.common.background import in_background
from tracejury.monitor.behaviour import compare_behaviour
from tracejury.monitor.examples import last_day
from tracejury.monitor.load import Arm, Deployment, Sample
from tracejury.monitor.metrics import Metric
from tracejury.profiles import Profile
from tracejury.store.examples import most_failing_tool
from tracejury.store.judgements import some_passed_sessions
from tracejury.store.sessions import find_transcripts

_ASKED_AGAIN = 40  # Earlier passes that are judged again, which also finds a model that changed under its name.
_LEAST_FLIPS = 3  # Even an unchanged judge reverses a few verdicts.
_RECHECK_LASTS = 6 * 3600


class _Recheck(NamedTuple):
    asked: int
    now_failed: int


class _Strata(NamedTuple):
    """The counts before and after a rise, in the strata by which it is decomposed."""

    before: Counts
    now: Counts
    strata: Sequence[Stratum]
    segments: Sequence[Segment]
    noun: str = "segments"


class Diagnoser:
    def __init__(self, profile_of: Callable[[str], Profile], clock: Callable[[], float]) -> None:
        self._profile_of = profile_of
        self._clock = clock
        self._rechecks: dict[tuple[Hashable, ...], Future[_Recheck]] = {}

    def rechecks(self) -> set[Future[_Recheck]]:
        return set(self._rechecks.values())

    def diagnose(
        self, deployment: Deployment, metric: Metric, candidate: Sample, reference: Sample
    ) -> Diagnosis | None:
        """Return the cause of a rise, or None if no cause is significant yet or the judge is still being rechecked."""
        now = candidate.counts
        before = reference.counts
        if metric.family == "judge":
            recheck = self._recheck(deployment, metric, reference.arm, onset=candidate.arm.first)
            if recheck is None:
                return None
            asked, now_failed = recheck
            rise_from_flips = now_failed / max(1, asked) * (1 - before.rate)
            if now_failed >= _LEAST_FLIPS and rise_from_flips >= (now.rate - before.rate) / 2:
                flips = f"it fails {now_failed} of {asked} earlier sessions that it had passed"
                text = f"The judge changed: asked again, {flips}."
                return Diagnosis(cause="judge", text=text)
        cause = cause_of_rise(before, now)
        strata = _Strata(
            before,
            now,
            deployment.strata,
            segments_of(deployment.strata, np.concatenate([before.stratum, now.stratum])),
        )
        has_segments = any(value for stratum in deployment.strata for name, value in stratum if name == "segment")
        if cause == "agent" and not has_segments and (by_topic := _by_topic(deployment, metric, candidate, reference)):
            unprompted, strata = by_topic
            if cause_of_rise(unprompted.before, unprompted.now) == "traffic":
                return _of_the_traffic(unprompted)
            if cause_of_rise(strata.before, strata.now) == "traffic":
                found = _of_the_traffic(strata)
                text = found.text.replace("The traffic changed", "The traffic or the agent changed")
                doubt = "Those users named their topic only after the agent had spoken."
                return Diagnosis(cause="unclear", text=f"{text} {doubt}", segment=found.segment)
        if cause == "agent":
            return _of_the_rates(deployment, candidate.arm, reference.arm, strata)
        return _of_the_traffic(strata) if cause else None

    def _recheck(self, deployment: Deployment, metric: Metric, reference: Arm, onset: int) -> _Recheck | None:
        """Judge earlier passing sessions again in the background, since a provider can change a model under its name.

        Never blocks: return None until the verdicts have come.
        """
        period = int(self._clock() // _RECHECK_LASTS)
        key = period, deployment.key, metric, reference.versions, onset // 60
        if key not in self._rechecks:
            sessions = self._passed_sessions(deployment, metric, reference)
            self._rechecks = {other: asking for other, asking in list(self._rechecks.items()) if other[0] == period}
            self._rechecks[key] = in_background(
                functools.partial(self._ask_again, deployment.service, metric.name, sessions)
            )
            return None
        asking = self._rechecks[key]
        if asking.done() and asking.exception():
            del self._rechecks[key]  # The next evaluation retries.
            return None
        return asking.result() if asking.done() else None

    def _ask_again(self, service: str, criterion: str, sessions: list[Session]) -> _Recheck:
        profile = self._profile_of(service)
        with ThreadPoolExecutor(profile.config.judge.concurrency if profile.config.judge else 1) as pool:
            statuses = list(pool.map(lambda session: profile.judge.judge(criterion, session).finding.status, sessions))
        return _Recheck(asked=len(statuses), now_failed=statuses.count("fail"))

    def _passed_sessions(self, deployment: Deployment, metric: Metric, arm: Arm) -> list[Session]:
        store = deployment.store
        ids = some_passed_sessions(store, last_day(deployment, arm), metric.name, metric.scorer_version, _ASKED_AGAIN)
        transcripts = find_transcripts(store, ids, self._clock())
        keys = [SessionKey(*deployment.key, session_id) for session_id in ids]
        return [transcripts[key].session() for key in keys if key in transcripts]


def of_the_agent(
    deployment: Deployment, candidate: Arm, reference: Arm, segments: Sequence[SegmentResult] = ()
) -> Diagnosis:
    """Describe how the agent differs between two arms. `segments` are those in which the metric tested worse."""
    sentences = []
    now, before = (
        most_failing_tool(deployment.store, last_day(deployment, arm), arm.versions) for arm in (candidate, reference)
    )
    if now and not (before and before[0] == now[0] and 2 * before[1] > now[1]):
        sentences.append(f"The tool {now[0]} returns an error in {now[1]:.0%} of its sessions.")
    behaviour = compare_behaviour(deployment, candidate, reference)
    changed = behaviour.changes if behaviour else []
    sentences += changed or [
        "The traces show the same models, prompt and tools, so look at its code and its tools' data."
    ]
    segment = next((item.name.removeprefix("the segment ") for item in segments if item.proven), None)
    return Diagnosis(cause="agent", text=" ".join(sentences), segment=segment, changed=changed)


def _by_topic(
    deployment: Deployment, metric: Metric, candidate: Sample, reference: Sample
) -> tuple[_Strata, _Strata] | None:
    """Return both periods' counts by topic, or None unless one set of topics has enough of each.

    A topic that was read after the agent spoke may be the agent's doing. So the first result has all such sessions in
    one stratum, and the second has every session in its topic.
    """
    if not deployment.topics.learnt or metric.is_measured:
        return None
    view = deployment.by_topic(reference.arm.first)
    now, before = view.counts(metric, candidate.arm, reference.arm)
    topics = deployment.topics_of(view.strata)
    sets, set_of = np.unique([topic.set for topic in topics], return_inverse=True)
    shared = np.minimum(*(np.bincount(set_of[counts.stratum], counts.units, len(sets)) for counts in (now, before)))
    chosen = (shared * (sets > 0)).argmax()
    now, before = (counts.where(set_of[counts.stratum] == chosen) for counts in (now, before))
    is_enough = before.total >= LEAST_REFERENCE and 2 * now.total >= candidate.counts.total
    if not (sets[chosen] and is_enough and now.scored and before.scored):
        return None

    def labelled(names: list[str]) -> _Strata:
        labels, label_of = np.unique(names, return_inverse=True)
        strata: list[Stratum] = [((TOPIC, str(label)),) for label in labels]
        earlier, later = (replace(counts, stratum=label_of[counts.stratum]) for counts in (before, now))
        return _Strata(earlier, later, strata, segments_of(strata, later.stratum), "topics")

    names = [deployment.topics.names.get(topic.id, "(none)") for topic in topics]
    unprompted = [name if topic.is_unprompted else "(unclear)" for name, topic in zip(names, topics, strict=True)]
    return labelled(unprompted), labelled(names)


def _of_the_rates(deployment: Deployment, candidate: Arm, reference: Arm, strata: _Strata) -> Diagnosis:
    """Describe a rise over time that a change in the mix of segments does not explain."""
    diagnosis = of_the_agent(deployment, candidate, reference)
    if strata.segments:
        sentences = [f"The rate rose within {strata.noun}, so a change in their mix does not explain it."]
        if standing_out := rose_most(strata.before, strata.now, strata.segments):
            sentences.append(f"It rose more in {standing_out.name} than in the rest.")
            diagnosis.segment = standing_out.name.removeprefix("the segment ")
        diagnosis.text = " ".join([*sentences, diagnosis.text])
    return diagnosis


def _of_the_traffic(strata: _Strata) -> Diagnosis:
    split = mix_or_rate(strata.before, strata.now)
    grown = [(dimension, value) for dimension, value in strata.strata[split.grown] if value] or [("segment", "")]
    names = listed([segment_name(*item) for item in grown])
    text = (
        f"The traffic changed: the mix of {strata.noun}, above all more of {names},"
        f" explains {100 * split.mix:+.1f} points, and the rates within them {100 * split.rate:+.1f}."
    )
    return Diagnosis(cause="traffic", text=text, segment=grown[0][1])
