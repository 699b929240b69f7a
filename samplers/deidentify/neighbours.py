"""Labels the values of JSON that are named by a neighbour, and not by their own key."""

from collections import defaultdict
from dataclasses import dataclass, field

from samplers.deidentify.labels import KEEP, type_of_label
from samplers.deidentify.piece import Piece
from samplers.deidentify.structures.tables import is_header, is_label

_NAMING = {"name", "key", "field", "fieldname", "field_name", "label", "attribute", "column", "question", "type", "id"}
_NAMING |= {"system", "title", "kind", "path", "property", "k", "n"}
_HOLDING = {"value", "values", "val", "answer", "data", "number", "new", "old", "from", "to", "v", "stringvalue"}


@dataclass(slots=True)
class Container:
    """This is an object or a list. Each of its items is the pieces of one value, which a null has none of."""

    parent_key: str
    key: str
    is_list: bool = False
    keys: list[str] = field(default_factory=list)
    items: list[list[Piece]] = field(default_factory=list)

    def name_next(self, key: str) -> None:
        self.key = key
        self.keys.append(key)


def label_by_neighbours(containers: list[Container]) -> None:
    """Handles objects such as `{"field": "ssn", "value": ...}`, and rows under a list of columns."""
    lists_by_length = defaultdict(list)
    for container in containers:
        if container.is_list:
            lists_by_length[len(container.items)].append(container)
        elif len(container.keys) <= 6 and not _NAMING.isdisjoint(map(str.lower, container.keys)):
            _label_value(container)
    for length, lists in lists_by_length.items():
        if length > 1:
            _label_rows(lists)


def _label_value(record: Container) -> None:
    inside = [piece for item in record.items for piece in item]
    pieces = [piece for piece in inside if piece.key in record.keys or piece.parent_key in record.keys]
    held = [piece for piece in pieces if _HOLDING & {piece.key.lower(), piece.parent_key.lower()}]
    if not held:
        return
    names = [piece.text for piece in pieces if piece.key.lower() in _NAMING and piece.key in record.keys]
    labels = sorted(filter(type_of_label, names), key=lambda name: type_of_label(name) == KEEP)
    if label := next(iter(labels), None):
        for piece in held:
            piece.key = label


def _label_rows(lists: list[Container]) -> None:
    rows = [[item[0] if item else Piece("", range(1)) for item in container.items] for container in lists]
    header = next((row for row in rows if is_header(row)), None)
    labels = [cell.text for cell in header or ()]
    for container, row in zip(lists, rows, strict=True):
        if header and row is not header:
            own = labels
        elif len(row) == 2 and not header and is_label(row[0].text):
            own = ["", row[0].text]
        else:
            continue
        for label, item in zip(own, container.items, strict=True):
            # The items of a list of objects have keys of their own.
            for piece in item:
                if label and (piece.key == container.key or piece.key.lower() in _HOLDING):
                    piece.key = label
                    piece.siblings = own
