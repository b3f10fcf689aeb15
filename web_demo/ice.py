"""How the two ends of a call find each other, without contacting anyone else."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import aioice.ice
from aiortc import RTCConfiguration, RTCPeerConnection, RTCSessionDescription

_chosen: ContextVar[list[str] | None] = ContextVar("addresses", default=None)
_network_addresses = aioice.ice.get_host_addresses


def _host_addresses(use_ipv4: bool, use_ipv6: bool) -> list[str]:
    return _chosen.get() or _network_addresses(use_ipv4, use_ipv6)


# aioice has no setting for this: it listens on every address except loopback. Outside
# `listening_on` it still does.
aioice.ice.get_host_addresses = _host_addresses


@contextmanager
def listening_on(addresses: list[str]) -> Iterator[None]:
    """Peers that gather their candidates inside this block open sockets on `addresses` alone."""
    token = _chosen.set(addresses)
    try:
        yield
    finally:
        _chosen.reset(token)


def with_network_addresses(address: str) -> list[str]:
    return list(dict.fromkeys([address, *_network_addresses(use_ipv4=True, use_ipv6=True)]))


def new_peer() -> RTCPeerConnection:
    return RTCPeerConnection(RTCConfiguration(iceServers=[]))  # the default is a public STUN server


async def answer_offer(peer: RTCPeerConnection, offer: str, addresses: list[str]) -> str:
    """Listen on `addresses`, and return the answer's SDP.

    The offer's candidates are dropped. So the server looks up no mDNS name, and sends only to an
    address that has first reached it with the call's password.
    """
    dropped = ("a=candidate:", "a=end-of-candidates")
    sdp = "".join(f"{line}\r\n" for line in offer.splitlines() if not line.startswith(dropped))
    with listening_on(addresses):
        await peer.setRemoteDescription(RTCSessionDescription(sdp, "offer"))
        await peer.setLocalDescription()
    assert peer.localDescription
    return peer.localDescription.sdp
