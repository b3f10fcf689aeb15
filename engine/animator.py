"""Sound in, frames out, with no clock."""

import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from ..kernels.inputs import YuvMatrix
from .arguments import validate_landmarks
from .arrays import Pixels
from .audio.pcm import AudioBlock, BlockCutter, Samples, validate_pcm
from .avatar import Avatar, require_avatar
from .backend_selection import Backend
from .drivers.landmarks import LandmarkDriver
from .face.capture import CameraView, FaceCapture, validate_view
from .face.landmarks import Landmarks
from .fomm import check_settings_supported, require_named_keypoints
from .frame import Frame
from .motion import Motion
from .pipeline import Pipeline
from .settings import Settings, settings_from
from .weights import Weights

_BATCH = 8  # frames; more would gain little, and large ones take much memory


class PendingFrame(NamedTuple):
    """A frame that has been moved, and is yet to be drawn."""

    scene: object
    motion: Motion
    sound: list[AudioBlock]
    number: int


class Animator:
    """Turns a stream of sound into frames, as fast as they are asked for.

    Frame i belongs to the sound from 40i to 40(i+1) ms, and can be made once the 40 ms after that
    have been fed too. Further keywords are fields of `Settings`, and override `settings`.

    `yuv` is for our own encoders. On a GPU each frame's image is then YUV 4:2:0 planes, unless the
    background is "transparent".
    """

    def __init__(
        self,
        avatar: Avatar,
        settings: Settings | None = None,
        *,
        seed: int | None = None,
        weights: Weights | None = None,
        backend: Backend = "auto",
        yuv: YuvMatrix | None = None,
        **changes: object,
    ) -> None:
        require_avatar(avatar)
        settings = settings_from(settings, changes)
        self._avatar = avatar
        self._puppet = Pipeline(
            avatar, settings, seed=seed, weights=weights, backend=backend, yuv=yuv
        )
        self._watcher, self._placed = FaceCapture(), LandmarkDriver(avatar, settings.head)
        weakref.finalize(self, self._watcher.close)
        self._cutter = BlockCutter()
        self._waiting: deque[AudioBlock] = deque()
        self._index = 0

    @property
    def avatar(self) -> Avatar:
        return self._avatar

    @property
    def settings(self) -> Settings:
        return self._puppet.settings

    @property
    def backend(self) -> str:
        """Where the frames are drawn: "cpu" or "cuda"."""
        return self._puppet.backend

    def change(self, avatar: Avatar | None = None, **changes: object) -> None:
        """Change the avatar or any settings, from the next frame that is rendered."""
        avatar = self._avatar if avatar is None else avatar
        require_avatar(avatar)
        settings = self.settings.changed(**changes)
        check_settings_supported(self._puppet.weights, settings)
        self._puppet.stage(avatar, settings.view)
        if avatar is not self._avatar:
            self._puppet.follower.forget_landmarks()
        self._avatar, self._puppet.settings = avatar, settings
        self._placed = LandmarkDriver(avatar, settings.head)

    def feed(self, pcm: Samples, sample_rate: int) -> Iterator[Frame]:
        """Take in sound now, and render the frames that it completes as they are iterated.

        Frames that are not taken from this iterator come first from the next.
        """
        return (frame for take in self.drive(pcm, sample_rate) for frame in self.render([take]))

    def watch(self, view: CameraView | Landmarks) -> None:
        """Give the next frame that has none a face to follow.

        That is a camera's RGB image, a face mesh, landmarks as targets in the picture, or None.
        """
        require_named_keypoints(self._puppet.weights, "a face to follow")
        if isinstance(view, Landmarks):
            sight = self._placed(validate_landmarks(view))
        else:
            sight = self._watcher(validate_view(view))
        self._puppet.follower.inputs.append(sight)

    def recentre(self) -> None:
        """Take the followed head's next pose as the one that faces straight ahead."""
        self._puppet.follower.recentre()

    def flush(self) -> list[Frame]:
        """All remaining frames, the last filled up with silence. More sound may be fed after."""
        return list(self.render(self.drive_rest()))

    def still(self, landmarks: Landmarks | None = None) -> Pixels:
        """The face at rest, or with its landmarks on these, in this animator's shot."""
        if landmarks is None:
            return self._puppet.still()
        require_named_keypoints(self._puppet.weights, "landmarks")
        return self._puppet.still(self._placed(validate_landmarks(landmarks)))

    def drive(self, pcm: Samples, sample_rate: int) -> Iterator[PendingFrame]:
        """As `feed`, but the frames are left for `drawn`."""
        self._waiting.extend(self._cutter.cut(*validate_pcm(pcm, sample_rate)))
        return self._takes()

    def drive_rest(self) -> list[PendingFrame]:
        """As `flush`, but the frames are left for `drawn`."""
        if self._cutter.seconds:
            self._waiting.append(self._cutter.pad())
        if not self._waiting:
            return []
        self._waiting[-1].ends_utterance = True
        self._waiting.append(self._cutter.pad())
        takes = list(self._takes())
        self._waiting.clear()
        return takes

    def render(self, takes: Iterable[PendingFrame]) -> Iterator[Frame]:
        """Their frames. A GPU draws several at once, and so reads ahead."""
        takes, generator = iter(takes), self._puppet.generator
        while batch := list(islice(takes, min(generator.max_batch, _BATCH))):
            images = generator.render([(take.scene, take.motion) for take in batch])
            for take, image in zip(batch, images, strict=True):
                yield self._puppet.framed(image, take.sound, take.number)

    def _takes(self) -> Iterator[PendingFrame]:
        while len(self._waiting) > 1:
            sound = [self._waiting.popleft()]
            motion = self._puppet.step(sound, self._waiting[0])
            self._index += 1
            yield PendingFrame(self._puppet.scene, motion, sound, self._index - 1)
