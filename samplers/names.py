"""Finds out whether a masked name of an agent or a tool is one that the config spells."""

import re
from collections.abc import Collection
from dataclasses import replace

from ingest.model import Session
from samplers.deidentify.placeholders import PLACEHOLDER, Placeholders
from samplers.keys import Hasher


def with_own_names(session: Session, own_names: Collection[str], hasher: Hasher) -> Session:
    """Returns a stored session with those names back in it, which were masked if the config lacked them then."""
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
    """Returns a masked name in a form that is the same in every session, so that its failures are counted together."""
    return PLACEHOLDER.sub(lambda placeholder: placeholder[0].rpartition("_")[0] + ">", name)
