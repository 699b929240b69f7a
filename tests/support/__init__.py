import gzip
import json
import os
import shutil
from pathlib import Path

import pytest

from ingest.log.frames import decompress, parts_of_file
from tracejury.config import Config
from tracejury.offline.inputs import Inputs
from tracejury.offline.scoring import read_sessions

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
CAPTURES = FIXTURES / "captures"
DATA = ROOT.parent / "shared" / "data"


def public_rows(name, file="conversations.jsonl.gz"):
    """Reads a public data set that is kept beside the repository. The test is skipped without it."""
    takes_long()
    path = DATA / name / file
    if not path.exists():
        pytest.skip(f"the data set {name} is not beside the repository")
    with (gzip.open if file.endswith(".gz") else open)(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def sessions_in(*paths):
    inputs = Inputs(paths)
    sessions = list(read_sessions(inputs, Config()))
    inputs.raise_if_bad()
    return sessions


def content_of(file):
    """Returns a file's bytes and, for a file of the log, its records too, in which compression would hide a word."""
    content = file.read_bytes()
    frames = [part.frame for part in parts_of_file(content) if part.frame] if file.suffix == ".log" else []
    return content + b"".join(decompress(frame)[1] for frame in frames)


def takes_long():
    """Whatever starts an engine, a process or a model calls this, so that `make quick` leaves its tests out."""
    if os.environ.get("TRACEJURY_TEST_QUICK"):
        pytest.skip("it is not part of `make quick`")


def needs(program):
    """Returns its path. Without it the test is skipped, but never in CI."""
    takes_long()
    path = shutil.which(program)
    if not path:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{program} is not installed")
    return path
