"""Detection of retrieved documents whose sessions fail significantly more often than other sessions with retrieval."""

from collections import defaultdict
from dataclasses import dataclass

from alerts.stats.rates import beyond_chance, excess_p
from tracejury.store.knowledge import ANY_DOCUMENT, LEAST_SESSIONS, DocumentCell

_LEAST_RATIO = 1.5  # Minimum risk ratio. With much traffic, trivial differences are significant too.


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
    """Return the suspect documents, ordered by the excess failures that each accounts for.

    Sessions that retrieve many documents are often hard ones, so the comparison is stratified by that number.
    """
    totals = {(cell.metric, cell.is_signal, cell.breadth): cell for cell in cells if cell.document == ANY_DOCUMENT}
    comparable = defaultdict(list)
    for cell in cells:
        total = totals[cell.metric, cell.is_signal, cell.breadth]
        if total.sessions - cell.sessions >= LEAST_SESSIONS:
            comparable[cell.document, cell.metric, cell.is_signal].append((cell, total))
    tested = [_against_the_rest(own) for own in comparable.values() if any(total.failed_weight for _, total in own)]
    proven = beyond_chance({item: item.p_value for item in tested})
    suspects = [item for item in proven if item.rate >= _LEAST_RATIO * item.others_rate]
    suspects.sort(key=lambda item: (-item.sessions * (item.rate - item.others_rate), item.id, item.metric))
    return Knowledge(suspects, len({cell.document for cell in cells} - {ANY_DOCUMENT}))


def _against_the_rest(cells_and_totals: list[tuple[DocumentCell, DocumentCell]]) -> SuspectDocument:
    cells = [cell for cell, _ in cells_and_totals]
    weight = sum(cell.weight for cell in cells)
    rate = sum(cell.failed_weight for cell in cells) / weight
    users = sum(cell.users for cell in cells)  # One user's sessions are correlated.
    size = min(users, weight**2 / sum(cell.squared_weight for cell in cells))

    others_rate = 0.0
    inverse_size = 0.0
    for cell, total in cells_and_totals:
        share = cell.weight / weight
        others_weight = total.weight - cell.weight
        others_rate += share * max(0.0, total.failed_weight - cell.failed_weight) / others_weight
        inverse_size += share**2 * (total.squared_weight - cell.squared_weight) / others_weight**2
    p_value = excess_p(rate, size, others_rate, 1 / inverse_size)
    sessions = sum(cell.sessions for cell in cells)
    return SuspectDocument(cells[0].document, cells[0].metric, cells[0].is_signal, sessions, rate, others_rate, p_value)
