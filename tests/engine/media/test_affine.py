import numpy as np
import pytest

from lipflap.engine.media.affine import letterbox


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize(
    ("shape", "filled"), [((10, 10), np.s_[:, 10:30]), ((20, 80), np.s_[5:15, :])]
)
def test_letterboxing_keeps_the_aspect_ratio_and_centres_the_image(shape, filled, channels):
    expected = np.zeros((20, 40, channels), np.uint8)
    expected[filled] = 200
    boxed = letterbox(np.full((*shape, channels), 200, np.uint8), 40, 20)
    np.testing.assert_array_equal(boxed, expected)
