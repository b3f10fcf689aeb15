"""ICE settings: STUN and TURN servers and local addresses. The default contacts no third party."""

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
    servers: tuple[str, ...] = ()  # stun:, turn: and turns: URLs
    user: str | None = None  # for TURN
    password: str | None = field(default=None, repr=False)
    addresses: tuple[str, ...] = ()  # local IP addresses on which calls listen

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

    def check_addresses(self) -> None:
        """Fail early: aioice skips an address that it cannot bind, and no call would connect."""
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
        """The `iceServers` of an `RTCPeerConnection`."""
        credentials = {"username": self.user, "credential": self.password}
        return [
            {"urls": url, **(credentials if url.startswith("turn") else {})} for url in self.servers
        ]

    def for_call(self, local_address: str, *, hosted: bool) -> "IceSettings":
        """Fill in `addresses`, if unset, for a call whose offer arrived on `local_address`.

        A hosted server that is reached on loopback is behind a proxy, and listens on all addresses.
        """
        proxied = hosted and ipaddress.ip_address(local_address).is_loopback
        defaults = dict.fromkeys(
            [local_address, *(network_addresses(True, True) if proxied else [])]
        )
        return replace(self, addresses=self.addresses or tuple(defaults))

    def create_peer_connection(self) -> RTCPeerConnection:
        # An empty list matters: the default is a public STUN server.
        servers = [RTCIceServer(**server) for server in self.for_browsers()]
        return RTCPeerConnection(RTCConfiguration(iceServers=servers))

    def filter_candidates(self, offer: str) -> str:
        """Remove from an SDP offer the ICE candidates that the server must not contact.

        A client therefore cannot make the server resolve an mDNS name or probe its own network.
        Public candidates are kept only with STUN or TURN, when the server may be behind NAT.
        Otherwise the client's connectivity checks, which carry the call's ICE password, create
        peer-reflexive candidates.
        """
        kept, remaining = [], _MAX_CANDIDATES if self.servers else 0
        for line in offer.splitlines():
            if line.startswith("a=candidate:"):
                if not remaining or not _is_public(line):
                    continue
                remaining -= 1
            if not line.startswith("a=end-of-candidates"):
                kept.append(f"{line}\r\n")
        return "".join(kept)


def _is_public(candidate: str) -> bool:
    try:
        address = ipaddress.ip_address(candidate.split()[4])
    except (IndexError, ValueError):
        return False
    return address.is_global and not address.is_multicast
