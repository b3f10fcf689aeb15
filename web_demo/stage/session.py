"""A stage's running session."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, dataclass, field
from typing import Protocol

import numpy as np

from ...engine import Avatar, Frame, InputError, Session, Settings
from ...engine.audio.pcm import BlockCutter, Samples
from ...engine.face.capture import TrackedFace
from ...engine.media import FPS
from ..protocol import Json
from ..tasks import cancel_all, run_until_first
from ..transport.base import TokenBucket

# MERGED:
# All that passes between a stage and a session that shows it. They may be in two processes.


@dataclass(frozen=True, slots=True)
class Wanted:
    avatar_id: str
    settings: Settings
    asked: bool = False  # by this session's own client


@dataclass(frozen=True, slots=True)
class Wiring:
    hears_itself: bool = True  # False while the server's microphone is the voice
    has_audience: bool = False  # others move by this session's voice


@dataclass(frozen=True, slots=True)
class Sound:
    samples: Samples
    rate: int
    arrived: float = field(default_factory=time.monotonic)  # All processes share this clock.


@dataclass(frozen=True, slots=True)
class Tracked:
    """One picture of a client's webcam, as the tracker saw it."""

    sighting: TrackedFace | None
    source: str  # names the webcam, in every call that shows it
    tracker: str  # names the tracker, which lasts one call at most


@dataclass(frozen=True, slots=True)
class Neutral:
    key: str  # for comparison, as each process has its own copy
    sighting: TrackedFace


@dataclass(frozen=True, slots=True)
class Sight:
    """Each carries the neutral pose, so a session that joins late starts from the same one."""

    sighting: TrackedFace | None
    neutral: Neutral | None


# JSON is a message for the client, of which only the newest of each type matters.
Direction = Wanted | Wiring | Sound | Sight | Json


class Part(Protocol):
    """The stage, as one of its sessions sees it."""

    async def direction(self) -> Direction:
        """The next. The first is a `Wanted`."""
        ...

    async def current(self) -> tuple[Avatar, Wanted]:
        """The newest avatar and its settings, which may be ahead of the directions.

        The pair is read at once: another avatar's framing could show what this one's hides.
        """
        ...

    async def change(self, avatar_id: str | None, changes: Json) -> None:
        """Raises `InputError`, and changes nothing, if they are bad or there is no room."""

    async def admit_camera(self) -> None:
        """Raises `InputError` if there is no room to track one."""

    async def answer(self, started: Json) -> None:
        """Reply to a WebRTC offer."""

    async def note_connected(self) -> None:
        """The client can now send and receive, which a WebRTC offer's may never do."""

    async def report(self, frames: int, late: int, sound_to_screen: float | None) -> Json:
        """Give a second's counts, and get any more fields for the `stats` message."""
        ...

    def pass_on(self, sound: Sound) -> None:
        """To the audience."""

    def see(self, tracked: Tracked) -> None:
        """The client's face. The stage directs a `Sight` to this session and to any audience."""


# MERGED:
# When each frame's sound was spoken, so that its picture's delay can be measured.


_KEPT = 10 * FPS  # frames


class SoundClock:
    """Cuts a live session's sound as the session does, so its blocks have the frames' indices."""

    def __init__(self) -> None:
        self._cutter, self._count = BlockCutter(), 0
        self._began: deque[float] = deque(maxlen=_KEPT)

    def note(self, sound: Sound) -> None:
        blocks = len(self._cutter.cut(sound.samples, sound.rate))
        ended = sound.arrived - self._cutter.seconds
        self._began.extend(ended - (blocks - block) / FPS for block in range(blocks))
        self._count += blocks

    def began(self, index: int) -> float | None:
        """The time of a frame's first sample, on `time.monotonic()`, or None if it is not known."""
        age = self._count - index
        return self._began[-age] if 0 < age <= len(self._began) else None


# MERGED:
# A session that shows a stage: it takes the stage's directions, and idles when no sound comes.


SILENCE = np.zeros(16_000 // FPS, np.int16)
_QUIET = 0.25  # seconds without a microphone's sound, after which the server's clock sets the pace
_STAGING_SHARE, _STAGING_BURST = 0.2, 3.0  # of a core; seconds
# Seconds that one staging is charged at most. A first cut-out takes several, and the limit is for
# floods of changes: uncapped, that debt would hold back the next change four times as long.
_MAX_STAGING_CHARGE = 0.1

# It is given how many of the changes the client asked for, and the error if they failed.
OnSettled = Callable[[int, InputError | None], Awaitable[None]]


class NewSession(Protocol):
    def __call__(
        self, avatar: Avatar, settings: Settings, /, *, live: bool, for_video: bool = False
    ) -> Session: ...


class Act:
    def __init__(self, session: Session, part: Part, wanted: Wanted, live: bool) -> None:
        self.session, self.part, self.wanted, self.live = session, part, wanted, live
        self._wiring, self._asked, self._quiet_at = Wiring(), 0, 0.0
        self.clock = SoundClock()  # of a live session
        self._sight: Sight | None = None  # the newest that the session has not been given
        self._neutral_key: str | None = None  # of the pose that the session has started from
        self._notices: dict[str, Json] = {}
        self._motion_changes: set[asyncio.Task[None]] = set()
        self._changed, self._noticed = asyncio.Event(), asyncio.Event()

    async def run(self, on_settled: OnSettled) -> None:
        """For ever."""
        idling = [self._idle()] if self.live else []
        try:
            await run_until_first(self._obey(), self._restage(on_settled), *idling)
        finally:
            await cancel_all(self._motion_changes)

    async def hear(self, sound: Sound) -> None:
        """Its own client's voice."""
        if self._wiring.hears_itself:
            await self._push(sound)
            if self._wiring.has_audience:
                self.part.pass_on(sound)

    async def frames(self) -> AsyncIterator[Frame]:
        """The session's frames. A new neutral pose is given between two, and gets one to itself.

        A session takes only its newest sighting, and recentres on whichever that is.
        """
        while True:
            neutral = self._sight.neutral if self._sight else None
            if neutral:
                self._neutral_key = None
                self.session.follow(neutral.sighting)
                self.session.recentre()
            if (frame := await anext(self.session, None)) is None:
                return
            if neutral:
                self._neutral_key = neutral.key
                self._follow()
            yield frame

    async def notice(self) -> Json:
        """The stage's next message for the client."""
        while not self._notices:
            self._noticed.clear()
            await self._noticed.wait()
        return self._notices.pop(next(iter(self._notices)))

    async def _obey(self) -> None:
        while True:
            match direction := await self.part.direction():
                case Wanted(asked=asked):
                    if (motion := _motion(direction.settings)) != _motion(self.wanted.settings):
                        self._motion_changes.add(task := asyncio.create_task(self._move(motion)))
                        task.add_done_callback(self._motion_changes.discard)
                    self.wanted, self._asked = direction, self._asked + asked
                    self._changed.set()
                case Wiring():
                    self._wiring = direction
                case Sound():
                    await self._push(direction)
                case Sight():
                    self._sight = direction
                    self._follow()
                case _:
                    self._notices[direction["type"]] = direction
                    self._noticed.set()

    async def _push(self, sound: Sound) -> None:
        await self._feed(sound)
        if len(sound.samples):
            self._quiet_at = time.monotonic() + _QUIET

    async def _feed(self, sound: Sound) -> None:
        await self.session.push(sound.samples, sound.rate)
        if self.live:
            self.clock.note(sound)

    def _follow(self) -> None:
        """A sight waits until `frames` has started the session from that sight's neutral pose."""
        sight = self._sight
        if sight and (not sight.neutral or sight.neutral.key == self._neutral_key):
            self.session.follow(sight.sighting)
            self._sight = None

    async def _move(self, motion: Json) -> None:
        """Mute, expressions and the like need no staging, so they overtake a slow change."""
        with suppress(InputError):  # `_restage` makes the same change, and reports its failure.
            await self.session.change(**motion)

    async def _restage(self, on_settled: OnSettled) -> None:
        """Of changes that come quickly, only the last is staged."""
        allowance = TokenBucket(_STAGING_SHARE, _STAGING_BURST)
        while await self._changed.wait():
            self._changed.clear()
            began, failure = time.monotonic(), None
            try:
                avatar, current = await self.part.current()
                settings = asdict(current.settings.view) | _motion(self.wanted.settings)
                await self.session.change(avatar, **settings)
            except InputError as error:
                failure = error
            spent = time.monotonic() - began
            if not self._changed.is_set():
                asked, self._asked = self._asked, 0
                await on_settled(asked, failure)
            await allowance.consume(min(spent, _MAX_STAGING_CHARGE))

    async def _idle(self) -> None:
        while True:
            if (now := time.monotonic()) >= self._quiet_at:
                await self._feed(Sound(SILENCE, len(SILENCE) * FPS))
                self._quiet_at = max(self._quiet_at, now - 1 / FPS) + 1 / FPS
            await asyncio.sleep(self._quiet_at - now)


@asynccontextmanager
async def acting(
    part: Part, new_session: NewSession, *, live: bool, for_video: bool = False
) -> AsyncIterator[Act]:
    await part.direction()  # The first `Wanted`, which the current one may have replaced.
    avatar, wanted = await part.current()
    async with new_session(avatar, wanted.settings, live=live, for_video=for_video) as session:
        yield Act(session, part, wanted, live)


def _motion(settings: Settings) -> Json:
    """The settings that are not the shot's."""
    shot = asdict(settings.view)
    return {name: value for name, value in asdict(settings).items() if name not in shot}
