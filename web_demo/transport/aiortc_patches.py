"""Puts a track on a call for the least delay. This reaches into aiortc for two things."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import aioice.ice
from aiortc import RTCPeerConnection, RTCRtpSender, codecs, rtp
from aiortc.rtcrtpparameters import RTCRtpHeaderExtensionParameters, RTCRtpParameters

from .tracks import Vp8Track

PLAYOUT_DELAY = "http://www.webrtc.org/experiments/rtp-hdrext/playout-delay"
_NO_DELAY = bytes(3)  # a least and a greatest delay of 12 bits each
_CONGESTED, _CLEAR = 0.1, 0.02  # shares of packets lost, as in Google's congestion control
_QUEUED = 0.3  # seconds added to the round trip
_STEP, _LEAST_SHARE = 0.6, 0.1
_BAD_REPORTS, _GOOD_REPORTS = 3, 10  # in a row; a stall of two seconds is not congestion

_FREE_ID = 1 + max(each.id for kind in codecs.HEADER_EXTENSIONS.values() for each in kind)
codecs.HEADER_EXTENSIONS["video"].append(RTCRtpHeaderExtensionParameters(_FREE_ID, PLAYOUT_DELAY))


# aioice has no setting for this: it listens on every address except loopback.
aioice.ice.get_host_addresses = lambda use_ipv4, use_ipv6: _host_addresses(use_ipv4, use_ipv6)


def send_video(peer: RTCPeerConnection, track: Vp8Track, *, at_once: bool) -> RTCRtpSender:
    """`at_once` tells the browser not to buffer, and so not to keep it in step with any sound."""
    transceiver = peer.addTransceiver(track, "sendonly")
    offered = RTCRtpSender.getCapabilities("video").codecs
    transceiver.setCodecPreferences([codec for codec in offered if codec.name in ("VP8", "rtx")])
    # aiortc passes a browser's request for a key frame only to its own encoders.
    replacements: dict[str, object] = {"_send_keyframe": track.request_key_frame}
    if at_once:
        replacements["_RTCRtpSender__rtp_header_extensions_map"] = _ShowAtOnce()
    for name, replacement in replacements.items():
        setattr(transceiver.sender, name, replacement)
    return transceiver.sender


async def adapt_bitrate(sender: RTCRtpSender, track: Vp8Track) -> None:
    """Follow the client's reports, for ever."""
    control, latest = BitrateController(), None
    while True:
        await asyncio.sleep(1)
        for report in (await sender.getStats()).values():
            if report.type == "remote-inbound-rtp" and report.timestamp != latest:
                latest = report.timestamp
                track.rate_share = control.share(report.fractionLost, report.roundTripTime)


class BitrateController:
    """Steps down while the path loses or queues packets, and back up once it has been clear."""

    def __init__(self) -> None:
        self._share, self._least_trip = 1.0, float("inf")
        self._bad = self._good = 0

    def share(self, lost: float, round_trip: float | None) -> float:
        queued = False
        if round_trip is not None:
            self._least_trip = min(self._least_trip, round_trip)
            queued = round_trip > self._least_trip + _QUEUED
        self._bad = self._bad + 1 if lost > _CONGESTED or queued else 0
        self._good = self._good + 1 if lost < _CLEAR and not queued else 0
        if self._bad == _BAD_REPORTS:
            self._share, self._bad = max(self._share * _STEP, _LEAST_SHARE), 0
        elif self._good == _GOOD_REPORTS:
            self._share, self._good = min(self._share / _STEP, 1), 0
        return self._share


class _ShowAtOnce(rtp.HeaderExtensionsMap):
    """Tells the browser not to buffer. Otherwise one stall leaves it adding 200 ms or more."""

    _id: int | None = None

    def configure(self, parameters: RTCRtpParameters) -> None:
        super().configure(parameters)
        agreed = {extension.uri: extension.id for extension in parameters.headerExtensions}
        self._id = agreed.get(PLAYOUT_DELAY)

    def set(self, values: rtp.HeaderExtensions) -> tuple[int, bytes]:
        packed = super().set(values)
        if self._id is None:
            return packed
        others = rtp.unpack_header_extensions(*packed)
        return rtp.pack_header_extensions([*others, (self._id, _NO_DELAY)])


_chosen: ContextVar[Sequence[str]] = ContextVar("addresses", default=())


network_addresses = aioice.ice.get_host_addresses


def _host_addresses(use_ipv4: bool, use_ipv6: bool) -> list[str]:
    return list(_chosen.get()) or network_addresses(use_ipv4, use_ipv6)


@contextmanager
def bind_addresses(addresses: Sequence[str]) -> Iterator[None]:
    """Peers that gather their candidates inside this block open sockets on `addresses` alone."""
    token = _chosen.set(addresses)
    try:
        yield
    finally:
        _chosen.reset(token)
