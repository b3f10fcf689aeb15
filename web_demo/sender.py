"""Puts a track on a call for the least delay. This reaches into aiortc in two places."""

from aiortc import RTCPeerConnection, RTCRtpSender, codecs, rtp
from aiortc.rtcrtpparameters import RTCRtpHeaderExtensionParameters, RTCRtpParameters

from .track import SessionTrack

PLAYOUT_DELAY = "http://www.webrtc.org/experiments/rtp-hdrext/playout-delay"
_NO_DELAY = bytes(3)  # a least and a greatest delay of 12 bits each

_FREE_ID = 1 + max(each.id for kind in codecs.HEADER_EXTENSIONS.values() for each in kind)
codecs.HEADER_EXTENSIONS["video"].append(RTCRtpHeaderExtensionParameters(_FREE_ID, PLAYOUT_DELAY))


def send_video(peer: RTCPeerConnection, track: SessionTrack) -> None:
    transceiver = peer.addTransceiver(track, "sendonly")
    offered = RTCRtpSender.getCapabilities("video").codecs
    transceiver.setCodecPreferences([codec for codec in offered if codec.name in ("VP8", "rtx")])
    replacements = {
        # aiortc passes a browser's request for a key frame only to its own encoders.
        "_send_keyframe": track.request_key_frame,
        "_RTCRtpSender__rtp_header_extensions_map": _ShowAtOnce(),
    }
    for name, replacement in replacements.items():
        setattr(transceiver.sender, name, replacement)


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
