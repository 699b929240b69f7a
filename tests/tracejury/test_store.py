import pytest

from tests.support.traffic import GOOD
from tracejury.common.errors import UserError
from tracejury.store.migrating import migrate


def test_an_interrupted_migration_is_run_again_and_loses_nothing(start):
    app = start()
    app.converse("s", GOOD)
    app.flush()
    app.store.command("TRUNCATE TABLE migrations")
    app.restart()
    assert app.get("/api/stats")["sessions"] == 1
    assert app.store.value("SELECT max(number) FROM migrations") >= 1


def test_a_store_of_a_later_release_is_refused(start):
    store = start().store
    store.command("INSERT INTO migrations SELECT 9999")
    with pytest.raises(UserError, match="format 9999"):
        migrate(store)


def test_names_stay_text_in_queries(start):
    app = start()
    version = "1' OR 1=1; -- {x:String} %s \\"
    app.converse("it's/100%", GOOD, version)
    app.flush()
    assert {item["version"] for item in app.get("/api/rates", version=version)["items"]} == {version}
    assert app.get("/api/rates", version="1' OR '1'='1")["items"] == []
    assert app.session("it's%2F100%25")["version"] == version
