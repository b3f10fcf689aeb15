"""The torch code that the kernels are timed against computes what their references do."""

import cv2
import numpy as np
import pytest
import torch

from lipflap.benchmarks import gpu_baselines, gpu_kernels
from lipflap.engine.backend_selection import probe_avatar, probe_motion
from lipflap.engine.render.scene import build_scene
from lipflap.engine.render.warp import warp_mesh
from lipflap.engine.settings import ViewSettings
from lipflap.kernels import reference
from lipflap.kernels.inputs import BT709, DrawParams

from ..gpu.emulator import EmulatedGpu
from ..kernels.cases import largest_difference, random_affine, smooth_image


@pytest.fixture
def emulated(tmp_path):
    gpu = EmulatedGpu(tmp_path)
    yield gpu
    gpu.driver.close()


def batched(*arrays):
    return [torch.tensor(array)[None] for array in arrays]


def test_the_benchmark_gives_torch_the_same_flow_and_warp(emulated, monkeypatch):
    monkeypatch.setattr(gpu_kernels, "_COUNT", 4)
    stream, pairs = gpu_kernels.kernel_pairs(emulated, "cpu")
    for kernel, _ in pairs.values():
        kernel()
    stream.wait()  # The sanitizer checks each launch that the benchmark times.
    rendered = {name: baseline() for name, (_, baseline) in pairs.items()}
    scene, params = build_scene(probe_avatar(), ViewSettings()), DrawParams.zeros()
    scene.write_draw_params(probe_motion(probe_avatar(), 1), params)
    points = reference.flow(scene.assets.skin, params.deformation)
    np.testing.assert_allclose(rendered["flow"][-1], points, atol=1e-3)
    frame, _ = warp_mesh(scene.assets, params)
    assert cv2.PSNR(rendered["warp, mouth, eyes and composite"][-1].numpy(), frame[..., :3]) > 50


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
