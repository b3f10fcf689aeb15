"""The image losses against cases worked out with NumPy, SciPy and OpenCV, or by hand."""

import cv2
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from scipy import signal

from lipflap.engine.errors import InputError
from lipflap.trainers import losses
from lipflap.trainers.presets import load_preset
from lipflap.trainers.pretrained import Vgg
from lipflap.trainers.stages.font import crop_mouths, distillation_losses


def vgg19_features(weights, image):
    """relu1_1 to relu5_1."""
    maps = (image - np.c_[[0.485, 0.456, 0.406]][..., None]) / np.c_[[0.229, 0.224, 0.225]][
        ..., None
    ]
    layer, taps = 0, []
    for convolutions in (2, 2, 4, 4, 1):
        for index in range(convolutions):
            padded = np.pad(maps, ((0, 0), (1, 1), (1, 1)))
            kernels, biases = (weights[f"features.{layer}.{part}"] for part in ("weight", "bias"))
            sums = [signal.correlate(padded, kernel, "valid")[0] for kernel in kernels]
            maps, layer = np.maximum(sums + biases[:, None, None], 0), layer + 2
            taps += [maps] * (index == 0)
        half = max(maps.shape[1] // 2, 1)
        maps, layer = (
            maps.reshape(len(maps), half, -1, half, maps.shape[1] // half).max((2, 4)),
            layer + 1,
        )
    return taps


def halved(image):
    spans = [slice(max(start - 1, 0), start + 3) for start in range(0, image.shape[1], 2)]
    return np.array([[image[:, y, x].mean((1, 2)) for x in spans] for y in spans]).transpose(
        2, 0, 1
    )


def test_the_perceptual_loss_sums_five_layers_at_each_scale(vgg):
    pair, weights = np.random.default_rng(0).random((2, 3, 32, 32), np.float32), load_file(vgg)
    expected = sum(
        abs(ours - theirs).mean()
        for scale in (pair, list(map(halved, pair)))
        for ours, theirs in zip(*(vgg19_features(weights, each) for each in scale), strict=True)
    )
    pyramid = losses.PyramidPerceptualLoss(load_preset("fomm", [f"backbone={vgg}", "scales=2"]))
    assert float(pyramid(*torch.tensor(pair)[:, None])) == pytest.approx(expected, rel=1e-4)
    assert not pyramid.state_dict()


def test_a_backbone_that_is_no_vgg_is_refused(tmp_path):
    save_file({"conv1.weight": np.zeros((1, 3, 3, 3))}, tmp_path / "other.safetensors")
    with pytest.raises(InputError, match=r"not a VGG.*--set backbone"):
        Vgg(str(tmp_path / "other.safetensors"))


def test_a_spline_and_its_jacobian_agree_with_the_thin_plate_formula():
    rng = np.random.default_rng(0)
    spline, places = losses.random_tps(rng).astype(float), rng.uniform(-1, 1, (6, 2))
    knots = [(x, y) for x in np.linspace(-1, 1, 5) for y in np.linspace(-1, 1, 5)]

    def moved(place):
        radii = np.linalg.norm(place - knots, axis=1)
        return place + np.r_[1, place, radii**2 * np.log(radii)] @ spline

    slopes = [[(moved(z + h) - moved(z - h)) / 2e-5 for h in 1e-5 * np.eye(2)] for z in places]
    given = torch.tensor(places[None]).float(), torch.tensor(spline[None]).float()
    np.testing.assert_allclose(losses.tps_transform(*given)[0], list(map(moved, places)), atol=1e-5)
    np.testing.assert_allclose(losses.tps_jacobians(*given)[0].mT, slopes, atol=1e-5)


def test_a_detector_that_follows_a_spot_through_the_warp_has_no_loss():
    x, y = np.meshgrid(*[(np.arange(128) + 0.5) / 64 - 1] * 2)
    spot = np.exp(-((x - 0.3) ** 2 + (y + 0.2) ** 2) / 0.002)
    spline = torch.tensor(losses.random_tps(np.random.default_rng(1)))[None]
    bent = losses.tps_warp(torch.tensor(spot).float()[None, None], spline)[0, 0].numpy()
    found = torch.tensor([[[np.average(x, weights=bent), np.average(y, weights=bent), 1, 0, 0, 1]]])
    plain = torch.tensor([[[0.3, -0.2, 1, 0, 0, 1]]])
    assert losses.equivariance_losses(plain, found.float(), spline)[0] < 1e-3
    assert losses.equivariance_losses(plain, plain, spline)[0] > 1e-2


def test_equivariance_agrees_with_a_worked_affine_case():
    # The warp takes (x, y) to (x + y + 0.1, y), so (0.2, 0.3) goes to (0.6, 0.3).
    spline = torch.zeros(1, 28, 2)
    spline[0, 0, 0], spline[0, 2, 0] = 0.1, 1
    plain = torch.tensor([[[0.5, 0.6, 2, 0, 0, 4]]])
    in_warped = torch.tensor([[[0.2, 0.3, 1, 0, 2, 1]]])
    # inv([[2, 0], [0, 4]]) [[1, 1], [0, 1]] [[1, 0], [2, 1]] = [[1.5, 0.5], [0.5, 0.25]]
    places, jacobians = losses.equivariance_losses(plain, in_warped, spline)
    assert (float(places), float(jacobians)) == pytest.approx((0.4 / 2, 2.25 / 4))


def test_distillation_is_l1_averaged_over_the_keypoints():
    generated = torch.tensor([[0.1, -0.2, 1, 0, 0, 1], [0, 0.3, 0, -2, 0, 0]])
    terms = distillation_losses(generated, torch.zeros(2, 6))
    assert (float(terms["keypoints"]), float(terms["jacobians"])) == pytest.approx((0.3, 2))


def test_the_landmark_loss_is_summed_over_colours_and_divided_by_each_masks_area():
    estimated = torch.tensor([[0.1, 9], [0.2, 0.4]])[:, None, None].expand(2, 3, 1, 2)
    masks = torch.tensor([[[1, 0]], [[1, 1]]], dtype=torch.uint8)
    loss = losses.landmark_loss(estimated, torch.zeros(2, 3, 1, 2), masks)
    assert float(loss) == pytest.approx((0.03 + (0.12 + 0.48) / 2) / 2)


def test_the_detail_loss_counts_only_edges_that_have_weakened():
    layered = torch.tensor([[[[0, 1.0], [0, 0.2]]]])
    generated = torch.tensor([[[[0, 0.4], [0, 0.5]]]])
    # Across: 1 falls to 0.4, and 0.2 grows. Down: 0 stays, and 0.8 falls to 0.1.
    assert float(losses.detail_loss(generated, layered)) == pytest.approx((0.3 + 0.35) / 2)


def test_the_sync_loss_sees_the_tile_that_opencv_cuts():
    frame = cv2.blur(np.random.default_rng(0).random((64, 64, 3), np.float32), (5, 5))
    into_frame = np.float32([[0.5, -0.1, 20], [0.1, 0.5, 15]])
    expected = cv2.warpAffine(
        frame, into_frame, (64, 48), flags=cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
    )
    frames = torch.tensor(frame).permute(2, 0, 1)[None, None]
    tile = crop_mouths(frames, torch.tensor(into_frame)[None, None])[0, 0]
    np.testing.assert_allclose(tile.permute(1, 2, 0), expected, atol=5e-3)
