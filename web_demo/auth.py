"""Authentication by token or cookie, the same-origin check, and security headers."""

import hashlib
import hmac
import ipaddress
import re
import secrets
import socket
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Literal, get_args

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from ..engine import InputError
from .protocol import VERSION
from .records import lock_record, read_record, write_record
from .transport.websocket import SUBPROTOCOL, offered_subprotocols

# MERGED:
# Who is asking. A token is one user; the cookie and the overlay's key are derived from it.


OWNER = "owner"  # the one user of a server without tokens
Purpose = Literal["token", "cookie", "overlay"]


class Tokens:
    def __init__(self, by_user: Mapping[str, object], source: str = "the tokens") -> None:
        self._tokens: dict[str, str] = {}
        for user, token in by_user.items():
            if not re.fullmatch("[a-z0-9_-]{1,40}", user):
                raise InputError(f"{source}: a user's name must be up to 40 of a-z, 0-9, _ and -")
            if not isinstance(token, str) or not re.fullmatch(r"[\w.~+/=-]{16,}", token, re.ASCII):
                raise InputError(
                    f"{source}: the token of {user} must be 16 or more letters, digits or -._~+/="
                )
            self._tokens[user] = token
        if not self._tokens or len(set(self._tokens.values())) < len(self._tokens):
            raise InputError(f"{source}: there must be users, each with a token of their own")
        # Looked up by hash, so the time that a look-up takes tells nothing of a secret.
        self._users = {
            (purpose, _hashed(self.secret(user, purpose))): user
            for user in self._tokens
            for purpose in get_args(Purpose)
        }

    @classmethod
    def read(cls, path: Path, *, create: bool = False) -> "Tokens":
        if create and not path.exists():
            with lock_record(path):
                if not path.exists():  # Another server may have made it meanwhile.
                    write_record(path, {"users": {OWNER: secrets.token_urlsafe(24)}})
        if not path.exists():
            raise InputError(
                f"{path}: there is no such file of tokens; check the path, or write one like "
                f'{{"version": 1, "users": {{"{OWNER}": "16-or-more-random-characters"}}}}'
            )
        users = read_record(path).fields.get("users")
        if not isinstance(users, dict):  # `take` would quote it
            raise InputError(f'{path}: users must be like {{"{OWNER}": "TOKEN"}}')
        return cls(users, str(path))

    @property
    def operator(self) -> str | None:
        """The user whom the command line speaks for: the owner, or else the only one."""
        if OWNER in self._tokens:
            return OWNER
        return next(iter(self._tokens)) if len(self._tokens) == 1 else None

    def __contains__(self, user: str) -> bool:
        return user in self._tokens

    def secret(self, user: str, purpose: Purpose) -> str:
        token = self._tokens[user]
        if purpose == "token":
            return token
        return hmac.new(token.encode(), purpose.encode(), "sha256").hexdigest()[:32]

    def user(self, secret: str, purpose: Purpose) -> str | None:
        return self._users.get((purpose, _hashed(secret)))


def _hashed(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()


# MERGED:
# Who is answered: not other sites' pages, and with tokens, only their holders.


_COOKIE = "lipflap"
_EXPECTED_USER = "Lipflap-User"
_COMMON_POLICY = "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
_POLICY = f"{_COMMON_POLICY}; img-src 'self' blob: data:; media-src 'self' blob:"
# OBS adds its Custom CSS as an inline <style>, which may name pictures. The page shows no text.
_OVERLAY_POLICY = f"{_COMMON_POLICY}; style-src 'self' 'unsafe-inline'; img-src * data:"
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "private, no-cache",
    "Service-Worker-Allowed": "/",
    "Lipflap-Version": str(VERSION),  # tells the server's own errors from a proxy's
}
_PROXIED = ("Forwarded", "X-Forwarded-For", "X-Real-IP")


def is_loopback(host: str) -> bool:
    address = _address(host)
    return host == "localhost" if address is None else address.is_loopback


def same_site_only(bound_host: str, tokens: Tokens | None, open_to_all: bool) -> Middleware:
    """Refuse a foreign Origin, and a Host name that another site could have pointed here.

    With tokens any name will do: a page that has borrowed the address has no token.
    """
    machine = socket.gethostname().lower()
    names = {bound_host.lower(), machine, f"{machine}.local"}

    def is_ours(host: str) -> bool:
        known = host in names or _address(host) is not None
        return bool(tokens) or is_loopback(host) or (open_to_all and known)

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            host = request.url.host or ""
        except ValueError:
            host = ""
        proxied = any(name in request.headers for name in _PROXIED)
        if proxied and not tokens and not open_to_all:
            raise web.HTTPForbidden(text="Behind a proxy, this server needs --tokens.")
        if not is_ours(host):
            raise web.HTTPForbidden(text="This server does not answer to that host name.")
        origin = request.headers.get("Origin")
        if origin not in (None, f"http://{request.host}", f"https://{request.host}"):
            raise web.HTTPForbidden(text="This server does not answer other sites' pages.")
        return await handler(request)

    return guard


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    if request.path == "/overlay":
        response.headers["Content-Security-Policy"] = _OVERLAY_POLICY


def authenticate(request: web.Request, tokens: Tokens | None) -> str:
    if tokens is None:
        return OWNER
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return _known(tokens.user(token.strip(), "token"))
    user = tokens.user(request.cookies.get(_cookie_name(request), ""), "cookie")
    # Tabs share the cookie, so a page names its user in case another has signed in since.
    return _known(user if request.headers.get(_EXPECTED_USER, user) == user else None)


def authenticate_viewer(request: web.Request, tokens: Tokens | None) -> str:
    """The user whose overlay is asked for. A page can give its key only as a subprotocol."""
    keys = [offer for offer in offered_subprotocols(request) if offer != SUBPROTOCOL]
    return (
        _known(tokens.user(keys[0], "overlay"))
        if tokens and keys
        else authenticate(request, tokens)
    )


def login(tokens: Tokens | None) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def set_cookie(request: web.Request) -> web.Response:
        user = authenticate(request, tokens)
        response = web.json_response({"user": user if tokens else None})
        if tokens:
            response.set_cookie(
                _cookie_name(request),
                tokens.secret(user, "cookie"),
                path="",  # The browser then takes the studio's own, which a proxy may have set.
                max_age=365 * 24 * 3600,
                httponly=True,
                samesite="Strict",
                secure=request.secure or request.headers.get("Origin", "").startswith("https:"),
            )
        return response

    return set_cookie


async def logout(request: web.Request) -> web.Response:
    response = web.json_response({})
    response.del_cookie(_cookie_name(request), path="")
    response.del_cookie(_COOKIE)  # as version 0.3.0 set it
    return response


def _cookie_name(request: web.Request) -> str:
    """Browsers keep cookies by host and not by port (RFC 6265, 8.5), so the name has the port."""
    return f"{_COOKIE}-{request.url.port}"


def _known(user: str | None) -> str:
    if user is None:
        raise web.HTTPUnauthorized(
            text="This server needs a token.", headers={"WWW-Authenticate": "Bearer"}
        )
    return user


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
