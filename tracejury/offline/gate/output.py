"""The gate's report as a printable summary, and as offline scores to publish."""

from collections.abc import Iterator

from tracejury.offline.gate.report import GateReport, TaskResult
from tracejury.offline.summary import CaseResult, Rows, Summary, listed


def summarise(report: GateReport) -> Summary:
    tables = [_rates(report), *(report.pairwise.tables if report.pairwise else ())]
    cases = [(name, _result_of_a_task(task)) for name, task in report.tasks.items()]
    return Summary("gate", "The gate", report.failures, report.errors, tables, list(_facts(report)), cases)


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
