"""Implements the store on a ClickHouse server."""

import threading
from urllib.parse import unquote

import clickhouse_connect
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.binding import format_query_value, quote_identifier

from ingest.formats.catalog import HASHING_KEY
from ingest.formats.document import Document
from samplers.keys import Hasher
from tracejury.common.errors import UserError
from tracejury.config import StoreConfig
from tracejury.store import documents
from tracejury.store.connection import DEFAULT_DATABASE, Store

# An insert is acknowledged when most replicas have it. Two equal inserts are two, since a record may change back.
_ON_A_CLUSTER = {"insert_quorum": "auto", "insert_deduplicate": 0}


class HashingKey(Document):
    stored_as = HASHING_KEY

    fingerprint: str


def server_store(config: StoreConfig, hasher: Hasher | None) -> Store:
    """Returns a store that is set up at the first connection that succeeds, so that a service can start without it."""
    assert config.url
    url = config.url.get_secret_value()
    database = unquote((url.path or "").strip("/")) or DEFAULT_DATABASE
    lock = threading.Lock()
    is_ready = threading.Event()

    def connect(database: str | None = database) -> Client:
        return clickhouse_connect.get_client(
            interface=url.scheme,
            host=url.host,
            port=url.port,
            username=config.user or unquote(url.username or "default"),
            password=config.password.get_secret_value() if config.password else unquote(url.password or ""),
            database=database,
            ca_cert=str(config.ca_file) if config.ca_file else None,
            settings={"async_insert": 0, **(_ON_A_CLUSTER if config.cluster else {})},
            connect_timeout=3,
            autogenerate_session_id=False,
        )

    def connect_when_ready() -> Client:
        with lock:
            if not is_ready.is_set():
                with connect(None) as client:
                    if not client.command("EXISTS DATABASE {name:Identifier}", parameters={"name": database}):
                        client.command(create_database(database, config.cluster))
                bare = Store(connect)
                bare.migrate(replicated=bool(config.cluster))
                if hasher:
                    _check_key(bare, hasher)
                bare.close()
                is_ready.set()
        return connect()

    return Store(connect_when_ready, is_a_server=True)


def create_database(name: str, cluster: str | None) -> str:
    statement = f"CREATE DATABASE IF NOT EXISTS {quote_identifier(name)}"
    if not cluster:
        return statement
    path = format_query_value(f"/clickhouse/databases/{name}")
    return f"{statement} ON CLUSTER {quote_identifier(cluster)} ENGINE = Replicated({path}, 'all', '{{replica}}')"


def _check_key(store: Store, hasher: Hasher) -> None:
    """Refuses a second key, with which one conversation would be stored as two, and could not be found or erased."""
    own = HashingKey(fingerprint=hasher.digest("fingerprint")[:8].hex())
    if not documents.get(store, HashingKey, own.fingerprint):
        documents.put(store, own, own.fingerprint)
    sql = "SELECT key[1] FROM record_rows WHERE kind = {kind:String} ORDER BY written_at, key LIMIT 1"
    first = store.value(sql, kind=HASHING_KEY.name)
    if first != own.fingerprint:
        raise UserError("The store was written with another hashing key. Give every process the same deidentify.key.")
