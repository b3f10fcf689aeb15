import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from lipflap.kernels.fomm import masked_flow, matmul_inverse, motion_planes, occluded_warp
from lipflap.networks.fomm import (
    PUBLISHED,
    TINY,
    FontPredictor,
    KeypointDetector,
    LandmarkUNet,
    OcclusionAwareGenerator,
    Sizes,
)

UPRIGHT = torch.tensor([0.0, 0, 1, 0, 0, 1])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_the_published_size_has_the_papers_parameters_and_cost():
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        generator = OcclusionAwareGenerator(PUBLISHED)
        image, keypoints = torch.empty(1, 3, 256, 256), torch.empty(1, 10, 6)
        generator(image, image, keypoints, keypoints)
    assert round(sum(weight.numel() for weight in generator.parameters()) / 1e6, 1) == 45.6
    assert round(counter.get_total_flops() / 1e9) == 107


def test_no_motion_gives_back_the_images_own_features():
    features, keypoints = torch.randn(2, 8, 9, 13), UPRIGHT + 0.2 * torch.randn(2, 4, 6)
    logits = torch.randn(2, 6, 9, 13)
    logits[:, -1] = 30
    warped = occluded_warp(features, logits, keypoints, keypoints)
    torch.testing.assert_close(warped, features, atol=2e-5, rtol=0)


def test_a_pixel_comes_from_where_the_first_order_formula_says():
    source = torch.tensor([[[0.1, -0.2, 2, 0, 1, 1]]])
    driving = torch.tensor([[[0.25, 0.25, 0, -2, 4, 0]]])
    logits = torch.tensor([-30.0, 30, 0]).reshape(1, 3, 1, 1).expand(1, 3, 4, 4)
    flow, occlusion = masked_flow(logits, source, driving)
    # The top right pixel is (0.5, -1) from the keypoint: inv(J_drv) makes that (-0.25, -0.25),
    # and J_src makes that (-0.5, -0.5).
    assert flow[0, 0, 3].tolist() == pytest.approx([-0.4, -0.7])
    assert occlusion.unique().tolist() == [0.5]


def test_each_motion_has_its_heatmap_difference_and_its_warped_guide():
    guide = torch.rand(1, 3, 4, 4)
    source, driving = (UPRIGHT + torch.tensor([[[x, 0.25, 0, 0, 0, 0]]]) for x in (-0.25, 0.25))
    planes = motion_planes(guide, source, driving)[0]
    assert not planes[0].any()
    assert planes[4, 2].tolist() == pytest.approx([0, -1, 1, 0], abs=1e-5)
    torch.testing.assert_close(planes[1:4], guide[0])
    torch.testing.assert_close(planes[5:, :, 1:], guide[0, :, :, :-1])
    assert not planes[5:, :, 0].any()


def test_a_flat_jacobian_gives_finite_motion_and_gradients():
    flat = torch.tensor([[1.0, 2, 2, 4], [0, 0, 0, 0]], requires_grad=True)
    ratio = matmul_inverse(UPRIGHT[2:], flat)
    ratio.sum().backward()
    assert ratio.isfinite().all() and flat.grad.isfinite().all()


def test_positions_keep_full_precision_under_autocast():
    detector, logits = KeypointDetector(TINY), torch.randn(2, 6, 8, 8).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        source, driving = detector(torch.rand(4, 3, 32, 32)).chunk(2)
        flow = masked_flow(logits, source, driving)[0]
    assert source.dtype == torch.float32
    assert torch.equal(flow, masked_flow(logits, source, driving)[0])


def test_an_untrained_detector_finds_upright_keypoints_inside_the_image():
    keypoints = KeypointDetector(TINY)(torch.rand(2, 3, 32, 32))
    assert keypoints[..., :2].abs().max() < 1
    assert torch.equal(keypoints[..., 2:], UPRIGHT[2:].expand(2, 4, 4))


def test_the_motion_module_sees_the_guide_and_never_the_image():
    generator = OcclusionAwareGenerator(TINY).eval()
    one, other, guide = torch.rand(3, 1, 3, 32, 32)
    keypoints = UPRIGHT + 0.1 * torch.randn(2, 1, 4, 6)

    def logits(image, guide):
        return generator.logits(generator.encode(image, guide), *keypoints)

    assert torch.equal(logits(one, guide), logits(other, guide))
    assert not torch.equal(logits(one, guide), logits(one, other))
    assert not torch.equal(generator(one, guide, *keypoints), generator(other, guide, *keypoints))


def test_the_estimator_gives_a_landmark_image_of_the_frames_size():
    assert LandmarkUNet(TINY)(torch.rand(2, 3, 32, 32)).shape == (2, 3, 32, 32)


def test_a_side_that_the_hourglass_cannot_halve_is_refused():
    with pytest.raises(ValueError, match="multiple of 128"):
        Sizes(side=96)


def test_the_predictor_gives_frame_by_frame_what_it_gives_for_a_clip():
    predictor = FontPredictor(TINY, 28 * 12).eval()
    torch.nn.init.normal_(predictor.read.weight)
    windows, pose = 20 * torch.randn(2, 3, 28, 12), torch.randn(2, 3, 6)
    source = UPRIGHT + 0.1 * torch.randn(2, 4, 6)
    face, state = predictor.face(torch.rand(2, 3, 32, 32), source), predictor.initial_state(2)
    whole = predictor(windows, pose, face, source, state)[0]
    for frame in range(3):
        step, state = predictor(windows[:, [frame]], pose[:, [frame]], face, source, state)
        torch.testing.assert_close(step[:, 0], whole[:, frame])
    assert not torch.allclose(whole[:, 0], whole[:, 1])
