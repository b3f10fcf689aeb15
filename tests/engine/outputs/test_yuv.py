import numpy as np
import pytest

from lipflap.engine.media.alpha import opaque
from lipflap.engine.outputs.yuv import rgb_to_i420
from lipflap.kernels import reference
from lipflap.kernels.cpu.yuv import yuv
from lipflap.kernels.inputs import BT601, BT709


@pytest.mark.parametrize("matrix", [BT601, BT709])
@pytest.mark.parametrize("shape", [(64, 48, 3), (33, 67, 4), (1, 1, 3)])
def test_the_planes_are_the_references(matrix, shape):
    image = np.random.default_rng(0).choice(np.uint8([0, 1, 77, 128, 254, 255]), shape)
    assert abs(yuv(image, matrix).astype(int) - reference.yuv(image, matrix)).max() <= 1


def test_i420_pads_odd_sides_and_composites_alpha_like_opaque():
    image = np.random.default_rng(0).integers(256, size=(33, 67, 4), dtype=np.uint8)
    planes = rgb_to_i420(image)
    assert planes.shape == (51, 68)
    assert abs(planes.astype(int) - rgb_to_i420(opaque(image))).max() <= 1
