"""Agent and tool names that were masked: restoring those that the config spells, and grouping the rest."""

import re
from collections.abc import Collection
from dataclasses import replace

from ingest.model import Session
from samplers.deidentify.placeholders import PLACEHOLDER, Placeholders
from samplers.keys import Hasher


def with_own_names(session: Session, own_names: Collection[str], hasher: Hasher) -> Session:
    """Return a stored session with `own_names` unmasked, for names added to the config after it was stored."""
    placeholders = Placeholders(hasher, session.key.id)

    def restored(masked: str) -> str:
        if not PLACEHOLDER.search(masked):
            return masked
        return next((name for name in sorted(own_names) if _is_masked_as(name, masked, placeholders)), masked)

    steps = [replace(step, name=restored(step.name), agent=restored(step.agent)) for step in session.steps]
    return replace(session, steps=steps, attributes={key: restored(text) for key, text in session.attributes.items()})


def _is_masked_as(name: str, masked: str, placeholders: Placeholders) -> bool:
    match = re.fullmatch("(.+?)".join(map(re.escape, PLACEHOLDER.split(masked))), name)
    if not match:
        return False
    pairs = zip(PLACEHOLDER.findall(masked), match.groups(), strict=True)
    return all(placeholders.get(shown[1:].rpartition("_")[0], value) == shown for shown, value in pairs)


def without_hashes(name: str) -> str:
    """Return a masked name with `<NAME_3fa1>` cut to `<NAME>`, so that it can be grouped across sessions."""
    return PLACEHOLDER.sub(lambda placeholder: placeholder[0].rpartition("_")[0] + ">", name)
