"""The FOMM kernels, each against its reference."""

import numpy as np
import pytest
import torch

from lipflap.kernels import fomm
from lipflap.kernels.cuda.device import Buffer, Stream
from lipflap.kernels.cuda.fomm import PASTE_JOB, SOURCE_RECORD, FommKernels, paste_job
from lipflap.kernels.paste import paste

from ..kernels.cases import largest_difference, paste_cases

# Frames, keypoints, height, width, channels.
SHAPES = [(1, 10, 16, 16, 256), (3, 4, 7, 13, 24), (2, 1, 1, 1, 8), (2, 3, 33, 5, 88)]
IDENTITY = np.float32([0, 0, 1, 0, 0, 1])


def usual(rng, source, driving):
    pass


def at_the_edges(rng, source, driving):
    source[..., :2] = rng.choice([-1.05, -1, 1, 1.05], source[..., :2].shape)
    driving[:, 0, :2] = 40


def folded(rng, source, driving):
    driving[..., 2:4] *= -1


def near_singular(rng, source, driving):
    """Determinants of 0, and either side of MIN_DETERMINANT, in either sign."""
    heights = rng.choice([0, 2e-5, -2e-5, 3e-4, -3e-4], driving.shape[:2])
    driving[..., 2:] = np.stack(
        [np.ones_like(heights), 0.5 + 0 * heights, 0 * heights, heights], -1
    )
    source[..., 2:] *= 2e-4  # so that the samples still land in the image


def singular(rng, source, driving):
    driving[..., 4:] = 2 * driving[..., 2:4]
    driving[:, 0, 2:] = 0


class Case:
    """Each frame has a source of its own. Tensors are FP32, with values that FP16 can hold."""

    def __init__(self, gpu, shape, vary):
        self.frames, self.count, self.height, self.width, self.channels = shape
        rng, self.gpu, self.stream = np.random.default_rng(sum(shape)), gpu, Stream(gpu)
        self.kernels = FommKernels(gpu, self.stream, self.count, shape[2:4])
        keypoints = IDENTITY + 0.2 * rng.standard_normal((2, *shape[:2], 6), np.float32)
        vary(rng, *keypoints)
        features, guide, logits = (
            rng.uniform(-1, 1, (self.frames, *shape[2:4], depth)).astype(np.float16)
            for depth in (self.channels, 3, self.count + 2)
        )
        logits *= np.float16(rng.choice([3, 200], (*logits.shape[:3], 1)))
        self._buffers = [
            list(map(gpu.upload, frame))
            for frame in zip(features, np.float32(guide), keypoints[0], strict=True)
        ]
        sources = gpu.upload(
            np.array([tuple(map(int, buffers)) for buffers in self._buffers], SOURCE_RECORD)
        )
        self.table, self.device_logits = (sources, gpu.upload(keypoints[1])), gpu.upload(logits)
        self.keypoints = torch.tensor(keypoints)
        self.features, self.guide, self.logits = (
            torch.tensor(images).float().permute(0, 3, 1, 2) for images in (features, guide, logits)
        )

    def result(self, launch, channels, *more):
        shape = self.frames, self.height, self.width, channels
        buffer = Buffer(self.gpu, 2 * np.prod(shape).item())
        launch(self.frames, buffer, *self.table, *more)
        self.stream.wait()
        return (
            torch.tensor(self.gpu.download(buffer, shape, np.float16)).float().permute(0, 3, 1, 2)
        )


def cases(gpu):
    for vary in (usual, at_the_edges, folded, near_singular, singular):
        yield from (Case(gpu, shape, vary) for shape in SHAPES)


def test_motions_with_their_heatmaps_and_warped_sources_match_the_reference(gpu):
    for case in cases(gpu):
        planes = case.result(case.kernels.motion_planes, 4 * case.count + 4)
        expected = fomm.motion_planes(case.guide, *case.keypoints)
        torch.testing.assert_close(planes, expected, atol=1e-3, rtol=0)


def test_the_masked_flow_with_its_warp_and_occlusion_matches_the_reference(gpu):
    for case in cases(gpu):
        launch = case.kernels.occluded_warp
        warped = case.result(launch, case.channels, case.device_logits, case.channels)
        expected = fomm.occluded_warp(case.features, case.logits, *case.keypoints)
        torch.testing.assert_close(warped, expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_keypoints_that_are_not_finite_or_far_away_read_nothing(gpu, value):
    case = Case(gpu, SHAPES[1], lambda rng, source, driving: source[..., :2].fill(value))
    case.device_logits = gpu.upload(np.zeros(case.logits.numel(), np.float16))
    planes = case.result(case.kernels.motion_planes, 4 * case.count + 4)
    assert not planes.unflatten(1, (-1, 4))[:, 1:, 1:].any()
    launch = case.kernels.occluded_warp
    assert not case.result(launch, case.channels, case.device_logits, case.channels).any()


def test_crops_are_pasted_into_frames_of_mixed_sizes_as_in_the_reference(gpu):
    cases, stream = list(paste_cases()), Stream(gpu)
    expected = [paste(*case) for case in cases]
    buffers = [
        [Buffer(gpu, frame.size), *map(gpu.upload, assets[:3])]
        for frame, (assets, *_) in zip(expected, cases, strict=True)
    ]
    jobs = [
        paste_job(frame_buffers, case[0], *case[2:])
        for frame_buffers, case in zip(buffers, cases, strict=True)
    ]
    crops = np.float16([case[1] for case in cases])
    arguments = gpu.upload(np.array(jobs, PASTE_JOB)), gpu.upload(crops)
    FommKernels(gpu, stream, 1, (1, 1)).paste(len(jobs), *arguments, crops.shape[1])
    stream.wait()
    for (frame, *_), wanted in zip(buffers, expected, strict=True):
        assert largest_difference(gpu.download(frame, wanted.shape, np.uint8), wanted) <= 2
