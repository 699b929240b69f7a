"""Stores the logins that have been ended, so that no process takes their cookies again."""

from ingest.formats.catalog import LOGOUT
from ingest.formats.stored_object import StoredObject


class Logout(StoredObject):
    stored_as = LOGOUT

    until: float  # The cookie expires then, and this is no longer needed.
