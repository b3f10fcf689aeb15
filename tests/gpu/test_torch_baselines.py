"""The torch code that the kernels are timed against computes what their references do."""

import cv2
import numpy as np
import pytest
import torch

from lipflap.benchmarks import gpu_baselines, gpu_kernels
from lipflap.engine.render.probe_frame import probe_avatar, probe_motion
from lipflap.engine.render.scene import build_scene
from lipflap.engine.settings import ViewSettings
from lipflap.kernels import cpu, reference
from lipflap.kernels.inputs import BT709, DrawParams

from ..kernels.cases import largest_difference, random_affine, smooth_image


def batched(*arrays):
    return [torch.tensor(array)[None] for array in arrays]


def test_the_benchmark_gives_torch_the_same_flow_and_warp(emulated, monkeypatch):
    monkeypatch.setattr(gpu_kernels, "_COUNT", 4)
    _, pairs = gpu_kernels.kernel_pairs(emulated, "cpu")
    made = {name: theirs() for name, (_, theirs) in pairs.items()}
    scene, plan = build_scene(probe_avatar(), ViewSettings()), DrawParams.blank()
    scene.planner.plan(probe_motion(probe_avatar(), 1), plan)
    points = reference.flow(scene.skin, plan.moves)
    np.testing.assert_allclose(made["flow"][-1], points, atol=1e-3)
    frame = cpu.warp(scene.background, scene.texture, scene.texels, points, scene.triangles, True)
    assert cv2.PSNR(made["warp, mouth, eyes and composite"][-1].numpy(), frame[..., :3]) > 50


def test_the_tiles_are_the_references():
    rng = np.random.default_rng(0)
    frame, affine = smooth_image(rng, 40, 50)[..., :3].copy(), random_affine(rng, 1.1)
    tile, maps = np.empty((3, 12, 16), np.float32), np.float32(rng.normal(0, 0.3, (12, 16, 6)))
    reference.gather(frame, affine, tile)
    gathered = gpu_baselines.gather(*batched(frame, affine), 12, 16)
    np.testing.assert_allclose(gathered[0], tile, atol=1e-4)
    retouched = gpu_baselines.retouch(*batched(frame, affine, maps), 0.8)
    reference.retouch(frame, affine, maps, 0.8)
    assert largest_difference(retouched[0].numpy(), frame) <= 1


@pytest.mark.parametrize("channels", [3, 4])
def test_the_yuv_is_the_references(channels):
    frame = smooth_image(np.random.default_rng(0), 40, 50)[..., :channels]
    planes = gpu_baselines.yuv(*batched(frame), BT709)[0].numpy()
    assert largest_difference(planes, reference.yuv(frame, BT709)) <= 1
