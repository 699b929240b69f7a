"""Codec for the steps of a de-identified conversation: a JSON list of objects, whose keys SQL queries also read."""

from typing import Any

import orjson

from ingest.formats.catalog import TRANSCRIPT
from ingest.model import Step

# Stored key to `Step` attribute. Renaming an attribute changes only the right side.
STEP_KEYS = {
    "kind": "kind",
    "id": "id",
    "turn": "turn",
    "text": "text",
    "name": "name",
    "agent": "agent",
    "arguments": "arguments",
    "call_id": "call_id",
    "error": "error",
    "finish_reason": "finish_reason",
    "requests": "requests",
    "traced": "traced",
    "internal": "internal",
    "inherited": "inherited",
    "new_result": "new_result",
    "cut": "cut",
    "before": "before",
    "unread": "unread",
    "end_state": "end_state",
}


def dump_steps(steps: list[Step]) -> str:
    return orjson.dumps([_dump_step(step) for step in steps]).decode()


def load_steps(text: str) -> list[Step]:
    """Return the steps of a transcript. Raises `NewerFormat` if a newer tracejury version wrote it."""
    stored = orjson.loads(text)
    TRANSCRIPT.version_of(stored)
    return [_load_step(step) for step in stored]


def _dump_step(step: Step) -> dict[str, Any]:
    return {key: getattr(step, attribute) for key, attribute in STEP_KEYS.items()}


def _load_step(stored: dict[str, Any]) -> Step:
    TRANSCRIPT.check_keys(stored, STEP_KEYS.keys())
    return Step(**{STEP_KEYS[key]: value for key, value in stored.items()})
