"""Writes each image to a Pipecat output transport as its audio plays.

The transport's live video queue ignores the audio and drops nothing, and `sync_with_audio` shows
nothing in live mode. So a marker goes through the audio queue ahead of each frame of speech, and
the image is written when the marker comes out.
"""

import asyncio
import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from PIL import Image
from pipecat.frames.frames import DataFrame, Frame, OutputImageRawFrame, OutputTransportReadyFrame
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.transports.base_output import BaseOutputTransport

from .frame import FPS
from .frame import Frame as AvatarFrame
from .video_pacer import VideoPacer

_WEBRTC_FPS = 30  # aiortc stamps a track's frames at this rate, whenever they come
_MAX_PENDING = 4 * FPS  # images whose audio is in the transport's own buffer
_MAX_REPEATS = 2 * _WEBRTC_FPS  # after a longer stall, the timestamps slip instead


@dataclass
class _SyncMarker(DataFrame):
    avatar_frame: AvatarFrame = field(repr=False)
    owner: object


class VideoOutput:
    """Writes to the transport if the transport directly follows `processor`.

    Otherwise the images are pushed as `OutputImageRawFrame`s, for the processors in between.
    """

    def __init__(self, processor: FrameProcessor) -> None:
        self._processor = processor
        self._transport: BaseOutputTransport | None = None
        self._ready = False  # the transport may be written to
        self._max_buffered = math.inf  # seconds of audio that the transport may hold unplayed
        self._size: tuple[int, int] | None = None
        self._mode: str | None = None
        self._writer: BaseOutputTransport | _ConstantRateWriter | None = None
        self._pending = asyncio.Queue[tuple[AvatarFrame, float]](_MAX_PENDING)  # (frame, pts)
        self._audio_until = self._speaking_until = -math.inf
        self._task: asyncio.Task[None] | None = None

    def attach(self) -> None:
        """Find the transport, once the pipeline is linked."""
        transport = next(_output_transports(_downstream(self._processor)), None)
        # Across a nested pipeline, a branch may filter markers out, so only the format is taken.
        nested = _output_transports(_descendants(self._processor.pipeline_worker.pipeline))
        if not (output := transport or next(nested, None)):
            return
        params = output._params  # Pipecat has no public accessor.
        # The class's module cannot be imported without Pipecat's webrtc extra.
        webrtc = any(each.__name__ == "SmallWebRTCOutputTransport" for each in type(output).__mro__)
        self._mode = "RGBA" if params.video_out_color_format == "RGBA" and not webrtc else "RGB"
        if webrtc:  # The audio track holds one chunk of audio at most.
            self._max_buffered = max(params.audio_out_10ms_chunks / 100 - 1 / FPS, 0)
        if transport:
            self._transport = transport
            transport.add_event_handler("on_before_push_frame", self._on_transport_push)
        if output is self._processor.next and params.video_out_enabled:
            self._size = params.video_out_width, params.video_out_height
            self._writer = _ConstantRateWriter(output) if webrtc else output

    @property
    def takes_alpha(self) -> bool:
        return self._mode != "RGB"

    def start(self) -> None:
        self._task = self._processor.create_task(self._present())

    async def stop(self) -> None:
        task, self._task = self._task, None
        if task:
            await self._processor.cancel_task(task)

    async def show_with_speech(self, avatar_frame: AvatarFrame, speech: Frame) -> None:
        """Show the image with `speech`, which must be pushed next."""
        if not self._transport:
            self._enqueue(avatar_frame, avatar_frame.pts)
            return
        marker = _SyncMarker(avatar_frame, self)
        marker.interruptible = speech.interruptible
        marker.transport_destination = speech.transport_destination
        await self._processor.push_frame(marker)

    def show_idle(self, avatar_frame: AvatarFrame) -> None:
        """Show the image now, unless the transport is still playing earlier speech."""
        if time.monotonic() >= self._speaking_until:
            self._enqueue(avatar_frame, avatar_frame.pts)

    def interrupt(self) -> None:
        """Drop the images whose audio the transport has taken but not played."""
        self._audio_until = -math.inf
        self._speaking_until = min(self._speaking_until, time.monotonic())
        while not self._pending.empty():
            self._pending.get_nowait()

    def _on_transport_push(self, _: FrameProcessor, frame: Frame) -> None:
        if isinstance(frame, OutputTransportReadyFrame):
            self._ready = True
        elif isinstance(frame, _SyncMarker) and frame.owner is self:
            self._show_speaking(frame.avatar_frame)

    def _show_speaking(self, avatar_frame: AvatarFrame) -> None:
        now = time.monotonic()
        # A transport accepts audio ahead of playback, by as much as its buffer holds.
        pts = min(max(now, avatar_frame.pts, self._audio_until), now + self._max_buffered)
        self._audio_until = pts + 1 / FPS  # The transport pads an utterance's last chunk.
        self._speaking_until = pts + (0 if avatar_frame.ends_utterance else 2 / FPS)
        self._enqueue(avatar_frame, pts)

    def _enqueue(self, avatar_frame: AvatarFrame, pts: float) -> None:
        if self._pending.full():
            self._pending.get_nowait()
        self._pending.put_nowait((avatar_frame, pts))

    async def _present(self) -> None:
        pacer = VideoPacer()
        while True:
            avatar_frame, pts = await self._pending.get()
            if await pacer.admit(pts):
                await self._write(await self._convert(avatar_frame))
                pacer.check_stall(pts)

    async def _convert(self, avatar_frame: AvatarFrame) -> OutputImageRawFrame:
        image = Image.fromarray(avatar_frame.image)
        if self._size and image.size != self._size:
            image = await asyncio.to_thread(image.resize, self._size)
        if self._mode and image.mode != self._mode:
            image = image.convert(self._mode)
        return OutputImageRawFrame(image.tobytes(), image.size, image.mode)

    async def _write(self, image: OutputImageRawFrame) -> None:
        if not self._writer:
            await self._processor.push_frame(image)
        elif self._ready:
            await self._writer.write_video_frame(image)


class _ConstantRateWriter:
    """Frame rate conversion by repetition, so that a track's timestamps keep real time."""

    def __init__(self, transport: BaseOutputTransport) -> None:
        self._transport = transport
        self._previous: OutputImageRawFrame | None = None
        self._slot: float | None = None  # the time that the next frame's timestamp stands for

    async def write_video_frame(self, image: OutputImageRawFrame) -> None:
        now = time.monotonic()
        if self._previous is None:
            # The track's clock starts when it reads a frame. Counting starts only with the next
            # image, because a count that is ahead of that clock would be a lasting backlog.
            frames, self._slot = [image], None
        else:
            self._slot = max(self._slot or now, now - _MAX_REPEATS / _WEBRTC_FPS)
            missed = int((now - self._slot) * _WEBRTC_FPS)
            frames = [self._previous] * missed + [image]
            self._slot += len(frames) / _WEBRTC_FPS
        written = [await self._transport.write_video_frame(frame) for frame in frames]
        self._previous = image if all(written) else None


def _downstream(processor: FrameProcessor) -> Iterator[FrameProcessor]:
    while processor.next:
        yield (processor := processor.next)


def _descendants(pipeline: FrameProcessor) -> Iterator[FrameProcessor]:
    for processor in pipeline.processors:
        yield processor
        yield from _descendants(processor)


def _output_transports(processors: Iterable[FrameProcessor]) -> Iterator[BaseOutputTransport]:
    return (each for each in processors if isinstance(each, BaseOutputTransport))
