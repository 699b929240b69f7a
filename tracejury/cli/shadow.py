"""Defines the options of `tracejury shadow`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from tracejury.cli.options import DEFAULT_DATA, DEFAULT_URL, AsJson, ConfigFile, DataFolder, Url
from tracejury.cli.reporting import (
    Junit,
    Markdown,
    MinChange,
    Pairwise,
    PairwiseRubric,
    Publish,
    Python,
    Resume,
    errors_are_not_failures,
    exit_as,
    write_outputs,
)
from tracejury.common.errors import UserError

_AGENT = "module:function, file.py:function, or an OpenAI-compatible base URL"


def shadow(
    agent: Annotated[list[str], typer.Option(help=f"The candidate: {_AGENT}. Repeat it for several.")],
    files: Annotated[list[Path] | None, typer.Argument(help="Recorded traffic. Left out: the stored sessions.")] = None,
    model: Annotated[list[str] | None, typer.Option(help="For a URL. Its key is in TRACEJURY_AGENT_KEY.")] = None,
    system: Annotated[list[Path] | None, typer.Option(help="A file whose text replaces the system prompt.")] = None,
    version: Annotated[list[str] | None, typer.Option(help="The candidate's, which names it.")] = None,
    baseline_agent: Annotated[str | None, typer.Option(help="The present version, to replay as well.")] = None,
    baseline_model: Annotated[str, typer.Option(help="For a URL. Its key is in TRACEJURY_BASELINE_KEY.")] = "default",
    tools: Annotated[Path | None, typer.Option(help="JSON with the tools that an endpoint is offered.")] = None,
    python: Python = None,
    config: ConfigFile = None,
    data: DataFolder = DEFAULT_DATA,
    service: Annotated[str | None, typer.Option(help="Whose traffic. Needed if there are several.")] = None,
    environment: Annotated[str | None, typer.Option(help="Left out: production, or the only one.")] = None,
    from_version: Annotated[str | None, typer.Option(help="Whose traffic. Left out: the one with most.")] = None,
    days: Annotated[float, typer.Option(min=0.001, help="How far back to go in the store.")] = 7,
    sessions: Annotated[int, typer.Option(min=1, help="How many to draw.")] = 100,
    points: Annotated[int | None, typer.Option(min=1, help="The most to draw in a session. Left out: all.")] = None,
    after: Annotated[Literal["any", "user", "tool"], typer.Option(help="Ask only after such a message.")] = "any",
    budget: Annotated[int, typer.Option(min=1, help="The most calls to make, to agents and the judge.")] = 20_000,
    parallel: Annotated[int, typer.Option(min=1)] = 4,
    timeout: Annotated[float, typer.Option(min=0.1, help="Seconds for each agent in each session.")] = 600,
    output: Annotated[Path, typer.Option(help="Where each session's result is written.")] = Path("shadow.jsonl"),
    resume: Resume = False,
    min_change: MinChange = 0.02,
    may_drop: Annotated[list[str] | None, typer.Option(help="A tool that is meant to be called less.")] = None,
    pairwise: Pairwise = False,
    rubric: PairwiseRubric = None,
    as_json: AsJson = False,
    markdown: Markdown = None,
    junit: Junit = None,
    publish: Publish = False,
    url: Url = DEFAULT_URL,
) -> None:
    """Try a candidate on recorded traffic. Exits with 1 if it is worse, and with 2 if that cannot be decided."""
    from tracejury.common.client import ServiceClient
    from tracejury.common.terminal import stderr
    from tracejury.config.loading import load_config
    from tracejury.offline.pairwise import Referee
    from tracejury.offline.scoring import Scorer
    from tracejury.offline.shadow import arms, draw
    from tracejury.offline.shadow.offered import offered_tools
    from tracejury.offline.shadow.output import summarise
    from tracejury.offline.shadow.plan import replay_all
    from tracejury.offline.shadow.publish import publish_scores
    from tracejury.offline.shadow.replay import Replayer
    from tracejury.offline.shadow.report import make_report

    with errors_are_not_failures():
        if any(output.resolve() == path.resolve() for path in files or ()):
            raise UserError("--output would overwrite the traffic.")
        if publish and not version:
            raise UserError("To publish, give the candidate's --version.")
        settings = load_config(config)
        referee = Referee(settings.judge, rubric) if pairwise or rubric else None
        players = arms.baseline(baseline_agent, baseline_model, python)
        players += arms.candidates(agent, model or ["default"], system or [], version or [], python)

        wanted = draw.Wanted(service, environment, from_version, sessions, points, after)
        drawn = draw.from_files(files, settings, wanted) if files else draw.from_store(settings, data, days, wanted)
        if publish and drawn.source.version in (version or ()):
            raise UserError(f"{drawn.source.version} is the traffic's own version. Give the candidate another.")
        replayer = Replayer(players, offered_tools(tools, drawn), Scorer(settings), settings.prices, referee, timeout)
        results, errors = replay_all(drawn, replayer, budget, output, resume, parallel)
        report = make_report(drawn, results, errors, replayer, min_change, may_drop or [])

        summary = summarise(report)
        write_outputs(report, summary, as_json, markdown, junit)
        if publish and report.errors:
            stderr.print("Nothing is published, for the errors above.")
        elif publish:
            stderr.print(publish_scores(report, ServiceClient(url)))
    exit_as(summary)
