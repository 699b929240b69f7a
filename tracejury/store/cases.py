"""Regression cases, and the tool results that they borrow from other sessions."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel

from ingest.formats.catalog import CASE
from ingest.formats.stored_object import StoredObject
from ingest.model import ChatMessage, SessionKey
from scorers.causes import Cause
from scorers.versions import fingerprint
from tracejury.store.connection import Store
from tracejury.store.erasure import insert_unless_erased
from tracejury.store.filters import IN_DEPLOYMENT, DeploymentKey

_NEARBY_RESULTS = f"""
    WITH abs(toFloat64(started_at) - {{time:Float64}}) AS distance
    SELECT step.name AS tool, step.text AS result, session_id AS borrowed_from
    FROM transcript_rows FINAL
    ARRAY JOIN JSONExtract(steps, 'Array(Tuple(kind String, name String, text String, error String))') AS step
    WHERE {IN_DEPLOYMENT} AND step.kind = 'tool' AND step.error = '' AND result != ''
        AND started_at IN (SELECT started_at FROM transcript_rows WHERE {IN_DEPLOYMENT} ORDER BY distance LIMIT 500)
    ORDER BY tool, distance, session_id
    LIMIT 1 BY tool, replaceRegexpAll(left(result, 40), '[0-9]', '')"""  # An outage gives many that begin alike.
_OF_ONE_ITEM = f"""{IN_DEPLOYMENT} AND session_id = {{id:String}}
    AND JSONExtractString(body, 'cause', 'criterion') = {{criterion:String}}"""


class CaseCause(BaseModel):
    criterion: str
    code: str
    subject: str
    module: str
    note: str


class CaseSource(BaseModel):
    service: str
    environment: str
    id: str
    version: str
    started_at: float
    confirmed_by: str

    @property
    def key(self) -> SessionKey:
        return SessionKey(self.service, self.environment, self.id)


class Case(StoredObject):
    """A confirmed failure, which is exported as a scenario for `simulate`."""

    stored_as = CASE

    id: str
    suite: Literal["regression", "capability"]
    date: str
    expected: str
    cause: CaseCause
    source: CaseSource
    criteria: list[Any]  # Criteria in the config's syntax, or just their names.
    attributes: dict[str, str]
    messages: list[ChatMessage]

    @property
    def problem(self) -> str:
        """The id of the problem (group of failures with one cause) that this case reproduces."""
        return Cause(self.cause.criterion, self.cause.code, self.cause.subject).id


@dataclass(slots=True, frozen=True)
class BorrowedResult:
    tool: str
    result: str
    borrowed_from: str


@dataclass(slots=True)
class _CaseRow:
    service: str
    environment: str
    problem: str  # The case's id. With the deployment, the table's key.
    session_id: str
    body: str
    created_at: float
    user_ids: list[str]


def write_case(store: Store, case: Case, user_ids: list[str], now: float) -> None:
    source = case.source
    delete_case(store, source.key, case.cause.criterion)
    row = _CaseRow(source.service, source.environment, case.id, source.id, case.to_stored(), now, user_ids)
    insert_unless_erased(store, "case_rows", [row])


def delete_case(store: Store, session: SessionKey, criterion: str) -> bool:
    """Delete a session's case for a criterion, and return whether there was one."""
    given = session._asdict() | {"criterion": criterion}
    if found := store.value(f"SELECT count() FROM case_rows WHERE {_OF_ONE_ITEM}", **given):
        store.command(f"ALTER TABLE case_rows DELETE WHERE {_OF_ONE_ITEM} SETTINGS mutations_sync = 1", **given)
    return bool(found)


def stored_cases(store: Store, service: str = "") -> list[Case]:
    by_id: dict[str, Case] = {}
    for body in store.column("SELECT body FROM case_rows FINAL ORDER BY created_at, problem, service, environment"):
        case = Case.from_stored(body)
        if case.id in by_id:  # The first tracejury version derived ids from the cause alone.
            case.id = case_id(case.source.key, case.cause.criterion)
        by_id[case.id] = case
    return [case for case in by_id.values() if service in ("", case.source.service)]


def case_id(session: SessionKey, criterion: str) -> str:
    return f"case-{fingerprint(*session, criterion)}"


def results_near(store: Store, source: CaseSource) -> list[BorrowedResult]:
    """Return sample results of each tool, from the sessions nearest in time first."""
    deployment = DeploymentKey(source.service, source.environment)
    return store.rows_as(BorrowedResult, _NEARBY_RESULTS, **deployment._asdict(), time=source.started_at)
