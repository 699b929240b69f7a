"""Chooses which of the open sessions and traces are an erased subject's, without taking anybody else's."""

from ingest.model import SessionKey
from ingest.sessions.lone_calls import is_about_any
from ingest.sessions.open_parts import OpenPart
from samplers.keys import Hasher
from tracejury.store.erasure import ErasedSessions


def parts_of(subject_id: str, stored: ErasedSessions, parts: list[OpenPart], hasher: Hasher) -> list[OpenPart]:
    """Returns every part of the subject's sessions, of which one part may name the user, or the store.

    A part whose id may be other people's too comes back under the id of its trace.
    """
    users = [{hasher.user_id(user) for user in part.user_ids if user} for part in parts]
    naming_the_user = [part for part, own in zip(parts, users, strict=True) if subject_id in own]
    shared = {part.key for part, own in zip(parts, users, strict=True) if own and subject_id not in own}
    conversations = {part.key for part in parts if part.is_a_conversation}

    def is_known_as_theirs(key: SessionKey) -> bool:
        stored_key = key._replace(id=hasher.session_id(key.id))
        return stored_key in stored or stored_key.id == subject_id

    def is_in_doubt(part: OpenPart) -> bool:
        """Says whether it may only share a guardrail's id with them. If it is theirs, it is erased when it closes."""
        return not part.is_a_conversation and part.key in shared and hasher.session_id(part.key.id) != subject_id

    theirs = {part.key for part in parts if is_known_as_theirs(part.key)}
    for part in naming_the_user:
        if not is_in_doubt(part) and (part.key in conversations or not part.awaits_its_id):
            theirs.add(part.key)

    of_sessions = [part for part in parts if part.key in theirs and not is_in_doubt(part)]
    single = [part for part in naming_the_user if part.key not in theirs or is_in_doubt(part)]
    single += _side_calls_about([*of_sessions, *single], [part for part in parts if part.key not in theirs])
    return of_sessions + [part._replace(key=part.key._replace(id=part.trace_ids[0])) for part in single]


def _side_calls_about(theirs: list[OpenPart], others: list[OpenPart]) -> list[OpenPart]:
    """Returns the calls that ran in traces of their own, and would have joined those sessions."""
    talk = [(part.key, turn) for part in theirs if not part.is_lone_call for turn in part.turns()]
    lone = [part for part in others if part.is_lone_call] if talk else []
    return [part for part in lone if any(is_about_any(part.key, turn, talk) for turn in part.turns())]
