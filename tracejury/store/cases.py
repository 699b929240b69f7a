"""Stores regression cases, and the tool results that they borrow from other sessions."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel

from ingest.formats.catalog import CASE
from ingest.formats.document import Document
from ingest.model import ChatMessage
from scorers.causes import Cause
from tracejury.store.conditions import IN_DEPLOYMENT, DeploymentKey
from tracejury.store.connection import Store
from tracejury.store.erasure import insert_unless_erased

_NEARBY_RESULTS = f"""
    SELECT JSONExtractString(step, 'name') AS tool, JSONExtractString(step, 'text') AS result,
        session_id AS borrowed_from
    FROM (
        SELECT session_id, steps, abs(toFloat64(started_at) - {{time:Float64}}) AS distance FROM transcript_rows FINAL
        WHERE {IN_DEPLOYMENT} AND started_at BETWEEN {{time:Float64}} - 86400 AND {{time:Float64}} + 3600
        ORDER BY distance LIMIT 500)
    ARRAY JOIN JSONExtractArrayRaw(steps) AS step
    WHERE JSONExtractString(step, 'kind') = 'tool' AND JSONExtractString(step, 'error') = '' AND result != ''
        AND NOT startsWith(lower(result), 'error') AND NOT has({{left_out:Array(String)}}, tool)
    ORDER BY tool, distance, session_id LIMIT 1 BY tool"""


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


class Case(Document):
    """This is a confirmed failure. Exported, it is a scenario that `simulate` can play."""

    stored_as = CASE

    id: str
    suite: Literal["regression", "capability"]
    date: str
    expected: str
    cause: CaseCause
    source: CaseSource
    criteria: list[Any]  # Each is written as the config has it, or is only a name.
    attributes: dict[str, str]
    messages: list[ChatMessage]

    @property
    def problem(self) -> str:
        """This is the id of the problem that it is the case for."""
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
    problem: str
    session_id: str
    body: str
    created_at: float
    expires_at: float


def write_case(store: Store, case: Case, now: float, keep: float) -> None:
    source = case.source
    row = _CaseRow(source.service, source.environment, case.problem, source.id, case.to_stored(), now, now + keep)
    insert_unless_erased(store, "case_rows", [row])


def stored_cases(store: Store, service: str = "") -> list[Case]:
    sql = "SELECT body FROM case_rows FINAL WHERE {service:String} IN ('', service) ORDER BY created_at, problem"
    return [Case.from_stored(body) for body in store.column(sql, service=service)]


def results_near(store: Store, source: CaseSource, left_out: Collection[str]) -> list[BorrowedResult]:
    """Returns a good result of each tool but those left out, from the session that was nearest in time."""
    deployment = DeploymentKey(source.service, source.environment)
    return store.rows_as(
        BorrowedResult, _NEARBY_RESULTS, **deployment._asdict(), time=source.started_at, left_out=list(left_out)
    )
