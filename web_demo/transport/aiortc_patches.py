"""Every patch of aiortc and aioice, and every use of their private names.

Check this file when either is upgraded. tests/web_demo/transport/test_webrtc.py observes each
patch's effect on the wire.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import aioice.ice
from aiortc import RTCRtpSender, RTCSctpTransport, codecs, rtp
from aiortc.rtcrtpparameters import RTCRtpHeaderExtensionParameters, RTCRtpParameters

_PLAYOUT_DELAY_URI = "http://www.webrtc.org/experiments/rtp-hdrext/playout-delay"
_ZERO_DELAY = bytes(3)  # the minimum and the maximum delay, 12 bits each

_bound_addresses: ContextVar[Sequence[str]] = ContextVar("addresses", default=())
network_addresses = aioice.ice.get_host_addresses  # unpatched: every address except loopback


@contextmanager
def bind_addresses(addresses: Sequence[str]) -> Iterator[None]:
    """Peers that gather ICE candidates inside this block open sockets only on `addresses`.

    aioice has no setting for this. Outside the block, aioice behaves as if unpatched.
    """
    token = _bound_addresses.set(addresses)
    try:
        yield
    finally:
        _bound_addresses.reset(token)


def forward_key_frame_requests(sender: RTCRtpSender, callback: Callable[[], None]) -> None:
    """aiortc passes a receiver's key frame request (RTCP PLI) only to its own encoders."""
    setattr(sender, "_send_keyframe", callback)  # noqa: B010


def request_zero_playout_delay(sender: RTCRtpSender) -> None:
    """Turn off the browser's jitter buffer, which adds 200 ms or more after one stall.

    The browser then no longer synchronises this sender's video with any audio track.
    """
    setattr(sender, "_RTCRtpSender__rtp_header_extensions_map", _PlayoutDelayMap())  # noqa: B010


async def resend_sack(sctp: RTCSctpTransport) -> None:
    """Repeat the last SCTP selective acknowledgement (SACK)."""
    await sctp._send_sack()


class _PlayoutDelayMap(rtp.HeaderExtensionsMap):
    """Adds the playout-delay RTP header extension to each packet, if the browser negotiated it."""

    _id: int | None = None

    def configure(self, parameters: RTCRtpParameters) -> None:
        super().configure(parameters)
        negotiated = {extension.uri: extension.id for extension in parameters.headerExtensions}
        self._id = negotiated.get(_PLAYOUT_DELAY_URI)

    def set(self, values: rtp.HeaderExtensions) -> tuple[int, bytes]:
        packed = super().set(values)
        if self._id is None:
            return packed
        others = rtp.unpack_header_extensions(*packed)
        return rtp.pack_header_extensions([*others, (self._id, _ZERO_DELAY)])


def _host_addresses(use_ipv4: bool, use_ipv6: bool) -> list[str]:
    return list(_bound_addresses.get()) or network_addresses(use_ipv4, use_ipv6)


# These two patches are global, and take effect on import.
aioice.ice.get_host_addresses = _host_addresses
_free_id = 1 + max(each.id for kind in codecs.HEADER_EXTENSIONS.values() for each in kind)
codecs.HEADER_EXTENSIONS["video"].append(
    RTCRtpHeaderExtensionParameters(_free_id, _PLAYOUT_DELAY_URI)
)
