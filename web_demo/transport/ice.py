"""How the two ends of a call find each other. By default nobody else is contacted."""

import ipaddress
import socket
from dataclasses import dataclass, field, replace

from aiortc import RTCConfiguration, RTCIceServer, RTCPeerConnection
from aiortc.rtcicetransport import parse_stun_turn_uri

from ...engine import InputError
from ..protocol import Json
from .aiortc_patches import network_addresses

_MAX_CANDIDATES = 12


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

    def for_call(self, reached_at: str, *, hosted: bool) -> "IceSettings":
        """With the addresses for a call whose offer came to `reached_at`, unless they were chosen.

        A hosted server that is reached on loopback has a proxy between it and its clients.
        """
        proxied = hosted and ipaddress.ip_address(reached_at).is_loopback
        found = dict.fromkeys([reached_at, *(network_addresses(True, True) if proxied else [])])
        return replace(self, addresses=self.addresses or tuple(found))

    def create_peer_connection(self) -> RTCPeerConnection:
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


def _is_public(candidate: str) -> bool:
    try:
        address = ipaddress.ip_address(candidate.split()[4])
    except (IndexError, ValueError):
        return False
    return address.is_global and not address.is_multicast
