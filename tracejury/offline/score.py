"""`tracejury score`: score files without a service."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import orjson
from rich.table import Table

from ingest.chat_format import to_messages
from ingest.sessions.gaps import describe_gap, find_gaps
from scorers.config import BUILT_IN_JUDGED
from scorers.judges.judge import prompt, slices
from scorers.rubric import session_score
from tracejury.common.errors import UserError
from tracejury.common.terminal import stderr, stdout
from tracejury.config import Config
from tracejury.offline.inputs import Inputs
from tracejury.offline.scoring import Scored, Scorer, read_sessions

_STATUSES = ("pass", "fail", "not_applicable", "unknown", "error")


@dataclass(slots=True)
class _Summary:
    sessions: int = 0
    passed: int = 0
    undecided: int = 0
    traces: int = 0
    calls: int = 0
    statuses: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    gaps: Counter[str] = field(default_factory=Counter)
    errors: set[str] = field(default_factory=set)

    def add(self, scored: Scored, passed: bool | None) -> None:
        self.sessions += 1
        self.passed += passed is True
        self.undecided += passed is None
        self.traces += len(scored.session.turns)
        self.calls += len(scored.session.operations("model"))
        for gap in find_gaps(scored.session):
            if gap not in ("version", "tokens"):  # Only the release monitor needs these.
                self.gaps[gap] += 1 if ":" in gap else len(scored.session.turns)
        for verdict in scored.verdicts:
            self.statuses[verdict.criterion][verdict.finding.status] += 1
            if verdict.finding.status == "error":
                self.errors.add(f"{verdict.criterion}: {verdict.finding.rationale}")

    def warnings(self, config: Config) -> Iterator[str]:
        for gap, count in self.gaps.most_common():
            _, message = describe_gap(gap, count, self.traces, self.calls)
            yield message
        yield from sorted(self.errors)
        for criterion in config.rubric:
            if criterion.judge and not (config.judge or criterion.judge.nli):
                yield f"{criterion.name} is not scored: no `judge` is configured."


def score(inputs: Inputs, config: Config, as_json: bool) -> None:
    scorer = Scorer(config)
    summary = _Summary()
    for scored in scorer.each(
        lambda session: scorer.of(session.key.service).score(session, as_json), read_sessions(inputs, config)
    ):
        statuses = {verdict.criterion: verdict.finding.status for verdict in scored.verdicts}
        total, passed = session_score(config.of(scored.session.key.service).rubric, statuses)
        summary.add(scored, passed)
        if as_json:
            print(orjson.dumps(_as_object(scored, total, passed)).decode())
    if summary.sessions:
        if not as_json:
            _print_table(summary)
        for warning in summary.warnings(config):
            stderr.print(warning)
    inputs.raise_if_bad()
    if not summary.sessions:
        raise UserError("The files contain no GenAI span and no conversation.")


def show_evidence(inputs: Inputs, config: Config) -> None:
    """Print the exact prompts that the judges would get, without calling any."""
    scorer = Scorer(config)
    for session in read_sessions(inputs, config):
        own = scorer.of(session.key.service)
        masked = own.masked(session, []).session
        for criterion in [criterion for criterion in own.criteria if criterion.judge] or BUILT_IN_JUDGED:
            for _, evidence in slices(criterion, masked):
                print(f"######## {session.key.id}: {criterion.name}")
                if not (evidence and criterion.judge):
                    print("(no evidence, so the judge is not asked)\n")
                    continue
                for message in prompt(criterion.judge, evidence):
                    print(f"---- {message['role']}\n{message['content']}")
                print()
    inputs.raise_if_bad()


def _as_object(scored: Scored, total: int | None, passed: bool | None) -> dict[str, Any]:
    session = scored.session
    return {
        **session.key._asdict(),
        "version": session.version,
        "picked": True,
        "probability": 1.0,
        **session.counts(),
        "end_states": [turn.end_state for turn in session.turns],
        "score": total,
        "passed": passed,
        "messages": to_messages(session.steps),
        "steps": session.steps,
        "verdicts": [
            {"criterion": verdict.criterion, "scorer_version": verdict.scorer_version, **asdict(verdict.finding)}
            for verdict in scored.verdicts
        ],
    }


def _print_table(summary: _Summary) -> None:
    title = f"{summary.sessions} sessions, of which {summary.passed} pass"
    if summary.undecided:
        title += f" and {summary.undecided} lack the evidence to pass or fail"
    table = Table("criterion", *_STATUSES, "fail rate", title=title)
    for criterion, tally in summary.statuses.items():
        decided = tally["pass"] + tally["fail"]
        fail_rate = f"{tally['fail'] / decided:.1%}" if decided else "-"
        table.add_row(criterion, *(str(tally[status]) for status in _STATUSES), fail_rate)
    stdout.print(table, soft_wrap=False)
