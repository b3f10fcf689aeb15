"""Keeps other sites' pages from using the server through a visitor's browser."""

import ipaddress
import socket

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def is_loopback(host: str) -> bool:
    address = _address(host)
    return host == "localhost" if address is None else address.is_loopback


def same_site_only(bound_host: str) -> Middleware:
    """Refuse a foreign Origin, and a Host name that another site could have pointed here."""
    machine = socket.gethostname().lower()
    names = {bound_host.lower(), machine, f"{machine}.local"}

    def is_ours(host: str) -> bool:
        if is_loopback(bound_host):
            return is_loopback(host)
        return is_loopback(host) or host in names or _address(host) is not None

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            host = request.url.host or ""
        except ValueError:
            host = ""
        if not is_ours(host):
            raise web.HTTPForbidden(text="This server does not answer to that host name.")
        origin = request.headers.get("Origin")
        if origin not in (None, f"http://{request.host}", f"https://{request.host}"):
            raise web.HTTPForbidden(text="This server does not answer other sites' pages.")
        response = await handler(request)
        response.headers.update(_HEADERS)
        return response

    return guard


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
