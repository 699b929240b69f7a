"""`tracejury rescore`: run the config's rules and judges on stored transcripts."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from rich.progress import Progress

from alerts.stats.counts import Counts
from alerts.stats.rates import interval
from tracejury.common.errors import UserError
from tracejury.common.terminal import stderr, stdout, with_progress
from tracejury.config import Config
from tracejury.judging.backlog import Judging
from tracejury.offline.stored_rules import StoredRule, stored_session
from tracejury.profiles import Profiles
from tracejury.runtime.data_folder import stored_hasher
from tracejury.runtime.stored import open_store
from tracejury.store.connection import Store
from tracejury.store.judgements import compare_judge_versions
from tracejury.store.sessions import SessionRow, picked_transcripts

_STALL_TIMEOUT = 60  # Seconds without a new verdict.
_EXAMPLES = 3


@dataclass(slots=True)
class _Outcomes:
    """One rule's verdicts on the sessions of one agent version."""

    statuses: Counter[str] = field(default_factory=Counter)
    probabilities: list[float] = field(default_factory=list)  # Inclusion probabilities, parallel to `failed`.
    failed: list[bool] = field(default_factory=list)
    examples: list[str] = field(default_factory=list)

    def add(self, row: SessionRow, status: str) -> None:
        self.statuses[status] += 1
        if status in ("pass", "fail"):
            self.probabilities.append(row.probability)
            self.failed.append(status == "fail")
        if status == "fail" and len(self.examples) < _EXAMPLES:
            self.examples.append(row.id)

    def __str__(self) -> str:
        others = "".join(
            f"; {self.statuses[name]} {name}" for name in ("unknown", "error", "not_applicable") if self.statuses[name]
        )
        if not self.probabilities:
            return f"no session passes or fails{others}"
        counts = Counts.of([0] * len(self.probabilities), 1, self.failed, probability=self.probabilities)
        rate = interval(counts.rate, counts.effective_size)
        found = f"fails {rate.rate:.1%} ({rate.low:.1%} to {rate.high:.1%}), on {counts.scored} sessions{others}"
        return f"{found}\n    for example: {' '.join(self.examples)}" if self.examples else found


def rescore(config: Config, folder: Path, since: float, criterion: str | None) -> None:
    with open_store(config, folder) as store:
        profiles = Profiles(config, stored_hasher(config.deidentify, folder), quiet=True)
        rules = {
            profile: {
                item.name: StoredRule(item, profiles.hasher)
                for item in profile.config.rubric
                if item.rule and criterion in (None, item.name)
            }
            for profile in profiles.all
        }
        judges = {
            item for profile in profiles.all for item in profile.judge.versions.items() if criterion in (None, item[0])
        }
        if not any(rules.values()) and not judges:
            raise UserError("The config has no such criterion, or no `judge` for it.")
        if any(rules.values()):
            _try_rules(lambda service: rules[profiles.of(service)], store, since)
        if judges:
            _judge(Judging(lambda: profiles, store, time.time, backfill=since, only=criterion), sorted(judges), store)


def _try_rules(rules_of: Callable[[str], dict[str, StoredRule]], store: Store, seconds: float) -> None:
    outcomes: dict[tuple[str, str], _Outcomes] = defaultdict(_Outcomes)
    for row, transcript in with_progress(picked_transcripts(store, time.time(), seconds), "Scoring"):
        release = f"{row.service} {row.version} {row.environment}".removesuffix(" production")
        stored = stored_session(row, transcript)
        for name, rule in rules_of(row.service).items():
            outcomes[name, release].add(row, rule.status(stored))
    if not outcomes:
        raise UserError("No session in that period has a stored transcript. Try more --days.")
    for name in dict.fromkeys(criterion for criterion, _ in outcomes):
        stdout.print(name)
        for release in sorted(release for criterion, release in outcomes if criterion == name):
            stdout.print(f"  {release}: {outcomes[name, release]}")
    stdout.print("Rates are weighted by inverse inclusion probability. No verdict of a rule was stored.")


def _judge(judging: Judging, versions: list[tuple[str, str]], store: Store) -> None:
    with Progress(console=stderr, disable=not stderr.is_terminal) as progress:
        total = judging.count_pending()
        task = progress.add_task("Judging", total=total)
        progressed = time.monotonic()
        while pending := judging.count_pending():
            progress.update(task, completed=total - pending)
            if judging.step(is_hurried=True):
                progressed = time.monotonic()
            elif (left := judging.pending()) and {count.service for count in left} <= judging.over_budget(left):
                raise UserError(
                    f"{pending} verdicts are still pending: judge.daily_tokens is spent. Run this again tomorrow."
                )
            elif time.monotonic() - progressed > _STALL_TIMEOUT:
                cause = max(judging.problems.values(), default="the judge is slow")
                raise UserError(f"{pending} verdicts are still pending: {cause}. Run this again to go on.")
            else:
                time.sleep(1)
        stdout.print(f"{total} new verdicts. Those of other judge versions are kept.")
        for name, version in versions:
            for other in compare_judge_versions(store, name, version):
                stdout.print(
                    f"{name}: on the same {other.sessions} sessions, {version} fails {other.rate:.1%} and"
                    f" {other.other_version} fails {other.other_rate:.1%};"
                    f" they differ on {other.stricter + other.milder}."
                )
