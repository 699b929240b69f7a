"""A document is a small pydantic model that is stored as JSON, such as a release's decision or an incident."""

from typing import Any, ClassVar, Self

import orjson
from pydantic import BaseModel

from ingest.formats.catalog import MARK, Format


class StoredObject(BaseModel):
    """A document's field names are its stored keys. `tests/formats/test_catalog.py` pins them for each version."""

    stored_as: ClassVar[Format]

    @classmethod
    def upgrade(cls, body: dict[str, Any], version: int) -> dict[str, Any]:
        """Rewrites the body of an older version. A field that was added with a default, or dropped, needs nothing."""
        return body

    @classmethod
    def from_stored(cls, text: str) -> Self:
        """Raises NewerFormat if a later release wrote it."""
        body = orjson.loads(text)
        version = cls.stored_as.version_of(body)
        body.pop(MARK, None)
        if version < cls.stored_as.version:
            body = cls.upgrade(body, version)
        return cls.model_validate(body)

    def to_stored(self) -> str:
        body = self.model_dump(mode="json")
        if self.stored_as.version > 1:
            body[MARK] = self.stored_as.version
        return orjson.dumps(body).decode()
