"""Says what a finish reason means, whichever provider gave it."""

import functools
from typing import Any

from ingest.common.values import parse
from ingest.providers import ENDINGS
from ingest.providers.base import Ending


def first_reason(reasons: Any) -> str:
    """Returns the first choice's finish reason, from one, a list of them, or that list as JSON text."""
    if isinstance(reasons, str) and reasons.startswith("["):
        reasons, _ = parse(reasons.replace("'", '"'))
    if isinstance(reasons, list):
        reasons = next(iter(reasons), None)
    return str(reasons or "")


@functools.lru_cache(256)
def ending_of(reason: str) -> Ending | None:
    """Returns None for a reason that is missing or not understood."""
    name = reason.rpartition(".")[2].lower().replace("-", "_")  # Python prints an enum as `FinishReason.STOP`.
    # LangChain adds up the chunks of a stream, so a reason that came in two of them is doubled.
    half = name[: len(name) // 2]
    return ENDINGS.get(half if name == half * 2 else name)
