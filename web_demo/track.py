"""A session's frames as a VP8 video track."""

import asyncio
from fractions import Fraction

import av
from aiortc import MediaStreamTrack
from aiortc.mediastreams import MediaStreamError
from av.video.frame import PictureType
from av.video.reformatter import Colorspace

from ..engine import Frame, Session
from ..engine.motion import FPS
from ..engine.outputs.yuv import YuvConverter

_BIT_RATE_AT_256 = 600_000
_BIT_RATE_GROWTH = 1.4  # with the side: the pixels of a larger frame are more alike
_KEY_FRAME_SECONDS = 60  # the browser asks for one when it needs one


class SessionTrack(MediaStreamTrack):
    """Hands each frame over as soon as it exists: the voice has set the pace already.

    It encodes for itself, because aiortc's encoder starts at 500 kbit/s at every size, restarts
    whenever the rate changes, and runs a denoiser that the picture does not need.
    """

    kind = "video"

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._converter = YuvConverter(Colorspace.ITU601)  # the only matrix that VP8 has
        self._encoder: av.VideoCodecContext | None = None
        self._key_frame_wanted = False

    def request_key_frame(self) -> None:
        self._key_frame_wanted = True

    def stop(self) -> None:
        super().stop()
        self._encoder = None  # now, and not whenever the collector finds aiortc's cycles

    async def recv(self) -> av.Packet:
        async for frame in self._session:
            key, self._key_frame_wanted = self._key_frame_wanted, False
            if packets := await asyncio.to_thread(self._encode, frame, key):
                return packets[0]
        raise MediaStreamError

    def _encode(self, frame: Frame, key: bool) -> list[av.Packet]:
        picture = self._converter.convert(frame.image)
        picture.pts, picture.time_base = frame.index, Fraction(1, FPS)
        picture.pict_type = PictureType.I if key else PictureType.NONE
        self._encoder = encoder = self._encoder or _open_encoder(picture.width, picture.height)
        return encoder.encode(picture)


def _open_encoder(width: int, height: int) -> av.VideoCodecContext:
    encoder = av.CodecContext.create("libvpx", "w")
    encoder.width, encoder.height, encoder.pix_fmt = width, height, "yuv420p"
    encoder.time_base, encoder.framerate = Fraction(1, FPS), Fraction(FPS)
    encoder.bit_rate = bit_rate = round(_BIT_RATE_AT_256 * (width / 256) ** _BIT_RATE_GROWTH)
    encoder.gop_size = _KEY_FRAME_SECONDS * FPS
    encoder.thread_count = 1
    encoder.options = {
        "deadline": "realtime",
        "cpu-used": "-10",
        "lag-in-frames": "0",
        "static-thresh": "1",
        "qmin": "4",
        "qmax": "48",
        # Equal rates ask for a constant one.
        "minrate": str(bit_rate),
        "maxrate": str(bit_rate),
        "bufsize": str(bit_rate),
    }
    return encoder
