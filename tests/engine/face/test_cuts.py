import numpy as np
import pytest

from lipflap.engine.face.cuts import CutDetector


@pytest.mark.parametrize(
    ("shift", "light", "expected"), [(60, 0, False), (2, 80, False), (60, 80, True)]
)
def test_only_a_jump_into_another_picture_is_a_cut(avatar, shift, light, expected):
    cuts, grey, mesh = CutDetector(), avatar.picture[..., 1] // 2, avatar.portrait.points
    assert not cuts(grey, mesh)
    assert cuts(grey + np.uint8(light), np.add(mesh, [shift, 0, 0])) == expected
