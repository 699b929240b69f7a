"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Files = Annotated[list[Path], typer.Argument(help="OTLP, trace exports, chat-format JSON Lines, or folders of them.")]
ConfigFile = Annotated[Path | None, typer.Option("--config", help="Default: tracejury.yaml, if it is there.")]
DataFolder = Annotated[Path, typer.Option(help="Where the log, the store and the hashing key are kept.")]
Url = Annotated[str, typer.Option(envvar="TRACEJURY_URL", help="The service's address.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ForConversations = Annotated[str | None, typer.Option(help="Set this on chat-format rows and tracing tools' exports.")]
LabelledFiles = Annotated[list[Path] | None, typer.Argument(help="Labelled conversations. Default: stored labels.")]
LabelField = Annotated[str, typer.Option(help="The field with each row's label.")]
OneCriterion = Annotated[str | None, typer.Option(help="Only this criterion.")]
AsService = Annotated[str | None, typer.Option("--service", help="Use this service's settings from `services`.")]

DEFAULT_URL = "http://127.0.0.1:4318"
DEFAULT_DATA = Path("tracejury-data")
