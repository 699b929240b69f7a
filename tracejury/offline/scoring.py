"""The pipeline's assembly, rules, masking and judges, run in memory with no log or store."""

import functools
import sys
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from ingest.common.outbound import Unavailable, with_retries
from ingest.config import SessionsConfig
from ingest.files.chat import Conversation, to_request
from ingest.model import Session, Step
from ingest.otlp.spans import count_invalid, read_log_events, read_spans
from ingest.sessions.assembler import Assembler
from ingest.sessions.conversation import build_session
from ingest.sessions.gaps import describe_dropped
from samplers.transcript import Background, Transcript, deidentify, mask_or_withhold
from scorers.config import Criterion
from scorers.judges.judge import Judge, Judgement
from scorers.rubric import Rubric
from scorers.verdict import Finding, Verdict, seen_by_criterion
from tracejury.common.masking import LazyMasker, local_hasher
from tracejury.common.terminal import stderr
from tracejury.config import Config
from tracejury.offline.inputs import Inputs

Given = TypeVar("Given")
Result = TypeVar("Result")
_MAX_OUTAGES = 3  # After this many consecutive outages, stop retrying the judge.


def read_sessions(inputs: Inputs, config: Config) -> Iterator[Session]:
    return (session for _, session, _ in read_with_rows(inputs, config))


def read_with_rows(
    inputs: Inputs, config: Config, also_kept: Sequence[str] = ()
) -> Iterator[tuple[str, Session, Conversation | None]]:
    """Yield (location, session, chat-format row or None).

    Conversations are streamed. OTLP sessions come last, since their spans may be spread over all the files.
    `also_kept` names further attributes to keep.
    """
    now = time.time()

    @functools.cache
    def assembly_of(service: str) -> SessionsConfig:
        own = config.of(service).assembly
        return own.model_copy(update={"keep_attributes": (*own.keep_attributes, *also_kept)})

    exports = Assembler(SessionsConfig(max_open=sys.maxsize), config_of=assembly_of)
    for where, item in inputs:
        if isinstance(item, Conversation):
            yield where, session_of_conversation(item), item
        elif isinstance(item.request, ExportTraceServiceRequest):
            if invalid := count_invalid(item.request):
                inputs.report(where, f"{invalid} spans have no valid trace id and span id")
            exports.add_spans(read_spans(item.request), now, 0)
        else:
            exports.add_events(read_log_events(item.request), now, 0)
    with_sessions = set()
    for session in _drain(exports, now):
        with_sessions.add(session.key[:2])
        yield f"the session of trace {session.turns[0].trace_id}", session, None
    for dropped, spans in exports.dropped_calls.items():
        if dropped.operation or dropped[:2] not in with_sessions:
            stderr.print(f"{dropped.service}: {describe_dropped(dropped.operation, spans)}")


def session_of_conversation(conversation: Conversation) -> Session:
    now = time.time()
    assembler = Assembler(SessionsConfig(keep_attributes=tuple(conversation.attributes)))
    assembler.add_spans(read_spans(to_request(conversation, now)), now, 0)
    return next(_drain(assembler, now))


def _drain(assembler: Assembler, now: float) -> Iterator[Session]:
    assembler.close_all(now)
    for closed in assembler.sessions.closed:
        closed.unpack()
        if turns := [turn for turn in closed.turns.values() if not turn.is_remainder]:
            yield build_session(closed.key, turns)


@dataclass(slots=True)
class Scored:
    session: Session
    verdicts: list[Verdict]
    fingerprints: Collection[str] = ()


class Scorer:
    def __init__(self, config: Config) -> None:
        self.config = config
        self._variants = {id(config): self}
        self._hasher = local_hasher(config.deidentify)
        self._masker = LazyMasker(config.deidentify.model_copy(update={"store_text": True}), self._hasher, quiet=True)
        self.criteria = config.rubric
        self._rubric = Rubric(config.rubric)
        self.judge = Judge(config.judge, config.rubric)
        self._concurrency = config.judge.concurrency if config.judge else 1
        self._outages = 0

    def of(self, service: str) -> "Scorer":
        """Return the scorer with a service's own settings."""
        config = self.config.of(service)
        if id(config) not in self._variants:
            self._variants[id(config)] = Scorer(config)
        return self._variants[id(config)]

    def judges(self, session: Session) -> bool:
        """Return whether this scorer's judge is that of the session's service, which alone may read the session."""
        own, ours = self.config.of(session.key.service).judge, self.config.judge
        return (own and own.base_url) == (ours and ours.base_url)

    def _deidentify(self, session: Session, seen: dict[str, str], fingerprints: Collection[str] = ()) -> Transcript:
        own = self.of(session.key.service)
        background = Background(own.config.own_names, fingerprints)
        return deidentify(own._masker.get(), own._hasher.session_id(session.key.id), session, seen, background)

    def masked(self, session: Session, verdicts: list[Verdict]) -> Scored:
        """Mask a session, and what its verdicts quote, by its own service's settings."""
        transcript = self._deidentify(session, seen_by_criterion(verdicts))
        masked_verdicts = []
        for verdict in verdicts:
            finding = replace(verdict.finding, seen=transcript.seen.get(verdict.criterion, ""))
            masked_verdicts.append(replace(verdict, finding=finding))
        return Scored(
            replace(session, steps=transcript.steps, attributes=transcript.attributes),
            masked_verdicts,
            transcript.fingerprints,
        )

    def score(self, session: Session, show_text: bool) -> Scored:
        """Score a session on every criterion. Masking is slow, so it runs only for a judge or with `show_text`."""
        scored = Scored(session, self._rubric.score(session))
        if show_text or self.judge.versions:
            scored = self.masked(session, scored.verdicts)
        for name, criterion in () if session.has_only_side_calls else self.judge.criteria.items():
            finding = self.ask(criterion, scored.session, scored.fingerprints).finding
            scored.verdicts.append(Verdict(name, self.judge.versions[name], finding))
        return scored

    def masked_later(self, steps: list[Step], scored: Scored) -> list[Step]:
        """Mask additional steps with the placeholders of an already masked session."""
        session = replace(scored.session, steps=steps, attributes={})
        return self._deidentify(session, {}, scored.fingerprints).steps

    def masked_text(self, text: str, scored: Scored) -> str:
        """Mask a string, such as a session id, with the placeholders of an already masked session."""
        (step,) = self.masked_later([Step("system", "", 1, text)], scored)
        return step.text or ""

    def ask(self, criterion: Criterion, masked: Session, fingerprints: Collection[str] = ()) -> Judgement:
        """Ask the judge with retries, and mask its rationale.

        An outage gives an `error` finding, `judge_unavailable`.
        """
        try:
            judgement = with_retries(lambda: self.judge.ask(criterion, masked), is_worth_retrying=self._may_come_back)
        except Unavailable as error:
            self._outages += 1
            return Judgement(Finding("error", "judge_unavailable", f"The judge is unavailable: {error}."))
        self._outages = 0
        finding = judgement.finding
        said = mask_or_withhold(self._masker.get(), self._hasher.session_id(masked.key.id), finding.seen, fingerprints)
        return replace(judgement, finding=replace(finding, rationale=finding.rationale or said, seen=""))

    def _may_come_back(self, error: Unavailable) -> bool:
        return self._outages < _MAX_OUTAGES or bool(error.retry_after)

    def each(self, work: Callable[[Given], Result], items: Iterable[Given]) -> Iterator[Result]:
        """Map `work` over `items` in order, at the judge's concurrency and with bounded read-ahead."""
        with ThreadPoolExecutor(self._concurrency) as pool:
            running: deque[Future[Result]] = deque()
            for item in items:
                running.append(pool.submit(work, item))
                if len(running) > 2 * self._concurrency:
                    yield running.popleft().result()
            yield from (future.result() for future in running)
