"""Defines what users post beside traces. It passes through the log, as they do, as a JSON list of these models."""

from collections.abc import Callable, Iterable
from typing import Annotated, Generic, Self, TypeVar

import orjson
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from ingest.formats.catalog import POSTED_OFFLINE_SCORES, POSTED_SIGNALS, Format
from ingest.log import Log, RecordKind
from ingest.otlp.requests import BadRequest

Name = Annotated[str, Field(min_length=1, max_length=1000)]
TASK_SUCCESS = "task_success"  # Where a version has this offline score, it stands for all of them.
SHADOW_SCORE = "shadow: "  # The name of each score from a shadow run begins so.


class Signal(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    service: Name
    session_id: Name
    name: Name
    value: float = Field(allow_inf_nan=False)
    environment: str = ""
    comment: str | None = Field(None, max_length=20_000)


class OfflineCause(BaseModel):
    code: str = Field(max_length=200)
    subject: str = Field("", max_length=200)
    count: int = Field(gt=0, lt=2**53)


class OfflineScore(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    service: Name
    version: Name
    criterion: Name
    passed: int = Field(ge=0)
    total: int = Field(gt=0, lt=2**53)
    causes: list[OfflineCause] = []  # These are of the runs whose earliest failure this criterion is.

    @model_validator(mode="after")
    def _is_a_share(self) -> Self:
        if self.passed > self.total:
            raise ValueError("`passed` is greater than `total`")
        return self


Posted = TypeVar("Posted", Signal, OfflineScore)
# It raises if the sender may not send for one of the services.
ServiceCheck = Callable[[Iterable[str]], None]


class PostedList(Generic[Posted]):
    """Reads one kind of post from a request, writes it to the log, and reads it back."""

    def __init__(self, model: type[Posted], kind: RecordKind, stored_as: Format) -> None:
        self.model: type[Posted] = model
        self._kind = kind
        self._stored_as = stored_as
        self._adapter: TypeAdapter[list[Posted]] = TypeAdapter(list[model])  # type: ignore[valid-type]

    def receive(self, log: Log, body: bytes, check_services: ServiceCheck) -> int:
        """Keeps all of a body, which is one item or a list, and returns their number. Raises BadRequest or LogFull."""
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
        """Raises NewerFormat if a later release wrote the record."""
        stored = orjson.loads(payload)
        self._stored_as.version_of(stored)
        for item in stored:
            self._stored_as.check_keys(item, self.model.model_fields.keys())
        return self._adapter.validate_python(stored)


SIGNALS = PostedList(Signal, RecordKind.SIGNALS, POSTED_SIGNALS)
OFFLINE_SCORES = PostedList(OfflineScore, RecordKind.OFFLINE_SCORES, POSTED_OFFLINE_SCORES)
