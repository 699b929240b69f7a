"""Authentication and authorization: scoped tokens, and signed login cookies for the console."""

import base64
import contextlib
import hashlib
import hmac
import ipaddress
import secrets
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tracejury.config import AccessConfig, Token, TokenScope

LOGIN_COOKIE = "tracejury_login"
LOGIN_SECONDS = 7 * 86400


_GRANTS: dict[TokenScope, set[TokenScope]] = {
    "send": {"send"},
    "decide": {"decide"},
    "read": {"read", "decide"},
    "admin": {"send", "decide", "read", "admin"},
}


class Denied(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def token_in(authorization: str) -> str:
    """Return the bearer token, or the password of Basic auth, which is all that some exporters can send."""
    scheme, _, value = authorization.strip().partition(" ")
    if scheme.lower() == "bearer":
        return value.strip()
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            return base64.b64decode(value).decode().partition(":")[2]
    return ""


class Caller(NamedTuple):
    name: str
    scopes: set[TokenScope]
    services: tuple[str, ...] = ()  # Empty for all services.

    def may_use(self, service: str) -> bool:
        return not self.services or service in self.services

    def check_services(self, services: Iterable[str]) -> None:
        if not all(map(self.may_use, services)):
            raise Denied(403, f"this token is only for these services: {', '.join(self.services)}")

    @property
    def service_check(self) -> Callable[[Iterable[str]], None] | None:
        return self.check_services if self.services else None


def authorize(config: AccessConfig, offered: str, needed: TokenScope) -> Caller:
    """Return the caller that a token stands for. Raise Denied if it is unknown or lacks the scope."""
    if not config.tokens:
        return Caller("local", _GRANTS["admin"])
    token = _holder(config, offered, needed)
    return Caller(token.name, _granted(token), token.services)


def _granted(token: Token) -> set[TokenScope]:
    return set().union(*(_GRANTS[scope] for scope in token.scopes))


def _holder(config: AccessConfig, offered: str, needed: TokenScope) -> Token:
    # Every digest is compared, so that timing reveals neither a token's length nor its position.
    digest = _digest(offered)
    holders = [token for token in config.tokens if hmac.compare_digest(digest, _digest(token.token.get_secret_value()))]
    if not holders:
        raise Denied(401, "send a valid token: Authorization: Bearer ...")
    if needed not in _granted(holders[0]):
        raise Denied(403, f"this token lacks the scope `{needed}`")
    return holders[0]


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


class Login(NamedTuple):
    """A console login, which stands for a token until it expires, the token changes, or the user logs out."""

    id: str
    expiry: int
    token: str


def _signature(token: Token, claim: str) -> str:
    return hmac.new(token.token.get_secret_value().encode(), f"login {claim}".encode(), hashlib.sha256).hexdigest()


def make_cookie(config: AccessConfig, offered: str, now: float) -> str:
    """Return the signed cookie of a new login, which does not contain the token. Raise Denied if it cannot read."""
    claim = f"{secrets.token_hex(16)}.{int(now) + LOGIN_SECONDS}"
    return f"{claim}.{_signature(_holder(config, offered, 'read'), claim)}"


def read_cookie(config: AccessConfig, cookie: str, now: float) -> Login | None:
    claim, _, signature = cookie.rpartition(".")
    login_id, _, expiry = claim.partition(".")
    for token in config.tokens:
        is_signed = hmac.compare_digest(signature.encode(), _signature(token, claim).encode())
        if is_signed and expiry.isdecimal() and int(expiry) > now:
            return Login(login_id, int(expiry), token.token.get_secret_value())
    return None
