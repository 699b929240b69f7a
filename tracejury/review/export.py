"""Export of regression cases, calibration labels and training examples, each with its provenance."""

from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from typing import Any, Literal, TextIO

import orjson

from ingest.chat_format import to_messages
from ingest.formats.transcript import dump_steps
from ingest.model import SessionKey
from samplers.risk import is_high_risk
from tracejury.common.spreadsheet import write_for_excel
from tracejury.config import Config
from tracejury.review.cases import borrowed_fixtures
from tracejury.review.labels import ReviewedItems, called_failures, reviewed_items
from tracejury.store.cases import Case, stored_cases
from tracejury.store.connection import Store
from tracejury.store.labels import LabelRow, stored_labels
from tracejury.store.sessions import SessionRow, TranscriptRow, find_sessions, find_transcripts

ExportKind = Literal["cases", "labels", "training"]
ExportFormat = Literal["jsonl", "csv"]
COLUMNS: dict[ExportKind, list[str]] = {
    "cases": [*Case.model_fields, "fixtures"],
    "labels": ["id", "service", "criterion", "label", "high_risk", "attributes", "source", "messages"],
    "training": ["id", "source", "messages"],
}


@dataclass(slots=True, frozen=True)
class LabelledSession:
    """A session as its reviewers saw it, with the label that they agree on for one criterion."""

    session: SessionRow
    transcript: TranscriptRow
    criterion: str
    label: str
    given: list[LabelRow]


def exported(store: Store, config: Config, kind: ExportKind, service: str, now: float) -> list[dict[str, Any]]:
    """Return an export's rows, in a stable order so that two exports can be diffed."""
    if kind == "cases":
        return [_case_row(store, case) for case in stored_cases(store, service)]
    reviewed = reviewed_items(store, config, lambda _: {}, service, now)
    labelled = labelled_sessions(store, reviewed, now)
    if kind == "labels":
        return [_label_row(item) for item in labelled]
    # A `fail` label counts here even after a change of the rubric has retired it.
    faulted = {item.session for item in called_failures(stored_labels(store, service))}
    return _training_rows(labelled, faulted | {case.source.key for case in stored_cases(store, service)})


def labelled_sessions(store: Store, reviewed: ReviewedItems, now: float) -> list[LabelledSession]:
    ids = {item.session.id for item in reviewed}
    sessions = {row.key: row for row in find_sessions(store, ids)}
    transcripts = find_transcripts(store, ids, now)
    labelled = []
    for (key, criterion), found in reviewed.items():
        if found.agreed and found.can_be_read_again and key in transcripts and key in sessions:
            transcript = _as_it_was_read(transcripts[key], found.first)
            labelled.append(LabelledSession(sessions[key], transcript, criterion, found.agreed, found.labels))
    return labelled


def _as_it_was_read(transcript: TranscriptRow, label: LabelRow) -> TranscriptRow:
    if transcript.revision == label.revision:
        return transcript
    was_read = set(label.read_steps)
    return replace(transcript, steps=dump_steps([step for step in transcript.read_steps() if step.id in was_read]))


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


def _training_rows(labelled: list[LabelledSession], faulted: set[SessionKey]) -> list[dict[str, Any]]:
    """Return one row for each session that no reviewer and no rule has failed."""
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


def write_export(file: TextIO, columns: list[str], rows: list[dict[str, Any]], output: ExportFormat) -> None:
    if output == "jsonl":
        file.writelines(orjson.dumps(row).decode() + "\n" for row in rows)
    else:
        write_for_excel(file, columns, ([row[name] for name in columns] for row in rows))
