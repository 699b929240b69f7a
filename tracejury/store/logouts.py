"""Stores the logins that have been ended, so that no process takes their cookies again."""

from ingest.formats.catalog import LOGOUT
from ingest.formats.document import Document


class Logout(Document):
    stored_as = LOGOUT

    until: float  # The cookie expires then, and this is no longer needed.
