"""The papers' generator on a GPU: one graph from the keypoints to the pixels, and one copy back."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ...kernels.cuda import GpuError
from ...kernels.cuda.device import Buffer, Gpu, Stream
from ...kernels.cuda.fomm import GROUP, PASTE, SOURCE, FommKernels, paste_job
from ...kernels.cuda.network import Network
from ..arrays import Pixels
from ..backends.gpu_networks import FOMM_BATCH, open_network
from ..motion import Motion
from ..render.generator import SceneCache
from ..settings import ViewSettings
from ..weights.folder import FONT
from .generator import FommGenerator, FommParams, FommScene
from .models import FommModels

if TYPE_CHECKING:
    from ..avatar import Avatar

_BATCHES = (1, FOMM_BATCH)  # each has a graph
_WORTH_PADDING = FOMM_BATCH // 2  # Fewer frames than this are quicker one by one.


@dataclass(frozen=True, eq=False)
class GpuFommScene:
    host: FommScene
    source: tuple[Buffer, ...]  # in the order of SOURCE's fields
    surround: tuple[Buffer, ...]  # the person, the background and the head's share

    @property
    def shape(self) -> tuple[int, int, int]:
        height, width = self.host.surround.head.shape
        return height, width, self.host.surround.channels


class GpuFommGenerator:
    max_batch = FOMM_BATCH

    def __init__(
        self, models: FommModels, gpu: Gpu, network: Callable[..., Network] | None = None
    ) -> None:
        """`network` opens each ONNX file, as `open_network` does with the GPU given."""
        self._host, self._scenes = FommGenerator(models), SceneCache(self._upload)
        self._gpu, self._stream, self._turn = gpu, Stream(gpu), threading.Lock()
        self._side = side = models.side
        shapes = models.models["warp"].inputs
        (_, self._channels, *quarter), (_, keypoints, _) = shapes["features"], shapes["source"]
        if self._channels % GROUP:
            raise GpuError(f"{models.name}: the kernels need an even generator_width")
        self._kernels = FommKernels(gpu, self._stream, keypoints, (quarter[0], quarter[1]))
        network = network or partial(open_network, gpu)
        self._networks = {
            part: network(path, self.max_batch, packed=True)
            for part, path in models.per_frame_networks.items()
        }

        # What the host writes for each frame, and its place on the device.
        font = models.sees == FONT
        driving = ((keypoints, 6), np.float32) if font else ((side, side, 3), np.uint8)
        self._sources, self._jobs = (
            gpu.pinned((self.max_batch,), kind) for kind in (SOURCE, PASTE)
        )
        self._driving = gpu.pinned((self.max_batch, *driving[0]), driving[1])
        tables = self._sources, self._jobs, self._driving
        self._tables = [(gpu.upload(table), table) for table in tables]

        def halves(*shape: int) -> Buffer:
            return gpu.upload(np.zeros((self.max_batch, *shape), np.float16))

        self._planes, self._logits, self._warped = (
            halves(*quarter, depth) for depth in (4 * keypoints + 4, keypoints + 2, self._channels)
        )
        self._marks, self._painted = halves(side, side, 3), halves(side, side, 3)
        self._keypoints = (
            self._tables[2][0] if font else Buffer(gpu, self.max_batch * keypoints * 24)
        )
        self._make_room(self.max_batch * side * side * 4)
        self._bound: list[object] = []  # what the graphs use
        self._graphs = {frames: self._capture(frames) for frames in _BATCHES}

    def prepare(self, avatar: "Avatar", view: ViewSettings) -> GpuFommScene:
        return self._scenes.get(avatar, view)

    def render(self, batch: Sequence[tuple[GpuFommScene, Motion]]) -> list[Pixels]:
        work = [(scene, scene.host.place(motion)) for scene, motion in batch]
        frames: list[Pixels] = []
        while rest := work[len(frames) :]:
            with self._turn:
                frames += self._run(rest[: self.max_batch if len(rest) >= _WORTH_PADDING else 1])
        return frames

    def _run(self, work: Sequence[tuple[GpuFommScene, FommParams]]) -> list[Pixels]:
        ends = np.cumsum([0, *(math.prod(scene.shape) for scene, _ in work)]).tolist()
        if ends[-1] > len(self._pixels):
            self._make_room(ends[-1])
        for slot, (scene, placing) in enumerate(work):
            self._sources[slot] = tuple(map(int, scene.source))
            self._driving[slot] = placing.driving
            buffers = int(self._frames) + ends[slot], *scene.surround
            self._jobs[slot] = paste_job(buffers, scene.host.surround, *placing[1:])
        # Spare slots read a source that is alive, and paste nothing.
        self._sources[len(work) :], self._jobs["width"][len(work) :] = self._sources[0], 0
        self._graphs[1 if len(work) == 1 else self.max_batch]()
        self._stream.copy_out(self._pixels[: ends[-1]], self._frames)
        self._stream.wait()
        return [
            self._pixels[start:end].reshape(scene.shape).copy()
            for (scene, _), start, end in zip(work, ends, ends[1:], strict=False)
        ]

    def _capture(self, frames: int) -> Callable[[], None]:
        kernels, keypoints = self._kernels, self._keypoints
        sources, jobs, driving = (buffer for buffer, _ in self._tables)
        buffers = {
            "finder": (self._marks, keypoints),
            "masks": (self._planes, self._logits),
            "decoder": (self._warped, self._painted),
        }
        run = {
            part: network.bind(self._stream, frames, buffers[part][:1], buffers[part][1:])
            for part, network in self._networks.items()
        }
        self._bound.append(run)

        def work() -> None:
            for buffer, table in self._tables:
                self._stream.copy_in(buffer, table[:frames])
            if "finder" in run:
                kernels.unit_colours(self._marks, driving, self._driving[:frames].size)
                run["finder"]()
            kernels.motion_planes(frames, self._planes, sources, keypoints)
            run["masks"]()
            kernels.occluded_warp(
                frames, self._warped, sources, keypoints, self._logits, self._channels
            )
            run["decoder"]()
            kernels.paste(frames, jobs, self._painted, self._side)

        return self._stream.capture(work)

    def _make_room(self, size: int) -> None:
        """The graphs find the frames through a table, so these can grow without a new capture."""
        self._frames, self._pixels = Buffer(self._gpu, size), self._gpu.pinned((size,), np.uint8)

    def _upload(self, avatar: "Avatar", view: ViewSettings) -> GpuFommScene:
        scene = self._host.prepare(avatar, view)
        features, guide = (planes[0].transpose(1, 2, 0) for planes in scene.source[:2])
        source = features.astype(np.float16), guide, scene.source.keypoints
        uploaded = (tuple(map(self._gpu.upload, arrays)) for arrays in (source, scene.surround[:3]))
        return GpuFommScene(scene, *uploaded)
