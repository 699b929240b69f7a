"""What `gate` and `shadow` share: the blocking policy, the output formats, and the publishing of scores."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from rich.table import Table

from tracejury.common.terminal import stdout

_LISTED = 20
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ufffe\uffff]")
_MARKDOWN_SYNTAX = re.compile(r"([\\`*_\[\]<>|#~&!$])")

Rows = list[Sequence[str]]  # The first row is the header.


class CaseResult(NamedTuple):
    tag: Literal["failure", "error", "skipped"]
    message: str


@dataclass(slots=True, frozen=True)
class Summary:
    command: str
    subject: str  # Subject of the headline, such as "The gate".
    failures: list[str]
    errors: list[str]
    tables: list[Rows]
    facts: list[str]
    cases: list[tuple[str, CaseResult | None]]  # JUnit test cases. None is a pass.

    @property
    def headline(self) -> str:
        return f"{self.subject} {'fails' if self.failures else 'cannot decide' if self.errors else 'passes'}."

    @property
    def lines(self) -> list[str]:
        errors = [f"Not the agent's fault, and not counted: {error}" for error in self.errors]
        return [*self.facts, *self.failures, *errors]


def listed(title: str, names: list[str]) -> Iterator[str]:
    if names:
        more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
        yield f"{title}: {', '.join(names[:_LISTED])}{more}"


def print_summary(summary: Summary) -> None:
    for header, *rows in summary.tables:
        table = Table()
        for name in header:
            table.add_column(_plain(name), overflow="fold")
        for row in rows:
            table.add_row(*map(_plain, row))
        stdout.print(table, soft_wrap=False)
    stdout.print(*map(_plain, summary.lines), sep="\n")
    stdout.print(summary.headline, style="bold red" if summary.failures or summary.errors else "bold green")


def as_markdown(summary: Summary) -> str:
    lines = [f"### {summary.headline}", ""]
    for header, *rows in summary.tables:
        lines += ["| " + " | ".join(map(_markdown_text, row)) + " |" for row in (header, ["---"] * len(header), *rows)]
        lines.append("")
    return "\n".join([*lines, *(f"- {_markdown_text(line)}" for line in summary.lines), ""])


def as_junit(summary: Summary) -> bytes:
    results = [(summary.command, _overall_result(summary)), *summary.cases]
    suite = ElementTree.Element("testsuite", name=f"tracejury {summary.command}", tests=str(len(results)))
    for name, result in results:
        case = ElementTree.SubElement(suite, "testcase", classname="tracejury", name=_plain(name))
        if result:
            ElementTree.SubElement(case, result.tag, message=_plain(result.message))
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"*/{tag}"))))
    return bytes(ElementTree.tostring(suite, "utf-8", xml_declaration=True))


def _overall_result(summary: Summary) -> CaseResult | None:
    if summary.failures:
        return CaseResult("failure", "; ".join(summary.failures))
    if summary.errors:
        return CaseResult("error", "; ".join(summary.errors))
    return None


def _plain(text: str) -> str:
    return _CONTROL.sub(" ", text)


def _markdown_text(text: str) -> str:
    escaped = _MARKDOWN_SYNTAX.sub(r"\\\1", _plain(text))
    return escaped.replace("@", "@\u200b")  # A zero-width space prevents an @mention.
