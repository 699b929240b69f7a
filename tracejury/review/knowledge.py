"""Finds the documents whose sessions go badly more often than those that retrieved others."""

from dataclasses import dataclass

from alerts.stats.many import beyond_chance, excess_p
from tracejury.store.knowledge import LEAST_SESSIONS, DocumentCell

_LEAST_RATIO = 1.5  # With much traffic, differences are proven that nobody would act on.


@dataclass(slots=True, frozen=True)
class SuspectDocument:
    id: str
    metric: str
    is_signal: bool
    sessions: int
    rate: float
    others_rate: float
    p_value: float


@dataclass(slots=True, frozen=True)
class Knowledge:
    items: list[SuspectDocument]
    documents_compared: int


def suspect_documents(cells: list[DocumentCell]) -> Knowledge:
    """Lists first what accounts for most failures."""
    totals = {(cell.metric, cell.is_signal): cell for cell in cells if not cell.document}
    tested = []
    for cell in cells:
        total = totals[cell.metric, cell.is_signal]
        if total.failed_weight and total.sessions - cell.sessions >= LEAST_SESSIONS:
            tested.append(_against_the_rest(cell, total))
    proven = beyond_chance({item: item.p_value for item in tested})
    suspects = [item for item in proven if item.rate >= _LEAST_RATIO * item.others_rate]
    suspects.sort(key=lambda item: (-item.sessions * (item.rate - item.others_rate), item.id, item.metric))
    return Knowledge(suspects, len({cell.document for cell in cells if cell.document}))


def _against_the_rest(cell: DocumentCell, total: DocumentCell) -> SuspectDocument:
    rate = cell.failed_weight / cell.weight
    size = min(cell.users, cell.weight**2 / cell.squared_weight)  # One user's sessions are alike.
    others_weight = total.weight - cell.weight
    others_rate = max(0.0, total.failed_weight - cell.failed_weight) / others_weight
    others_size = others_weight**2 / (total.squared_weight - cell.squared_weight)
    p_value = excess_p(rate, size, others_rate, others_size)
    return SuspectDocument(cell.document, cell.metric, cell.is_signal, cell.sessions, rate, others_rate, p_value)
