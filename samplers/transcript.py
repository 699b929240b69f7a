"""De-identifies all the text of one session together, so that a value found in one place is masked in every place."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import orjson

from ingest.common.failures import describe_failure
from ingest.model import Session, Step
from samplers.deidentify import Masker

logger = logging.getLogger(__name__)

WITHHELD = "(withheld)"
_LABEL_FIELDS = ("name", "agent", "finish_reason", "call_id")
_TEXT_FIELDS = ("text", "arguments", "error", *_LABEL_FIELDS)
_LABELS_REMEMBERED = 10_000


@dataclass(slots=True)
class Transcript:
    steps: list[Step]
    seen: dict[str, str]
    attributes: dict[str, str]


def deidentify(masker: Masker, session_id: str, session: Session, seen: dict[str, str]) -> Transcript:
    """Returns a session's steps and attributes masked, or with all their text withheld if masking fails.

    `seen` has, by criterion, what a rule saw in the raw text, and is masked with the rest.
    """
    # As JSON, an attribute's name labels its value. The user's id is given so that mentions of it are masked.
    labelled = {name: _json_field(name, value) for name, value in session.attributes.items()}
    texts = [getattr(step, name) for name in _TEXT_FIELDS for step in session.steps]
    users = [_json_field("username", user) for user in sorted(session.user_ids) if _is_distinctive(user)]
    given = list(filter(None, [*texts, *seen.values(), *labelled.values(), *users]))
    try:
        masked = _mask_together(masker, session_id, given, session.user_ids)
    except Exception as error:  # What cannot be masked is not kept.
        logger.error("Masking failed, so the text of session %s is withheld: %s", session_id, describe_failure(error))
        return Transcript(steps=[_withheld(step) for step in session.steps], seen={}, attributes={})
    return Transcript(
        steps=[_masked_step(step, masked) for step in session.steps],
        seen={criterion: masked[text] for criterion, text in seen.items()},
        attributes={name: _json_field_value(masked[text]) for name, text in labelled.items()},
    )


def _mask_together(masker: Masker, session_id: str, texts: list[str], user_ids: set[str]) -> dict[str, str]:
    """Returns the masked form of each text."""
    masked: dict[str, str] = {}
    for text, result in zip(texts, masker.mask(session_id, texts), strict=True):
        if masked.get(text, text) == text:  # The same words may be personal after one question and not another.
            masked[text] = result
    for user_id in user_ids:
        if _is_distinctive(user_id):
            continue
        (masked_field,) = masker.mask(session_id, [_json_field("username", user_id)])
        stand_in = orjson.loads(masked_field)["username"]
        masked = {text: _in_user_fields(result, user_id, stand_in) for text, result in masked.items()}
    return masked


def _masked_step(step: Step, masked: dict[str, str]) -> Step:
    changes: dict[str, Any] = {}
    for name in _TEXT_FIELDS:
        if text := getattr(step, name):
            changes[name] = masked[text]
    return replace(step, **changes)


def _is_distinctive(user_id: str) -> bool:
    """Says whether a user's id can be sought in any text. A shorter one is masked only where a key says what it is."""
    return len(user_id) > 5 or (len(user_id) == 5 and not user_id.isalpha())


def _in_user_fields(text: str, user_id: str, stand_in: str) -> str:
    field = rf"""((?i:user|customer|member|client|account|"u)_?(?i:id)": ?)"?{re.escape(user_id)}"?(?=\s*[,}}])"""
    return re.sub(field, lambda match: match[1] + orjson.dumps(stand_in).decode(), text)


def _json_field(name: str, value: str) -> str:
    return orjson.dumps({name: value}).decode()


def _json_field_value(field: str) -> Any:
    """Returns the value of a one-field object without using its key, which may have been masked too."""
    return next(iter(orjson.loads(field).values()))


def _withheld(step: Step) -> Step:
    no_labels: dict[str, Any] = dict.fromkeys(_LABEL_FIELDS, "")
    return replace(step, text=None, arguments=None, error="error" if step.error else "", **no_labels)


def mask_or_withhold(masker: Masker, session_id: str, text: str) -> str:
    try:
        return text and masker.mask(session_id, [text])[0]
    except Exception as error:
        logger.error("Masking failed, so a text of session %s is withheld: %s", session_id, describe_failure(error))
        return WITHHELD


class NameCleaner:
    """Masks the names of tools, agents and models, which are kept for every session and can hold anything."""

    def __init__(self) -> None:
        self._clean: set[str] = {""}

    def cleaner(self, masker: Masker) -> Callable[[str], str]:
        def clean(label: str) -> str:
            if label in self._clean:
                return label
            # With no session id the placeholder is the same in every session, so the name can be counted.
            masked = mask_or_withhold(masker, "", label)
            if masked == label and len(self._clean) < _LABELS_REMEMBERED:
                self._clean.add(label)
            return masked

        return clean
