"""Builds a report for a terminal, a pull request or a CI system."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from rich.table import Table

from tracejury.common.terminal import stdout
from tracejury.offline.gate.report import Report, TaskResult

_LISTED = 20
_COLUMNS = ("", "passes (95% interval)", "tasks", "runs")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ufffe\uffff]")
_MARKDOWN_SYNTAX = re.compile(r"([\\`*_\[\]<>|#~&!$])")


class _JunitResult(NamedTuple):
    tag: Literal["failure", "error", "skipped"]
    message: str


def print_report(report: Report) -> None:
    table = Table(*_COLUMNS)
    for row in _rows(report):
        table.add_row(*row)
    stdout.print(table, soft_wrap=False)
    stdout.print(*map(_plain, _facts(report)), sep="\n")
    stdout.print(_headline(report), style="bold green" if report.passed else "bold red")


def as_markdown(report: Report) -> str:
    rows = [_COLUMNS, ["---"] * len(_COLUMNS), *_rows(report)]
    table = ["| " + " | ".join(map(_markdown_text, row)) + " |" for row in rows]
    facts = [f"- {_markdown_text(fact)}" for fact in _facts(report)]
    return "\n".join([f"### {_headline(report)}", "", *table, "", *facts, ""])


def as_junit(report: Report) -> bytes:
    results = [("gate", _result_of_the_gate(report))]
    results += [(name, _result_of_a_task(task)) for name, task in report.tasks.items()]
    suite = ElementTree.Element("testsuite", name="tracejury gate", tests=str(len(results)))
    for name, result in results:
        case = ElementTree.SubElement(suite, "testcase", classname="tracejury", name=_plain(name))
        if result:
            ElementTree.SubElement(case, result.tag, message=_plain(result.message))
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"*/{tag}"))))
    return bytes(ElementTree.tostring(suite, "utf-8", xml_declaration=True))


def _result_of_the_gate(report: Report) -> _JunitResult | None:
    if report.failures:
        return _JunitResult("failure", "; ".join(report.failures))
    if report.errors:
        return _JunitResult("error", "; ".join(report.errors))
    return None


def _result_of_a_task(task: TaskResult) -> _JunitResult | None:
    """A task that fails without failing the gate is marked as skipped, so that CI and the exit code agree."""
    summary = f"{task.passed} of {task.trials} trials passed: {task.why}"
    if task.blocks:
        return _JunitResult("failure", summary)
    if task.errors:
        return _JunitResult("error", task.why)
    if task.passed < task.trials:
        return _JunitResult("skipped", summary)
    return None


def _headline(report: Report) -> str:
    if report.passed:
        return "The gate passes."
    return "The gate fails." if report.failures else "The gate cannot decide."


def _rows(report: Report) -> list[list[str]]:
    rates = [("all", report.pass_rate)] if report.pass_rate else []
    rates += [*report.slices.items(), *report.criteria.items()]
    return [[_plain(name), str(rate), str(rate.tasks), str(rate.runs)] for name, rate in rates]


def _facts(report: Report) -> Iterator[str]:
    if len(report.pass_at_k) > 1:
        yield _by_k("pass@", report.pass_at_k)
        yield _by_k("pass^", report.pass_hat_k)
    if report.cost_per_success is not None:
        yield f"Cost for each success: {report.cost_per_success:.4g}"
    if report.tokens_per_success:
        yield f"Tokens for each success: {report.tokens_per_success:,.0f}"
    if report.latency:
        yield "Latency: " + ", ".join(f"{level} {seconds:.2f} s" for level, seconds in report.latency.items())
    yield from _listed("Flaky", report.flaky)
    yield from _listed("At exactly 0%, so see whether the task is broken", report.never_pass)
    yield from _listed("Ready to graduate to the regression suite", report.ready_to_graduate)
    if comparison := report.comparison:
        yield f"Against the baseline: {comparison}"
        yield from _listed("Broke", comparison.broke)
        yield from _listed("Fixed", comparison.fixed)
        yield from _listed("Not run", comparison.missing)
    yield from report.notes
    yield from _listed("Blocking", [f"{name} ({task.why})" for name, task in report.tasks.items() if task.blocks])
    yield from report.failures
    for error in report.errors:
        yield f"Not the agent's fault, and not counted: {error}"


def _by_k(name: str, chances: dict[int, float]) -> str:
    values = ", ".join(f"{chance:.3f}" for chance in chances.values())
    return f"{name}1 to {len(chances)}: {values}"


def _listed(title: str, tasks: list[str]) -> Iterator[str]:
    if tasks:
        more = f" and {len(tasks) - _LISTED} more" if len(tasks) > _LISTED else ""
        yield f"{title}: {', '.join(tasks[:_LISTED])}{more}"


def _plain(text: str) -> str:
    return _CONTROL.sub(" ", text)


def _markdown_text(text: str) -> str:
    escaped = _MARKDOWN_SYNTAX.sub(r"\\\1", _plain(text))
    return escaped.replace("@", "@\u200b")  # A zero-width space keeps a name from calling someone.
