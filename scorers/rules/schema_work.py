"""An upper bound on the work of validating a value against a JSON Schema.

A recursive schema with alternatives, such as a tree of `and`, `or` and `not`, tries each of them at every level. Its
work grows exponentially with the value's depth, and the validator cannot be interrupted.
"""

import math
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

_ON_THE_SAME_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_ON_EACH_PROPERTY = ("additionalProperties", "unevaluatedProperties")
_ON_EACH_ITEM = ("items", "prefixItems", "additionalItems", "contains", "unevaluatedItems")
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_MOST_PAIRS = 200_000


def most_steps(schema: dict[str, Any], value: Any) -> float:
    """Return an upper bound on the validation steps, or infinity if the bound itself is too costly to compute."""
    known: dict[tuple[int, int], float] = {}

    def steps(part: Any, item: Any) -> float:
        if not isinstance(part, dict):
            return 1
        pair = id(part), id(item)
        if pair not in known:
            if len(known) > _MOST_PAIRS:
                raise LookupError
            known[pair] = math.inf  # A reference cycle back to this pair never terminates.
            total = 1 + sum(steps(*inner) for inner in _applied(schema, part, item))
            runs_twice = "unevaluatedProperties" in part or "unevaluatedItems" in part
            known[pair] = 2 * total if runs_twice else total
        return known[pair]

    try:
        return steps(schema, value)
    except (LookupError, RecursionError, TypeError, ValueError, AttributeError):
        return math.inf


def _applied(root: dict[str, Any], part: dict[str, Any], value: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each (subschema, value) pair that validating `value` against `part` may visit next."""
    for keyword in REFERENCES:
        if keyword in part:
            yield _referred_to(root, part[keyword]), value
    for inner in _under(part, _ON_THE_SAME_VALUE):
        yield inner, value
    if isinstance(value, list):
        yield from ((inner, item) for inner in _under(part, _ON_EACH_ITEM) for item in value)
    elif isinstance(value, dict):
        yield from (
            (inner, value) for inner in (part.get("dependentSchemas") or part.get("dependencies") or {}).values()
        )
        properties = part.get("properties", {})
        for name, item in value.items():
            own = [properties[name]] if name in properties else _under(part, _ON_EACH_PROPERTY)
            yield from ((inner, item) for inner in (*own, *part.get("patternProperties", {}).values()))


def _under(part: dict[str, Any], keywords: tuple[str, ...]) -> list[Any]:
    found = [part[keyword] for keyword in keywords if keyword in part]
    return [inner for given in found for inner in (given if isinstance(given, list) else [given])]


def _referred_to(root: dict[str, Any], reference: str) -> Any:
    if reference != "#" and not reference.startswith("#/"):
        return next(_named(root, reference), None) or root[reference]
    part: Any = root
    for key in unquote(reference).split("/")[1:]:
        part = part[int(key)] if isinstance(part, list) else part[key.replace("~1", "/").replace("~0", "~")]
    return part


def _named(part: Any, reference: str) -> Iterator[dict[str, Any]]:
    if isinstance(part, dict):
        if reference in (part.get("$id"), f"#{part.get('$anchor')}", f"#{part.get('$dynamicAnchor')}"):
            yield part
        for inner in part.values():
            yield from _named(inner, reference)
