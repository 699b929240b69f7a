"""De-identification of a whole session, so that a value detected in one step is masked in all of them."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import orjson

from ingest.common.failures import describe_failure
from ingest.model import Session, Step
from samplers.deidentify.budget import (
    MaskingBudget,
    TooSlow,
    beginning,
    labelled_lines,
    longest_affordable,
    without_words_from,
)
from samplers.deidentify.spans import WITHHELD, Replacement, apply, identifiers_among
from samplers.deidentify.words import plain_words

if TYPE_CHECKING:
    from samplers.deidentify.masker import Masker
    from samplers.deidentify.propagation import Propagator

logger = logging.getLogger(__name__)

MASKING_FAILED = "(withheld)"
SESSION_BUDGET = MaskingBudget(rules=1_000_000, model=100_000)
_REST_WITHHELD = f" <{WITHHELD}: the rest was over the budget for masking>"
_LABEL_FIELDS = ("name", "agent", "finish_reason", "call_id")
_TEXT_FIELDS = ("text", "arguments", "error", *_LABEL_FIELDS)
_LABELS_REMEMBERED = 10_000
# A JSON key such as `user_id`, and a value short enough to fail `_is_distinctive`.
_USER_FIELD = re.compile(
    r"""((?i:user|customer|member|client|account|"u)_?(?i:id)": ?)("[^"]{1,5}"|[^\s",}]{1,5})(?=\s*[,}])"""
)


@dataclass(slots=True)
class Transcript:
    steps: list[Step]
    seen: dict[str, str]
    attributes: dict[str, str]
    fingerprints: list[str]
    values: Propagator | None = None  # The raw values that were found, for masking earlier turns. Never stored.

    @property
    def is_partly_withheld(self) -> bool:
        return any(f"<{WITHHELD}" in text for step in self.steps for text in (step.text, step.arguments) if text)


@dataclass(slots=True, frozen=True)
class Background:
    """What masking knows about a session besides its new text."""

    own_names: Collection[str] = ()  # Agent, tool and kind names in the config, which are never masked.
    fingerprints: Collection[str] = ()  # Fingerprints of the values in the session's stored turns.
    history: Sequence[str] = ()  # Resent text of stored turns: searched for values, but not stored.


def deidentify(
    masker: Masker,
    session_id: str,
    session: Session,
    seen: dict[str, str],
    background: Background,
    budget: MaskingBudget = SESSION_BUDGET,
    deadline: float = math.inf,
) -> Transcript:
    """Return a session's steps and attributes masked, or with all text withheld if masking fails.

    `seen` maps each criterion to the raw text that its rule matched, and is masked with the rest. Raises only TooSlow,
    when `time.monotonic()` passes `deadline`.
    """
    # As JSON, an attribute's name labels its value. User ids are given so that mentions of them are masked.
    labelled = {name: _json_field(name, value) for name, value in session.attributes.items()}
    user_ids = user_ids_to_mask(session)
    users = [_json_field("username", user) for user in sorted(user_ids) if _is_distinctive(user)]
    given = list(filter(None, [*background.history, *texts_of(session), *seen.values()]))
    longest = longest_affordable([len(text) for text in set(given)], budget.rules)
    head_of = {text: beginning(text, longest) for text in given}
    unread = [text[len(head) :] for text, head in head_of.items() if len(head) < len(text)]
    clues = [*labelled.values(), *users, *labelled_lines(unread, budget.rules // 10)]
    heads = [*map(head_of.__getitem__, given), *clues]
    identifiers = identifiers_among(_labels_of(session)) - {step.text for step in session.steps}
    from_users = {head_of[step.text] for step in session.steps if step.kind == "user" and step.text}
    try:
        findings = masker.read(
            session_id, heads, background.fingerprints, budget.model, deadline, identifiers, from_users
        )
        masked = _masked_forms([*given, *clues], heads, findings.by_text)
        masked = _without_short_ids(masker, session_id, masked, user_ids)
        masked |= _without_unread_words(masked, head_of, unread, session) if unread else {}
    except TooSlow:
        raise
    except Exception as error:  # Fail closed.
        logger.error("Masking failed, so the text of session %s is withheld: %s", session_id, describe_failure(error))
        return Transcript([_withheld(step) for step in session.steps], {}, {}, list(background.fingerprints))
    spelt = {name.lower() for name in background.own_names}
    attributes = {name: _json_field_value(masked[text]) for name, text in labelled.items()}
    return Transcript(
        steps=[_masked_step(step, masked, background.own_names) for step in session.steps],
        seen={criterion: masked[text] for criterion, text in seen.items()},
        attributes=attributes | {name: value for name, value in session.attributes.items() if value.lower() in spelt},
        fingerprints=findings.fingerprints,
        values=findings.values,
    )


def user_ids_to_mask(session: Session) -> set[str]:
    """Return the session's user ids, and those on its traces' other spans unless they are words, such as `system`."""
    related = {user for trace in session.traces for user in trace.trace_user_ids}
    return session.user_ids | {user for user in related if user.lower() not in plain_words()}


def texts_of(session: Session) -> list[str]:
    return [getattr(step, name) or "" for name in _TEXT_FIELDS for step in session.steps]


def _labels_of(session: Session) -> set[str]:
    return {getattr(step, name) for name in _LABEL_FIELDS for step in session.steps}


def masked_again(masker: Masker, session_id: str, steps: list[Step], values: Propagator) -> list[Step]:
    """Return stored steps with these values masked too, after a late turn has revealed them."""
    texts = list({text for step in steps for text in (step.text, step.arguments, step.error) if text})
    masked = dict(zip(texts, masker.mask_values(session_id, texts, values), strict=True))
    return [_masked_step(step, masked, own_names=()) for step in steps]


def _masked_forms(texts: list[str], heads: list[str], by_text: list[list[Replacement]]) -> dict[str, str]:
    """Map each text to its masked form: its masked head, and a notice if the rest was over the budget."""
    masked: dict[str, str] = {}
    is_changed = set()
    for text, head, replacements in zip(texts, heads, by_text, strict=True):
        if text not in is_changed:  # The same words may be personal after one question and not another.
            masked[text] = apply(head, replacements) + (_REST_WITHHELD if len(head) < len(text) else "")
        if replacements:
            is_changed.add(text)
    return masked


def _without_unread_words(
    masked: dict[str, str], head_of: dict[str, str], unread: list[str], session: Session
) -> dict[str, str]:
    labels = _labels_of(session)
    whole = {text: masked[text] for text, head in head_of.items() if head == text and text not in labels}
    return without_words_from(unread, [head for text, head in head_of.items() if head != text], whole)


def _without_short_ids(masker: Masker, session_id: str, masked: dict[str, str], user_ids: set[str]) -> dict[str, str]:
    short = sorted(user_id for user_id in user_ids if not _is_distinctive(user_id))
    if not short:
        return masked
    fields = masker.mask(session_id, [_json_field("username", user_id) for user_id in short])
    stand_ins = {
        user_id: orjson.dumps(_json_field_value(field)).decode() for user_id, field in zip(short, fields, strict=True)
    }

    def masked_field(match: re.Match[str]) -> str:
        return match[1] + stand_ins.get(match[2].strip('"'), match[2])

    return {text: _USER_FIELD.sub(masked_field, result) for text, result in masked.items()}


def _masked_step(step: Step, masked: dict[str, str], own_names: Collection[str]) -> Step:
    changes: dict[str, Any] = {}
    for name in _TEXT_FIELDS:
        text = getattr(step, name)
        if text in masked and not (name in _LABEL_FIELDS and text in own_names):
            changes[name] = masked[text]
    is_partly_withheld = any(f"<{WITHHELD}" in text for text in changes.values())
    return replace(step, **changes, cut=step.cut or is_partly_withheld)


def _is_distinctive(user_id: str) -> bool:
    """Return whether a user id is safe to search for in any text. Others are masked only under a JSON key."""
    return len(user_id) > 5 or (len(user_id) == 5 and not user_id.isalpha())


def _json_field(name: str, value: str) -> str:
    return orjson.dumps({name: value}).decode()


def _json_field_value(field: str) -> Any:
    """Return the value of a one-field object without using its key, which may have been masked too."""
    return next(iter(orjson.loads(field).values()))


def _withheld(step: Step) -> Step:
    no_labels: dict[str, Any] = dict.fromkeys(_LABEL_FIELDS, "")
    return replace(step, text=None, arguments=None, error="error" if step.error else "", **no_labels)


def mask_or_withhold(masker: Masker, session_id: str, text: str, fingerprints: Collection[str] = ()) -> str:
    """Mask a short text about a session, given its transcript's fingerprints. Return a notice if masking fails."""
    try:
        return text and masker.mask(session_id, [text], fingerprints)[0]
    except Exception as error:
        logger.error("Masking failed, so a text of session %s is withheld: %s", session_id, describe_failure(error))
        return MASKING_FAILED


class NameCleaner:
    """A cache for masking the names of tools, agents and models, which are stored for every session."""

    def __init__(self, own_names: Collection[str]) -> None:
        self._clean: set[str] = {"", *own_names}

    def cleaner(self, masker: Masker) -> Callable[[str], str]:
        def clean(label: str) -> str:
            if label in self._clean:
                return label
            try:
                masked = masker.mask_identifier(label)
            except Exception as error:  # Fail closed.
                logger.error("Masking failed, so the name of a step is withheld: %s", describe_failure(error))
                return MASKING_FAILED
            if masked == label and len(self._clean) < _LABELS_REMEMBERED:
                self._clean.add(label)
            return masked

        return clean
