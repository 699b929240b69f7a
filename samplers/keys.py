"""Keyed hashes (HMAC-SHA256). Without the key, a guess at an id or a value cannot be checked against the store."""

import hashlib
import hmac


class Hasher:
    def __init__(self, key: bytes) -> None:
        self._keyed = hmac.new(key, digestmod=hashlib.sha256)  # Copying is faster than keying again.

    def digest(self, purpose: str, *parts: str) -> bytes:
        keyed = self._keyed.copy()
        for part in (purpose, *parts):
            data = part.encode(errors="replace")
            keyed.update(b"%d:%s" % (len(data), data))  # The length keeps ("ab", "c") apart from ("a", "bc").
        return keyed.digest()

    def session_id(self, session_id: str) -> str:
        return self.digest("session", session_id)[:16].hex()

    def user_id(self, user_id: str) -> str:
        return self.digest("user", user_id)[:16].hex() if user_id else ""

    def draw(self, service: str, session_id: str) -> float:
        """Return a session's sampling draw: deterministic, uniform in [0, 1), and independent of a router's hash."""
        return int.from_bytes(self.digest("lot", service, session_id)[:6]) / 2**48
