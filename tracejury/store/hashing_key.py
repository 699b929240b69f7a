"""The check that a store is always written with one hashing key."""

from ingest.formats.catalog import HASHING_KEY
from ingest.formats.stored_object import StoredObject
from samplers.keys import Hasher
from tracejury.common.errors import UserError
from tracejury.store import objects
from tracejury.store.connection import Store


class HashingKey(StoredObject):
    stored_as = HASHING_KEY

    fingerprint: str


def check_key(store: Store, hasher: Hasher) -> None:
    """Raise UserError if the store was written with another key, under which ids could not be joined or erased."""
    own = HashingKey(fingerprint=hasher.digest("fingerprint")[:8].hex())
    if not objects.get(store, HashingKey, own.fingerprint):
        objects.put(store, own, own.fingerprint)
    sql = "SELECT key[1] FROM record_rows WHERE kind = {kind:String} ORDER BY written_at, key LIMIT 1"
    first = store.value(sql, kind=HASHING_KEY.name)
    if first != own.fingerprint:
        raise UserError(
            "The store was written with another hashing key, so its sessions could be neither continued nor erased."
            " Give every process the first key: deidentify.key as it was, or else the text of the data folder's `key`."
        )
