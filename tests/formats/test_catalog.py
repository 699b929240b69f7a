"""A stored thing cannot change its fields unless its version changes too."""

import json
from dataclasses import fields

import pytest

import tracejury.web.console  # noqa: F401 (It imports every kind of document.)
from ingest.formats import catalog, dedup_index
from ingest.formats.stored_object import StoredObject
from ingest.formats.transcript import STEP_KEYS
from ingest.formats.turns import OPERATION_KEYS, TURN_KEYS
from ingest.log import RecordKind
from ingest.model import Operation, Step, Turn
from tests.support import FIXTURES, ROOT
from tracejury.receive.posted import OfflineScore, Signal

PINNED = FIXTURES / "formats.json"


def keys_of(model):
    """Returns the path of each of a model's keys, those of nested models included."""
    schema = model.model_json_schema(mode="serialization")

    def walk(node, path):
        if "$ref" in node:
            node = schema["$defs"][node["$ref"].rpartition("/")[2]]
        for name, child in node.get("properties", {}).items():
            yield path + name
            yield from walk(child, f"{path}{name}.")
        for child in [*node.get("anyOf", ()), node.get("items"), node.get("additionalProperties")]:
            if isinstance(child, dict):
                yield from walk(child, path)

    return sorted(set(walk(schema, "")))


def present_formats():
    keys = {kind.stored_as: keys_of(kind) for kind in StoredObject.__subclasses__()}
    keys[catalog.POSTED_SIGNALS] = keys_of(Signal)
    keys[catalog.POSTED_OFFLINE_SCORES] = keys_of(OfflineScore)
    keys[catalog.TRANSCRIPT] = sorted(STEP_KEYS)
    keys[catalog.FORWARDED_TURNS] = [*sorted(TURN_KEYS), *sorted(OPERATION_KEYS)]
    keys[catalog.DEDUP_INDEX] = [*dedup_index._StoredTurn._fields, *dedup_index._StoredOperation._fields]
    keys[catalog.TABLES] = sorted(file.name for file in (ROOT / "tracejury/store/migrations").iterdir())
    return {f"{stored.name} {stored.version}": " ".join(names) for stored, names in keys.items()}


def test_each_format_has_the_fields_that_its_version_is_pinned_to():
    """If this fails, raise the version in the catalog, and add a line to `formats.json`. Change no line there."""
    pinned = json.loads(PINNED.read_text())
    present = present_formats()
    assert present == {name: pinned.get(name) for name in present}


def test_every_format_in_the_catalog_is_pinned():
    named = [f"{item.name} {item.version}" for item in vars(catalog).values() if isinstance(item, catalog.Format)]
    assert sorted(named) == sorted(present_formats())


@pytest.mark.parametrize(("kind", "keys"), [(Step, STEP_KEYS), (Turn, TURN_KEYS), (Operation, OPERATION_KEYS)])
def test_no_field_is_left_out_of_its_format(kind, keys):
    assert sorted(keys.values()) == sorted(item.name for item in fields(kind))


def test_the_kinds_of_record_keep_their_numbers():
    names = "TRACES LOGS SIGNALS OFFLINE_SCORES FLUSH TURNS COLLECTED_TRACES COLLECTED_LOGS COMPRESSED"
    assert [RecordKind[name] for name in names.split()] == list(range(1, 10))
