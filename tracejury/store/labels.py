"""Reviewers' labels, and the current verdicts and revisions of the labelled sessions."""

from dataclasses import asdict, dataclass
from typing import Literal, NamedTuple

from ingest.model import SessionKey
from tracejury.store.connection import Store
from tracejury.store.erasure import insert_unless_erased
from tracejury.store.filters import IN_DEPLOYMENT
from tracejury.store.review_queue import LOT

_LABELLED = (
    "(SELECT service, environment, started_at, session_id FROM label_rows WHERE {service:String} IN ('', service))"
)
_IS_LABELLED = f"(service, environment, started_at, session_id) IN {_LABELLED}"
_SESSIONS = f"""(SELECT *, id AS session_id FROM session_rows FINAL
    WHERE (service, environment, started_at, id) IN {_LABELLED})"""
_VERDICTS = f"""
    SELECT service, environment, session_id, revision, criterion, scorer_version, status
    FROM judgement_rows FINAL WHERE {_IS_LABELLED}
    UNION ALL
    SELECT service, environment, session_id, revision, rule.criterion, rule.scorer_version, rule.status
    FROM {_SESSIONS} ARRAY JOIN rules AS rule"""
_TRANSCRIPTS = f"""SELECT service, environment, session_id, max(revision) AS latest FROM transcript_rows
    WHERE {_IS_LABELLED} AND expires_at > {{now:UInt32}} GROUP BY ALL"""


class LabelledItem(NamedTuple):
    session: SessionKey
    criterion: str


@dataclass(slots=True)
class LabelRow:
    service: str
    environment: str
    session_id: str
    criterion: str
    reviewer: str
    label: Literal["pass", "fail", "unsure"]
    rubric_version: str  # The criterion's `label_version`.
    source: str  # Why the review queue offered it.
    version: str
    scorer_version: str
    verdict: str  # The scorer's verdict at the time.
    started_at: float
    labelled_at: float
    revision: int  # The session revision that the reviewer read, or 0 if unknown.
    read_steps: list[str]
    drawn_at: float  # When the audit drew the item, which a correction does not change. Else as `labelled_at`.

    @property
    def item(self) -> LabelledItem:
        return LabelledItem(SessionKey(self.service, self.environment, self.session_id), self.criterion)


@dataclass(slots=True)
class _KeyedLabel(LabelRow):
    question: str


def write_label(store: Store, label: LabelRow) -> None:
    """Store a label. It replaces only its reviewer's label for the same wording and revision."""
    insert_unless_erased(
        store, "label_rows", [_KeyedLabel(**asdict(label), question=f"{label.rubric_version} {label.revision}")]
    )


def delete_fail_labels(store: Store, item: LabelledItem, reviewer: str) -> None:
    """Delete a reviewer's `fail` labels of an item, under every wording."""
    theirs = f"""{IN_DEPLOYMENT} AND session_id = {{id:String}} AND criterion = {{criterion:String}}
        AND reviewer = {{reviewer:String}} AND label = 'fail'"""
    sql = f"ALTER TABLE label_rows DELETE WHERE {theirs} SETTINGS mutations_sync = 1"
    store.command(sql, **item.session._asdict(), criterion=item.criterion, reviewer=reviewer)


def stored_labels(store: Store, service: str = "") -> list[LabelRow]:
    """Return the labels of one service or of all, oldest first."""
    # A label from before format 13 has another key than its correction.
    source = """(SELECT * FROM label_rows FINAL WHERE {service:String} IN ('', service) ORDER BY labelled_at DESC
        LIMIT 1 BY service, environment, session_id, criterion, reviewer, rubric_version, revision)
        ORDER BY labelled_at, session_id, reviewer"""
    return store.select(LabelRow, source, service=service)


def verdicts_of_the_labelled(store: Store, service: str) -> dict[tuple[LabelledItem, int], dict[str, str]]:
    """Return, by item and revision, the status that each scorer version gave it."""
    found: dict[tuple[LabelledItem, int], dict[str, str]] = {}
    for row in store.rows(_VERDICTS, service=service):
        item = LabelledItem(SessionKey(row["service"], row["environment"], row["session_id"]), row["criterion"])
        found.setdefault((item, row["revision"]), {})[row["scorer_version"]] = row["status"]
    return found


def revisions_of_the_labelled(store: Store, service: str, now: float) -> dict[SessionKey, int]:
    """Return the latest revision of each labelled session that still has its text."""
    rows = store.rows(_TRANSCRIPTS, service=service, now=int(now))
    return {SessionKey(row["service"], row["environment"], row["session_id"]): row["latest"] for row in rows}


def audit_lots(store: Store, service: str) -> dict[tuple[str, str], float]:
    """Return each audited item's place in the audit's random order, by session id and criterion."""
    sql = f"""SELECT DISTINCT session_id AS id, criterion, ({LOT} + 0.5) / exp2(64) AS lot FROM label_rows
        WHERE service = {{service:String}} AND source = 'audit'"""
    return {(row["id"], row["criterion"]): row["lot"] for row in store.rows(sql, service=service)}
