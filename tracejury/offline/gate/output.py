"""The gate's report as a printable summary, and as offline scores to publish."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from ingest.model import UNVERSIONED
from tracejury.common.errors import UserError
from tracejury.offline.gate.report import GateReport, TaskResult
from tracejury.offline.gate.runs import Run, criteria_of
from tracejury.offline.report import CaseResult, PublishedScore, Rows, Summary, listed, ranking_table
from tracejury.receive.posted import TASK_SUCCESS

_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z_.-]{0,63}\d?")


def summarise(report: GateReport) -> Summary:
    tables = [_rates(report), *ranking_table(report.pairwise)]
    cases = [(name, _result_of_a_task(task)) for name, task in report.tasks.items()]
    return Summary(report, "gate", "The gate", tables, list(_facts(report)), cases)


def _result_of_a_task(task: TaskResult) -> CaseResult | None:
    """Return the task's JUnit result.

    A failure that does not block is `skipped`, so JUnit agrees with the exit code.
    """
    summary = f"{task.passed} of {task.trials} trials passed: {task.why}"
    if task.blocks:
        return CaseResult("failure", summary)
    if task.errors:
        return CaseResult("error", task.why)
    if task.passed < task.trials:
        return CaseResult("skipped", summary)
    return None


def _rates(report: GateReport) -> Rows:
    rates = [("all", report.pass_rate)] if report.pass_rate else []
    rates += [*report.slices.items(), *report.criteria.items()]
    header = ("", "passes (95% interval)", "tasks", "runs")
    return [header, *([name, str(rate), str(rate.tasks), str(rate.runs)] for name, rate in rates)]


def _facts(report: GateReport) -> Iterator[str]:
    if len(report.pass_at_k) > 1:
        yield _by_k("pass@", report.pass_at_k)
        yield _by_k("pass^", report.pass_hat_k)
    if report.cost_per_success is not None:
        yield f"Cost for each success: {report.cost_per_success:.4g}"
    if report.tokens_per_success:
        yield f"Tokens for each success: {report.tokens_per_success:,.0f}"
    if report.latency:
        yield "Latency: " + ", ".join(f"{level} {seconds:.2f} s" for level, seconds in report.latency.items())
    yield from listed("Flaky", report.flaky)
    yield from listed("At exactly 0%, so see whether the task is broken", report.never_pass)
    yield from listed("Ready to graduate to the regression suite", report.ready_to_graduate)
    if comparison := report.comparison:
        yield f"Against the baseline: {comparison}"
        yield from listed("Broke", comparison.broke)
        yield from listed("Fixed", comparison.fixed)
        yield from listed("Not run", comparison.missing)
    if report.pairwise:
        yield str(report.pairwise)
    yield from report.notes
    yield from listed("Blocking", [f"{name} ({task.why})" for name, task in report.tasks.items() if task.blocks])


def _by_k(name: str, chances: dict[int, float]) -> str:
    values = ", ".join(f"{chance:.3f}" for chance in chances.values())
    return f"{name}1 to {len(chances)}: {values}"


def offline_scores(runs: Sequence[Run], service: str | None, version: str | None) -> Iterator[PublishedScore]:
    """Yield task success and each criterion's score. Raises UserError unless the runs are of one known version."""
    services = {service or run.service for run in runs}
    versions = {version or run.version for run in runs}
    if len(services) > 1 or len(versions) > 1 or UNVERSIONED in versions:
        raise UserError("To publish, the runs need one service and one version. Give --service and --version.")
    release = services.pop(), versions.pop()
    yield PublishedScore(*release, TASK_SUCCESS, sum(bool(run.passed) for run in runs), len(runs))
    for name in criteria_of(runs):
        statuses = Counter(run.statuses.get(name) for run in runs)
        total = statuses["pass"] + statuses["fail"]
        if total and name != TASK_SUCCESS:
            yield PublishedScore(*release, name, statuses["pass"], total, _causes(runs, name))


def _causes(runs: Sequence[Run], criterion: str) -> list[dict[str, Any]]:
    counts: Counter[tuple[str, str]] = Counter()
    for run in runs:
        if run.cause and run.cause.criterion == criterion:
            # These scores are not masked, so the blamed name (`subject`) is sent only if it looks like an identifier.
            subject = run.cause.subject if _IDENTIFIER.fullmatch(run.cause.subject) else ""
            counts[run.cause.code, subject] += 1
    return [{"code": code[:200], "subject": subject, "count": count} for (code, subject), count in counts.items()]
