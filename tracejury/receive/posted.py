"""Signals and offline scores as users post them. Like traces they pass through the log, as JSON lists."""

from collections.abc import Callable, Iterable
from typing import Annotated, Generic, Self, TypeVar

import orjson
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from ingest.formats.catalog import POSTED_OFFLINE_SCORES, POSTED_SIGNALS, Format
from ingest.log import Log, RecordKind
from ingest.model import MAX_NAME
from ingest.otlp.requests import BadRequest

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME)]
TASK_SUCCESS = "task_success"  # The offline score that, if present, stands for all of a version's.
SHADOW_SCORE = "shadow: "  # Name prefix of the scores from a shadow run.


class Signal(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    service: Name
    session_id: Name
    name: Name
    value: float = Field(allow_inf_nan=False)
    environment: str = Field("", max_length=MAX_NAME)
    comment: str | None = Field(None, max_length=20_000)


class OfflineCause(BaseModel):
    code: str = Field(max_length=200)
    subject: str = Field("", max_length=200)
    count: int = Field(gt=0, lt=2**53)


class VersionScore(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    version: Name
    passed: int = Field(ge=0)
    total: int = Field(gt=0, lt=2**53)

    @model_validator(mode="after")
    def _is_a_share(self) -> Self:
        if self.passed > self.total:
            raise ValueError("`passed` is greater than `total`")
        return self


class OfflineScore(VersionScore):
    service: Name
    criterion: Name
    causes: list[OfflineCause] = []  # Causes of the runs whose earliest failure is this criterion.
    baseline: VersionScore | None = None  # The other side of the same run.


Posted = TypeVar("Posted", Signal, OfflineScore)
# A function that raises unless the sender's token covers all these services.
ServiceCheck = Callable[[Iterable[str]], None]


class PostedList(Generic[Posted]):
    """The codec of one kind of post: from a request body into the log, and back out."""

    def __init__(self, model: type[Posted], kind: RecordKind, stored_as: Format) -> None:
        self.model: type[Posted] = model
        self._kind = kind
        self._stored_as = stored_as
        self._adapter: TypeAdapter[list[Posted]] = TypeAdapter(list[model])  # type: ignore[valid-type]

    def receive(self, log: Log, body: bytes, check_services: ServiceCheck) -> int:
        """Append a body of one item or a list, all or nothing, and return the count. Raises BadRequest or LogFull."""
        text = body.decode("utf-8-sig", "replace").lstrip()
        is_list = text.startswith("[")
        try:
            items = self._adapter.validate_json(text if is_list else f"[{text or 'null'}]")
        except ValidationError as error:
            problem = error.errors()[0]
            location = problem["loc"] if is_list else problem["loc"][1:]
            raise BadRequest(f"{'.'.join(map(str, location)) or 'the body'}: {problem['msg']}") from None
        check_services(item.service for item in items)
        log.append(self._kind, self._adapter.dump_json(items))
        return len(items)

    def load(self, payload: bytes) -> list[Posted]:
        """Parse a log record. Raises NewerFormat if a later tracejury version wrote it."""
        stored = orjson.loads(payload)
        self._stored_as.version_of(stored)
        for item in stored:
            self._stored_as.check_keys(item, self.model.model_fields.keys())
        return self._adapter.validate_python(stored)


SIGNALS = PostedList(Signal, RecordKind.SIGNALS, POSTED_SIGNALS)
OFFLINE_SCORES = PostedList(OfflineScore, RecordKind.OFFLINE_SCORES, POSTED_OFFLINE_SCORES)
