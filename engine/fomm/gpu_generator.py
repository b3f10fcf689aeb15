"""The FOMM generator on a GPU: one CUDA graph from keypoints to pixels, and one copy back."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ...kernels.cuda import GpuError
from ...kernels.cuda.device import Buffer, Gpu, GpuNetwork, Stream
from ...kernels.cuda.fomm import CHANNEL_GROUP, PASTE_JOB, SOURCE_RECORD, FommKernels, paste_job
from ..arrays import Pixels
from ..backends.gpu_networks import open_network
from ..backends.onnx import NetworkSpec
from ..motion import Motion
from ..render.generator import SceneCache
from ..settings import ViewSettings
from ..weights.folder import FOMM_BATCH, FONT
from .generator import FommGenerator, FommParams, FommScene
from .models import FommModels

if TYPE_CHECKING:
    from ..avatar import Avatar

_BATCH_SIZES = (1, FOMM_BATCH)  # each has a graph
_MIN_PADDED_BATCH = FOMM_BATCH // 2  # Fewer frames than this are quicker one by one.
_KEYPOINT_BYTES = 6 * 4  # a position and a Jacobian, as float32


@dataclass(frozen=True, eq=False)
class GpuFommScene:
    host: FommScene
    source: tuple[Buffer, ...]  # in the order of SOURCE_RECORD's fields
    assets: tuple[Buffer, ...]  # the person, the background and the head weights

    @property
    def shape(self) -> tuple[int, int, int]:
        height, width = self.host.assets.head_weight.shape
        return height, width, self.host.assets.channels


class GpuFommGenerator:
    max_batch = FOMM_BATCH

    def __init__(
        self,
        models: FommModels,
        gpu: Gpu,
        opener: Callable[[NetworkSpec], GpuNetwork] | None = None,
    ) -> None:
        """`opener` opens each network on `gpu`; the default is `open_network`."""
        self._host, self._scenes = FommGenerator(models), SceneCache(self._upload)
        self._gpu, self._stream, self._lock = gpu, Stream(gpu), threading.Lock()
        self._side = side = models.side
        shapes = models.models["warp"].inputs
        (_, self._channels, *flow_shape), (_, keypoints, _) = shapes["features"], shapes["source"]
        if self._channels % CHANNEL_GROUP:
            raise GpuError(f"{models.name}: the kernels need an even generator_width")
        self._kernels = FommKernels(gpu, self._stream, keypoints, (flow_shape[0], flow_shape[1]))
        opener = opener or partial(open_network, gpu)
        self._networks = {part: opener(spec) for part, spec in models.per_frame_networks.items()}

        # The tables that the host writes for each frame, each with its buffer on the device.
        is_font = models.sees == FONT
        driving = ((keypoints, 6), np.float32) if is_font else ((side, side, 3), np.uint8)
        self._sources, self._jobs = (
            gpu.pinned((self.max_batch,), dtype) for dtype in (SOURCE_RECORD, PASTE_JOB)
        )
        self._driving = gpu.pinned((self.max_batch, *driving[0]), driving[1])
        tables = self._sources, self._jobs, self._driving
        self._tables = [(gpu.upload(table), table) for table in tables]

        def fp16_buffer(*shape: int) -> Buffer:
            return gpu.upload(np.zeros((self.max_batch, *shape), np.float16))

        self._planes, self._logits, self._warped = (
            fp16_buffer(*flow_shape, depth)
            for depth in (4 * keypoints + 4, keypoints + 2, self._channels)
        )
        self._landmark_images, self._generated = (
            fp16_buffer(side, side, 3),
            fp16_buffer(side, side, 3),
        )
        self._keypoints = (
            self._tables[2][0]
            if is_font
            else Buffer(gpu, self.max_batch * keypoints * _KEYPOINT_BYTES)
        )
        self._allocate_output(self.max_batch * side * side * 4)
        self._bindings: list[object] = []  # keeps alive what the graphs captured
        self._graphs = {size: self._capture(size) for size in _BATCH_SIZES}

    def prepare(self, avatar: "Avatar", view: ViewSettings) -> GpuFommScene:
        return self._scenes.get(avatar, view)

    def render(self, batch: Sequence[tuple[GpuFommScene, Motion]]) -> list[Pixels]:
        work = [(scene, scene.host.frame_params(motion)) for scene, motion in batch]
        frames: list[Pixels] = []
        while rest := work[len(frames) :]:
            with self._lock:
                frames += self._run(rest[: self.max_batch if len(rest) >= _MIN_PADDED_BATCH else 1])
        return frames

    def _run(self, work: Sequence[tuple[GpuFommScene, FommParams]]) -> list[Pixels]:
        ends = np.cumsum([0, *(math.prod(scene.shape) for scene, _ in work)]).tolist()
        if ends[-1] > len(self._host_output):
            self._allocate_output(ends[-1])
        for slot, (scene, params) in enumerate(work):
            self._sources[slot] = tuple(map(int, scene.source))
            self._driving[slot] = params.driving
            buffers = int(self._device_output) + ends[slot], *scene.assets
            self._jobs[slot] = paste_job(buffers, scene.host.assets, *params[1:])
        # Padding slots read a valid source, and paste nothing.
        self._sources[len(work) :], self._jobs["width"][len(work) :] = self._sources[0], 0
        self._graphs[1 if len(work) == 1 else self.max_batch]()
        self._stream.copy_out(self._host_output[: ends[-1]], self._device_output)
        self._stream.wait()
        return [
            self._host_output[start:end].reshape(scene.shape).copy()
            for (scene, _), start, end in zip(work, ends, ends[1:], strict=False)
        ]

    def _capture(self, batch_size: int) -> Callable[[], None]:
        kernels, keypoints = self._kernels, self._keypoints
        sources, jobs, driving = (buffer for buffer, _ in self._tables)
        buffers = {
            "finder": (self._landmark_images, keypoints),
            "masks": (self._planes, self._logits),
            "decoder": (self._warped, self._generated),
        }
        run = {
            part: network.bind(self._stream, batch_size, buffers[part][:1], buffers[part][1:])
            for part, network in self._networks.items()
        }
        self._bindings.append(run)

        def work() -> None:
            for buffer, table in self._tables:
                self._stream.copy_in(buffer, table[:batch_size])
            if "finder" in run:
                kernels.normalise(self._landmark_images, driving, self._driving[:batch_size].size)
                run["finder"]()
            kernels.motion_planes(batch_size, self._planes, sources, keypoints)
            run["masks"]()
            kernels.occluded_warp(
                batch_size, self._warped, sources, keypoints, self._logits, self._channels
            )
            run["decoder"]()
            kernels.paste(batch_size, jobs, self._generated, self._side)

        return self._stream.capture(work)

    def _allocate_output(self, size: int) -> None:
        """The graphs read output addresses from a table, so a new buffer needs no new capture."""
        self._device_output, self._host_output = (
            Buffer(self._gpu, size),
            self._gpu.pinned((size,), np.uint8),
        )

    def _upload(self, avatar: "Avatar", view: ViewSettings) -> GpuFommScene:
        scene = self._host.prepare(avatar, view)
        features, guide = (planes[0].transpose(1, 2, 0) for planes in scene.source[:2])
        source = features.astype(np.float16), guide, scene.source.keypoints
        uploaded = (tuple(map(self._gpu.upload, arrays)) for arrays in (source, scene.assets[:3]))
        return GpuFommScene(scene, *uploaded)
