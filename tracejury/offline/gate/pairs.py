"""Pairwise judging of whole runs of the same task."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ingest.chat_format import to_messages
from ingest.model import UNVERSIONED, Session
from scorers.judges.evidence import build_evidence
from scorers.scope import IndexedSession, Scope
from tracejury.common.errors import UserError
from tracejury.common.terminal import with_progress
from tracejury.offline.agents import HarnessError
from tracejury.offline.gate.runs import Run
from tracejury.offline.pairwise import Entry, JudgedPair, PairwiseJudge, Ranking, rank
from tracejury.offline.scoring import Scored, Scorer

_BASELINE = "the baseline"
_TOKENS_FOR_EACH_RUN = 4000


class _Round(NamedTuple):
    task: str
    sessions: dict[str, Session]  # At most one run for each player: the baseline, or a candidate version.


def judge_runs(
    runs: Sequence[Run], baseline: Sequence[Run], pairwise_judge: PairwiseJudge, scorer: Scorer
) -> tuple[Ranking, list[dict[str, Any]]]:
    """Rank each agent version in `runs` against the baseline, and return the ranking and preference-training rows.

    Raises UserError if the judge is unavailable.
    """
    if other := next((run for run in (*runs, *baseline) if run.session and not scorer.judges(run.session)), None):
        raise UserError(f"{other.service} has a judge of its own. Compare its runs apart, with --service.")
    by_player = {_BASELINE: list(baseline)}
    for run in runs:
        by_player.setdefault("the candidate" if run.version == UNVERSIONED else run.version, []).append(run)

    def play(one_round: _Round) -> tuple[list[JudgedPair], list[dict[str, Any]]]:
        masked = {name: _masked(session, one_round.task, scorer) for name, session in one_round.sessions.items()}
        entries = {name: _entry(scored.session) for name, scored in masked.items()}
        pairs = pairwise_judge.compare("", entries)
        task = scorer.masked_text(one_round.task, next(iter(masked.values())))
        return pairs, pairwise_judge.preferences(pairs, entries, {"task_id": task})

    rounds = _rounds(by_player)
    judged = []
    preferences = []
    try:
        results = with_progress(scorer.each(play, rounds), "Comparing", len(rounds))
        for one_round, (pairs, rows) in zip(rounds, results, strict=True):
            judged += [(one_round.task, 1.0, pair) for pair in pairs]
            preferences += rows
    except HarnessError as error:
        raise UserError(f"The runs cannot be compared: {error}.") from None
    return rank(list(by_player), judged), preferences


def _rounds(by_player: dict[str, list[Run]]) -> list[_Round]:
    """Group the runs so that a task's nth trial is compared with the other players' nth trials."""
    rounds: dict[str, list[_Round]] = defaultdict(list)
    for name, runs in by_player.items():
        for run in runs:
            if run.session is None or run.passed is None:
                continue
            vacant = next((item for item in rounds[run.task] if name not in item.sessions), None)
            if vacant is None:
                vacant = _Round(run.task, {})
                rounds[run.task].append(vacant)
            vacant.sessions[name] = run.session
    return [item for of_a_task in rounds.values() for item in of_a_task if len(item.sessions) > 1]


def _masked(session: Session, task: str, scorer: Scorer) -> Scored:
    """Mask a run under its task's id, so that a value gets the same placeholder in every run of the task."""
    return scorer.masked(replace(session, key=session.key._replace(id=task)), [])


def _entry(masked: Session) -> Entry:
    whole = Scope(IndexedSession(masked), 0, masked.steps)
    return Entry(build_evidence(whole, ["conversation"], _TOKENS_FOR_EACH_RUN) or "", to_messages(masked.steps))
