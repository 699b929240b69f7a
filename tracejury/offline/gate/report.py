"""The gate's statistics, and its decision."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from statistics import fmean
from typing import Literal

import numpy as np
from pydantic import BaseModel

from alerts.stats import trials
from ingest.common.values import as_pass_or_fail
from tracejury.offline.gate.runs import NO_EVIDENCE, Run, criteria_of
from tracejury.offline.report import ALPHA, Report, is_regression

_NON_DETERMINISTIC_BAR = 0.95  # Required pass rate. Deterministic regression cases must all pass.
_TRIALS_TO_GRADUATE = 3
_MOST_K = 10
_MOST_WITHOUT_EVIDENCE = 0.05

Tallies = dict[str, trials.Tally]  # By task id.


class PassRate(BaseModel):
    rate: float
    low: float
    high: float
    tasks: int
    runs: int

    def __str__(self) -> str:
        return f"{self.rate:.1%} ({self.low:.1%} to {self.high:.1%})"


class AgainstBaseline(BaseModel):
    """The paired comparison with the baseline, over the tasks that both ran."""

    verdict: Literal["better", "worse", "cannot tell"]
    pass_rate: float
    baseline_pass_rate: float
    tasks: int
    p_value: float
    method: str
    tasks_needed: int | None
    broke: list[str]
    fixed: list[str]
    missing: list[str]  # Tasks that only the baseline ran.

    def __str__(self) -> str:
        verdict: str = self.verdict
        if self.tasks_needed:
            verdict = f"cannot tell with this many; about {self.tasks_needed:,} needed"
        return (
            f"{self.pass_rate:.1%} against {self.baseline_pass_rate:.1%} on {self.tasks:,} tasks: {verdict}"
            f" (p = {self.p_value:.2g}, {self.method})"
        )


class TaskResult(BaseModel):
    passed: int = 0
    trials: int = 0
    errors: int = 0
    why: str = ""
    blocks: bool = False  # Whether this task fails the gate.


class GateReport(Report):
    notes: list[str] = []
    pass_rate: PassRate | None = None
    pass_at_k: dict[int, float] = {}
    pass_hat_k: dict[int, float] = {}
    criteria: dict[str, PassRate] = {}
    slices: dict[str, PassRate] = {}
    flaky: list[str] = []
    never_pass: list[str] = []
    ready_to_graduate: list[str] = []
    cost_per_success: float | None = None
    tokens_per_success: float | None = None
    latency: dict[str, float] = {}
    comparison: AgainstBaseline | None = None
    tasks: dict[str, TaskResult]


def make_report(
    runs: Sequence[Run], baseline: Sequence[Run] | None, min_change: float, expected: Collection[str] | None
) -> GateReport:
    """Compute the report. Each task in `expected` must have a run; with None, missing tasks are allowed."""
    report = GateReport(tasks=_task_results(runs))
    broken = Counter(run.why for run in runs if run.passed is None)
    is_tolerated = _lack_of_evidence_is_rare(runs)
    for why, count in broken.items():
        if is_tolerated and why.startswith(NO_EVIDENCE):
            report.notes.append(f"{count} runs neither pass nor fail, and are not counted: {why}")
        else:
            report.errors.append(f"{count} runs: {why}")
    if expected is not None:
        _check_that_all_ran(report, expected, max(run.planned_tasks for run in runs))
    if counted := [run for run in runs if run.passed is not None]:
        _add_rates(report, counted)
        _add_notable_tasks(report, counted)
        _add_costs(report, counted)
    _check_p0s(report, runs)
    _check_regression_suite(report, counted)
    if baseline is not None:
        _compare(report, _by_task(runs), _by_task(baseline), min_change)
    versions = sorted({run.version for run in runs})
    if len(versions) > 1:
        report.notes.append(f"The runs are of several versions ({', '.join(versions)}). Choose one with --only.")
    return report


def _lack_of_evidence_is_rare(runs: Sequence[Run]) -> bool:
    """Return whether the runs with `unknown` verdicts are few enough to leave out, and none is a regression case."""
    lacking = [run for run in runs if run.passed is None and run.why.startswith(NO_EVIDENCE)]
    return len(lacking) <= _MOST_WITHOUT_EVIDENCE * len(runs) and all(run.suite != "regression" for run in lacking)


def _check_that_all_ran(report: GateReport, expected: Collection[str], planned: int) -> None:
    remedy = "If that is meant, pass --allow-missing."
    if missing := [task for task in expected if task not in report.tasks]:
        shown = ", ".join(missing[:5]) + (", …" if len(missing) > 5 else "")
        report.errors.append(f"{len(missing)} of {len(expected)} tasks have no run ({shown}). {remedy}")
    elif len(report.tasks) < planned:
        report.errors.append(f"{planned - len(report.tasks)} of the {planned} planned tasks have no run. {remedy}")
    elif not expected and not planned:
        report.notes.append("Nothing says which tasks should have run, so a crashed harness can pass. Give --tasks.")


def _tally(results: Iterable[tuple[str, bool | None]]) -> Tallies:
    counts: dict[str, Counter[bool]] = defaultdict(Counter)
    for task, passed in results:
        if passed is not None:
            counts[task][passed] += 1
    return {task: (count[True], count.total()) for task, count in counts.items()}


def _by_task(runs: Iterable[Run]) -> Tallies:
    return _tally((run.task, run.passed) for run in runs)


def _pass_rate(tasks: Tallies) -> PassRate:
    rate = trials.pass_rate(list(tasks.values()))
    runs = sum(total for _, total in tasks.values())
    return PassRate(rate=rate.rate, low=rate.low, high=rate.high, tasks=len(tasks), runs=runs)


def _task_results(runs: Sequence[Run]) -> dict[str, TaskResult]:
    results: dict[str, TaskResult] = defaultdict(TaskResult)
    for run in runs:
        result = results[run.task]
        result.why = result.why or run.why
        if run.passed is None:
            result.errors += 1
        else:
            result.trials += 1
        if run.passed:
            result.passed += 1
    return results


def _add_rates(report: GateReport, runs: list[Run]) -> None:
    tasks = _by_task(runs)
    overall = _pass_rate(tasks)
    report.pass_rate = overall
    tallies = list(tasks.values())
    fewest_trials = min(total for _, total in tallies)
    for k in range(1, min(_MOST_K, fewest_trials) + 1):
        report.pass_at_k[k] = trials.pass_at(k, tallies)
        report.pass_hat_k[k] = trials.pass_hat(k, tallies)

    for name in criteria_of(runs):
        if scored := _tally((run.task, as_pass_or_fail(run.statuses.get(name))) for run in runs):
            report.criteria[name] = _pass_rate(scored)

    sliced = defaultdict(list)
    for run in runs:
        suite = {"suite": run.suite} if run.suite else {}
        for name, value in (suite | run.slices).items():
            sliced[f"{name}={value}"].append(run)
    report.slices = {name: _pass_rate(_by_task(sliced[name])) for name in sorted(sliced)}

    if overall.high - overall.low > 0.1 and 0.05 < overall.rate < 0.95:
        for_margin = trials.cases_for_margin(overall.rate, 0.05)
        for_gain = trials.cases_for_each_arm(overall.rate, overall.rate + 0.05)
        report.notes.append(
            f"With one trial each, ±5 points takes {for_margin:,} tasks; and to see a gain of 5 points on other tasks,"
            f" {for_gain:,} for each version."
        )


def _add_notable_tasks(report: GateReport, runs: list[Run]) -> None:
    nothing_passes = not any(run.passed for run in runs)
    capabilities = {run.task for run in runs if run.suite == "capability"}
    for task, (passed, total) in _by_task(runs).items():
        if 0 < passed < total:
            report.flaky.append(task)
        elif not passed and (total > 1 or nothing_passes):
            report.never_pass.append(task)
        elif passed >= _TRIALS_TO_GRADUATE and task in capabilities:
            report.ready_to_graduate.append(task)


def _add_costs(report: GateReport, runs: list[Run]) -> None:
    if successes := sum(bool(run.passed) for run in runs):
        costs = [run.cost for run in runs if run.cost is not None]
        report.cost_per_success = sum(costs) / successes if len(costs) == len(runs) else None
        report.tokens_per_success = sum(run.tokens for run in runs) / successes or None
    if times := [run.latency for run in runs if run.latency is not None]:
        report.latency = {f"p{level}": float(np.percentile(times, level)) for level in (50, 90, 99)}


def _check_p0s(report: GateReport, runs: Sequence[Run]) -> None:
    failures: Counter[str] = Counter()
    for run in runs:
        if run.p0s:
            failures.update(run.p0s)
            report.tasks[run.task].blocks = True
    report.failures += [f"The P0 criterion {name} failed in {count} runs." for name, count in failures.items()]


def _check_regression_suite(report: GateReport, runs: Sequence[Run]) -> None:
    suite = [run for run in runs if run.suite == "regression"]
    steady = [run for run in suite if not run.non_deterministic]
    varying = [run for run in suite if run.non_deterministic]
    _check_bar(report, "The regression suite", steady, bar=1.0)
    _check_bar(report, "The regression suite (non-deterministic cases)", varying, _NON_DETERMINISTIC_BAR)


def _check_bar(report: GateReport, name: str, runs: list[Run], bar: float) -> None:
    failed = [run for run in runs if not run.passed]
    passed = len(runs) - len(failed)
    if failed and passed / len(runs) < bar:
        report.failures.append(f"{name} passes {passed} of {len(runs)} runs, under its bar of {bar:.0%}.")
        for run in failed:
            report.tasks[run.task].blocks = True


def _compare(report: GateReport, candidate: Tallies, baseline: Tallies, min_change: float) -> None:
    shared = [task for task in candidate if task in baseline]
    if not shared:
        report.errors.append("The runs and the baseline have no task in common.")
        return
    result = trials.paired([candidate[task] for task in shared], [baseline[task] for task in shared], min_change)
    is_significant = result.p < ALPHA
    direction: Literal["better", "worse"] = "better" if result.change > 0 else "worse"
    now = _rates_of(candidate, shared)
    before = _rates_of(baseline, shared)
    report.comparison = AgainstBaseline(
        verdict=direction if is_significant else "cannot tell",
        pass_rate=fmean(now.values()),
        baseline_pass_rate=fmean(before.values()),
        tasks=len(shared),
        p_value=result.p,
        method=result.method,
        tasks_needed=None if is_significant else result.tasks_needed,
        broke=[task for task in shared if _has_broken(before[task], now[task])],
        fixed=[task for task in shared if _has_broken(now[task], before[task])],
        missing=[task for task in baseline if task not in candidate],
    )
    if is_regression(is_significant, -result.change, min_change):
        report.failures.append(f"It is worse than the baseline by {-100 * result.change:.1f} points.")


def _rates_of(tallies: Tallies, tasks: list[str]) -> dict[str, float]:
    rates = {}
    for task in tasks:
        passed, total = tallies[task]
        rates[task] = passed / total
    return rates


def _has_broken(first: float, second: float) -> bool:
    """Return whether a task's pass rate fell from 100%, or fell to 0%."""
    return first > second and (first == 1 or second == 0)
