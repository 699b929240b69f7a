"""The store on a ClickHouse server: connection settings and database creation."""

import threading
from collections.abc import Mapping
from urllib.parse import unquote

import clickhouse_connect
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.binding import format_query_value, quote_identifier

from samplers.keys import Hasher
from tracejury.config import StoreConfig
from tracejury.store.connection import DEFAULT_DATABASE, NeedsMigration, Store
from tracejury.store.hashing_key import check_key
from tracejury.store.migrating import migrate as migrate_tables

# No insert deduplication, since an object may change back. From ClickHouse 26.2 on, the last setting controls it.
_EVERYWHERE = {"async_insert": 0, "insert_deduplicate": 0, "deduplicate_insert": "disable"}
# An insert is acknowledged when most replicas have it, and a migration does not wait for a replica that is down.
_ON_A_CLUSTER = {"insert_quorum": "auto", "distributed_ddl_output_mode": "throw_only_active"}
# ClickHouse Cloud has a balancer in front, and a worker must read what it has just written. By default an ALTER
# there returns before it is applied.
_IN_THE_CLOUD = {"select_sequential_consistency": 1, "alter_sync": 2}


def server_store(config: StoreConfig, hasher: Hasher | None, migrate: bool = True) -> Store:
    """Return a store that migrates at its first successful connection, so that a service can start during an outage.

    Without `migrate` it creates nothing, and its queries raise `NeedsMigration` if the database is missing.
    """
    assert config.url
    url = config.url.get_secret_value()
    database = unquote((url.path or "").strip("/")) or DEFAULT_DATABASE
    lock = threading.Lock()
    is_ready = threading.Event()

    def connect(database: str | None = database) -> Client:
        client = clickhouse_connect.get_client(
            interface=url.scheme,
            host=url.host,
            port=url.port,
            username=config.user or unquote(url.username or "default"),
            password=config.password.get_secret_value() if config.password else unquote(url.password or ""),
            database=database,
            ca_cert=str(config.ca_file) if config.ca_file else None,
            connect_timeout=3,
            autogenerate_session_id=False,
        )
        known = {name: setting.value for name, setting in client.server_settings.items()}
        for name, value in settings_for(known, bool(config.cluster)).items():
            client.set_client_setting(name, value)
        return client

    def connect_when_ready() -> Client:
        with lock:
            if not is_ready.is_set():
                with connect(None) as client:
                    if not client.command("EXISTS DATABASE {name:Identifier}", parameters={"name": database}):
                        if not migrate:
                            raise NeedsMigration(0)
                        client.command(create_database(database, config.cluster))
                bare = Store(connect)
                if migrate:
                    migrate_tables(bare, replicated=bool(config.cluster))
                if hasher:
                    check_key(bare, hasher)
                bare.close()
                is_ready.set()
        return connect()

    return Store(connect_when_ready, is_a_server=True)


def settings_for(known: Mapping[str, str], is_a_cluster: bool) -> dict[str, object]:
    """Return our client settings, without those that are missing from the server's own (`known`)."""
    wanted: dict[str, object] = dict(_EVERYWHERE)
    if is_a_cluster:
        wanted |= _ON_A_CLUSTER
    if known.get("cloud_mode") == "1":
        wanted |= _IN_THE_CLOUD
    return {name: value for name, value in wanted.items() if name in known}


def create_database(name: str, cluster: str | None) -> str:
    statement = f"CREATE DATABASE IF NOT EXISTS {quote_identifier(name)}"
    if not cluster:
        return statement
    path = format_query_value(f"/clickhouse/databases/{name}")
    return f"{statement} ON CLUSTER {quote_identifier(cluster)} ENGINE = Replicated({path}, 'all', '{{replica}}')"
