"""One call: the client's messages go to its stage, and frames and replies come back."""

import asyncio
import logging
import statistics
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass

from ..engine import InputError
from ..engine.media import FPS
from .protocol import VERSION, ApiError, Json, Message, StartMessage, error_message
from .stage.session import Act, NewSession, Part, Sound, acting
from .stage.webcam import CameraFeed
from .tasks import run_until_first
from .transport.base import TokenBucket, Transport
from .transport.ice import IceSettings
from .transport.webrtc import WebRtcTransport
from .transport.websocket import MessageStream, WebSocketTransport

LATE = 1 / FPS  # seconds after it was due, by when the next frame is due too
_MAX_WAITING_BYTES = 120_000_000  # ten minutes of 48 kHz, as mono f32 or stereo s16
_MAX_PENDING = 10_000  # utterances
_MAX_CHANGES = 256
_CHANGE_RATE = 100  # a second
_MAX_FPS, _FRAME_BURST = 1.2 * FPS, 8  # however fast a live call's sound comes


class CallHandler:
    """One that does not `perform` only watches, as an overlay does."""

    def __init__(self, line: Transport, act: Act, *, performs: bool) -> None:
        self._line, self._act, self._part, self._session = line, act, act.part, act.session
        self._camera = CameraFeed(act.part.see)
        self._changes: asyncio.Queue[Message] = asyncio.Queue(_MAX_CHANGES)
        self._after_frames: deque[tuple[int, Json]] = deque()  # each waits for the frame's index
        self._sent_index, self._waiting_bytes = -1, 0
        self._sees_face: bool | None = None
        self._on_camera = False
        self._delays: list[float] = []  # since the last report, as are the next two
        self._screen_delays: list[float] = []
        self._late = 0
        self._handlers: dict[str, Callable[[Message], Awaitable[None]]] = {
            "shown": self._shown,
            "ping": self._ping,
        }
        if performs:
            self._handlers |= {
                "audio": self._audio,
                "end": self._end,
                "interrupt": self._interrupt,
                "settings": self._settings,
                "camera": self._see,
            }

    async def run(self) -> None:
        """Until the client leaves, which raises `ConnectionError`."""
        await self._line.accept(
            {"type": "started", "version": VERSION, "fps": FPS, **self._state()}
        )
        await self._part.note_connected()
        await run_until_first(
            self._act.run(self._settled),
            self._listen(),
            self._play(),
            self._direct(),
            self._relay(),
            self._report(),
            self._camera.run(self._complain),
        )

    async def _listen(self) -> None:
        while True:
            data = await self._line.receive()
            try:
                message = Message.parse(data)
                if not (handle := self._handlers.get(message.type)):
                    known = ", ".join(self._handlers)
                    raise InputError(f"type must be one of {known}, not {message.type!r:.40}")
                await handle(message)
            except InputError as error:
                await self._complain(error)

    async def _complain(self, error: InputError) -> None:
        if isinstance(error, ApiError) and error.code == "flood":
            raise error
        await self._line.send_message(error_message(error, fatal=False))

    async def _audio(self, message: Message) -> None:
        samples, rate = message.audio()
        if self._waiting_bytes + samples.nbytes > _MAX_WAITING_BYTES:
            limit = _MAX_WAITING_BYTES // 10**6
            raise InputError(
                f"over {limit} MB of sound would be waiting: let some of it play first"
            )
        await self._act.hear(Sound(samples, rate))
        self._waiting_bytes += 0 if self._act.live else samples.nbytes

    async def _end(self, message: Message) -> None:
        played = {"type": "played", "id": message.request_id()}
        await self._tell_after(self._session.end_utterance(), played)

    async def _interrupt(self, message: Message) -> None:
        message.allow_only()
        seconds, self._waiting_bytes = self._session.interrupt(), 0
        last = self._session.end_utterance()  # the frame that may be on its way
        while self._after_frames and self._after_frames[-1][0] > last:
            self._after_frames.pop()
        await self._tell_after(last, {"type": "interrupted", "seconds": round(seconds, 4)})

    async def _settings(self, message: Message) -> None:
        message.allow_only("settings", "avatar")
        if self._changes.full():
            raise ApiError("flood", f"settings may change {_CHANGE_RATE} times a second")
        self._changes.put_nowait(message)

    async def _see(self, message: Message) -> None:
        message.allow_only("source")
        source = message.get("source", str)
        if not self._on_camera:
            self._session.follow(None)  # Weights that cannot follow a face say so here.
            await self._part.admit_camera()
            self._on_camera = True
        self._camera.receive(message.payload, source)

    async def _shown(self, message: Message) -> None:
        message.allow_only("index")
        self._line.acknowledge(index := message.get("index", int, -1))
        if (began := self._act.clock.began(index)) is not None:
            self._screen_delays.append(time.monotonic() - began)

    async def _ping(self, message: Message) -> None:
        await self._line.send_message({"type": "pong", "id": message.request_id()})

    async def _tell_after(self, index: int, message: Json) -> None:
        if len(self._after_frames) >= _MAX_PENDING:
            raise ApiError("flood", f"{_MAX_PENDING} utterances may be waiting")
        self._after_frames.append((index, message))
        await self._tell_what_is_due()

    async def _tell_what_is_due(self) -> None:
        while self._after_frames and self._after_frames[0][0] <= self._sent_index:
            await self._line.send_message(self._after_frames.popleft()[1])

    async def _play(self) -> None:
        held_up_until, allowance = 0.0, TokenBucket(_MAX_FPS, _FRAME_BURST)
        async for frame in self._act.frames():
            left = await self._line.send_frame(frame, self._session.settings)
            await allowance.consume(1)
            # Time spent waiting for a slow client, or holding back a hasty one, is not lateness.
            delay = left - max(frame.due, held_up_until)
            if (now := time.monotonic()) - left > LATE / 2:
                held_up_until = now
            self._delays.append(delay)
            self._late += int(delay / LATE)  # with the pictures that this makes it skip
            self._sent_index = frame.index
            self._waiting_bytes = max(self._waiting_bytes - frame.audio[: frame.spoken].nbytes, 0)
            await self._tell_what_is_due()
            if self._on_camera and self._session.sees_face != self._sees_face:
                self._sees_face = self._session.sees_face
                await self._line.send_message({"type": "face", "seen": self._sees_face})

    async def _direct(self) -> None:
        """Apart from `_listen`, so that the sound goes on while an avatar is loaded."""
        allowance = TokenBucket(_CHANGE_RATE, _CHANGE_RATE)
        while message := await self._changes.get():
            try:
                avatar, settings = message.get("avatar", str), message.get("settings", dict, {})
                await self._part.change(avatar, settings)
            except InputError as error:
                await self._complain(error)
            await allowance.consume(1)

    async def _settled(self, asked: int, failure: InputError | None) -> None:
        reply = {"type": "settings", **self._state()}
        for _ in range(max(asked, 1)):
            await self._line.send_message(error_message(failure, fatal=False) if failure else reply)

    async def _relay(self) -> None:
        while True:
            await self._line.send_message(await self._act.notice())

    async def _report(self) -> None:
        last = time.monotonic()
        while True:
            await asyncio.sleep(1)
            delays, shown, late = self._delays, self._screen_delays, self._late
            self._delays, self._screen_delays, self._late = [], [], 0
            seconds, last = time.monotonic() - last, time.monotonic()
            sound_to_screen = statistics.median(shown) if shown else None
            more = await self._part.report(max(len(delays), FPS, late), late, sound_to_screen)
            stats = {"type": "stats", "fps": round(len(delays) / seconds, 1), "late": late}
            stats["delayMs"] = round(1000 * statistics.median(delays or [0]), 1)
            await self._line.send_message(stats | more)

    def _state(self) -> Json:
        return {"avatar": self._act.wanted.avatar_id, "settings": asdict(self._session.settings)}


# MERGED:
# Carrying one call from its start to its end, in whichever process it was given to.


_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class CallRequest:
    start: StartMessage
    performs: bool = True  # False for an overlay, which only watches
    ice: IceSettings | None = None  # for WebRTC, with the addresses to listen on


async def run_call(
    order: CallRequest, part: Part, wire: MessageStream | None, new_session: NewSession
) -> InputError | None:
    """It has a `wire` or an order with `ice`. Returns what ended it, unless the client left."""
    line, failure = None, None
    try:
        if wire:
            line = WebSocketTransport(wire, order.start)
        else:
            line = WebRtcTransport(order.start, order.ice or IceSettings(), part.answer)
        async with acting(part, new_session, live=line.live, for_video=not wire) as act:
            await CallHandler(line, act, performs=order.performs).run()
    except Exception as error:
        failure = client_error(error)
    finally:
        if isinstance(line, WebRtcTransport):
            await line.close(failure)
    return failure


def client_error(error: Exception) -> InputError | None:
    """What to tell the client whose call this has ended."""
    if isinstance(error, ConnectionError):
        return None
    if isinstance(error, InputError):
        return error.with_traceback(None)
    _log.error("a call has failed", exc_info=error)
    return ApiError("internal", "The server has failed. Its log says how.")
