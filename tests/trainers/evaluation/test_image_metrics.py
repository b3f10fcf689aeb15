import cv2
import numpy as np
import pytest
from skimage import data

from lipflap.engine.face import layout
from lipflap.engine.face.landmarks import template
from lipflap.trainers.evaluation import image_metrics
from lipflap.trainers.evaluation.image_metrics import cpbd

POINTS = template(128, 128).points
REAL = np.full((128, 128, 3), 100, np.uint8)


def test_psnr_and_ssim_agree_with_their_formulas_on_flat_images():
    everything = image_metrics.score_regions(REAL + 10, REAL, POINTS, None)
    assert everything[:, 0] == pytest.approx(20 * np.log10(25.5))
    c1 = (0.01 * 255) ** 2
    assert everything[0, 1] == pytest.approx((2 * 100 * 110 + c1) / (100**2 + 110**2 + c1))
    assert np.isnan(everything[:, 2]).all()


def test_an_error_counts_only_in_the_regions_that_hold_it():
    def affected_regions(x, y):
        generated = REAL.copy()
        generated[round(y), round(x)] = 255
        ssim = image_metrics.score_regions(generated, REAL, POINTS, None)[:, 1]
        return [name for name, value in zip(image_metrics.REGIONS, ssim, strict=True) if value < 1]

    assert affected_regions(*POINTS[layout.LANDMARK_MOUTH[0]]) == ["All", "Face", "Mouth"]
    assert affected_regions(*POINTS[layout.LANDMARK_PUPILS[1]]) == ["All", "Face", "Eye"]
    assert affected_regions(*POINTS[layout.LANDMARK_NOSE]) == ["All", "Face"]
    assert affected_regions(*POINTS[layout.LANDMARK_CONTOUR[4]] + (-5, 5)) == ["All"]


def test_lpips_sees_the_faces_box_with_white_outside_it():
    seen = []
    mask = image_metrics.region_masks(REAL.shape, POINTS)["Face"]
    image_metrics.score_region(
        REAL, REAL, mask, lambda generated, real: seen.append(generated) or 0.0
    )
    assert seen[0].shape[1] == pytest.approx(np.ptp(POINTS[:, 0]), abs=2)
    assert (seen[0][-1, 0] == 255).all() and (seen[0] == 100).all(axis=2).sum() == mask.sum()


def test_a_part_outside_the_image_is_not_scored():
    scores = image_metrics.score_regions(REAL + 10, REAL, POINTS + np.array([0, 68]), None)
    assert np.isfinite(scores[:, 0]).tolist() == [True, True, False, True]


def test_lpips_is_zero_for_a_copy_and_grows_with_the_damage():
    pytest.importorskip("lpips")
    from lipflap.trainers.evaluation.image_metrics import load_lpips

    distance, face = load_lpips(), data.astronaut()[80:144, 190:254]
    noise = np.random.default_rng(0).normal(size=face.shape)
    noisy = [distance(np.clip(face + n * noise, 0, 255).astype(np.uint8), face) for n in (0, 8, 50)]
    assert noisy[0] == 0 < 0.02 < noisy[1] < noisy[2] < 1
    assert distance(face[:8], face[8:16]) > 0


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
