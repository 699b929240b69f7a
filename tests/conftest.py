import contextlib
import gc
import os

import pytest
from hypothesis import HealthCheck, settings
from playwright.sync_api import sync_playwright

from tests.support import needs, takes_long
from tests.support.browser import on_a_port
from tests.support.databases import Databases
from tests.support.harness import Harness
from tests.support.parts import Broker, ClickHouse, RealServer, make_certificate
from tests.support.servers import Process, Scripted
from tracejury.store.connection import Store

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
gc.set_threshold(10_000, 100, 100)  # By default, a tenth of the time goes into walking the imported modules.


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    """A process can hold one embedded engine, so tests share it and each has a database."""
    takes_long()
    folder = tmp_path_factory.mktemp("clickhouse")
    store = Store.embedded(folder)
    yield folder, store
    store.close()


@pytest.fixture(scope="session")
def databases(engine):
    _, keeper = engine
    return Databases(keeper)


@pytest.fixture
def start(engine, databases, tmp_path, caplog):
    """Starts a service in this process, from the keys of a config."""
    folder, _ = engine
    started = {}

    def start(**config):
        database = databases.lend()
        started[database] = Harness(
            tmp_path / database, lambda: None if "store" in config else Store.embedded(folder, database), config
        )
        return started[database]

    yield start
    for database, harness in started.items():
        harness.service.close()
        databases.take_back(database)
    # The monitor logs an evaluation that broke, and goes on.
    assert not [
        record.getMessage() for record in caplog.get_records("call") if record.msg.startswith("The evaluation of")
    ]


@pytest.fixture
def scripted():
    server = Scripted()
    yield server
    server.close()


@pytest.fixture
def serve(tmp_path):
    """Starts `tracejury serve` as a process."""
    processes = []

    def serve(*arguments, folder=tmp_path / "data", **options):
        processes.append(Process(folder, *arguments, **options))
        return processes[-1]

    yield serve
    for process in processes:
        process.kill()


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="session")
def broker(tmp_path_factory, certificate):
    broker = Broker(tmp_path_factory.mktemp("kafka"), certificate)
    yield broker
    broker.kill()


@pytest.fixture(scope="session")
def clickhouse(tmp_path_factory):
    server = (
        RealServer() if "TRACEJURY_TEST_CLICKHOUSE" in os.environ else ClickHouse(tmp_path_factory.mktemp("server"))
    )
    yield server
    server.kill()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=needs("chromium"), args=quiet)


@pytest.fixture
def page(browser):
    """The test fails if a script breaks, a page loads anything from elsewhere, or the server answers 5xx."""
    context = browser.new_context(ignore_https_errors=True)
    faults = []
    page = context.new_page()
    page.on("pageerror", faults.append)
    page.on("console", lambda message: faults.append(message.text) if "Content Security" in message.text else None)
    page.on("request", lambda sent: None if "://127.0.0.1:" in sent.url[:18] else faults.append(sent.url))
    page.on("response", lambda answer: faults.append(answer.url) if answer.status >= 500 else None)
    yield page
    context.close()
    assert not faults


@pytest.fixture
def visit(start, page):
    """Opens a path of a harness's console, and returns the page's main part."""
    with contextlib.ExitStack() as stack:
        urls = {}

        def visit(app, path):
            if app.service not in urls:
                urls[app.service] = stack.enter_context(on_a_port(app))
            page.goto(urls[app.service] + path)
            return page.locator("main")

        yield visit


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep each file's tests in one process, but all that need Kafka in the same one, so that one broker starts."""
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        needs_kafka = (
            "broker" in item.fixturenames or parameters.get("on_kafka") or "kafka" in map(str, parameters.values())
        )
        item.add_marker(pytest.mark.xdist_group("kafka" if needs_kafka else item.path.stem))
