"""The shipped generator on a GPU. It draws by the same plans as on the CPU, in batches."""

from collections.abc import Mapping, Sequence
from queue import SimpleQueue
from typing import TYPE_CHECKING, NamedTuple

from ...kernels.cuda.batch import SLOTS, BatchContext, Output, count_fitting
from ...kernels.cuda.device import Gpu
from ...kernels.cuda.figure import DeviceAssets
from ...kernels.cuda.network import Network
from ...kernels.inputs import YuvMatrix
from ..arrays import Pixels
from ..media.affine import inverse
from ..motion import Motion
from ..settings import ViewSettings
from .generator import SceneCache
from .scene import Scene, build_scene
from .tiles import Tile
from .warp import begin_sketch, paint_strength

if TYPE_CHECKING:
    from ..avatar import Avatar

_LANES = 2  # One thread can plan a batch while the GPU draws another's.


class GpuScene(NamedTuple):
    scene: Scene
    output: Output


class GpuWarpGenerator:
    max_batch = SLOTS[-1]

    def __init__(self, gpu: Gpu, painters: Mapping[Tile, Network] = {}) -> None:
        self._tiles, self._lanes = list(painters), SimpleQueue[BatchContext]()
        for _ in range(_LANES):
            self._lanes.put(
                BatchContext(gpu, [(net, (t.height, t.width)) for t, net in painters.items()])
            )

        def build(avatar: "Avatar", view: ViewSettings) -> GpuScene:
            scene = build_scene(avatar, view, painters)
            return GpuScene(scene, Output(DeviceAssets(gpu, scene.planner.figure)))

        self._scenes = SceneCache(build)

    def prepare(self, avatar: "Avatar", view: ViewSettings) -> GpuScene:
        return self._scenes.get(avatar, view)

    def for_encoder(self, staged: GpuScene, matrix: YuvMatrix) -> GpuScene:
        """The same scene, whose images are YUV 4:2:0 planes (height * 3 / 2, width)."""
        return staged._replace(output=Output(staged.output.figure, matrix))

    def render(self, batch: Sequence[tuple[GpuScene, Motion]]) -> list[Pixels]:
        outputs, images = [staged.output for staged, _ in batch], []
        lane = self._lanes.get()
        try:
            while (done := len(images)) < len(batch):
                end = done + count_fitting(outputs[done:])
                for slot, (staged, motion) in enumerate(batch[done:end]):
                    self._plan(lane, slot, staged.scene, motion)
                images += lane.draw(outputs[done:end])
        finally:
            self._lanes.put(lane)
        return images

    def _plan(self, lane: BatchContext, slot: int, scene: Scene, motion: Motion) -> None:
        plan = lane.plans[slot]
        scene.planner.plan(scene.oriented(motion), plan)
        for tile, tiles in zip(self._tiles, lane.tiles, strict=True):
            if strength := paint_strength(scene, motion, tile):
                tiles.planes[slot], to_frame = begin_sketch(scene, motion, tile, plan.moves.posed)
                tiles.places[slot] = to_frame, inverse(to_frame), strength
            else:
                tiles.places[slot] = 0
