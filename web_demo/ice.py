"""How the two ends of a call find each other. By default nobody else is contacted."""

import ipaddress
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

import aioice.ice
from aiortc import RTCConfiguration, RTCIceServer, RTCPeerConnection
from aiortc.rtcicetransport import parse_stun_turn_uri

from ..engine import InputError
from .protocol import Json

_MAX_CANDIDATES = 12
_chosen: ContextVar[Sequence[str]] = ContextVar("addresses", default=())
_network_addresses = aioice.ice.get_host_addresses


def _host_addresses(use_ipv4: bool, use_ipv6: bool) -> list[str]:
    return list(_chosen.get()) or _network_addresses(use_ipv4, use_ipv6)


# aioice has no setting for this: it listens on every address except loopback. Outside
# `listening_on` it still does.
aioice.ice.get_host_addresses = _host_addresses


@dataclass(frozen=True, slots=True)
class IceSettings:
    servers: tuple[str, ...] = ()  # stun:, turn: and turns: addresses
    user: str | None = None  # TURN's
    password: str | None = field(default=None, repr=False)
    addresses: tuple[str, ...] = ()  # of this machine, on which calls listen

    def __post_init__(self) -> None:
        for url in self.servers:
            try:
                scheme = parse_stun_turn_uri(url)["scheme"]
            except ValueError:
                raise InputError(
                    "an ICE server must be like stun:HOST:3478 or turn:HOST:3478?transport=tcp"
                ) from None
            if scheme.startswith("turn") and not (self.user and self.password):
                raise InputError("a TURN server needs --turn-user and LIPFLAP_TURN_PASSWORD")
        for address in self.addresses:
            try:
                ipaddress.ip_address(address)
            except ValueError:
                raise InputError(f"{address}: a media address must be an IP address") from None

    def require_local(self) -> None:
        """aioice passes over an address that it cannot bind, and then no call would connect."""
        for address in self.addresses:
            try:
                family = socket.AF_INET6 if ":" in address else socket.AF_INET
                with socket.socket(family, socket.SOCK_DGRAM) as probe:
                    probe.bind((address, 0))
            except OSError as error:
                raise InputError(
                    f"WebRTC cannot listen on {address} ({error.strerror}): a media address must "
                    "be this machine's own. Behind NAT, use --ice-server"
                ) from None

    def for_browsers(self) -> list[Json]:
        login = {"username": self.user, "credential": self.password}
        return [{"urls": url, **(login if url.startswith("turn") else {})} for url in self.servers]

    def listening(self, reached_at: str, *, hosted: bool) -> "IceSettings":
        """With the addresses for a call whose offer came to `reached_at`, unless they were chosen.

        A hosted server that is reached on loopback has a proxy between it and its clients.
        """
        proxied = hosted and ipaddress.ip_address(reached_at).is_loopback
        found = dict.fromkeys([reached_at, *(_network_addresses(True, True) if proxied else [])])
        return replace(self, addresses=self.addresses or tuple(found))

    def new_peer(self) -> RTCPeerConnection:
        # An empty list matters: the default is a public STUN server.
        servers = [RTCIceServer(**server) for server in self.for_browsers()]
        return RTCPeerConnection(RTCConfiguration(iceServers=servers))

    def vetted(self, offer: str) -> str:
        """The offer without the candidates that the server is not to send to.

        It looks up no mDNS name, and cannot be aimed at its own network. It sends first only to
        public addresses, and only with STUN or TURN, as it may then be behind NAT. Otherwise it
        answers an address that has reached it with the call's password.
        """
        kept, room = [], _MAX_CANDIDATES if self.servers else 0
        for line in offer.splitlines():
            if line.startswith("a=candidate:"):
                if not room or not _is_public(line):
                    continue
                room -= 1
            if not line.startswith("a=end-of-candidates"):
                kept.append(f"{line}\r\n")
        return "".join(kept)


@contextmanager
def listening_on(addresses: Sequence[str]) -> Iterator[None]:
    """Peers that gather their candidates inside this block open sockets on `addresses` alone."""
    token = _chosen.set(addresses)
    try:
        yield
    finally:
        _chosen.reset(token)


def _is_public(candidate: str) -> bool:
    try:
        address = ipaddress.ip_address(candidate.split()[4])
    except (IndexError, ValueError):
        return False
    return address.is_global and not address.is_multicast
