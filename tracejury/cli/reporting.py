"""Holds what `gate`, `simulate` and `shadow` share: their options, their outputs and their exit codes."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tracejury.common.errors import UserError

if TYPE_CHECKING:
    from pydantic import BaseModel

    from tracejury.offline.summary import Summary

FAILED = 1
UNDECIDED = 2

Markdown = Annotated[Path | None, typer.Option(help="Write the report here as Markdown.")]
Junit = Annotated[Path | None, typer.Option(help="Write it here as JUnit XML.")]
Publish = Annotated[bool, typer.Option("--publish", help="Post the scores to the service at --url.")]
MinChange = Annotated[float, typer.Option(min=0, max=1, help="A drop must be larger than this to fail.")]
Pairwise = Annotated[bool, typer.Option("--pairwise", help="Also ask the judge which answer is better.")]
PairwiseRubric = Annotated[str | None, typer.Option(help="What makes an answer better. It turns on --pairwise.")]
Python = Annotated[str | None, typer.Option(help="Runs the function. Left out: the active environment's.")]
Resume = Annotated[bool, typer.Option("--resume", help="Keep what is finished in --output.")]


@contextlib.contextmanager
def errors_are_not_failures() -> Iterator[None]:
    try:
        yield
    except (UserError, OSError, UnicodeDecodeError) as error:
        print(error, file=sys.stderr)
        raise typer.Exit(UNDECIDED) from None


def write_outputs(
    report: "BaseModel", summary: "Summary", as_json: bool, markdown: Path | None, junit: Path | None
) -> None:
    from tracejury.offline.summary import as_junit, as_markdown, print_summary

    if as_json:
        print(report.model_dump_json())
    else:
        print_summary(summary)
    if markdown:
        markdown.write_text(as_markdown(summary), encoding="utf-8")
    if junit:
        junit.write_bytes(as_junit(summary))


def exit_as(summary: "Summary") -> None:
    if summary.failures or summary.errors:
        raise typer.Exit(FAILED if summary.failures else UNDECIDED)
