"""Each of the shipped generator's kernels beside torch, on one batch of a talking photo."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import ArrayLike

from ..engine.media.affine import compose, crop_transform, inverse, transform
from ..engine.render.probe_frame import probe_avatar, probe_motion
from ..engine.render.scene import build_scene
from ..engine.render.tiles import MOUTH
from ..engine.render.warp import begin_sketch
from ..engine.settings import ViewSettings
from ..kernels.cuda.batch import SLOTS, BatchContext, Output
from ..kernels.cuda.device import Buffer, Gpu, Stream
from ..kernels.cuda.figure import DeviceAssets
from ..kernels.inputs import BT601
from . import gpu_baselines
from .timing import median_ms

_COUNT = SLOTS[-1]
_RUNS = 20  # in one graph, so that Python's own time is left out
_WARP = "warp, mouth, eyes and composite"

Work = Callable[[], object]


class _NoPainter:
    def bind(
        self, stream: Stream, count: int, inputs: Sequence[Buffer], outputs: Sequence[Buffer]
    ) -> Work:
        return partial(stream.clear, outputs[0], outputs[0].size)


def measure(gpu: Gpu) -> Iterator[str]:
    yield f"Kernels on {_COUNT} frames of 256 pixels. All but torch's rasteriser run as graphs:"
    stream, pairs = kernel_pairs(gpu, "cuda")
    for name, (ours, theirs) in pairs.items():
        own, other = _our_microseconds(stream, ours), _torch_microseconds(theirs, name != _WARP)
        yield f"  {name}: {own:.1f} us; torch {other:.1f} us; {other / own:.1f} times as fast"


def kernel_pairs(gpu: Gpu, device: str) -> tuple[Stream, dict[str, tuple[Work, Work]]]:
    """Each kernel with its baseline, and the stream that the kernels are queued on."""

    def tensor(array: ArrayLike) -> torch.Tensor:
        return torch.tensor(np.array(array), dtype=torch.float32, device=device)

    avatar, shape = probe_avatar(), (MOUTH.height, MOUTH.width)
    scene, lane = build_scene(avatar, ViewSettings()), BatchContext(gpu, [(_NoPainter(), shape)])
    (tiles,), figure = lane.tiles, DeviceAssets(gpu, scene.planner.figure)
    for slot, plan in enumerate(plans := lane.plans[:_COUNT]):
        motion = probe_motion(avatar, (slot + 1) / _COUNT)
        scene.planner.plan(motion, plan)
        to_frame = begin_sketch(scene, motion, MOUTH, plan.moves.posed).to_frame
        tiles.places[slot] = to_frame, inverse(to_frame), 1
    frames = tensor(lane.draw([Output(figure)] * _COUNT)).byte()
    outputs = [Output(figure, BT601)] * _COUNT
    lane.draw(outputs)
    load, skin, moves = lane.lay_out(outputs), scene.skin, [plan.moves for plan in plans]

    masks = np.zeros((figure.vertices, len(avatar.source.keypoints), 3))
    masks[np.repeat(np.arange(len(masks)), np.diff(skin.starts)), skin.keypoints] = skin.masks
    motions = [each.motions[: masks.shape[1]] for each in moves]
    views, body = [(each.rest, each.posed) for each in moves], [each.body for each in moves]
    flow = [tensor(each) for each in (skin.vertices, masks, skin.follows, motions, views, body)]

    # It draws no mouth or eyes.
    background, texture = (
        tensor(image.transpose(2, 0, 1)[None].copy())
        for image in (scene.background[..., :3], scene.texture)
    )
    texels = tensor(2 * scene.texels / (np.array(scene.texture.shape[1::-1]) - 1) - 1)
    points, triangles = gpu_baselines.flow(*flow), tensor(scene.triangles).long()
    ready_made = gpu_baselines.rasterised(points, texels, triangles, scene.width).nan_to_num()
    fused = partial(lane.warp, load, keep_warped=False)

    # It works only on the part of the frame that the tiles lie in.
    places = tiles.places["to_frame"][:_COUNT]
    corners = np.array([[x, y] for x in (0, MOUTH.width) for y in (0, MOUTH.height)])
    reached = np.concatenate([transform(place, corners) for place in places])
    (left, top), (right, bottom) = reached.min(axis=0).astype(int), reached.max(axis=0).astype(int)
    crops = frames[:, top : bottom + 2, left : right + 2]
    to_crop = [compose(crop_transform((left, top), 1), place) for place in places]
    to_tile, maps = tensor([*map(inverse, to_crop)]), tensor(np.zeros((_COUNT, *shape, 6)))
    gather = torch.cat([crops, crops]), tensor(2 * to_crop), *shape  # as warped, and as layered

    return lane.stream, {
        "flow": (partial(lane.flow, load), partial(gpu_baselines.flow, *flow)),
        _WARP: (fused, partial(gpu_baselines.warp, background, texture, texels, points, triangles)),
        "the same, where torch is handed its map and only samples and blends": (
            fused,
            partial(gpu_baselines.composite, background, texture, ready_made),
        ),
        "tiles in": (
            partial(tiles.gather, lane.jobs, _COUNT),
            partial(gpu_baselines.gather, *gather),
        ),
        "tiles out": (
            partial(tiles.retouch, lane.jobs, _COUNT),
            partial(gpu_baselines.retouch, crops, to_tile, maps, 1.0),
        ),
        # The outputs go with it, as the lane holds only their addresses.
        "RGB to YUV": (
            lambda: lane.yuv(lane.lay_out(outputs)),
            partial(gpu_baselines.yuv, frames, BT601),
        ),
    }


def _our_microseconds(stream: Stream, work: Work) -> float:
    replay = stream.capture(lambda: [work() for _ in range(_RUNS)])
    return 1000 * median_ms(lambda: (replay(), stream.wait()), 15) / _RUNS


def _torch_microseconds(work: Work, capture: bool) -> float:
    if not capture:  # Its shapes depend on its data.
        return 1000 * median_ms(lambda: (work(), torch.cuda.synchronize()), 15)
    work()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(_RUNS):
            work()
    return 1000 * median_ms(lambda: (graph.replay(), torch.cuda.synchronize()), 15) / _RUNS
