import numpy as np
import pytest

from lipflap.engine.media.alpha import composite_over


@pytest.mark.parametrize("backdrop", [208, np.array([40.5, 130, 255])])
def test_an_image_is_composited_over_a_grey_or_a_colour(backdrop):
    image = np.random.default_rng(0).integers(256, size=(30, 20, 4), dtype=np.uint8)
    alpha = image[..., 3:] / 255
    mixed = image[..., :3] * alpha + backdrop * (1 - alpha)
    assert abs(composite_over(image, backdrop) - mixed).max() <= 1
