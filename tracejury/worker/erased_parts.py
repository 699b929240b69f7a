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

    def is_known_as_theirs(key: SessionKey) -> bool:
        stored_key = key._replace(id=hasher.session_id(key.id))
        return stored_key in stored or stored_key.id == subject_id

    def may_only_share_the_id(part: OpenPart) -> bool:
        """Such a part is left for now. If it is theirs after all, it is erased when it closes."""
        is_the_id_asked_for = hasher.session_id(part.key.id) == subject_id
        is_in_doubt = part.awaits_its_id or (part.lacks_root and part.key in keys_of_others)
        return is_in_doubt and not is_the_id_asked_for

    # 1. Their sessions are those that were asked for or stored, and those of a part that names the user.
    their_keys = {part.key for part in parts if is_known_as_theirs(part.key)}
    their_keys.update(part.key for part in naming_the_user if not may_only_share_the_id(part))
    theirs = [part for part in parts if part.key in their_keys and not may_only_share_the_id(part)]

    # 2. A part that names the user and lacks its root goes by its trace too, whatever id that root will have.
    theirs += [part._replace(key=part.trace_key) for part in naming_the_user if part.lacks_root]

    # 3. A part with a span link goes with the session that it would have joined.
    holders = {trace_id: part.key for part in theirs for trace_id in part.trace_ids}
    their_traces = set(holders).union(*stored.values())
    for part in parts:
        for link in their_traces.intersection(part.linked_traces):
            theirs.append(part._replace(key=holders.get(link, part.trace_key)))
    return theirs
