"""The mesh generator on a GPU. Frames are rendered in batches, from the CPU's draw parameters."""

from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple

from ...kernels.cuda.assets import DeviceAssets
from ...kernels.cuda.batch import BATCH_SIZES, BatchContext, RenderTarget, count_fitting
from ...kernels.cuda.device import Gpu
from ...kernels.inputs import YuvMatrix
from ..arrays import Pixels
from ..motion import Motion
from ..settings import ViewSettings
from .generator import SceneCache
from .scene import Scene, build_scene

if TYPE_CHECKING:
    from ..avatar import Avatar

_CONTEXTS = 2  # Double buffering: one thread fills a batch while the GPU renders another's.


class GpuScene(NamedTuple):
    host: Scene
    target: RenderTarget


# Writes one frame's inputs into a `BatchContext`, given its slot, its scene and its motion.
SlotWriter = Callable[[int, Any, Motion], None]


def draw_params_writer(context: BatchContext) -> SlotWriter:
    return lambda slot, scene, motion: scene.write_draw_params(motion, context.params[slot])


class GpuWarpGenerator:
    max_batch = BATCH_SIZES[-1]

    def __init__(
        self,
        gpu: Gpu,
        build: Callable[["Avatar", ViewSettings], Scene] = build_scene,
        attach: Callable[[BatchContext], SlotWriter] = draw_params_writer,
    ) -> None:
        """A post-process passes its own scene builder, and an `attach` that adds its kernels."""
        self._contexts = SimpleQueue[tuple[BatchContext, SlotWriter]]()
        for _ in range(_CONTEXTS):
            context = BatchContext(gpu)
            self._contexts.put((context, attach(context)))

        def upload(avatar: "Avatar", view: ViewSettings) -> GpuScene:
            scene = build(avatar, view)
            return GpuScene(scene, RenderTarget(DeviceAssets(gpu, scene.assets)))

        self._scenes = SceneCache(upload)

    def prepare(self, avatar: "Avatar", view: ViewSettings) -> GpuScene:
        return self._scenes.get(avatar, view)

    def for_encoder(self, scene: GpuScene, matrix: YuvMatrix) -> GpuScene:
        """The same scene, rendered to I420 planes (height * 3 / 2, width)."""
        return scene._replace(target=RenderTarget(scene.target.assets, matrix))

    def render(self, batch: Sequence[tuple[GpuScene, Motion]]) -> list[Pixels]:
        targets, images = [scene.target for scene, _ in batch], []
        context, write_slot = self._contexts.get()
        try:
            while (start := len(images)) < len(batch):
                end = start + count_fitting(targets[start:])
                for slot, (scene, motion) in enumerate(batch[start:end]):
                    write_slot(slot, scene.host, motion)
                images += context.render(targets[start:end])
        finally:
            self._contexts.put((context, write_slot))
        return images
