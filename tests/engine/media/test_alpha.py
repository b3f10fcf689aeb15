import numpy as np
import pytest

from lipflap.engine.media.alpha import composite_over


@pytest.mark.parametrize("backdrop", [208, np.array([40.5, 130, 255])])
def test_a_picture_is_mixed_with_its_backdrop_by_its_alpha(backdrop):
    picture = np.random.default_rng(0).integers(256, size=(30, 20, 4), dtype=np.uint8)
    share = picture[..., 3:] / 255
    mixed = picture[..., :3] * share + backdrop * (1 - share)
    assert abs(composite_over(picture, backdrop) - mixed).max() <= 1
