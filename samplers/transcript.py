"""De-identifies all the text of one session together, so that a value found in one place is masked in every place."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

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
    """`seen` has, by criterion, what a rule saw in the raw text. If masking fails, all the text is withheld."""
    # As JSON, an attribute's name labels its value. The user's id is given so that mentions of it are masked.
    labelled = {name: _json_field(name, value) for name, value in session.attributes.items()}
    texts = [getattr(step, name) for name in _TEXT_FIELDS for step in session.steps]
    users = [_json_field("username", user) for user in sorted(session.user_ids) if _is_distinctive(user)]
    given = list(filter(None, [*texts, *seen.values(), *labelled.values(), *users]))
    try:
        masked: dict[str, str] = {}
        for text, result in zip(given, masker.mask(session_id, given), strict=True):
            if masked.get(text, text) == text:  # the same words may be personal after one question and not another
                masked[text] = result
        for user in (user for user in session.user_ids if not _is_distinctive(user)):
            stand_in = orjson.loads(masker.mask(session_id, [_json_field("username", user)])[0])["username"]
            masked = {text: _in_user_fields(result, user, stand_in) for text, result in masked.items()}
    except Exception as error:  # what cannot be masked is not kept
        logger.error("Masking failed, so the text of session %s is withheld: %s", session_id, describe_failure(error))
        return Transcript([_withheld(step) for step in session.steps], {}, {})
    return Transcript(
        [
            replace(step, **{name: masked[text] for name in _TEXT_FIELDS if (text := getattr(step, name))})  # type: ignore[arg-type]
            for step in session.steps
        ],
        {criterion: masked[text] for criterion, text in seen.items()},
        {name: next(iter(orjson.loads(masked[text]).values())) for name, text in labelled.items()},
    )


def _is_distinctive(user_id: str) -> bool:
    """Whether it can be sought in any text. A shorter one is masked only where a key says what it is."""
    return len(user_id) > 5 or (len(user_id) == 5 and not user_id.isalpha())


def _in_user_fields(text: str, user_id: str, stand_in: str) -> str:
    field = rf"""((?i:user|customer|member|client|account|"u)_?(?i:id)": ?)"?{re.escape(user_id)}"?(?=\s*[,}}])"""
    return re.sub(field, lambda match: match[1] + orjson.dumps(stand_in).decode(), text)


def _json_field(name: str, value: str) -> str:
    return orjson.dumps({name: value}).decode()


def _withheld(step: Step) -> Step:
    return replace(step, text=None, arguments=None, error=step.error and "error", **dict.fromkeys(_LABEL_FIELDS, ""))  # type: ignore[arg-type]


def mask_or_withhold(masker: Masker, session_id: str, text: str) -> str:
    try:
        return text and masker.mask(session_id, [text])[0]
    except Exception as error:
        logger.error("Masking failed, so a text of session %s is withheld: %s", session_id, describe_failure(error))
        return WITHHELD


class NameCleaner:
    """Names of tools, agents and models, which are kept for every session. A span's name can hold anything."""

    def __init__(self) -> None:
        self._clean: set[str] = {""}

    def cleaner(self, masker: Masker) -> Callable[[str], str]:
        def clean(label: str) -> str:
            if label in self._clean:
                return label
            masked = mask_or_withhold(masker, "", label)  # the same in every session, so that it can be counted
            if masked == label and len(self._clean) < _LABELS_REMEMBERED:
                self._clean.add(label)
            return masked

        return clean
