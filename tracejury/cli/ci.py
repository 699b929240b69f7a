"""The commands for CI: `gate`, `simulate` and `shadow`, with their shared options and exit codes."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import orjson
import typer

from tracejury.cli.options import DEFAULT_DATA, DEFAULT_URL, AsJson, ConfigFile, DataFolder, Url
from tracejury.common.errors import UserError

if TYPE_CHECKING:
    from tracejury.offline.report import Report

FAILED = 1
UNDECIDED = 2

_AGENT = "module:function, file.py:function, or an OpenAI-compatible base URL"
_MODEL = typer.Option(help="For an agent at a URL. Its key is in TRACEJURY_AGENT_KEY.")
_SYSTEM = typer.Option(help="A file whose text replaces the system prompt.")

FieldFilter = Annotated[list[str] | None, typer.Option(metavar="FIELD=VALUE", help="Read only the runs that have it.")]
Label = Annotated[str | None, typer.Option(help="Of the agent under test.")]
Markdown = Annotated[Path | None, typer.Option(help="Write the report here as Markdown.")]
Junit = Annotated[Path | None, typer.Option(help="Write the report here as JUnit XML.")]
Publish = Annotated[bool, typer.Option("--publish", help="Post the scores to the service at --url.")]
MinChange = Annotated[float, typer.Option(min=0, max=1, help="A drop must be larger than this to fail.")]
Pairwise = Annotated[bool, typer.Option("--pairwise", help="Also ask the judge which answer is better.")]
PairwiseRubric = Annotated[str | None, typer.Option(help="What makes an answer better. Implies --pairwise.")]
Python = Annotated[str | None, typer.Option(help="The agent's interpreter. Default: the active environment's.")]
Parallel = Annotated[int, typer.Option(min=1, help="How many conversations to run at once.")]
Resume = Annotated[bool, typer.Option("--resume", help="Keep the finished results in --output.")]


@contextlib.contextmanager
def _errors_exit_undecided() -> Iterator[None]:
    """Exit with 2 on bad input, so that CI does not mistake it for a failure of the agent."""
    try:
        yield
    except (UserError, OSError, UnicodeDecodeError) as error:
        print(error, file=sys.stderr)
        raise typer.Exit(UNDECIDED) from None


def _exit_with(report: "Report") -> None:
    if not report.passed:
        raise typer.Exit(FAILED if report.failures else UNDECIDED)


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
        list[Path] | None, typer.Option(help="Scenarios that must each have a run. Default: the baseline's.")
    ] = None,
    allow_missing: Annotated[bool, typer.Option("--allow-missing", help="Let tasks have no run.")] = False,
    only: FieldFilter = None,
    baseline_only: FieldFilter = None,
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
    from tracejury.config.loading import load_config
    from tracejury.offline.gate.output import offline_scores, summarise
    from tracejury.offline.gate.pairs import judge_runs
    from tracejury.offline.gate.report import make_report
    from tracejury.offline.gate.runs import RunSelection, read_runs
    from tracejury.offline.pairwise import PairwiseJudge
    from tracejury.offline.report import publish_scores, write_outputs
    from tracejury.offline.scoring import Scorer
    from tracejury.offline.simulate.scenario import load_scenarios

    with _errors_exit_undecided():
        settings = load_config(config).of(service)
        pairwise_judge = PairwiseJudge(settings.judge, rubric) if pairwise or rubric or pairs else None
        if pairwise_judge and not (baseline or baseline_only):
            raise UserError("Pairwise judging needs a --baseline.")
        candidate_runs = read_runs(
            runs, settings, RunSelection(outcome, slices or [], _required_fields(only), bool(pairwise_judge))
        )
        baseline_runs = None
        if baseline or baseline_only:
            selection = RunSelection(outcome, slices or [], _required_fields(baseline_only), bool(pairwise_judge))
            baseline_runs = read_runs(baseline or runs, settings, selection)
        expected = [item.id for item in load_scenarios(tasks)] if tasks else [run.task for run in baseline_runs or ()]
        report = make_report(
            candidate_runs, baseline_runs, min_change, None if allow_missing else dict.fromkeys(expected)
        )
        if pairwise_judge and baseline_runs:
            ranking, preferences = judge_runs(candidate_runs, baseline_runs, pairwise_judge, Scorer(settings))
            report.add_ranking(ranking)
            if pairs:
                pairs.write_bytes(b"".join(orjson.dumps({"preferences": [row]}) + b"\n" for row in preferences))

        write_outputs(summarise(report), as_json, markdown, junit)
        if publish:
            publish_scores(report, offline_scores(candidate_runs, service, version), url)
    _exit_with(report)


def simulate(
    scenarios: Annotated[list[Path], typer.Argument(help="YAML or JSON Lines; exported cases work as they are.")],
    agent: Annotated[str, typer.Option(help=f"The agent under test: {_AGENT}.")],
    output: Annotated[Path, typer.Option(help="Where the runs are written.")] = Path("runs.jsonl"),
    python: Python = None,
    model: Annotated[str, _MODEL] = "default",
    system: Annotated[Path | None, _SYSTEM] = None,
    user_model: Annotated[str | None, typer.Option(help="Plays the user. Default: the config's judge.")] = None,
    user_url: Annotated[str | None, typer.Option(help="Its base URL. Its key is in TRACEJURY_USER_KEY.")] = None,
    trials: Annotated[int, typer.Option(min=1, help="For each scenario.")] = 1,
    parallel: Parallel = 4,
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

    with _errors_exit_undecided():
        if any(output.resolve() == path.resolve() for path in scenarios):
            raise UserError("--output would overwrite the scenarios.")
        players = Players(
            agent=choose_agent(agent, model, python),
            user=choose_user_model(user_url, user_model, load_config(config).of(service).judge),
            system=system.read_text(encoding="utf-8-sig") if system else "",
        )
        labels = {name: value for name, value in (("service", service), ("version", version)) if value}
        if not play_all(load_scenarios(scenarios), Plan(players, trials, parallel, timeout, labels), output, resume):
            raise typer.Exit(UNDECIDED)


def shadow(
    agent: Annotated[list[str], typer.Option(help=f"The candidate: {_AGENT}. Repeat it for several.")],
    files: Annotated[list[Path] | None, typer.Argument(help="Recorded traffic. Default: the stored sessions.")] = None,
    model: Annotated[list[str] | None, _MODEL] = None,
    system: Annotated[list[Path] | None, _SYSTEM] = None,
    version: Annotated[list[str] | None, typer.Option(help="The candidate's version, used as its name.")] = None,
    baseline_agent: Annotated[str | None, typer.Option(help="The current version, to replay as well.")] = None,
    baseline_model: Annotated[str, typer.Option(help="For a URL. Its key is in TRACEJURY_BASELINE_KEY.")] = "default",
    tools: Annotated[Path | None, typer.Option(help="JSON with the tools that an endpoint is offered.")] = None,
    python: Python = None,
    config: ConfigFile = None,
    data: DataFolder = DEFAULT_DATA,
    service: Annotated[str | None, typer.Option(help="The service to sample, if there are several.")] = None,
    environment: Annotated[str | None, typer.Option(help="Default: production, or the only one.")] = None,
    from_version: Annotated[str | None, typer.Option(help="The version to sample. Default: the busiest.")] = None,
    days: Annotated[float, typer.Option(min=0.001, help="How far back to go in the store.")] = 7,
    sessions: Annotated[int, typer.Option(min=1, help="How many sessions to sample.")] = 100,
    points: Annotated[int | None, typer.Option(min=1, help="Most agent messages per session. Default: all.")] = None,
    after: Annotated[Literal["any", "user", "tool"], typer.Option(help="Replay only what follows this role.")] = "any",
    budget: Annotated[int, typer.Option(min=1, help="The most calls to make, to agents and the judge.")] = 20_000,
    parallel: Parallel = 4,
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
    from tracejury.config.loading import load_config
    from tracejury.offline.pairwise import PairwiseJudge
    from tracejury.offline.report import publish_scores, write_outputs
    from tracejury.offline.scoring import Scorer
    from tracejury.offline.shadow import arms, sample
    from tracejury.offline.shadow.output import offline_scores, summarise
    from tracejury.offline.shadow.replay import Replayer, replay_all
    from tracejury.offline.shadow.report import make_report

    with _errors_exit_undecided():
        if any(output.resolve() == path.resolve() for path in files or ()):
            raise UserError("--output would overwrite the traffic.")
        if publish and not version:
            raise UserError("To publish, give the candidate's --version.")
        settings = load_config(config)
        players = arms.baseline(baseline_agent, baseline_model, python)
        players += arms.candidates(agent, model or ["default"], system or [], version or [], python)

        wanted = sample.SampleSpec(service, environment, from_version, sessions, points, after)
        sampled = (
            sample.from_files(files, settings, wanted) if files else sample.from_store(settings, data, days, wanted)
        )
        if publish and sampled.source.version in (version or ()):
            raise UserError(f"{sampled.source.version} is the traffic's own version. Give the candidate another.")
        settings = settings.of(sampled.source.service)
        pairwise_judge = PairwiseJudge(settings.judge, rubric) if pairwise or rubric else None
        offered = arms.offered_tools(tools, sampled)
        replayer = Replayer(players, offered, Scorer(settings), settings.prices, pairwise_judge, timeout)
        results, errors = replay_all(sampled, replayer, budget, output, resume, parallel)
        report = make_report(sampled, results, errors, replayer, min_change, may_drop or [])

        write_outputs(summarise(report), as_json, markdown, junit)
        if publish:
            publish_scores(report, offline_scores(report), url)
    _exit_with(report)
