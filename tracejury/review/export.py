"""Gives cases, calibration labels and training examples, each with where it came from."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any, Literal, TextIO

import orjson

from ingest.chat_format import to_messages
from samplers.risk import is_high_risk
from scorers.config import Criterion
from scorers.versions import label_version
from tracejury.common.spreadsheet import write_csv
from tracejury.config import Config
from tracejury.review.cases import borrowed_fixtures
from tracejury.review.labels import agreed_label
from tracejury.store.cases import Case, stored_cases
from tracejury.store.connection import Store
from tracejury.store.labels import LabelRow, LabelsByItem, labels_by_item
from tracejury.store.sessions import SessionRow, TranscriptRow, find_sessions, find_transcripts

ExportKind = Literal["cases", "labels", "training"]
ExportFormat = Literal["jsonl", "csv"]


@dataclass(slots=True, frozen=True)
class LabelledSession:
    """This is a session that still has its text, with the label that its reviewers agree on for one criterion."""

    session: SessionRow
    transcript: TranscriptRow
    criterion: str
    label: str
    given: list[LabelRow]


def exported(store: Store, config: Config, kind: ExportKind, service: str, now: float) -> list[dict[str, Any]]:
    """Returns the rows in an order that does not change, so that two exports can be compared."""
    if kind == "cases":
        return [_case_row(store, case) for case in stored_cases(store, service)]
    labels = labels_by_item(store, service)
    labelled = labelled_sessions(store, labels, config.rubric, now)
    if kind == "labels":
        return [_label_row(item) for item in labelled]
    return _training_rows(labelled, labels)


def labelled_sessions(
    store: Store, labels: LabelsByItem, criteria: Sequence[Criterion], now: float
) -> list[LabelledSession]:
    rubric_versions = {criterion.name: label_version(criterion) for criterion in criteria}
    ids = {item.session.id for item in labels}
    sessions = {row.key: row for row in find_sessions(store, ids)}
    transcripts = find_transcripts(store, ids, now)
    found = []
    for (key, criterion), rows in labels.items():
        label = agreed_label(rows, rubric_versions.get(criterion, rows[-1].rubric_version))
        if label and key in transcripts and key in sessions:
            found.append(LabelledSession(sessions[key], transcripts[key], criterion, label, rows))
    return found


def _case_row(store: Store, case: Case) -> dict[str, Any]:
    fixtures = [asdict(fixture) for fixture in borrowed_fixtures(store, case)]
    return case.model_dump(mode="json") | {"fixtures": fixtures}


def _label_row(item: LabelledSession) -> dict[str, Any]:
    return {
        "id": item.session.id,
        "service": item.session.service,
        "criterion": item.criterion,
        "label": item.label,
        "high_risk": is_high_risk(item.session.reasons),
        "attributes": item.transcript.attributes,
        "source": _source(item),
        "messages": to_messages(item.transcript.read_steps()),
    }


def _training_rows(labelled: list[LabelledSession], labels: LabelsByItem) -> list[dict[str, Any]]:
    """Returns each session once that no reviewer and no rule has failed."""
    faulted = {item.session for item, given in labels.items() if any(row.label == "fail" for row in given)}
    rows = {}
    for item in labelled:
        key = item.session.key
        broke_a_rule = any(rule.status == "fail" for rule in item.session.rules)
        if key not in rows and key not in faulted and not broke_a_rule:
            rows[key] = {"id": key.id, "source": _source(item), "messages": to_messages(item.transcript.read_steps())}
    return list(rows.values())


def _source(item: LabelledSession) -> dict[str, Any]:
    labels = [
        {
            "criterion": row.criterion,
            "label": row.label,
            "reviewer": row.reviewer,
            "rubric_version": row.rubric_version,
            "source": row.source,
            "labelled_at": datetime.fromtimestamp(row.labelled_at, UTC),
        }
        for row in item.given
    ]
    return item.session.key._asdict() | {"version": item.given[0].version, "labels": labels}


def write_export(file: TextIO, rows: list[dict[str, Any]], output: ExportFormat) -> None:
    if output == "jsonl":
        file.writelines(orjson.dumps(row).decode() + "\n" for row in rows)
    elif rows:
        header = list(rows[0])
        write_csv(file, [header, *(row.values() for row in rows)])
