"""Fills a store with planted text, or reads it with the rights of Grafana's user. It prints all that it could read.

The embedded engine always runs as `default`, so that user is given the rights, and `owner` stands for the service.
"""

import contextlib
import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import chdb

from tests.support import ROOT
from tests.support.harness import Harness
from tests.support.servers import Scripted, verdict
from tests.support.traffic import says, user, uses
from tracejury.store.connection import Store

phase, folder = sys.argv[1], Path(sys.argv[2])
OWNER = "<owner><password>x</password><profile>default</profile></owner>"


def fill():
    judge = Scripted()
    judge.answer = lambda request: verdict("fail", "A giraffe.")
    criteria = [
        {"name": "fine", "judge": {"rubric": "It is fine."}},
        {"name": "e", "rule": "tool_error", "priority": "P0"},
    ]
    config = {"judge": {"base_url": judge.url, "model": "m"}, "criteria": criteria, "sampling": {"rate": 1}}
    app = Harness(folder / "service", lambda: Store.embedded(folder / "store"), config)
    for number in range(60):
        version = str(number % 2)
        prompt = {
            "role": "system",
            "content": f"Speak of the giraffe. You are {['kind', 'a curt giraffe'][number % 2]}.",
        }
        work = uses("look", "Error: giraffe" if number % 2 else "giraffe", what="giraffe")
        messages = [prompt, user("giraffe"), *work, says("giraffe")]
        app.converse(
            f"s{number}", messages, version, start=app.now - 7200 + number * 60, root={"user.id": f"user-{number}"}
        )
    app.post("/api/signals", {"service": "shop", "session_id": "s1", "name": "n", "value": 1, "comment": "giraffe"})
    app.flush()
    app.post("/api/cases", {"session_id": "s1", "criterion": "e"})
    views = app.store.column("SELECT name FROM system.tables WHERE database = 'tracejury' AND definer != ''")
    (folder / "views").write_text(" ".join(views))
    (folder / "tables").write_text(" ".join(app.store.column("SHOW TABLES")))
    read = {name: repr(app.store.rows(f"SELECT * FROM {name}")) for name in app.store.column("SHOW TABLES")}
    app.service.close()
    return read


def connect(users):
    (folder / "users.xml").write_text(users)
    (folder / "config.xml").write_text(f"<clickhouse><users_config>{folder}/users.xml</users_config></clickhouse>")
    return chdb.connect(f"file:{folder / 'store'}?config-file={folder / 'config.xml'}")


def read():
    admin = "<default><password/><profile>default</profile><access_management>1</access_management></default>"
    engine = connect(f"<clickhouse><profiles><default/></profiles><users>{admin}{OWNER}</users></clickhouse>")
    for view in (folder / "views").read_text().split():
        engine.query(f"ALTER TABLE tracejury.{view} MODIFY SQL SECURITY DEFINER DEFINER = owner")
    engine.close()

    grants = ElementTree.parse(ROOT / "deploy/clickhouse/grafana-user.xml").find("users/grafana/grants")
    grafana = f"<default><password/><profile>default</profile>{ElementTree.tostring(grants).decode()}</default>"
    engine = connect(f"<clickhouse><profiles><default/></profiles><users>{grafana}{OWNER}</users></clickhouse>")
    engine.query("USE tracejury")
    found = {"panels": "".join(str(engine.query(sql)) for sql in json.load(sys.stdin))}
    for name in (folder / "tables").read_text().split():
        with contextlib.suppress(RuntimeError):
            found[name] = str(engine.query(f"SELECT * FROM {name}"))
    return found


print(json.dumps(fill() if phase == "fill" else read()))
