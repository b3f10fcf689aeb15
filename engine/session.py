"""Sound in, frames out, in real time."""

import asyncio
import math
from collections import deque
from contextlib import suppress
from functools import partial
from typing import Self

from ..kernels.inputs import YuvMatrix
from .arrays import Pixels
from .audio.pcm import Samples, validate_pcm
from .avatar import Avatar, require_avatar
from .backend_selection import Backend
from .camera import LiveWatcher
from .changes import Change, Changes, Wanted
from .drivers.blending import BlenderInput
from .face.capture import CameraView, TrackedFace, validate_view
from .fomm import check_settings_supported, require_named_keypoints
from .frame import Frame
from .pipeline import Pipeline
from .playout import LivePlayout, PacedPlayout, Tick
from .scheduler import SCHEDULER
from .settings import Settings, settings_from
from .weights import Weights


class Session:
    """An avatar that speaks in real time. Enter it, push sound, and iterate over its frames.

    Pushed speech is queued and played at 25 fps from the first frame that is asked for, and the
    avatar idles between utterances. With `live`, the sound's own arrival sets the pace, as a
    microphone's does. The other settings are those of `Animator`.

    Frames are made only while one is being awaited, so a slow consumer gets the picture that is
    due now, with all the sound since the last one that it took.
    """

    def __init__(
        self,
        avatar: Avatar,
        settings: Settings | None = None,
        *,
        live: bool = False,
        seed: int | None = None,
        weights: Weights | None = None,
        backend: Backend = "auto",
        yuv: YuvMatrix | None = None,
        **changes: object,
    ) -> None:
        require_avatar(avatar)
        first = Wanted(avatar, settings_from(settings, changes))
        self._changes = Changes(first, self._tell, self._stage)
        self._make_puppet = partial(
            Pipeline, seed=seed, weights=weights, backend=backend, yuv=yuv, live_camera=True
        )
        self._camera: LiveWatcher | None = None
        self._puppet: Pipeline | None = None
        self._playout = LivePlayout() if live else PacedPlayout()
        self._changed = asyncio.Event()
        self._consumer = asyncio.Lock()
        self._drawing: tuple[Tick, asyncio.Future[Pixels]] | None = None
        self._closed = False

    async def __aenter__(self) -> Self:
        self._require_open()
        async with self._changes.turn:
            self._puppet = await asyncio.to_thread(self._make_puppet, *self._changes.wanted)
            self._tell(self.settings)
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Drop the sound that is waiting, and end the iteration."""
        self._closed = True
        self.interrupt()
        if self._camera:
            self._camera.close()
            self._camera = None

    @property
    def avatar(self) -> Avatar:
        return self._changes.wanted.avatar

    @property
    def settings(self) -> Settings:
        return self._changes.wanted.settings

    @property
    def backend(self) -> str:
        """Where the frames are drawn: "cpu" or "cuda"."""
        return self._entered().backend

    async def change(self, avatar: Avatar | None = None, **changes: object) -> None:
        """Change the avatar or any settings. Frames go on while a new shot is being staged.

        Calls may overlap, and the last one wins. One that fails changes nothing.
        """
        self._require_open()
        if avatar is not None:
            require_avatar(avatar)
        if self._puppet:
            check_settings_supported(self._puppet.weights, self.settings.changed(**changes))
        await self._changes.make(Change(avatar, changes))

    async def push(self, pcm: Samples, sample_rate: int) -> None:
        """Queue sound, at any speed. Raises `InputError` if over ten minutes would be waiting."""
        self._require_open()
        self._playout.push(*validate_pcm(pcm, sample_rate))
        self._changed.set()

    def watch(self, view: CameraView) -> None:
        """Follow a camera's RGB image or a face mesh, from the first frame after it is tracked.

        It returns at once. If views come faster than they can be tracked, the newest is taken.
        """
        self._require_open()
        self._camera = self._camera or LiveWatcher(self._sights().append)
        self._camera.offer(validate_view(view))

    def follow(self, sighting: TrackedFace | None) -> None:
        """As `watch`, for a view that was tracked elsewhere. Any thread may call it."""
        self._sights().append(sighting)

    def recentre(self) -> None:
        """Take the followed head's next pose as the one that faces straight ahead."""
        self._entered().follower.recentre()

    @property
    def sees_face(self) -> bool:
        """Whether the latest frame followed a face."""
        return self._puppet is not None and self._puppet.follower.sees_face

    def end_utterance(self) -> int:
        """Play the pushed sound to its end, and set `ends_utterance` on its last frame.

        Returns the `index` of the frame with which all sound so far will have been played.
        """
        self._changed.set()
        return self._playout.end_utterance()

    def interrupt(self) -> float:
        """Drop all waiting sound, and return how many seconds of this utterance were played."""
        self._changed.set()
        return self._playout.interrupt()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Frame:
        puppet = self._entered()
        async with self._consumer:
            # Kept on the session, so that a consumer that is cancelled here loses no sound.
            if self._drawing is None:
                cue = await self._next_cue()
                image = SCHEDULER.submit(puppet, cue.sound, cue.ahead)
                self._drawing = cue, asyncio.wrap_future(image)
            cue, drawn = self._drawing
            await asyncio.wait([drawn])
            self._drawing = None
            return puppet.framed(drawn.result(), cue.sound, cue.index, cue.due)

    async def _next_cue(self) -> Tick:
        while not self._closed:
            due = self._playout.poll(asyncio.get_running_loop().time())
            if isinstance(due, Tick):
                return due
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout_at(due if due < math.inf else None):
                    await self._changed.wait()
        raise StopAsyncIteration

    def _sights(self) -> deque[BlenderInput]:
        puppet = self._entered()
        require_named_keypoints(puppet.weights, "a face to follow")
        return puppet.follower.inputs

    def _tell(self, settings: Settings) -> None:
        if self._puppet:
            self._puppet.settings = settings

    async def _stage(self, wanted: Wanted) -> None:
        if self._puppet:
            await asyncio.to_thread(self._puppet.stage, wanted.avatar, wanted.settings.view)

    def _entered(self) -> Pipeline:
        if self._puppet is None:
            raise RuntimeError("enter the session with `async with` first")
        return self._puppet

    def _require_open(self) -> None:
        if self._closed:
            raise RuntimeError("the session is closed")
