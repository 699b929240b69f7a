"""Reviewers' labels that still count. A label is tied to one wording of its criterion and one revision of a session."""

import functools
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from scorers.versions import label_version
from tracejury.config import Config
from tracejury.store.connection import Store
from tracejury.store.labels import (
    LabelledItem,
    LabelRow,
    revisions_of_the_labelled,
    stored_labels,
    verdicts_of_the_labelled,
)


@dataclass(slots=True, frozen=True)
class Reviewed:
    """One criterion of one session, with its current labels."""

    labels: list[LabelRow]  # One for each reviewer, all for the same revision and the current wording.
    verdict: str  # The current scorer's verdict on that revision, or "".
    verdicts: Mapping[str, str]  # The same of every scorer version that gave one.
    text_revision: int  # Revision of the stored transcript, or 0 if that has expired.

    @property
    def first(self) -> LabelRow:
        return self.labels[0]

    @property
    def drawn(self) -> LabelRow | None:
        """The first label that was given because the audit drew the item."""
        return next((row for row in self.labels if row.source == "audit"), None)

    @property
    def is_hand_picked(self) -> bool:
        return all(row.source == "manual" for row in self.labels)

    @property
    def sure(self) -> list[LabelRow]:
        return [row for row in self.labels if row.label != "unsure"]

    @property
    def agreed(self) -> str | None:
        """The label that all sure reviewers gave, or None if they disagree."""
        given = {row.label for row in self.sure}
        return given.pop() if len(given) == 1 else None

    @property
    def is_outgrown(self) -> bool:
        """Whether the session has been revised since it was labelled."""
        return self.text_revision > self.first.revision

    @property
    def can_be_read_again(self) -> bool:
        return bool(self.text_revision and (self.first.read_steps or not self.is_outgrown))


ReviewedItems = dict[LabelledItem, Reviewed]


def person(reviewer: str) -> str:
    """Normalize a reviewer's name for comparison."""
    return " ".join(unicodedata.normalize("NFKC", reviewer).casefold().split())


def called_failures(labels: Iterable[LabelRow]) -> set[LabelledItem]:
    """Return the items that some reviewer has failed, under any wording and revision, and has not corrected."""
    last_words = {(row.item, person(row.reviewer), row.rubric_version, row.revision): row for row in labels}
    return {row.item for row in last_words.values() if row.label == "fail"}


def reviewed_items(
    store: Store, config: Config, versions_of: Callable[[str], Mapping[str, str]], service: str, now: float
) -> ReviewedItems:
    """Return the labelled items of a service, or of all for "". Labels of criteria no longer in the config are kept."""
    labels = stored_labels(store, service)
    if not labels:
        return {}
    verdicts = verdicts_of_the_labelled(store, service)
    revisions = revisions_of_the_labelled(store, service, now)
    found = {}
    for item, rows in _standing(labels, config).items():
        scorer_version = versions_of(item.session.service).get(item.criterion, "")
        given = {row.scorer_version: row.verdict for row in rows} | verdicts.get((item, rows[0].revision), {})
        found[item] = Reviewed(rows, given.get(scorer_version, ""), given, revisions.get(item.session, 0))
    return found


def _standing(labels: Iterable[LabelRow], config: Config) -> dict[LabelledItem, list[LabelRow]]:

    @functools.cache
    def questions(service: str) -> dict[str, str]:
        return {criterion.name: label_version(criterion) for criterion in config.of(service).rubric}

    by_item = defaultdict(list)
    for row in labels:
        if questions(row.service).get(row.criterion, row.rubric_version) == row.rubric_version:
            by_item[row.item].append(row)
    standing = {}
    for item, rows in by_item.items():
        latest = rows[-1].revision, rows[-1].rubric_version
        by_person = {person(row.reviewer): row for row in rows if (row.revision, row.rubric_version) == latest}
        standing[item] = list(by_person.values())
    return standing
