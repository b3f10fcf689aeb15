"""The frameworks' own outputs, with a record of when each audio block and image leaves them."""

import asyncio
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace
from unittest import mock

import numpy as np
from livekit import rtc
from livekit.agents.voice.avatar import AvatarRunner, QueueAudioOutput
from pipecat.frames.frames import EndFrame, InterruptionFrame, TTSAudioRawFrame, TTSStoppedFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat.transports.smallwebrtc.transport import SmallWebRTCTransport
from pipecat.utils.base_object import BaseObject
from pipecat.workers.runner import WorkerRunner
from simulated_server import RATE, SIZE, label_of

from lipflap_client.livekit import LipflapAvatar, LipflapGenerator
from lipflap_client.pipecat import LipflapProcessor


class OutputLog:
    def __init__(self):
        self.audio = []  # (time at which it starts, samples)
        self.images = []  # (time, pixels)
        self.stamps = []  # (time, the video track's timestamp in seconds)
        self.blocked_until = 0.0  # the output takes nothing before this time

    async def unblocked(self):
        if (wait := self.blocked_until - time.monotonic()) > 0:
            await asyncio.sleep(wait)

    def add_image(self, pixels):
        self.images.append((time.monotonic(), pixels))

    def audio_starts(self):
        """The time at which each label's audio starts."""
        starts = {}
        for start, samples in self.audio:
            for label, index in zip(*np.unique(samples, return_index=True), strict=True):
                starts.setdefault(int(label), start + index / RATE)
        return {label: start for label, start in starts.items() if label > 0}

    def offsets(self):
        """Milliseconds by which each label's image is later than its audio, if both came out."""
        seen = {label_of(pixels): when for when, pixels in reversed(self.images)}
        return {
            label: 1000 * (seen[label] - start)
            for label, start in self.audio_starts().items()
            if label in seen
        }

    def speech(self):
        samples = np.concatenate([samples for _, samples in self.audio])
        return samples[samples > 0]


class FakeSpeaker:
    """A device that plays in real time even while the loop is blocked, from a bounded buffer."""

    def __init__(self, recording, buffer):
        self._recording, self._buffer, self._until = recording, buffer, 0.0

    async def play(self, pcm):
        await self._recording.unblocked()
        samples, start = np.frombuffer(pcm, np.int16), max(self._until, time.monotonic())
        self._recording.audio.append((start, samples))
        self._until = start + len(samples) / RATE
        await asyncio.sleep(self._until - self._buffer - time.monotonic())

    def clear(self):
        self._until = time.monotonic()
        self._recording.audio = [part for part in self._recording.audio if part[0] <= self._until]


def transport_params(**changes):
    """As in docs/agents.md."""
    video = {"enabled": True, "is_live": True, "framerate": 25, "width": SIZE, "height": SIZE}
    video = {f"video_out_{name}": value for name, value in (video | changes).items()}
    return TransportParams(audio_out_enabled=True, audio_out_end_silence_secs=0, **video)


class DeviceOutput(BaseOutputTransport):
    def __init__(self, recording, params, buffer):
        super().__init__(params)
        self._recording, self._speaker = recording, FakeSpeaker(recording, buffer)

    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def write_audio_frame(self, frame):
        await self._speaker.play(frame.audio)
        return True

    async def write_video_frame(self, frame):
        self._recording.add_image(frame.image)
        return True


class FakePeerConnection(BaseObject):
    """Reads Pipecat's own tracks as aiortc's senders do."""

    def __init__(self, recording):
        super().__init__()
        self._recording, self._readers = recording, []
        for event in "connected", "disconnected", "closed", "app-message", "track-status":
            self._register_event_handler(event)
        self.audio_input_track = self.video_input_track = lambda: None
        self.screen_video_input_track = self.send_app_message = lambda *_: None

    def is_connected(self):
        return bool(self._readers)

    async def connect(self):
        await self._call_event_handler("connected")

    async def disconnect(self):
        for reader in self._readers:
            reader.cancel()

    def replace_audio_track(self, track):
        self._readers.append(asyncio.create_task(self._read(track)))

    replace_video_track = replace_audio_track

    async def _read(self, track):
        while frame := await track.recv():
            if track.kind == "audio":
                self._recording.audio.append((time.monotonic(), frame.to_ndarray()[0]))
            else:
                self._recording.add_image(frame.to_ndarray().tobytes())
                self._recording.stamps.append((time.monotonic(), frame.time))
            await asyncio.sleep(0.001)  # the encoder
            await self._recording.unblocked()


@asynccontextmanager
async def pipecat(call, *processors):
    worker = PipelineWorker(Pipeline([LipflapProcessor(call), *processors]))
    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    running = asyncio.create_task(runner.run())

    async def say(pcm):
        await worker.queue_frame(TTSAudioRawFrame(pcm.tobytes(), RATE, 1))

    yield SimpleNamespace(
        say=say,
        end=lambda: worker.queue_frame(TTSStoppedFrame()),
        interrupt=lambda: worker.queue_frame(InterruptionFrame()),
        queue_frame=worker.queue_frame,
    )
    await worker.queue_frame(EndFrame())
    await running


def pipecat_device(call, recording, *between, buffer=0.01, **video):
    return pipecat(call, *between, DeviceOutput(recording, transport_params(**video), buffer))


def pipecat_webrtc(call, recording, *between, **video):
    transport = SmallWebRTCTransport(FakePeerConnection(recording), transport_params(**video))
    return pipecat(call, *between, transport.output())


@asynccontextmanager
async def livekit(call, recording, own_runner=False):
    """The native sources run on real time in their own threads, so these two are simulated."""
    speaker = FakeSpeaker(recording, buffer=0.1)
    audio, video, room = mock.AsyncMock(), mock.AsyncMock(), mock.Mock()
    audio.capture_frame, audio.clear_queue = lambda frame: speaker.play(frame.data), speaker.clear
    video.capture_frame = lambda frame: recording.add_image(bytes(frame.data))
    publication = SimpleNamespace(wait_for_subscription=recording.unblocked)
    room.local_participant.publish_track = mock.AsyncMock(return_value=publication)
    native = {"AudioSource": lambda **_: audio, "VideoSource": lambda **_: video}
    native |= {"LocalAudioTrack": mock.Mock(), "LocalVideoTrack": mock.Mock()}
    with mock.patch.multiple(rtc, **native):
        if own_runner:
            voice, generator = QueueAudioOutput(), LipflapGenerator(await call.__aenter__())
            avatar = AvatarRunner(
                room, audio_recv=voice, video_gen=generator, options=generator.options
            )
            await avatar.start()
        else:
            avatar, session = LipflapAvatar(call), mock.Mock()
            await avatar.start(session, room)
            (voice,) = session.output.replace_audio_tail.call_args.args

        async def end():
            voice.flush()

        async def interrupt():
            voice.flush()
            voice.clear_buffer()

        def say(pcm):
            return voice.capture_frame(rtc.AudioFrame(pcm.tobytes(), RATE, 1, len(pcm)))

        yield SimpleNamespace(say=say, end=end, interrupt=interrupt)
        await avatar.aclose()
        await call.close()
