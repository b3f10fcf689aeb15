"""The interface of a generator, and the cache of scenes that its sessions share."""

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar
from weakref import WeakKeyDictionary

from ...kernels.inputs import YuvMatrix
from ..arrays import Pixels
from ..motion import Motion
from ..settings import ViewSettings

if TYPE_CHECKING:
    from ..avatar import Avatar

SceneT = TypeVar("SceneT")

_MAX_SCENES = 3  # cached for each avatar


class Generator(Protocol[SceneT]):
    """Renders motions to images."""

    max_batch: int  # the largest batch that is faster than its frames one by one

    def prepare(self, avatar: "Avatar", view: ViewSettings) -> SceneT:
        """The scene: all that is precomputed for an avatar in a view. Scenes are immutable."""
        ...

    def render(self, batch: Sequence[tuple[SceneT, Motion]]) -> list[Pixels]:
        """A new RGB or RGBA image for each pair. Thread-safe."""
        ...


def for_encoder(generator: Generator[SceneT], scene: SceneT, matrix: YuvMatrix | None) -> SceneT:
    """The scene to render for a video encoder that has this colour matrix.

    A GPU generator then returns I420 planes (height * 3 / 2, width), with transparency composited
    over grey. Any other generator returns RGB or RGBA as usual.
    """
    convert = getattr(generator, "for_encoder", None)
    return convert(scene, matrix) if convert and matrix else scene


class SceneCache(Generic[SceneT]):
    """An LRU cache for each avatar. Avatars are weak keys, so a scene must not refer to its own."""

    def __init__(self, build: Callable[["Avatar", ViewSettings], SceneT]) -> None:
        self._build = build
        self._avatars: WeakKeyDictionary[Avatar, tuple[threading.Lock, dict[ViewSettings, SceneT]]]
        self._avatars = WeakKeyDictionary()

    def get(self, avatar: "Avatar", view: ViewSettings) -> SceneT:
        lock, scenes = self._avatars.setdefault(avatar, (threading.Lock(), {}))
        with lock:  # Each avatar has its own lock, so a slow build blocks no other avatar.
            scene = scenes[view] = scenes.pop(view, None) or self._build(avatar, view)
            if len(scenes) > _MAX_SCENES:
                del scenes[next(iter(scenes))]
            return scene
