"""Chooses which of the open sessions and traces are an erased subject's, without taking anybody else's.

A conversation id is not proof by itself, since the guardrails of all conversations may have the same one.
"""

from ingest.model import SessionKey
from ingest.sessions.open_parts import OpenPart
from samplers.keys import Hasher
from tracejury.store.erasure import ErasedSessions


def parts_of(subject_id: str, stored: ErasedSessions, parts: list[OpenPart], hasher: Hasher) -> list[OpenPart]:
    """Returns the subject's parts, each with the key under which it is to be marked. `stored` is what the store has."""
    users = [{hasher.user_id(user) for user in part.user_ids if user} for part in parts]
    naming_the_user = [part for part, own in zip(parts, users, strict=True) if subject_id in own]
    keys_of_others = {part.key for part, own in zip(parts, users, strict=True) if own and subject_id not in own}
    conversations = {part.key for part in parts if part.is_a_conversation}

    def is_known_as_theirs(key: SessionKey) -> bool:
        stored_key = key._replace(id=hasher.session_id(key.id))
        return stored_key in stored or stored_key.id == subject_id

    def may_only_share_the_id(part: OpenPart) -> bool:
        """Such a part is left for now. If it is theirs after all, it is erased when it closes."""
        is_the_id_asked_for = hasher.session_id(part.key.id) == subject_id
        return part.key in keys_of_others and not part.is_a_conversation and not is_the_id_asked_for

    # 1. Their sessions are those that were asked for or stored, and those of a part that names the user.
    their_keys = {part.key for part in parts if is_known_as_theirs(part.key)}
    for part in naming_the_user:
        has_its_id = part.key in conversations or not part.awaits_its_id
        if has_its_id and not may_only_share_the_id(part):
            their_keys.add(part.key)
    theirs = [part for part in parts if part.key in their_keys and not may_only_share_the_id(part)]

    # 2. Any other part that names the user goes by its trace.
    theirs += [part._replace(key=part.trace_key) for part in set(naming_the_user).difference(theirs)]

    # 3. A side call in a trace of its own goes with the part that it would have joined, unless it has a conversation.
    marked_as = {name: part.key for part in theirs for name in (part.key, part.trace_key)}
    for part in parts:
        is_adrift = part.trace_key not in marked_as and part.key not in conversations
        if is_adrift and part.host in marked_as:
            theirs.append(part._replace(key=marked_as[part.host]))
    return theirs
