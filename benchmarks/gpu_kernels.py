"""Each of the mesh generator's kernels beside torch, on one batch of a talking photo."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import ArrayLike

from ..engine.backend_selection import probe_avatar, probe_motion
from ..engine.media.affine import compose, crop_transform, inverse, transform
from ..engine.render.painter import build_painter_scene, init_tile_input
from ..engine.render.tiles import MOUTH
from ..engine.settings import ViewSettings
from ..kernels.cuda.assets import DeviceAssets
from ..kernels.cuda.batch import BATCH_SIZES, BatchContext, RenderTarget
from ..kernels.cuda.device import Buffer, Gpu, Stream
from ..kernels.cuda.painter import attach_painters
from ..kernels.inputs import BT601
from . import gpu_baselines
from .timing import median_ms

_COUNT = BATCH_SIZES[-1]
_RUNS = 20  # in one graph, so that Python's own time is left out
_WARP = "warp, mouth, eyes and composite"

Work = Callable[[], object]


class _ZeroNetwork:
    def bind(
        self, stream: Stream, count: int, inputs: Sequence[Buffer], outputs: Sequence[Buffer]
    ) -> Work:
        return partial(stream.clear, outputs[0], outputs[0].size)


def measure(gpu: Gpu) -> Iterator[str]:
    yield f"Kernels on {_COUNT} frames of 256 pixels. All but torch's rasteriser run as graphs:"
    stream, pairs = kernel_pairs(gpu, "cuda")
    for name, (kernel, baseline) in pairs.items():
        kernel_us = graph_microseconds(stream, kernel)
        torch_us = torch_microseconds(baseline, capture=name != _WARP)
        ratio = torch_us / kernel_us
        yield f"  {name}: {kernel_us:.1f} us; torch {torch_us:.1f} us; {ratio:.1f} times as fast"


def kernel_pairs(gpu: Gpu, device: str) -> tuple[Stream, dict[str, tuple[Work, Work]]]:
    """Each kernel with its baseline, and the stream that the kernels are queued on."""

    def tensor(array: ArrayLike) -> torch.Tensor:
        return torch.tensor(np.array(array), dtype=torch.float32, device=device)

    avatar, shape = probe_avatar(), (MOUTH.height, MOUTH.width)
    scene, context = build_painter_scene(avatar, ViewSettings()), BatchContext(gpu)
    (tiles,) = attach_painters(context, [(_ZeroNetwork(), shape)])
    assets = DeviceAssets(gpu, scene.assets)
    for slot, params in enumerate(all_params := context.params[:_COUNT]):
        motion = probe_motion(avatar, (slot + 1) / _COUNT)
        scene.write_draw_params(motion, params)
        to_frame = init_tile_input(scene, motion, MOUTH, params.deformation.posed).to_frame
        tiles.params[slot] = to_frame, inverse(to_frame), 1
    frames = tensor(context.render([RenderTarget(assets)] * _COUNT)).byte()
    targets = [RenderTarget(assets, BT601)] * _COUNT
    context.render(targets)
    key, skin = context.assign_buffers(targets), scene.assets.skin
    deformations = [params.deformation for params in all_params]

    weights = np.zeros((assets.vertices, len(avatar.source.keypoints), 3))
    weights[np.repeat(np.arange(len(weights)), np.diff(skin.starts)), skin.keypoints] = skin.weights
    motions = [each.motions[: weights.shape[1]] for each in deformations]
    projections = [(each.rest, each.posed) for each in deformations]
    body = [each.body for each in deformations]
    flow = [
        tensor(each)
        for each in (skin.vertices, weights, skin.rigid_weights, motions, projections, body)
    ]

    # The baseline draws no mouth or eyes.
    background, texture = (
        tensor(image.transpose(2, 0, 1)[None].copy())
        for image in (scene.assets.background[..., :3], scene.assets.texture)
    )
    texels = tensor(2 * scene.assets.texels / (np.array(scene.assets.texture.shape[1::-1]) - 1) - 1)
    points, triangles = gpu_baselines.flow(*flow), tensor(scene.assets.triangles).long()
    uv = gpu_baselines.rasterise(points, texels, triangles, frames.shape[2]).nan_to_num()
    fused = partial(context.warp, key, keep_warped=False)

    # The baseline processes only the part of the frame that the tiles lie in.
    to_frames = tiles.params["to_frame"][:_COUNT]
    corners = np.array([[x, y] for x in (0, MOUTH.width) for y in (0, MOUTH.height)])
    reached = np.concatenate([transform(to_frame, corners) for to_frame in to_frames])
    (left, top), (right, bottom) = reached.min(axis=0).astype(int), reached.max(axis=0).astype(int)
    crops = frames[:, top : bottom + 2, left : right + 2]
    to_crop = [compose(crop_transform((left, top), 1), to_frame) for to_frame in to_frames]
    to_tile, maps = tensor([*map(inverse, to_crop)]), tensor(np.zeros((_COUNT, *shape, 6)))
    gather = torch.cat([crops, crops]), tensor(2 * to_crop), *shape  # as warped, and as layered

    return context.stream, {
        "flow": (partial(context.flow, key), partial(gpu_baselines.flow, *flow)),
        _WARP: (fused, partial(gpu_baselines.warp, background, texture, texels, points, triangles)),
        "the same, where torch is given the UV map and only samples and blends": (
            fused,
            partial(gpu_baselines.composite, background, texture, uv),
        ),
        "tiles in": (partial(tiles.gather, _COUNT), partial(gpu_baselines.gather, *gather)),
        "tiles out": (
            partial(tiles.retouch, _COUNT),
            partial(gpu_baselines.retouch, crops, to_tile, maps, 1.0),
        ),
        # The closure keeps the targets alive, as the context holds only their addresses.
        "RGB to I420": (
            lambda: context.yuv(context.assign_buffers(targets)),
            partial(gpu_baselines.yuv, frames, BT601),
        ),
    }


def graph_microseconds(stream: Stream, work: Work) -> float:
    """The median time of `work`, replayed from a CUDA graph."""
    replay = stream.capture(lambda: [work() for _ in range(_RUNS)])
    return 1000 * median_ms(lambda: (replay(), stream.wait()), 15) / _RUNS


def torch_microseconds(work: Work, capture: bool = True) -> float:
    """As `graph_microseconds`, for work in torch."""
    if not capture:  # Work whose shapes depend on its data cannot be captured.
        return 1000 * median_ms(lambda: (work(), torch.cuda.synchronize()), 15)
    work()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(_RUNS):
            work()
    return 1000 * median_ms(lambda: (graph.replay(), torch.cuda.synchronize()), 15) / _RUNS
