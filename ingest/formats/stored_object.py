"""Base class for small pydantic models that are stored as versioned JSON, such as a release decision or an incident."""

from typing import Any, ClassVar, Self

import orjson
from pydantic import BaseModel

from ingest.formats.catalog import VERSION_KEY, Format


class StoredObject(BaseModel):
    """A model whose field names are its stored keys. `tests/formats/test_catalog.py` pins them for each version."""

    stored_as: ClassVar[Format]

    @classmethod
    def upgrade(cls, body: dict[str, Any], version: int) -> dict[str, Any]:
        """Migrate the body of an older version. Dropped fields, and new fields with defaults, need no migration."""
        return body

    @classmethod
    def from_stored(cls, text: str) -> Self:
        """Parse and upgrade a stored object. Raises `NewerFormat` if a newer tracejury version wrote it."""
        body = orjson.loads(text)
        version = cls.stored_as.version_of(body)
        body.pop(VERSION_KEY, None)
        if version < cls.stored_as.version:
            body = cls.upgrade(body, version)
        return cls.model_validate(body)

    def to_stored(self) -> str:
        body = self.model_dump(mode="json")
        if self.stored_as.version > 1:
            body[VERSION_KEY] = self.stored_as.version
        return orjson.dumps(body).decode()
