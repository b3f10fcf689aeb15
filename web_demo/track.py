"""A session's frames as a WebRTC video track."""

from fractions import Fraction

import av
from aiortc import MediaStreamTrack
from aiortc.mediastreams import MediaStreamError
from av.video.reformatter import Colorspace

from ..engine import Session
from ..engine.motion import FPS
from ..engine.outputs.yuv import YuvConverter


class SessionTrack(MediaStreamTrack):
    """Hands each frame over as soon as it exists: the voice has set the pace already."""

    kind = "video"

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._converter = YuvConverter(Colorspace.ITU601)  # the only matrix that VP8 has

    async def recv(self) -> av.VideoFrame:
        frame = await anext(self._session, None)
        if frame is None:
            raise MediaStreamError
        picture = self._converter.convert(frame.image)
        picture.pts, picture.time_base = frame.index, Fraction(1, FPS)
        return picture
