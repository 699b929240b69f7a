"""An operator is told where something failed, and never what the session said."""

import json
import re

from ingest.log import RecordKind
from tests.support.traffic import GOOD
from tracejury.runtime.loops import Loops
from tracejury.worker import posts

SECRET = "ann@example.com"


def fail_with_text(*arguments):
    raise KeyError(SECRET)


def test_a_failed_commit_is_logged_once_with_its_frames_and_its_position(start, monkeypatch, caplog):
    app = start()
    app.converse("s", GOOD)
    monkeypatch.setattr(posts.PendingPosts, "write", fail_with_text)
    loops = Loops()
    attempts = []

    def flush():
        attempts.append(1)
        if len(attempts) == 3:
            loops._stopping.set()
        app.service.pipeline.flush()

    monkeypatch.setattr(loops, "sleep", lambda seconds: None)
    loops.start("pipeline", flush, pause=0)
    loops._stopping.wait()
    loops.stop()
    (message,) = caplog.messages
    assert "The pipeline failed at log file 000000000001.log" in message and "KeyError" in message
    assert re.search(r'checkpoint\.py", line \d+, in commit\n.*in fail_with_text', message)
    assert SECRET not in message
    assert loops.problems == {"pipeline": "KeyError"}


def test_a_record_that_cannot_be_read_is_logged_with_its_frames_and_its_position(start, caplog):
    app = start()
    app.service.log.append(RecordKind.SIGNALS, json.dumps([{"service": SECRET}]).encode())
    app.flush()
    assert "The record at log file 000000000001.log" in caplog.text
    assert re.search(r'posted\.py", line \d+, in load', caplog.text)
    assert SECRET not in caplog.text
