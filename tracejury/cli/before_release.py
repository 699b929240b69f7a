"""Defines the options of `tracejury gate` and `tracejury simulate`."""

from pathlib import Path
from typing import Annotated

import orjson
import typer

from tracejury.cli.options import DEFAULT_URL, AsJson, ConfigFile, Url
from tracejury.cli.reporting import (
    UNDECIDED,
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

Pairs = Annotated[list[str] | None, typer.Option(metavar="FIELD=VALUE", help="Read only the runs that have it.")]
Label = Annotated[str | None, typer.Option(help="Of the agent under test.")]


def _required_fields(pairs: list[str] | None) -> dict[str, str]:
    required = {}
    for pair in pairs or ():
        name, separator, value = pair.partition("=")
        if not separator:
            raise UserError("--only and --baseline-only take FIELD=VALUE.")
        required[name] = value
    return required


def gate(
    runs: Annotated[list[Path], typer.Argument(help="Conversations or OTLP files, each run with a task_id.")],
    baseline: Annotated[list[Path] | None, typer.Option(help="Runs of the same tasks to compare with.")] = None,
    outcome: Annotated[str | None, typer.Option(help="The field that says whether a run succeeded.")] = None,
    config: ConfigFile = None,
    tasks: Annotated[
        list[Path] | None, typer.Option(help="Scenarios that must each have a run. Left out: the baseline's.")
    ] = None,
    allow_missing: Annotated[bool, typer.Option("--allow-missing", help="Let tasks have no run.")] = False,
    only: Pairs = None,
    baseline_only: Pairs = None,
    slices: Annotated[list[str] | None, typer.Option("--slice", help="Also report by this field.")] = None,
    min_change: MinChange = 0.02,
    pairwise: Pairwise = False,
    rubric: PairwiseRubric = None,
    pairs: Annotated[Path | None, typer.Option(help="Write the judge's preferences here, for `export`.")] = None,
    as_json: AsJson = False,
    markdown: Markdown = None,
    junit: Junit = None,
    publish: Publish = False,
    url: Url = DEFAULT_URL,
    service: Label = None,
    version: Label = None,
) -> None:
    """Score offline runs for CI. Exits with 1 if the gate fails, and with 2 if it cannot decide."""
    from tracejury.common.client import ServiceClient
    from tracejury.common.terminal import stderr
    from tracejury.config.loading import load_config
    from tracejury.offline.gate.output import summarise
    from tracejury.offline.gate.pairs import judge_runs
    from tracejury.offline.gate.publish import publish_scores
    from tracejury.offline.gate.report import make_report
    from tracejury.offline.gate.runs import RunSelection, read_runs
    from tracejury.offline.pairwise import Referee
    from tracejury.offline.scoring import Scorer
    from tracejury.offline.simulate.scenario import load_scenarios

    with errors_are_not_failures():
        settings = load_config(config)
        referee = Referee(settings.judge, rubric) if pairwise or rubric or pairs else None
        if referee and not (baseline or baseline_only):
            raise UserError("Pairwise judging needs a --baseline.")
        own_runs = read_runs(runs, settings, RunSelection(outcome, slices or [], _required_fields(only), bool(referee)))
        baseline_runs = None
        if baseline or baseline_only:
            selection = RunSelection(outcome, slices or [], _required_fields(baseline_only), bool(referee))
            baseline_runs = read_runs(baseline or runs, settings, selection)
        expected = [item.id for item in load_scenarios(tasks)] if tasks else [run.task for run in baseline_runs or ()]
        report = make_report(own_runs, baseline_runs, min_change, None if allow_missing else dict.fromkeys(expected))
        if referee and baseline_runs:
            ranking, preferences = judge_runs(own_runs, baseline_runs, referee, Scorer(settings))
            report.add_ranking(ranking)
            if pairs:
                pairs.write_bytes(b"".join(orjson.dumps({"preferences": [row]}) + b"\n" for row in preferences))

        summary = summarise(report)
        write_outputs(report, summary, as_json, markdown, junit)
        if publish and report.errors:
            stderr.print("Nothing is published, for the errors above.")
        elif publish:
            stderr.print(publish_scores(own_runs, ServiceClient(url), service, version))
    exit_as(summary)


def simulate(
    scenarios: Annotated[list[Path], typer.Argument(help="YAML or JSON Lines; exported cases do as they are.")],
    agent: Annotated[str, typer.Option(help="module:function, file.py:function, or an OpenAI-compatible base URL.")],
    output: Annotated[Path, typer.Option(help="Where the runs are written.")] = Path("runs.jsonl"),
    python: Python = None,
    model: Annotated[str, typer.Option(help="For an agent at a URL. Its key is in TRACEJURY_AGENT_KEY.")] = "default",
    system: Annotated[Path | None, typer.Option(help="A file whose text replaces the system prompt.")] = None,
    user_model: Annotated[str | None, typer.Option(help="Plays the user. Left out: the config's judge.")] = None,
    user_url: Annotated[str | None, typer.Option(help="Its base URL. Its key is in TRACEJURY_USER_KEY.")] = None,
    trials: Annotated[int, typer.Option(min=1, help="For each scenario.")] = 1,
    parallel: Annotated[int, typer.Option(min=1)] = 4,
    timeout: Annotated[float, typer.Option(min=0.1, help="Seconds for each trial.")] = 600,
    resume: Resume = False,
    config: ConfigFile = None,
    service: Label = None,
    version: Label = None,
) -> None:
    """Play scenarios against an agent, with recorded tool results. Exits with 2 if a trial could not be played."""
    from tracejury.config.loading import load_config
    from tracejury.offline.agents import choose_agent
    from tracejury.offline.simulate.plan import Plan, play_all
    from tracejury.offline.simulate.scenario import load_scenarios
    from tracejury.offline.simulate.trial import Players
    from tracejury.offline.simulate.users import choose_user_model

    with errors_are_not_failures():
        if any(output.resolve() == path.resolve() for path in scenarios):
            raise UserError("--output would overwrite the scenarios.")
        players = Players(
            agent=choose_agent(agent, model, python),
            user=choose_user_model(user_url, user_model, load_config(config).judge),
            system=system.read_text(encoding="utf-8-sig") if system else "",
        )
        labels = {name: value for name, value in (("service", service), ("version", version)) if value}
        if not play_all(load_scenarios(scenarios), Plan(players, trials, parallel, timeout, labels), output, resume):
            raise typer.Exit(UNDECIDED)
