"""The judge's backlog. Pending verdicts are derived from the store, so a judge outage blocks nothing else."""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from ingest.common.failures import describe_failure
from ingest.common.outbound import Unavailable
from ingest.model import Session
from samplers.names import with_own_names, without_hashes
from samplers.transcript import mask_or_withhold
from scorers.config import JudgeConfig
from scorers.judges.judge import Judge, Judgement
from scorers.judges.juror import JudgeInterrupted, Usage
from scorers.verdict import locate, scorer_raised
from tracejury.common.masking import LazyMasker
from tracejury.config import Config
from tracejury.store.connection import Store
from tracejury.store.filters import DeploymentKey
from tracejury.store.judgements import (
    JudgementRow,
    Shard,
    UnusedCallRow,
    VerdictsWanted,
    count_pending_verdicts,
    pending_by_criterion,
    pending_verdicts,
    usage,
    write_judgements,
    write_unused_calls,
)
from tracejury.store.sessions import TranscriptRow, find_transcripts

logger = logging.getLogger(__name__)

_CALLS_PER_THREAD = 8
_MAX_BACKOFF = 300.0
_OVERDUE = 1800.0
_EVERY_SESSION = Shard()
# A local judge needs no `judge` section, and then runs with that section's defaults.
_DEFAULTS = JudgeConfig.model_validate({"base_url": "http://localhost", "model": ""})


class Judging:
    """The runner that judges pending transcripts in batches, and backs off while the judge is unavailable."""

    def __init__(
        self,
        config: Config,
        store: Store,
        masker: LazyMasker,
        clock: Callable[[], float],
        backfill: float | None = None,
        shard: Shard = _EVERY_SESSION,
    ) -> None:
        self._config = config
        self._settings = config.judge or _DEFAULTS
        self._store = store
        self._masker = masker
        self._clock = clock
        self._backfill = backfill or self._settings.backfill
        self._shard = shard
        self._own_names = config.own_names
        self._judge = Judge(config.judge, config.rubric)
        self._judged_until: dict[Shard, int] = {}  # Watermarks, so that each step need not scan the whole backfill.
        self._failed_batches = 0
        self._paused_until = 0.0
        self._retry_after = 0.0
        self.versions = self._judge.versions
        self._is_judging = threading.Lock()
        self._timeouts_in_a_row = 0
        self.longest_step = max(1800.0, 30 * self._settings.timeout)
        self.problem = ""
        self.tokens = 0
        self.cost = 0.0

    def count_pending(self) -> int:
        if not self.versions:
            return 0
        began = self._store.settled_time()
        count = count_pending_verdicts(self._store, self._wanted())
        if not count:
            self._judged_until[_EVERY_SESSION] = began
        return count

    def pending_in(self, deployment: DeploymentKey) -> dict[str, int]:
        return pending_by_criterion(self._store, self._wanted(), deployment) if self.versions else {}

    def will_judge(self, transcript: TranscriptRow) -> bool:
        return transcript.picked and transcript.created_at >= self._clock() - self._backfill

    def count_overdue(self) -> int:
        """Count the last day's verdicts that have been pending for over half an hour."""
        if not self.versions:
            return 0
        of_the_day = self._count_pending_of_the_last(min(86400, self._backfill))
        return max(0, of_the_day - self._count_pending_of_the_last(_OVERDUE))

    def is_over_budget(self) -> bool:
        limit = self._settings.daily_tokens
        midnight = self._clock() // 86400 * 86400
        return limit is not None and usage(self._store, midnight)["tokens"] >= limit

    def name_topic(self, keywords: Sequence[str]) -> str:
        """Return the judge's name for a topic, or "" without a judge or a budget. Raises Unavailable in an outage."""
        if not self._config.judge or self.is_over_budget():
            return ""
        name, paid = self._judge.name_topic(keywords)
        self._note_unused([paid])
        return name

    def step(self, skip_backoff: bool = False) -> bool:
        """Judge one batch, and return whether it gave a verdict. Retry-After is obeyed even with `skip_backoff`."""
        self._masker.get()
        if not self._is_judging.acquire(blocking=False):  # Another thread is judging, and may take long.
            return False
        try:
            resume_at = self._retry_after if skip_backoff else self._paused_until
            if not self.versions or self._clock() < resume_at:
                return False
            if self.is_over_budget():
                self.problem = "judge.daily_tokens is spent"
                return False
            return self._judge_a_batch()
        finally:
            self._is_judging.release()

    def _wanted(self, shard: Shard = _EVERY_SESSION) -> VerdictsWanted:
        now = self._clock()
        return VerdictsWanted(self.versions, now - self._backfill, now, shard, self._judged_until.get(shard, 0))

    def _count_pending_of_the_last(self, seconds: float) -> int:
        return count_pending_verdicts(self._store, replace(self._wanted(), since=self._clock() - seconds))

    def _judge_a_batch(self) -> bool:
        # While the judge fails, probe it with one random transcript, in case only a few make it fail.
        is_probing = self._failed_batches > 0
        self._timeouts_in_a_row = 0
        size = 1 if is_probing else self._batch_size()
        began = self._store.settled_time()
        pending = pending_verdicts(self._store, self._wanted(self._shard), size, shuffle=is_probing)
        transcripts = find_transcripts(self._store, {item.session_id for item in pending}, self._clock())
        readable = [item for item in pending if item.key in transcripts]

        with ThreadPoolExecutor(self._settings.concurrency) as pool:
            answers = pool.map(lambda item: self._judge_one(transcripts[item.key], item.criterion), readable)
            rows = [row for row in answers if row]
        self.tokens += sum(row.input_tokens + row.output_tokens for row in rows)
        self.cost += sum(row.cost for row in rows)
        write_judgements(self._store, rows)

        has_caught_up = not is_probing and len(pending) < size and len(rows) == len(pending)
        if has_caught_up:
            self._judged_until[self._shard] = began
        self._set_backoff(has_failed=bool(readable) and not rows)
        return bool(rows)

    def _batch_size(self) -> int:
        if self._settings.daily_tokens:  # The budget is checked between batches, so they are kept small.
            return self._settings.concurrency
        return self._settings.concurrency * _CALLS_PER_THREAD

    def _set_backoff(self, has_failed: bool) -> None:
        pause = 0.0
        if has_failed:
            self._failed_batches += 1
            pause = min(_MAX_BACKOFF, 2.0 ** min(self._failed_batches, 10))
            logger.warning("The judge is unavailable (%s); its work stays pending", self.problem)
        else:
            self._failed_batches = 0
            self.problem = ""
        self._paused_until = max(self._clock() + pause, self._retry_after)

    def _judge_one(self, transcript: TranscriptRow, criterion: str) -> JudgementRow | None:
        """Return the verdict's row, or None if the judge is unavailable, which leaves the verdict pending."""
        is_hung = self._timeouts_in_a_row >= self._settings.concurrency  # Each further call would wait as long.
        if is_hung or self._clock() < self._retry_after:
            return None
        session = with_own_names(transcript.session(), self._own_names, self._masker.hasher)
        try:
            judgement = self._judge.judge(criterion, session)
        except Unavailable as error:
            self._note_unused(error.paid if isinstance(error, JudgeInterrupted) else [])
            self.problem = str(error)
            self._timeouts_in_a_row += self.problem.endswith("Timeout")
            self._retry_after = max(self._retry_after, self._clock() + error.retry_after)
            return None
        except Exception as error:  # Left pending, it would be retried first for ever.
            logger.error(
                "Judging %s of session %s failed: %s", criterion, transcript.session_id, describe_failure(error)
            )
            judgement = Judgement(scorer_raised(type(error).__name__))
        self._timeouts_in_a_row = 0
        return self._row(transcript, session, criterion, judgement)

    def _note_unused(self, paid: list[Usage]) -> None:
        rows = [UnusedCallRow(self._clock(), call.input_tokens, call.output_tokens, call.cost) for call in paid]
        self.tokens += sum(row.input_tokens + row.output_tokens for row in rows)
        self.cost += sum(row.cost for row in rows)
        write_unused_calls(self._store, rows)

    def _row(self, transcript: TranscriptRow, session: Session, criterion: str, judgement: Judgement) -> JudgementRow:
        finding = judgement.finding
        position, blamed, _ = locate(finding, session.steps)
        said = mask_or_withhold(self._masker.get(), transcript.session_id, finding.seen, transcript.fingerprints)
        return JudgementRow(
            *transcript.key,
            revision=transcript.revision,
            criterion=criterion,
            scorer_version=self.versions[criterion],
            status=finding.status,
            code=finding.code,
            step=finding.step,
            failed_steps=judgement.failed_steps,
            position=position,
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
            expires_at=transcript.created_at + self._config.retention.numbers,
        )
