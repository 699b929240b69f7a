"""A backup is a working data folder, and no command but `serve` migrates a store."""

import json
import shutil
import stat
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import FileLock

from ingest.formats.catalog import TABLES
from tests.support import FIXTURES, content_of
from tests.support.servers import cli, cli_process
from tests.support.traffic import GOOD, conversation, request, says, user
from tracejury.config import Config
from tracejury.store.server import server_store

NO_MODELS = {"deidentify": {"model": "none"}, "topics": {"model": "none"}, "sampling": {"rate": 1}}


def written(tmp_path, **config):
    path = tmp_path / "tracejury.yaml"
    path.write_text(json.dumps(NO_MODELS | config))
    return path


def test_a_backup_under_load_restores_sessions_with_their_text_and_key(serve, tmp_path):
    def store(service, name):
        assert service.export(request(conversation(name, GOOD, start=began))).is_success
        service.http.post("/api/flush").raise_for_status()

    began = time.time() - 60
    config, data, backup = written(tmp_path), tmp_path / "data", tmp_path / "backups" / "monday"
    service = serve("--config", config)
    store(service, "before")
    before = service.http.get("/api/sessions/before").json()
    with ThreadPoolExecutor() as pool:
        backing_up = pool.submit(cli_process, "backup", backup, "--data", data, "--config", config)
        sent = 0
        while not backing_up.done():
            store(service, f"during {sent}")
            sent += 1
    assert backing_up.result().returncode == 0, backing_up.result().stderr
    assert [stat.S_IMODE(path.stat().st_mode) for path in (backup, backup / "key")] == [0o700, 0o600]
    assert list(backup.parent.iterdir()) == [backup] and not (data / "clickhouse" / "shadow").exists()

    service.export(request(conversation("open", [user("I am dana@example.com"), says("Hi.")], start=began)))
    assert cli("backup", tmp_path / "second", "--data", data, "--config", config).returncode == 0
    for folder, has_raw_text in ((data, True), (tmp_path / "second", False)):
        files = [file for file in folder.rglob("*") if file.is_file() and file.parts[len(folder.parts)] != "clickhouse"]
        assert any(b"dana@example.com" in content_of(file) for file in files) == has_raw_text
    service.kill()
    shutil.rmtree(data)

    shutil.copytree(backup, tmp_path / "restored", symlinks=True)
    restored = serve("--config", config, folder=tmp_path / "restored")
    assert before["messages"] and restored.http.get("/api/sessions/before").json() == before
    for name in ("before", *(f"during {number}" for number in range(sent)), "after"):
        store(restored, name)
    stats = restored.http.get("/api/stats").json()
    assert (stats["sessions"], stats["model_calls"]) == (sent + 2, 2 * (sent + 2))
    assert restored.http.post("/api/forget", json={"session": "before"}).json()["sessions"] == 1


def test_an_older_folder_is_backed_up_but_not_migrated_by_a_query(serve, tmp_path):
    with tarfile.open(FIXTURES / "format-2" / "data.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    config = written(tmp_path)
    assert cli_process("backup", tmp_path / "backup", "--data", tmp_path / "data", "--config", config).returncode == 0
    for folder in ("data", "data", "backup"):
        refused = cli_process("sql", "SELECT 1", "--data", tmp_path / folder, "--config", config)
        assert refused.returncode == 1 and f"this tracejury needs {TABLES.version}. Nothing was" in refused.stderr
    assert serve("--config", config, folder=tmp_path / "backup").http.get("/api/stats").json()["sessions"] > 0


def test_a_command_neither_creates_nor_migrates_a_servers_tables(clickhouse, tmp_path):
    settings = clickhouse.config()
    config = written(tmp_path, store=settings)
    checked = cli("check", "--config", config)
    assert checked.returncode == 0 and "will create or migrate" in checked.stdout
    assert "no tables yet" in cli("sql", "SELECT 1", "--config", config).stderr
    store = server_store(Config(store=settings).store, hasher=None)
    store.ping()
    assert cli("sql", "SELECT 1", "--config", config).returncode == 0
    store.command("TRUNCATE TABLE migrations")
    store.command(f"INSERT INTO migrations SELECT {TABLES.version - 1}")
    assert f"has format {TABLES.version - 1}," in cli("export", "--config", config).stderr
    assert store.stored_format() == TABLES.version - 1
    store.close()


@pytest.mark.parametrize(
    ("target", "config", "cause"),
    [
        (".", {}, "Name a new folder"),
        ("new", {}, "There is no store"),
        ("new", {"store": {"url": "http://127.0.0.1:1"}}, "ClickHouse's own BACKUP"),
    ],
)
def test_a_backup_that_cannot_be_made_says_why(tmp_path, target, config, cause):
    result = cli("backup", target, "--config", written(tmp_path, **config), cwd=tmp_path)
    assert result.returncode == 1 and cause in result.stderr and not (tmp_path / "new").exists()


def test_an_erasure_removes_what_a_killed_backup_froze_and_spares_a_running_one(start):
    app = start()
    frozen = app.folder / "clickhouse" / "shadow" / "backup"
    frozen.mkdir(parents=True)
    with FileLock(app.folder / "backup.lock"):
        app.post("/api/forget", {"user": "someone"})
        assert frozen.exists()
    app.post("/api/forget", {"user": "someone"})
    assert not frozen.parent.exists()
