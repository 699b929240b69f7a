"""Stores what reviewers said of sessions."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from ingest.model import SessionKey
from tracejury.store.connection import Store
from tracejury.store.erasure import insert_unless_erased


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
    rubric_version: str  # This is the criterion's `label_version`.
    source: str  # This is why it was put before the reviewer.
    version: str
    scorer_version: str
    verdict: str  # This is what the scorer said at the time.
    started_at: float
    labelled_at: float

    @property
    def item(self) -> LabelledItem:
        return LabelledItem(SessionKey(self.service, self.environment, self.session_id), self.criterion)


LabelsByItem = dict[LabelledItem, list[LabelRow]]


def write_label(store: Store, label: LabelRow) -> None:
    """A reviewer's later label replaces their earlier one."""
    insert_unless_erased(store, "label_rows", [label])


def labels_by_item(store: Store, service: str = "") -> LabelsByItem:
    """Returns the labels of one service or of all. Each item's are in the order in which they were given."""
    source = "label_rows FINAL WHERE {service:String} IN ('', service) ORDER BY labelled_at, session_id, reviewer"
    found: LabelsByItem = {}
    for row in store.select(LabelRow, source, service=service):
        found.setdefault(row.item, []).append(row)
    return found
