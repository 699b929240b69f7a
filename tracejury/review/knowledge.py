"""Detection of retrieved documents whose sessions fail significantly more often than other sessions with retrieval."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass

from alerts.stats.rates import beyond_chance, excess_p
from tracejury.store.knowledge import ANY_DOCUMENT, LEAST_SESSIONS, DocumentCell

_MOST_FOR_A_METRIC = 20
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
    without_data: list[str]  # Criteria whose current scorer has too few verdicts for any comparison.


def suspect_documents(
    read_cells: Callable[[list[tuple[str, str]]], list[DocumentCell]], criteria: Collection[str]
) -> Knowledge:
    """Return the suspect documents, ordered by the excess failures that each accounts for.

    A sound document looks bad if it is retrieved beside a wrong one. So for each metric the strongest suspect is named,
    and the others are tested again without its sessions, which `read_cells` leaves out.
    """
    cells = read_cells([])
    tested = _tests(cells)
    items: list[SuspectDocument] = []
    suspects = _suspects(tested)
    for _ in range(_MOST_FOR_A_METRIC):
        strongest = {
            item.metric: item for item in sorted(suspects, key=lambda item: (item.p_value, -item.rate), reverse=True)
        }
        items += strongest.values()
        others = {(item.metric, item.id) for item in suspects if item not in items}
        if not others:
            break
        again = _suspects(_tests(read_cells([(item.metric, item.id) for item in items])))
        suspects = [item for item in again if (item.metric, item.id) in others]
    items.sort(key=lambda item: (-item.sessions * (item.rate - item.others_rate), item.id, item.metric))
    enough = {cell.metric for cell in cells if cell.document == ANY_DOCUMENT and cell.sessions >= 2 * LEAST_SESSIONS}
    without_data = [name for name in criteria if name not in enough] if cells else []
    return Knowledge(items, len({cell.document for cell in cells} - {ANY_DOCUMENT}), without_data)


def _suspects(tested: list[SuspectDocument]) -> list[SuspectDocument]:
    proven = beyond_chance({item: item.p_value for item in tested})
    return [item for item in proven if item.rate >= _LEAST_RATIO * item.others_rate]


def _tests(cells: list[DocumentCell]) -> list[SuspectDocument]:
    """Test each document against the rest, for each metric.

    Sessions that retrieve many documents are often hard ones, so the comparison is stratified by that number.
    """
    totals = {(cell.metric, cell.is_signal, cell.breadth): cell for cell in cells if cell.document == ANY_DOCUMENT}
    comparable = defaultdict(list)
    for cell in cells:
        total = totals[cell.metric, cell.is_signal, cell.breadth]
        if total.sessions - cell.sessions >= LEAST_SESSIONS:
            comparable[cell.document, cell.metric, cell.is_signal].append((cell, total))
    return [_against_the_rest(own) for own in comparable.values() if any(total.failed_weight for _, total in own)]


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
