"""The interface of a generator."""

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar
from weakref import WeakKeyDictionary

from ..arrays import Pixels
from ..motion import Motion
from ..settings import ViewSettings

if TYPE_CHECKING:
    from ...kernels.inputs import YuvMatrix
    from ..avatar import Avatar

# MERGED:
# The contract that every generator keeps.


SceneT = TypeVar("Scene")


class Generator(Protocol[SceneT]):
    max_batch: int  # the most frames that gain from being rendered in one call

    def prepare(self, avatar: "Avatar", view: ViewSettings) -> SceneT:
        """The work that an avatar needs once for a shot. The result is shared and immutable."""
        ...

    def render(self, batch: Sequence[tuple[SceneT, Motion]]) -> list[Pixels]:
        """One new RGB or RGBA image for each pair. Several threads may call this at once."""
        ...


def for_encoder(generator: Generator[SceneT], scene: SceneT, matrix: "YuvMatrix | None") -> SceneT:
    """The scene to render if its images go only to a video encoder that has this matrix.

    A generator that makes them sooner than the encoder would then gives YUV 4:2:0 planes
    (height * 3 / 2, width), with any transparency laid over a grey.
    """
    convert = getattr(generator, "for_encoder", None)
    return convert(scene, matrix) if convert and matrix else scene


# MERGED:
# The scenes that a generator has staged, which sessions share.


_KEPT = 3  # shots of each avatar


class SceneCache(Generic[SceneT]):
    """Keeps each avatar's latest scenes for as long as it lives, so none may refer to it."""

    def __init__(self, build: Callable[["Avatar", ViewSettings], SceneT]) -> None:
        self._build = build
        self._avatars: WeakKeyDictionary[Avatar, tuple[threading.Lock, dict[ViewSettings, SceneT]]]
        self._avatars = WeakKeyDictionary()

    def get(self, avatar: "Avatar", view: ViewSettings) -> SceneT:
        turn, scenes = self._avatars.setdefault(avatar, (threading.Lock(), {}))
        with turn:  # One avatar's building holds up no other's.
            scene = scenes[view] = scenes.pop(view, None) or self._build(avatar, view)
            if len(scenes) > _KEPT:
                del scenes[next(iter(scenes))]
            return scene
