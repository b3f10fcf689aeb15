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

OWNER = "owner"  # the one user of a server without tokens
CredentialType = Literal["token", "cookie", "overlay"]

_COOKIE = "lipflap"
_USER_HEADER = "Lipflap-User"
_BASE_CSP = "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
_CSP = f"{_BASE_CSP}; img-src 'self' blob: data:; media-src 'self' blob:"
# OBS adds its Custom CSS as an inline <style>, which may load images. The overlay page has no
# text for injected CSS to leak.
_OVERLAY_CSP = f"{_BASE_CSP}; style-src 'self' 'unsafe-inline'; img-src * data:"
_HEADERS = {
    "Content-Security-Policy": _CSP,
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "private, no-cache",
    "Service-Worker-Allowed": "/",  # The overlay's service worker is served from under /static.
    "Lipflap-Version": str(VERSION),  # lets a page distinguish this server's errors from a proxy's
}
_PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Real-IP")


class Tokens:
    """One bearer token per user. The cookie and the overlay key are HMACs of the token."""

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
        # Keyed by hash, against timing attacks on the look-up.
        self._users = {
            (credential_type, _sha256(self.secret(user, credential_type))): user
            for user in self._tokens
            for credential_type in get_args(CredentialType)
        }

    @classmethod
    def read(cls, path: Path, *, create: bool = False) -> "Tokens":
        if create and not path.exists():
            with lock_record(path):
                if not path.exists():  # Another server may have created the file meanwhile.
                    write_record(path, {"users": {OWNER: secrets.token_urlsafe(24)}})
        if not path.exists():
            raise InputError(
                f"{path}: there is no such file of tokens; check the path, or write one like "
                f'{{"version": 1, "users": {{"{OWNER}": "16-or-more-random-characters"}}}}'
            )
        users = read_record(path).fields.get("users")
        if not isinstance(users, dict):  # `Message.get` would quote the tokens in an error.
            raise InputError(f'{path}: users must be like {{"{OWNER}": "TOKEN"}}')
        return cls(users, str(path))

    @property
    def operator(self) -> str | None:
        """The user to whom command-line options apply: the owner, or else the only user."""
        if OWNER in self._tokens:
            return OWNER
        return next(iter(self._tokens)) if len(self._tokens) == 1 else None

    def __contains__(self, user: str) -> bool:
        return user in self._tokens

    def secret(self, user: str, credential_type: CredentialType) -> str:
        token = self._tokens[user]
        if credential_type == "token":
            return token
        return hmac.new(token.encode(), credential_type.encode(), "sha256").hexdigest()[:32]

    def find_user(self, secret: str, credential_type: CredentialType) -> str | None:
        return self._users.get((credential_type, _sha256(secret)))


def _sha256(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()


def is_loopback(host: str) -> bool:
    address = _parse_ip(host)
    return host == "localhost" if address is None else address.is_loopback


def same_origin_middleware(bound_host: str, tokens: Tokens | None, open_to_all: bool) -> Middleware:
    """Refuse a foreign Origin (CSRF) and an unknown Host name (DNS rebinding).

    With tokens any Host is accepted, because a rebinding page has no token.
    """
    hostname = socket.gethostname().lower()
    names = {bound_host.lower(), hostname, f"{hostname}.local"}

    def is_allowed_host(host: str) -> bool:
        known = host in names or _parse_ip(host) is not None
        return bool(tokens) or is_loopback(host) or (open_to_all and known)

    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            host = request.url.host or ""
        except ValueError:
            host = ""
        proxied = any(name in request.headers for name in _PROXY_HEADERS)
        if proxied and not tokens and not open_to_all:
            raise web.HTTPForbidden(text="Behind a proxy, this server needs --tokens.")
        if not is_allowed_host(host):
            raise web.HTTPForbidden(text="This server does not answer to that host name.")
        origin = request.headers.get("Origin")
        if origin not in (None, f"http://{request.host}", f"https://{request.host}"):
            raise web.HTTPForbidden(text="This server does not answer other sites' pages.")
        return await handler(request)

    return middleware


async def add_security_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    if request.path == "/overlay":
        response.headers["Content-Security-Policy"] = _OVERLAY_CSP


def authenticate(request: web.Request, tokens: Tokens | None) -> str:
    """Return the user's name from the bearer token or the cookie, or raise HTTP 401."""
    if tokens is None:
        return OWNER
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return _require_user(tokens.find_user(token.strip(), "token"))
    user = tokens.find_user(request.cookies.get(_cookie_name(request), ""), "cookie")
    # Tabs share the cookie, so a page sends its user's name, to detect another user's sign-in.
    return _require_user(user if request.headers.get(_USER_HEADER, user) == user else None)


def authenticate_viewer(request: web.Request, tokens: Tokens | None) -> str:
    """As `authenticate`, but also accept an overlay key, sent as a WebSocket subprotocol.

    A browser cannot set any other header on a WebSocket.
    """
    keys = [offer for offer in offered_subprotocols(request) if offer != SUBPROTOCOL]
    return (
        _require_user(tokens.find_user(keys[0], "overlay"))
        if tokens and keys
        else authenticate(request, tokens)
    )


def login_handler(tokens: Tokens | None) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def set_cookie(request: web.Request) -> web.Response:
        user = authenticate(request, tokens)
        response = web.json_response({"user": user if tokens else None})
        if tokens:
            response.set_cookie(
                _cookie_name(request),
                tokens.secret(user, "cookie"),
                path="",  # The browser's default path includes any proxy's prefix.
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
    response.del_cookie(_COOKIE)  # the cookie of version 0.3.0
    return response


def _cookie_name(request: web.Request) -> str:
    """Browsers keep cookies by host and not by port (RFC 6265, 8.5), so the name has the port."""
    return f"{_COOKIE}-{request.url.port}"


def _require_user(user: str | None) -> str:
    if user is None:
        raise web.HTTPUnauthorized(
            text="This server needs a token.", headers={"WWW-Authenticate": "Bearer"}
        )
    return user


def _parse_ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
