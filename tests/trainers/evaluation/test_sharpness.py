import cv2
import numpy as np
import pytest
from skimage import data

from lipflap.trainers.evaluation.sharpness import cpbd


def stripes(edge_width, contrast):
    rise = np.linspace(0, contrast, edge_width + 1)
    period = np.concatenate([rise, [contrast] * 9, rise[::-1], [0] * 9])
    return np.uint8(np.tile(np.resize(period, 128), (128, 1)))


@pytest.mark.parametrize(
    ("edge_width", "contrast", "sharp"), [(2, 200, 1), (4, 200, 0), (4, 40, 1), (8, 40, 0)]
)
def test_an_edge_is_sharp_up_to_the_just_noticeable_width(edge_width, contrast, sharp):
    assert cpbd(stripes(edge_width, contrast)) == pytest.approx(sharp, abs=0.1)


def test_blur_lowers_a_photos_score():
    scores = [cpbd(cv2.GaussianBlur(data.camera(), (0, 0), sigma)) for sigma in (0.1, 0.7, 2)]
    assert scores[0] > scores[1] > scores[2]
    assert scores[2] < 0.05
