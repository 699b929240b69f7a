"""What `gate` and `shadow` share: the blocking policy, the output formats, and the publishing of scores."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple
from xml.etree import ElementTree

from pydantic import BaseModel, computed_field
from rich.table import Table

from alerts.stats.rates import Rate
from tracejury.common.client import ServiceClient
from tracejury.common.terminal import stderr, stdout
from tracejury.offline.pairwise import Ranking

ALPHA = 0.05
_LISTED = 20
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ufffe\uffff]")
_MARKDOWN_SYNTAX = re.compile(r"([\\`*_\[\]<>|#~&!$])")

Rows = list[Sequence[str]]  # The first row is the header.


def is_regression(is_significant: bool, loss: float, min_change: float) -> bool:
    """Return whether a loss blocks: it must be statistically significant, and larger than `min_change`."""
    return is_significant and loss > min_change


class Report(BaseModel):
    """The decision of `gate` or `shadow`."""

    failures: list[str] = []  # Evidence against the agent.
    errors: list[str] = []  # Reasons why no decision is possible. They never count against the agent, or as a pass.
    pairwise: Ranking | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return not (self.failures or self.errors)

    def add_ranking(self, ranking: Ranking) -> None:
        self.pairwise = ranking
        self.failures += ranking.failures
        self.errors += ranking.errors


class PublishedScore(NamedTuple):
    """One item for `POST /api/offline-scores`."""

    service: str
    version: str
    criterion: str
    passed: int
    total: int
    causes: Sequence[dict[str, Any]] = ()
    baseline: dict[str, Any] | None = None


class CaseResult(NamedTuple):
    tag: Literal["failure", "error", "skipped"]
    message: str


@dataclass(slots=True, frozen=True)
class Summary:
    """A report in words and tables, ready for the terminal, Markdown or JUnit XML."""

    report: Report
    command: str
    subject: str  # Subject of the headline, such as "The gate".
    tables: list[Rows]
    facts: list[str]
    cases: list[tuple[str, CaseResult | None]]  # JUnit test cases. None is a pass.

    @property
    def headline(self) -> str:
        outcome = "fails" if self.report.failures else "cannot decide" if self.report.errors else "passes"
        return f"{self.subject} {outcome}."

    @property
    def lines(self) -> list[str]:
        errors = [f"Not the agent's fault, and not counted: {error}" for error in self.report.errors]
        return [*self.facts, *self.report.failures, *errors]


def listed(title: str, names: list[str]) -> Iterator[str]:
    if names:
        more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
        yield f"{title}: {', '.join(names[:_LISTED])}{more}"


def ranking_table(ranking: Ranking | None) -> list[Rows]:
    """Return the pairwise standings as a list of one table, or an empty list if there are none."""
    if not ranking or not ranking.standings:
        return []
    header = ("", f"preferred to {ranking.reference}", "at equal length", "so it is")
    rows = [
        (item.name, _win_rate(item.preferred), _win_rate(item.at_equal_length), item.verdict)
        for item in ranking.standings
    ]
    return [[header, *rows]]


def _win_rate(rate: Rate | None) -> str:
    if rate is None:
        return "their lengths hardly overlap"
    return f"{rate.rate:.1%} ({rate.low:.1%} to {rate.high:.1%})"


def write_outputs(summary: Summary, as_json: bool, markdown: Path | None, junit: Path | None) -> None:
    if as_json:
        print(summary.report.model_dump_json())
    else:
        _print_summary(summary)
    if markdown:
        markdown.write_text(_as_markdown(summary), encoding="utf-8")
    if junit:
        junit.write_bytes(_as_junit(summary))


def publish_scores(report: Report, scores: Iterable[PublishedScore], url: str) -> None:
    """Post the scores to the service, unless the report has errors. Raises UserError if the request fails."""
    if report.errors:
        stderr.print("Nothing is published, for the errors above.")
        return
    posted = list(scores)
    ServiceClient(url).request("POST", "/api/offline-scores", json=[score._asdict() for score in posted])
    releases = dict.fromkeys(f"{score.service} {score.version}" for score in posted)
    stderr.print(f"Published {len(posted)} scores for {', '.join(releases)}.")


def _print_summary(summary: Summary) -> None:
    for header, *rows in summary.tables:
        table = Table()
        for name in header:
            table.add_column(_plain(name), overflow="fold")
        for row in rows:
            table.add_row(*map(_plain, row))
        stdout.print(table, soft_wrap=False)
    stdout.print(*map(_plain, summary.lines), sep="\n")
    stdout.print(summary.headline, style="bold green" if summary.report.passed else "bold red")


def _as_markdown(summary: Summary) -> str:
    lines = [f"### {summary.headline}", ""]
    for header, *rows in summary.tables:
        lines += ["| " + " | ".join(map(_markdown_text, row)) + " |" for row in (header, ["---"] * len(header), *rows)]
        lines.append("")
    return "\n".join([*lines, *(f"- {_markdown_text(line)}" for line in summary.lines), ""])


def _as_junit(summary: Summary) -> bytes:
    results = [(summary.command, _overall_result(summary.report)), *summary.cases]
    suite = ElementTree.Element("testsuite", name=f"tracejury {summary.command}", tests=str(len(results)))
    for name, result in results:
        case = ElementTree.SubElement(suite, "testcase", classname="tracejury", name=_plain(name))
        if result:
            ElementTree.SubElement(case, result.tag, message=_plain(result.message))
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"*/{tag}"))))
    return bytes(ElementTree.tostring(suite, "utf-8", xml_declaration=True))


def _overall_result(report: Report) -> CaseResult | None:
    if report.failures:
        return CaseResult("failure", "; ".join(report.failures))
    if report.errors:
        return CaseResult("error", "; ".join(report.errors))
    return None


def _plain(text: str) -> str:
    return _CONTROL.sub(" ", text)


def _markdown_text(text: str) -> str:
    escaped = _MARKDOWN_SYNTAX.sub(r"\\\1", _plain(text))
    return escaped.replace("@", "@\u200b")  # A zero-width space prevents an @mention.
