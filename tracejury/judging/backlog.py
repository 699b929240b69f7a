"""The judge's backlog. Pending verdicts are derived from the store, so a judge outage blocks nothing else."""

import functools
import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from ingest.common.clock import SteadyTime
from ingest.common.failures import describe_failure
from ingest.common.outbound import Unavailable
from ingest.model import Session, SessionKey
from samplers.names import with_own_names, without_hashes
from samplers.transcript import mask_or_withhold
from scorers.config import JudgeConfig
from scorers.judges.judge import Judgement
from scorers.judges.juror import JudgeInterrupted, Usage
from scorers.verdict import locate
from tracejury.common.background import in_background
from tracejury.judging.budget import DAY, may_spend
from tracejury.profiles import CurrentProfiles, Profile, Profiles
from tracejury.store.connection import Store
from tracejury.store.filters import DeploymentKey
from tracejury.store.judgements import (
    Judged,
    JudgementRow,
    Order,
    PendingCount,
    PendingVerdict,
    Shard,
    UnusedCallRow,
    VerdictsWanted,
    count_pending_verdicts,
    earlier_failed_turn,
    pending_verdicts,
    services_with_picks,
    tokens_used,
    write_judgements,
    write_unused_calls,
)
from tracejury.store.sessions import TranscriptRow, find_transcripts

logger = logging.getLogger(__name__)

_CALLS_PER_THREAD = 8
_MAX_BACKOFF = 300.0
_POSTPONED_FOR = 600.0
_OVERDUE = 1800.0
_EVERY_SESSION = Shard()
_OTHERS_WAIT = 2.0  # Seconds that a step waits for a slow endpoint, once another has given verdicts or is idle.
# A local judge needs no `judge` section, and then runs with that section's defaults.
_DEFAULTS = JudgeConfig.model_validate({"base_url": "http://localhost", "model": ""})


@dataclass(slots=True)
class _Endpoint:
    """The state of one judge endpoint and model, which any number of services may share."""

    settings: JudgeConfig
    batch: Future[bool] | None = None
    judged_until: int = 0  # A watermark, so that each batch need not scan the whole backfill.
    failed_batches: int = 0
    paused_until: float = 0.0
    retry_after: float = 0.0
    timeouts_in_a_row: int = 0
    problem: str = ""
    services: list[str] = field(default_factory=list)
    # Verdicts on which our own code failed, and until when they wait, so that they do not block the others.
    postponed: dict[tuple[SessionKey, str], float] = field(default_factory=dict)


@dataclass(slots=True)
class _Round:
    """What is known under one version of the config."""

    profiles: Profiles
    endpoints: dict[Hashable, _Endpoint] = field(default_factory=dict)
    judged_until: int = 0  # The watermark over all shards and endpoints.


def _settings(profile: Profile) -> JudgeConfig:
    return profile.config.judge or _DEFAULTS


def _collect(known: _Round) -> bool:
    """Free the endpoints whose batch has ended, and return whether any gave a verdict."""
    has_judged = False
    for endpoint in known.endpoints.values():
        if (batch := endpoint.batch) and batch.done():
            endpoint.batch = None
            has_judged |= batch.result()
    return has_judged


class Judging:
    """The runner that judges pending transcripts in batches. Each endpoint has its own thread and its own backoff."""

    def __init__(
        self,
        current: CurrentProfiles,
        store: Store,
        clock: Callable[[], float],
        shard: Shard = _EVERY_SESSION,
        backfill: float | None = None,
        only: str | None = None,
    ) -> None:
        """`backfill` overrides `judge.backfill` and the budget's pace, and `only` names the one criterion to judge."""
        self._current = current
        self._store = store
        self._clock = clock
        self._steady = SteadyTime()
        self._shard = shard
        self._backfill = backfill
        self._only = only
        self._latest_round = _Round(current())
        self._lock = threading.Lock()
        self.tokens = 0
        self.cost = 0.0

    @property
    def problems(self) -> dict[str, str]:
        """Why the judge is not answering, by service."""
        endpoints = list(self._round().endpoints.values())
        return {service: item.problem for item in endpoints if item.problem for service in item.services}

    def pending(self) -> list[PendingCount]:
        known = self._round()
        if not any(profile.judge.versions for profile in known.profiles.all):
            return []
        began = self._store.settled_time()
        counts = count_pending_verdicts(self._store, self._wanted(known.profiles, known.judged_until))
        if not counts:
            known.judged_until = began
        return counts

    def count_pending(self) -> int:
        return sum(count.total for count in self.pending())

    def pending_in(self, deployment: DeploymentKey) -> dict[str, int]:
        return {count.criterion: count.total for count in self.pending() if count[:2] == deployment}

    def will_judge(self, transcript: TranscriptRow) -> bool:
        return transcript.picked and transcript.created_at >= self._judged(self._current().of(transcript.service)).since

    def count_overdue(self) -> int:
        """Count the last day's verdicts that have been pending for over half an hour, and not for want of budget."""
        known = self._round()
        if not (pending := self.pending()):
            return 0
        limited = self.over_budget(pending)
        wanted = self._wanted(known.profiles, known.judged_until)

        def of_the_last(seconds: float) -> int:
            recent = {
                service: judged._replace(since=max(judged.since, wanted.now - seconds))
                for service, judged in wanted.by_service.items()
                if service not in limited
            }
            return sum(count.total for count in count_pending_verdicts(self._store, replace(wanted, by_service=recent)))

        return max(0, of_the_last(DAY) - of_the_last(_OVERDUE))

    def over_budget(self, pending: list[PendingCount] | None = None) -> set[str]:
        """Return the services that may spend no more of `judge.daily_tokens` for now."""
        profiles, now = self._current(), self._clock()
        if not any(_settings(profile).daily_tokens for profile in profiles.all):
            return set()
        waiting = {count.service for count in (self.pending() if pending is None else pending)}
        today = tokens_used(self._store, now // DAY * DAY)
        # A service that the config names has its share even before its first session.
        named = [name for name in profiles.config.services if "*" not in name]
        budgets: dict[tuple[Hashable, int], dict[str, int]] = defaultdict(dict)
        for service in {*services_with_picks(self._store, now - 2 * DAY), *waiting, *named}:
            profile = profiles.of(service)
            if profile.judge.versions and (budget := _settings(profile).daily_tokens):
                budgets[None if profile.config.shares_budget else profile, budget][service] = today.get(service, 0)
        return {
            service
            for (_, budget), used in budgets.items()
            for service in used
            if not may_spend(service, budget, used, waiting, now % DAY / DAY, is_paced=not self._backfill)
        }

    def name_topic(self, service: str, keywords: Sequence[str]) -> str:
        """Return the judge's name for a topic, or "" without a judge or a budget. Raises Unavailable in an outage."""
        profile = self._current().of(service)
        if not profile.config.judge or service in self.over_budget():
            return ""
        name, paid = profile.judge.name_topic(keywords)
        self._note_unused(service, [paid])
        return name

    def step(self, is_hurried: bool = False) -> bool:
        """Start a batch at each endpoint that is free, and return whether any of those gave a verdict.

        With `is_hurried`, as for a flush, a backoff is not kept. Retry-After always is. A batch that outlasts the step
        is reported by a later one, which raises what the batch raised.
        """
        known = self._round()
        if not any(profile.judge.versions for profile in known.profiles.all):
            return False
        known.profiles.default.masker.get()
        with self._lock:
            has_judged = _collect(known)
            started = self._start_batches(known, is_hurried)
        futures.wait(started, _OTHERS_WAIT if len(known.endpoints) > 1 else None)
        with self._lock:
            return _collect(known) or has_judged

    def _for_pauses(self) -> float:
        return self._steady.at(self._clock())

    def _round(self) -> _Round:
        if (profiles := self._current()) is not self._latest_round.profiles:
            self._latest_round = _Round(profiles)
        return self._latest_round

    def _judged(self, profile: Profile) -> Judged:
        versions = tuple(item for item in profile.judge.versions.items() if self._only in (None, item[0]))
        return Judged(versions, self._clock() // 1 - (self._backfill or _settings(profile).backfill))

    def _wanted(self, profiles: Profiles, stored_since: int) -> VerdictsWanted:
        judged = {profile: self._judged(profile) for profile in profiles.all}
        services = services_with_picks(self._store, min(item.since for item in judged.values()))
        by_service = {service: own for service in services if (own := judged[profiles.of(service)]).versions}
        return VerdictsWanted(by_service, self._clock(), _EVERY_SESSION, stored_since)

    def _start_batches(self, known: _Round, is_hurried: bool) -> list[Future[bool]]:
        began = self._store.settled_time()
        wanted = self._wanted(known.profiles, 0)
        limited = self.over_budget()
        by_endpoint = defaultdict(list)
        for service in wanted.by_service:
            settings = _settings(known.profiles.of(service))
            # A rate limit belongs to an account, which a header may name.
            accounts = [
                (item.base_url, item.model, item.api_key, *item.headers.items()) for item in (settings, *settings.jury)
            ]
            key = *accounts, settings.concurrency
            known.endpoints.setdefault(key, _Endpoint(settings))
            by_endpoint[key].append(service)
        started = []
        for key, services in by_endpoint.items():
            endpoint = known.endpoints[key]
            endpoint.services = services
            resume_at = endpoint.retry_after if is_hurried else endpoint.paused_until
            if endpoint.batch or self._for_pauses() < resume_at:
                continue
            allowed = {service: wanted.by_service[service] for service in services if service not in limited}
            own = VerdictsWanted(allowed, wanted.now, self._shard, endpoint.judged_until)
            # The watermark must not pass the transcripts of a service that was left out.
            until = began if len(allowed) == len(services) else endpoint.judged_until
            endpoint.batch = in_background(functools.partial(self._judge_a_batch, known.profiles, endpoint, own, until))
            started.append(endpoint.batch)
        return started

    def _judge_a_batch(self, profiles: Profiles, endpoint: _Endpoint, wanted: VerdictsWanted, until: int) -> bool:
        concurrency = endpoint.settings.concurrency
        size: int
        order: Order
        if endpoint.failed_batches:  # Probe with one random transcript, in case only a few make the judge fail.
            size, order = 1, "random"
        elif any(_settings(profiles.of(service)).daily_tokens for service in wanted.by_service):
            # The budget is checked between batches. What it pays for must be a random sample, or rates would be biased.
            size, order = concurrency, "hash"
        else:
            size, order = concurrency * _CALLS_PER_THREAD, "newest"
        endpoint.timeouts_in_a_row = 0
        postponed = endpoint.postponed = {key: at for key, at in endpoint.postponed.items() if at > self._for_pauses()}
        found = pending_verdicts(self._store, wanted, size + len(postponed), order)
        pending = [item for item in found if (item.key, item.criterion) not in postponed][:size]
        transcripts = find_transcripts(self._store, {item.session_id for item in pending}, self._clock())
        readable = [item for item in pending if item.key in transcripts]

        def judge(item: PendingVerdict) -> JudgementRow | None:
            return self._judge_one(profiles.of(item.service), endpoint, transcripts[item.key], item.criterion)

        with ThreadPoolExecutor(concurrency) as pool:
            rows = [row for row in pool.map(judge, readable) if row]
        self.tokens += sum(row.input_tokens + row.output_tokens for row in rows)
        self.cost += sum(row.cost for row in rows)
        write_judgements(self._store, rows)

        if order != "random" and len(pending) < size and len(rows) == len(found):
            endpoint.judged_until = until
        self._set_backoff(endpoint, has_failed=bool(readable) and not rows)
        return bool(rows)

    def _set_backoff(self, endpoint: _Endpoint, has_failed: bool) -> None:
        pause = 0.0
        if has_failed:
            endpoint.failed_batches += 1
            pause = min(_MAX_BACKOFF, 2.0 ** min(endpoint.failed_batches, 10))
            logger.warning("The judge is unavailable (%s); its work stays pending", endpoint.problem)
        else:
            endpoint.failed_batches = 0
            endpoint.problem = ""
        endpoint.paused_until = max(self._for_pauses() + pause, endpoint.retry_after)

    def _judge_one(
        self, profile: Profile, endpoint: _Endpoint, transcript: TranscriptRow, criterion: str
    ) -> JudgementRow | None:
        """Return the verdict's row, or None if the judge is unavailable, which leaves the verdict pending."""
        is_hung = endpoint.timeouts_in_a_row >= endpoint.settings.concurrency  # Each further call would wait as long.
        if is_hung or self._for_pauses() < endpoint.retry_after:
            return None
        session = with_own_names(transcript.session(), profile.own_names, profile.masker.hasher)
        try:
            judgement = profile.judge.judge(criterion, session)
        except Unavailable as error:
            self._note_unused(transcript.service, error.paid if isinstance(error, JudgeInterrupted) else [])
            endpoint.problem = str(error)
            endpoint.timeouts_in_a_row += endpoint.problem.endswith("Timeout")
            endpoint.retry_after = max(endpoint.retry_after, self._for_pauses() + error.retry_after)
            return None
        except Exception as error:  # A fault of ours is no verdict.
            logger.error(
                "Judging %s of session %s failed: %s", criterion, transcript.session_id, describe_failure(error)
            )
            endpoint.problem = f"tracejury itself failed with {type(error).__name__}, and its log says where"
            endpoint.postponed[transcript.key, criterion] = self._for_pauses() + _POSTPONED_FOR
            return None
        endpoint.timeouts_in_a_row = 0
        return self._row(profile, transcript, session, criterion, judgement)

    def _note_unused(self, service: str, paid: list[Usage]) -> None:
        rows = [UnusedCallRow(service, self._clock(), *call) for call in paid]
        self.tokens += sum(row.input_tokens + row.output_tokens for row in rows)
        self.cost += sum(row.cost for row in rows)
        write_unused_calls(self._store, rows)

    def _row(
        self, profile: Profile, transcript: TranscriptRow, session: Session, criterion: str, judgement: Judgement
    ) -> JudgementRow:
        finding = judgement.finding
        position, blamed, _ = locate(finding, session.steps)
        said = mask_or_withhold(profile.masker.get(), transcript.session_id, finding.seen, transcript.fingerprints)
        turn = blamed.turn if blamed else 0
        version = profile.judge.versions[criterion]
        if turn > 1 and transcript.revision > 1 and profile.judge.criteria[criterion].asked_of == "session":
            # A judge names no turn. If it failed the session before the late turns, the failure is not theirs.
            turn = earlier_failed_turn(self._store, transcript, criterion, version) or turn
        return JudgementRow(
            *transcript.key,
            revision=transcript.revision,
            criterion=criterion,
            scorer_version=version,
            status=finding.status,
            code=finding.code,
            step=finding.step,
            failed_steps=judgement.failed_steps,
            position=position,
            turn=turn,
            subject=without_hashes(blamed.actor) if blamed else "",
            rationale=finding.rationale or said,
            evidence=judgement.evidence,
            confidence=judgement.confidence,
            votes=judgement.votes,
            input_tokens=judgement.usage.input_tokens,
            output_tokens=judgement.usage.output_tokens,
            cost=judgement.usage.cost,
            judged_at=self._clock(),
            started_at=transcript.started_at,
            created_at=transcript.created_at,
            text_expires_at=transcript.expires_at,
            expires_at=transcript.created_at + profile.config.retention.numbers,
        )
