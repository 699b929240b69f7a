"""The `tracejury` command line.

The commands are declared here, except `gate`, `simulate` and `shadow`, which are in `ci.py`. The other modules
implement one command each. Commands import their implementation lazily, so that `--help` and `send` start quickly.
"""

import contextlib
import importlib.metadata
import io
import logging
import os
import re
import signal
import sys
import threading
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

import orjson
import typer

from ingest.common.proxies import repair_no_proxy
from ingest.formats.catalog import NewerFormat
from tracejury.cli import ci
from tracejury.cli.options import (
    DEFAULT_DATA,
    DEFAULT_URL,
    AsJson,
    AsService,
    ConfigFile,
    DataFolder,
    Files,
    ForConversations,
    LabelField,
    LabelledFiles,
    OneCriterion,
    Url,
)
from tracejury.common.errors import UserError

app = typer.Typer(
    help="Scores an AI agent's OpenTelemetry traces, and says when a release should be rolled back.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # Rich tracebacks print local variables, which contain raw text.
)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"tracejury {importlib.metadata.version('tracejury')}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print tracejury's version.")
    ] = False,
) -> None:
    pass


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {"time": datetime.fromtimestamp(record.created, UTC), "level": record.levelname.lower()}
        entry |= {"logger": record.name, "thread": record.threadName, "message": super().format(record)}
        return orjson.dumps(entry).decode()


def _wait_for_stop() -> None:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    with contextlib.suppress(KeyboardInterrupt):
        stop.wait()


@app.command()
def serve(
    config: ConfigFile = None,
    data: DataFolder = DEFAULT_DATA,
    port: Annotated[int, typer.Option(min=0, max=65535, help="For OTLP/HTTP and the API.")] = 4318,
    grpc_port: Annotated[int, typer.Option(min=0, max=65535, help="For OTLP/gRPC; 0 turns it off.")] = 4317,
    host: Annotated[str, typer.Option(help="Any address but loopback needs tokens.")] = "127.0.0.1",
    role: Annotated[list[str] | None, typer.Option(help="receiver, worker, judge or monitor. Default: all.")] = None,
    shard: Annotated[str, typer.Option(envvar="TRACEJURY_SHARD", help="This judge's shard: 0/N is the first.")] = "0/1",
) -> None:
    """Receive traces, score them and watch releases."""
    from tracejury.config import loading
    from tracejury.runtime.roles import ROLE_NAMES, Roles
    from tracejury.web.server import running

    share = re.fullmatch(r"(\d{1,5})/(\d{1,5})", shard)
    if not share or int(share[1]) >= int(share[2]):
        raise UserError("--shard is INDEX/COUNT, counting from 0, such as 0/2 and 1/2.")
    names = ",".join(role or ROLE_NAMES).split(",")
    roles = Roles(frozenset(names), judge_number=int(share[1]), judge_count=int(share[2]))
    if not sys.stderr.isatty():
        logging.getLogger().handlers[0].setFormatter(JsonLines())
    file = loading.ConfigFile(config, roles.only_receives)
    signal.signal(signal.SIGHUP, lambda *_: setattr(file, "is_requested", True))
    with running(file.load(), data, port, grpc_port, host, roles, file) as url:
        logging.getLogger("tracejury").info("Listening on %s", url)
        _wait_for_stop()


@app.command()
def demo(
    exit_after: Annotated[bool, typer.Option("--exit", help="End after the alert.")] = False,
    data: Annotated[Path | None, typer.Option(help="A new folder for its data. Default: a temporary one.")] = None,
) -> None:
    """Run the whole pipeline on a built-in shop agent with a bad canary."""
    from tracejury.demo.run import run_demo

    run_demo(data, None if exit_after else _wait_for_stop)


@app.command()
def send(
    files: Files,
    url: Url = DEFAULT_URL,
    service: ForConversations = None,
    version: ForConversations = None,
    environment: ForConversations = None,
    flush: Annotated[bool, typer.Option("--flush", help="Then close and store all open sessions.")] = False,
) -> None:
    """Send files to a running service."""
    from tracejury.cli.send import send
    from tracejury.common.client import ServiceClient
    from tracejury.offline.inputs import Inputs

    send(Inputs(files, service=service, version=version, environment=environment), ServiceClient(url), flush)


@app.command()
def score(
    files: Files,
    config: ConfigFile = None,
    service: Annotated[str | None, typer.Option(help="Score the files as this service's, with its settings.")] = None,
    as_json: AsJson = False,
    show_evidence: Annotated[bool, typer.Option("--show-evidence", help="Print what each judge would get.")] = False,
) -> None:
    """Score files, with no service."""
    from tracejury.config.loading import load_config
    from tracejury.offline import score
    from tracejury.offline.inputs import Inputs

    inputs, settings = Inputs(files, service=service), load_config(config).of(service)
    if show_evidence:
        score.show_evidence(inputs, settings)
    else:
        score.score(inputs, settings, as_json)


@app.command()
def check(
    config: ConfigFile = None,
    service: Annotated[str | None, typer.Option(help="Print this service's settings, and try only its judge.")] = None,
) -> None:
    """Validate a config, and try its judge and webhooks."""
    from tracejury.cli.check import check, check_service
    from tracejury.config.loading import load_config

    if service is None:
        check(load_config(config))
    else:
        check_service(load_config(config).of(service))


@app.command()
def calibrate(
    files: LabelledFiles = None,
    config: ConfigFile = None,
    data: DataFolder = DEFAULT_DATA,
    criterion: OneCriterion = None,
    service: AsService = None,
    label: LabelField = "label",
    probes: Annotated[int, typer.Option(min=0, help="How many cases to repeat, and to reformat.")] = 30,
    as_json: AsJson = False,
) -> None:
    """Measure a judge against labels. Exits with 1 if it is not calibrated."""
    from tracejury.config.loading import load_config
    from tracejury.offline.calibrate import CalibrationOptions, run_calibration

    if not run_calibration(
        files or [],
        load_config(config).of(service),
        data,
        CalibrationOptions(service or "", criterion, label, probes, as_json),
    ):
        raise typer.Exit(1)


@app.command()
def tune(
    files: LabelledFiles = None,
    config: ConfigFile = None,
    data: DataFolder = DEFAULT_DATA,
    criterion: OneCriterion = None,
    service: AsService = None,
    label: LabelField = "label",
    calls: Annotated[int, typer.Option(min=1, help="The most calls to make to the judge's models.")] = 1000,
) -> None:
    """Look for a rubric that agrees better with your labels, and print it. Nothing is changed."""
    from tracejury.config.loading import load_config
    from tracejury.offline.tune import tune

    tune(files or [], load_config(config).of(service), service or "", data, criterion, label, calls)


@app.command()
def schema(page: Annotated[bool, typer.Option("--page", help="Print it as a page of Markdown.")] = False) -> None:
    """Print the config's JSON Schema, for an editor."""
    from tracejury.config.reference import reference_page, schema_text

    print(reference_page() if page else schema_text(), end="")


@app.command()
def rescore(
    config: ConfigFile = None,
    data: DataFolder = DEFAULT_DATA,
    criterion: OneCriterion = None,
    days: Annotated[float, typer.Option(min=0.001, help="How far back to go.")] = 30,
) -> None:
    """Try the config's criteria on stored transcripts. A judge's verdicts are stored; a rule's are only shown."""
    from tracejury.cli.rescore import rescore
    from tracejury.config.loading import load_config

    rescore(load_config(config), data, days * 86400, criterion)


@app.command()
def sql(
    query: Annotated[str, typer.Argument(help="A query on the views of docs/sql.md; - reads it from standard input.")],
    config: ConfigFile = None,
    data: DataFolder = DEFAULT_DATA,
    output: Annotated[Literal["table", "csv", "json"], typer.Option("--format")] = "table",
    as_json: AsJson = False,
) -> None:
    """Query the store, whether or not a service is running."""
    from tracejury.cli.sql import run_query
    from tracejury.config.loading import load_config

    run_query(sys.stdin.read() if query == "-" else query, load_config(config), data, "json" if as_json else output)


@app.command()
def export(
    kind: Annotated[Literal["cases", "labels", "training", "preferences"], typer.Argument()] = "cases",
    files: Annotated[
        list[Path] | None,
        typer.Argument(help="For preferences. Default: runs.jsonl, shadow.jsonl and pairs.jsonl, if present."),
    ] = None,
    config: ConfigFile = None,
    data: DataFolder = DEFAULT_DATA,
    service: Annotated[str, typer.Option(help="Only this service.")] = "",
    output: Annotated[Literal["jsonl", "csv"], typer.Option("--format")] = "jsonl",
) -> None:
    """Print regression cases, calibration labels, training examples or preferences, with their provenance."""
    from tracejury.cli.export import export_preferences, run_export
    from tracejury.config.loading import load_config

    if kind == "preferences":
        export_preferences(files or [], load_config(config), data, service, output)
    elif files:
        raise UserError(f"The {kind} come from the store, and not from files.")
    else:
        run_export(kind, load_config(config), data, service, output)


@app.command()
def copy_store(config: ConfigFile = None, data: DataFolder = DEFAULT_DATA) -> None:
    """Move the embedded store to the server that the config names. Stop the service first."""
    from tracejury.cli.copy_store import copy_store
    from tracejury.config.loading import load_config

    copy_store(load_config(config), data)


@app.command()
def redact(config: ConfigFile = None, service: AsService = None) -> None:
    """Mask JSON Lines of {"text": ...} from standard input."""
    from tracejury.cli.redact import redact
    from tracejury.common.masking import load_masker, local_hasher
    from tracejury.config.loading import load_config

    settings = load_config(config).of(service).deidentify
    redact(load_masker(settings, local_hasher(settings)))


@app.command()
def forget(
    user: Annotated[str | None, typer.Option(help="Erase all of this user's sessions.")] = None,
    session: Annotated[str | None, typer.Option(help="Erase this session.")] = None,
    url: Url = DEFAULT_URL,
) -> None:
    """Erase a user or a session from a running service."""
    from tracejury.common.client import ServiceClient

    if bool(user) == bool(session):
        raise UserError("Give either --user or --session.")
    result = ServiceClient(url).request("POST", "/api/forget", json={"user": user, "session": session}).json()
    print(f"Sessions erased: {result['sessions']}. If they are sent again, they will not be stored.")
    print("This cannot reach:", *result["cannot_reach"], sep="\n  - ")


@app.command()
def backup(
    target: Annotated[Path, typer.Argument(help="A new folder. To restore, serve a copy of it as --data.")],
    config: ConfigFile = None,
    data: DataFolder = DEFAULT_DATA,
) -> None:
    """Copy the embedded store and its key, whether or not a service is running."""
    from tracejury.cli.backup import back_up
    from tracejury.config.loading import load_config

    back_up(load_config(config), data, target)


app.command()(ci.gate)
app.command()(ci.simulate)
app.command()(ci.shadow)


def run() -> None:
    """Set up the process's output and logging, and run the command in `sys.argv`."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # JSON is UTF-8 whatever the locale.
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger("tracejury").setLevel(logging.INFO)
    for chatty in ("kafka", "clickhouse_connect", "urllib3"):  # tracejury logs their failures itself, once.
        logging.getLogger(chatty).setLevel(logging.CRITICAL)
    repair_no_proxy(os.environ)
    dispatch(sys.argv[1:])


def dispatch(arguments: list[str]) -> None:
    """Run one command, and print a user's error as one line. Always raises SystemExit."""
    try:
        app(arguments)
    except (UserError, NewerFormat) as error:
        print(error, file=sys.stderr)
        sys.exit(1)
    except ModuleNotFoundError as error:
        sys.exit(f"The package {error.name} is missing. A sidecar's installation runs only `serve --role receiver`.")
