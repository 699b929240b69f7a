"""Turns an id that a person gave into a stored one. The given id enters no query, since a server logs those."""

import re
from typing import Literal

from samplers.keys import Hasher
from tracejury.store.connection import Store

_STORED_ID = re.compile("[0-9a-f]{32}")
_SHOWN = (
    8  # So many digits find a stored id quickly, and tell next to nothing of an agent's own id that looks like one.
)
_BEGINNING_WITH = {
    "session": """SELECT id FROM place_rows WHERE startsWith(id, {beginning:String})
        UNION ALL SELECT left(key, 32) FROM erased_rows WHERE startsWith(key, {beginning:String})""",
    "user": """SELECT DISTINCT arrayJoin(arrayPushBack(other_user_ids, user_id)) AS user FROM session_rows
        WHERE startsWith(user, {beginning:String})
        UNION ALL SELECT key FROM erased_rows WHERE startsWith(key, {beginning:String})""",
}


def stored_id(store: Store, hasher: Hasher, kind: Literal["session", "user"], given: str) -> str:
    """Returns the id itself if it is a stored one, and otherwise what it would be stored as."""
    if _STORED_ID.fullmatch(given) and given in store.column(_BEGINNING_WITH[kind], beginning=given[:_SHOWN]):
        return given
    return hasher.session_id(given) if kind == "session" else hasher.user_id(given)
