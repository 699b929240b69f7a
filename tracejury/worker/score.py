"""The score step of closing: run the rules on the raw session, and build its row, which contains no text."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from ingest.common.config import is_named
from ingest.formats.dedup_index import clean_gap, dump_dedup_index
from ingest.knowledge import MAX_DOCUMENTS
from ingest.model import PROMPT_NAME, PROMPT_VERSION, REGION, Session, Turn, fuller_version
from ingest.otlp.evaluations import response_key
from ingest.sessions.gaps import find_gaps
from ingest.sessions.open_session import OpenSession
from samplers.document_ids import masked_document_ids
from scorers.prices import cost_of
from scorers.rubric import Rubric
from scorers.signals import derive_signals
from scorers.verdict import Verdict, locate
from tracejury.profiles import Profile
from tracejury.store.sessions import (
    MODEL_TRAIT,
    PROMPT_TRAIT,
    PROMPT_VERSION_TRAIT,
    TOOL_SET_TRAIT,
    FailedStepRow,
    ModelUsageRow,
    RuleVerdictRow,
    SessionRow,
)
from tracejury.worker.causes import causes_of
from tracejury.worker.exposures import exposures_of, merge_signals
from tracejury.worker.join import JoinedSession, assemble

_MAX_FAILED_STEPS = 200  # Per rule.

# A function that masks the name of a tool, an agent or a model.
CleanName = Callable[[str], str]
_SHORT = 16  # Turns up to which a session is scored whole at every turn.
_MAX_FALSE_ALARMS = 16


class SessionScorer:
    def __init__(self, profile: Profile) -> None:
        self._config = profile.config
        self._hasher = profile.masker.hasher
        self._masker = profile.masker
        self._rubric = profile.rules
        self._names = profile.names

    def score(self, joined: JoinedSession) -> tuple[SessionRow, list[Verdict]]:
        """Return the session's row and its rule verdicts. The verdicts may quote raw text, and the row does not."""
        verdicts = self._rubric.score(joined.session, joined.earlier_verdicts, joined.new_turns_are_complete)
        clean = self._names.cleaner(self._masker.get())
        row = self._row(joined, verdicts, clean)
        earlier_causes = []
        if joined.overflow_of:
            row.gaps = ["constant_id" if gap == "session_id" else gap for gap in row.gaps]
            row.other_user_ids.append(joined.overflow_of)  # So that it is erased with the session that overflowed.
        if joined.earlier:
            row = _as_revision(row, joined.earlier)
            # These failures still apply, and may not be found again now that their raw text is gone.
            final = {criterion.name for criterion in self._config.criteria if criterion.is_final}
            standing = {rule.criterion for rule in row.rules if rule.status == "fail"} & final
            found_again = {failed[:2] for failed in row.failed_steps}
            lost = (failed for failed in joined.earlier.failed_steps if failed[:2] not in found_again)
            row.failed_steps += (failed for failed in lost if failed.criterion in standing)
            earlier_causes = [cause for cause in joined.earlier.causes if cause.criterion in standing]
        row.rules = [_with_all_failed_turns(rule, row.failed_steps, joined.session) for rule in row.rules]
        row.exposures = exposures_of(joined.session, row, joined.earlier, partial(self._signals, joined.session))
        row.causes = [
            cause._replace(rationale=_with_clean_names(cause.rationale, joined.session, clean))
            for cause in causes_of(verdicts, joined.session, row, earlier_causes, clean)
        ]
        return row, verdicts

    def _span_user_ids(self, joined: JoinedSession) -> list[str]:
        """Return the hashes of further user ids on the session's spans, including those of its stored rows."""
        named = {user for trace in joined.session.traces for user in trace.span_user_ids}
        hashes = set(map(self._hasher.user_id, named - joined.session.user_ids))
        hashes.update(joined.earlier.span_user_ids if joined.earlier else ())
        hashes.update(user for row in joined.orphans for user in (row.user_id, *row.span_user_ids) if user)
        return sorted(hashes)

    def _row(self, joined: JoinedSession, verdicts: list[Verdict], clean: CleanName) -> SessionRow:
        session = joined.session
        tools = sorted({clean(step.name) for step in session.own_steps("tool")})
        opening = next((step.text for step in session.steps if step.kind == "user"), "")
        return SessionRow(
            *joined.key,
            version=session.version,
            user_id=self._hasher.user_id(session.user_id),
            other_user_ids=sorted(self._hasher.user_id(user) for user in session.user_ids - {session.user_id}),
            span_user_ids=self._span_user_ids(joined),
            segment=clean(session.attributes.get(self._config.sessions.segment or "", "")),
            dimensions={REGION: clean(session.attributes[REGION])} if REGION in session.attributes else {},
            started_at=session.start,
            ended_at=session.end,
            created_at=joined.closed_at,
            expires_at=joined.closed_at + self._config.retention.numbers,
            **session.counts(),
            latency=session.latency,
            opening_length=len(opening or ""),
            signals=self._signals(session),
            turn_versions=[turn.version for turn in session.turns],
            turns_received=[turn.received for turn in session.turns],
            end_states=[turn.end_state for turn in session.turns],
            setup=self._setup(session, clean),
            tools=tools,
            documents=masked_document_ids(session, self._masker.get(), self._hasher),
            usage=self._usage(session, clean),
            gaps=[clean_gap(gap, clean) for gap in find_gaps(session)],
            rules=[_rule_row(verdict, session, clean) for verdict in verdicts],
            failed_steps=_failed_steps(verdicts, session, clean),
            trace_ids=[trace.trace_id for trace in session.traces],
            response_ids=[response_key(call.response_id) for call in session.operations("model") if call.response_id],
            linked_trace=joined.linked_trace,
            ledger=dump_dedup_index(session.traces, clean),
        )

    def _signals(self, session: Session, turns: Collection[int] | None = None) -> dict[str, float]:
        """Return the signals derived from the conversation, and those that the config defines by tool calls."""
        tools = {step.name for step in session.own_steps("tool") if turns is None or step.turn in turns}
        by_tools = {name: signal.tools for name, signal in self._config.signals.items() if signal.tools}
        called = {name: float(any(is_named(tool, named) for tool in tools)) for name, named in by_tools.items()}
        return merge_signals(derive_signals(session, turns), called)

    def _usage(self, session: Session, clean: CleanName) -> list[ModelUsageRow]:
        by_model = defaultdict(list)
        for call in session.operations("model"):
            by_model[call.name].append(call)
        return [
            ModelUsageRow(
                model=clean(model),
                calls=len(calls),
                input_tokens=sum(call.input_tokens for call in calls),
                cache_read_tokens=sum(call.cache_read_tokens for call in calls),
                cache_write_tokens=sum(call.cache_write_tokens for call in calls),
                output_tokens=sum(call.output_tokens for call in calls),
                cost=cost_of(calls, self._config.prices),
            )
            for model, calls in by_model.items()
        ]

    def _setup(self, session: Session, clean: CleanName) -> list[str]:
        """Return the models, prompt hashes and tool set hashes in use, so that a diagnosis can say what changed."""
        calls = session.operations("model")
        prompts = {step.text for step in session.steps if step.kind == "system"}
        tool_sets = {call.tool_definitions for call in calls}
        setup = {MODEL_TRAIT + clean(call.name) for call in calls if call.name}
        setup |= {PROMPT_TRAIT + self._short_hash(text) for text in prompts if text}
        setup |= {TOOL_SET_TRAIT + self._short_hash(text) for text in tool_sets if text}
        for trace in session.traces:
            if version := trace.attributes.get(PROMPT_VERSION):
                setup.add(f"{PROMPT_VERSION_TRAIT}{clean(trace.attributes.get(PROMPT_NAME, ''))}\t{clean(version)}")
        return sorted(setup)

    def _short_hash(self, text: str) -> str:
        # Digits are dropped, so that a prompt with today's date has the same hash every day.
        without_digits = text.encode().translate(None, b"0123456789").decode()
        return self._hasher.digest("setup", without_digits)[:4].hex()


def _as_revision(row: SessionRow, earlier: SessionRow) -> SessionRow:
    user_id = earlier.user_id or row.user_id
    users = {earlier.user_id, row.user_id, *earlier.other_user_ids, *row.other_user_ids}
    was_unfinished = earlier.end_states[:1] == ["unfinished"]  # Its root span may have had the segment.
    return replace(
        row,
        revision=earlier.revision + 1,
        user_id=user_id,
        other_user_ids=sorted(users - {"", user_id}),
        # The fields that decide which counts include a session are fixed at its first close.
        version=fuller_version(earlier.version, row.version),
        segment=earlier.segment or (row.segment if was_unfinished else ""),
        dimensions=earlier.dimensions,
        topic=earlier.topic,
        topic_set=earlier.topic_set,
        topic_is_unprompted=earlier.topic_is_unprompted,
        started_at=earlier.started_at,
        created_at=earlier.created_at,
        expires_at=earlier.expires_at,
        # Keep what was derived from the earlier raw text, which is gone.
        signals=merge_signals(row.signals, earlier.signals),
        setup=sorted({*row.setup, *earlier.setup}),
        documents=sorted({*row.documents, *earlier.documents})[:MAX_DOCUMENTS],
        response_ids=sorted({*row.response_ids, *earlier.response_ids}),
        opening_length=earlier.opening_length or row.opening_length,
    )


def _with_all_failed_turns(rule: RuleVerdictRow, failed_steps: list[FailedStepRow], session: Session) -> RuleVerdictRow:
    """Add the turn of every step that failed, so that a failure stays in its turn when a later one fails too."""
    if rule.status != "fail" or len(session.turns) == 1:
        return rule
    failed = {item.step for item in failed_steps if item.criterion == rule.criterion}
    return rule._replace(
        failed_turns=sorted({*rule.failed_turns, *(step.turn for step in session.steps if step.id in failed)})
    )


def _rule_row(verdict: Verdict, session: Session, clean: CleanName) -> RuleVerdictRow:
    finding = verdict.finding
    position = 0
    subject = ""
    failed_turns = []
    if finding.status == "fail":
        position, blamed, subject = locate(finding, session.steps)
        failed_turns = sorted({turn for turn, status in verdict.turns if status == "fail"})
        if not failed_turns:  # The rule scored the session as a whole.
            failed_turns = [blamed.turn if blamed else 1]
    return RuleVerdictRow(
        criterion=verdict.criterion,
        scorer_version=verdict.scorer_version,
        status=finding.status,
        code=finding.code,
        rationale=_with_clean_names(finding.rationale, session, clean),
        step=finding.step,
        position=position,
        subject=clean(subject),
        failed_turns=failed_turns,
    )


def _failed_steps(verdicts: list[Verdict], session: Session, clean: CleanName) -> list[FailedStepRow]:
    return [
        FailedStepRow(verdict.criterion, finding.step, _with_clean_names(finding.rationale, session, clean))
        for verdict in verdicts
        for finding in verdict.failures[:_MAX_FAILED_STEPS]
    ]


def _with_clean_names(rationale: str, session: Session, clean: CleanName) -> str:
    if not rationale:
        return rationale
    names = {name for step in session.steps for name in (step.name, step.agent) if name}
    names.update(turn.error_type for turn in session.turns if turn.error_type)
    for name in sorted(names, key=len, reverse=True):
        rationale = rationale.replace(name, clean(name))
    return rationale


def is_urgent(final_p0s: Rubric, session: OpenSession, turn: Turn) -> bool:
    """Return whether, with this turn, an open session has irrevocably failed a P0 rule and so must close at once.

    Scoring a long session whole at every turn would take quadratic time, so the new turn is tried alone first.
    """

    def fails(turns: list[Turn]) -> bool:
        return any(verdict.finding.status == "fail" for verdict in final_p0s.score(assemble(session.key, turns)))

    if not final_p0s.versions:
        return False
    length = len(session.turns)
    has_doubled = length.bit_count() == 1
    if length > _SHORT and not has_doubled:
        if session.false_alarms >= _MAX_FALSE_ALARMS or not fails([session.turns[turn.trace_id]]):
            return False
        session.false_alarms += 1  # If the failure is real, the session closes and the count is moot.
    return fails(list(session.turns.values()))
