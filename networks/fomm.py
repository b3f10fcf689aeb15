"""The First Order Motion Model (Siarohin et al., 2019), and the networks built on it."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..kernels.fomm import motion_planes, occluded_warp, pixel_grid
from .keypoints import CEPSTRAL_SCALE

# MERGED:
# The First Order Motion Model (Siarohin et al., 2019), on which both papers build.
#
# Images are RGB (batch, 3, side, side), from 0 to 1. `kernels/fomm.py` states the
# coordinates and the layout of keypoints.


# MERGED:
# How large the papers' networks are.


DOWNSCALE = 4  # motion is worked out, and features are warped, at a quarter of the picture's size


@dataclass(frozen=True)
class Sizes:
    """The defaults are FOMM's published configuration for faces."""

    side: int = 256  # of the square picture, in pixels
    keypoints: int = 10
    depth: int = 5  # halvings in an hourglass
    widest: int = 1024  # channels double at each halving, up to this
    detector_width: int = 32
    motion_width: int = 64
    generator_width: int = 64
    residuals: int = 6
    # The papers give no size for these two.
    estimator_width: int = 32
    predictor_width: int = 256

    def __post_init__(self) -> None:
        step = DOWNSCALE * 2**self.depth
        if self.side < step or self.side % step:
            raise ValueError(
                f"side = {self.side} does not suit depth = {self.depth}: "
                f"it must be a multiple of {step}."
            )


PUBLISHED = Sizes()
SMALL = Sizes(128, 10, 3, 64, 8, 8, 12, 2, 4, 64)  # learns on two cores
TINY = Sizes(32, 4, 2, 16, 4, 4, 8, 1, 4, 32)  # overfits a few samples in seconds


# MERGED:
# The blocks that FOMM's networks share.


def same_block(inputs: int, outputs: int, kernel: int = 3) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def down_block(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(*same_block(inputs, outputs), nn.AvgPool2d(2))


def up_block(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Upsample(scale_factor=2.0), *same_block(inputs, outputs))


def downscale(images: Tensor) -> Tensor:
    """At a quarter of the size. The window is twice the stride, against aliasing."""
    return functional.avg_pool2d(
        images, 2 * DOWNSCALE, DOWNSCALE, DOWNSCALE // 2, count_include_pad=False
    )


class ResBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.change = nn.Sequential(
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
            *same_block(width, width),
            nn.Conv2d(width, width, 3, padding=1),
        )

    def forward(self, features: Tensor) -> Tensor:
        return features + self.change(features)


class Hourglass(nn.Module):
    """A U-Net. It gives `outputs` channels at its input's size, the input's own among them."""

    def __init__(self, inputs: int, width: int, depth: int, widest: int) -> None:
        super().__init__()
        widths = [min(widest, width * 2**level) for level in range(depth + 1)]
        self.downs = nn.ModuleList(down_block(*pair) for pair in pairwise([inputs, *widths[1:]]))
        joined = [widths[-1], *(2 * width for width in widths[-2:0:-1])]
        self.ups = nn.ModuleList(map(up_block, joined, widths[-2::-1]))
        self.outputs = widths[0] + inputs

    def forward(self, features: Tensor) -> Tensor:
        skips = []
        for block in self.downs:
            skips.append(features)
            features = block(features)
        for block in self.ups:
            features = torch.cat([block(features), skips.pop()], dim=1)
        return features


# MERGED:
# The keypoint detector, which learns with no labels.


_TEMPERATURE = 0.1


class KeypointDetector(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.keypoints = sizes.keypoints
        self.hourglass = Hourglass(3, sizes.detector_width, sizes.depth, sizes.widest)
        # A heatmap for each keypoint, then four maps for each: its Jacobian, less the identity.
        self.maps = nn.Conv2d(self.hourglass.outputs, 5 * sizes.keypoints, 7, padding=3)
        assert self.maps.bias is not None
        nn.init.zeros_(self.maps.weight[sizes.keypoints :])
        nn.init.zeros_(self.maps.bias)

    def forward(self, images: Tensor) -> Tensor:
        """Keypoints (batch, n, 6), in FP32: the means of places and Jacobians under heatmaps."""
        maps = self.maps(self.hourglass(downscale(images))).float()
        places = torch.stack(torch.broadcast_tensors(*pixel_grid(maps))).flatten(1)
        logits, changes = maps.flatten(2).split([self.keypoints, 4 * self.keypoints], dim=1)
        heat = (logits / _TEMPERATURE).softmax(dim=-1)[:, :, None]
        change = (heat * changes.unflatten(1, (-1, 4))).sum(dim=-1)
        identity = torch.eye(2, device=maps.device).flatten()
        return torch.cat([(heat * places).sum(dim=-1), identity + change], dim=-1)


# MERGED:
# Dense motion and the occlusion-aware generator.


class Encoding(NamedTuple):
    """All that depends on the source alone, at a quarter of its size."""

    features: Tensor  # (batch, 4 * generator_width, height, width), of the picture
    guide: Tensor  # (batch, 3, height, width): the source as the motion module sees it


class OcclusionAwareGenerator(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        width, motions = sizes.generator_width, sizes.keypoints + 1
        self.encoder = nn.Sequential(
            same_block(3, width, 7), down_block(width, 2 * width), down_block(2 * width, 4 * width)
        )
        hourglass = Hourglass(4 * motions, sizes.motion_width, sizes.depth, sizes.widest)
        # The logits of each motion's flow mask, and of the occlusion map.
        self.dense_motion = nn.Sequential(
            hourglass, nn.Conv2d(hourglass.outputs, motions + 1, 7, padding=3)
        )
        self.decoder = nn.Sequential(
            *(ResBlock(4 * width) for _ in range(sizes.residuals)),
            up_block(4 * width, 2 * width),
            up_block(2 * width, width),
            nn.Conv2d(width, 3, 7, padding=3),
            nn.Sigmoid(),
        )

    def encode(self, picture: Tensor, guide: Tensor) -> Encoding:
        """`guide` is what the motion module sees of the source: it, or its landmark image."""
        return Encoding(self.encoder(picture), downscale(guide))

    def logits(self, encoding: Encoding, source: Tensor, driving: Tensor) -> Tensor:
        """What `masked_flow` makes the flow and the occlusion map of."""
        return self.dense_motion(motion_planes(encoding.guide, source, driving))

    def paint(self, encoding: Encoding, source: Tensor, driving: Tensor) -> Tensor:
        logits = self.logits(encoding, source, driving)
        return self.decoder(occluded_warp(encoding.features, logits, source, driving))

    def forward(self, picture: Tensor, guide: Tensor, source: Tensor, driving: Tensor) -> Tensor:
        """The picture, moved from the `source` keypoints to the `driving` ones."""
        return self.paint(self.encode(picture, guide), source, driving)


# MERGED:
# The anime paper's landmark estimator.


class LandmarkUNet(nn.Sequential):
    """Turns a frame back into its landmark image, at the frame's own size."""

    def __init__(self, sizes: Sizes) -> None:
        hourglass = Hourglass(3, sizes.estimator_width, sizes.depth, sizes.widest)
        super().__init__(hourglass, nn.Conv2d(hourglass.outputs, 3, 3, padding=1), nn.Sigmoid())


# MERGED:
# FONT's keypoint predictor as published: it is distilled from the unsupervised detector.


_LAYERS = 2
_REACH = 0.1  # a usual change in a keypoint or its Jacobian


class FontPredictor(nn.Module):
    """Face, audio and pose encoders feed a causal LSTM, which moves the source's keypoints."""

    def __init__(self, sizes: Sizes, window: int) -> None:
        super().__init__()
        self.window = window  # how many numbers an MFCC window has
        width, points = sizes.predictor_width, 6 * sizes.keypoints
        widths = [3, *(min(width, sizes.detector_width * 2**n) for n in range(sizes.depth))]
        self.picture_encoder = nn.Sequential(*(down_block(*pair) for pair in pairwise(widths)))
        self.face_encoder = nn.Sequential(nn.Linear(widths[-1] + points, width // 2), nn.Tanh())
        self.audio_encoder = nn.Sequential(
            nn.Linear(window, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
        )
        self.pose_encoder = nn.Sequential(nn.Linear(6, width // 2), nn.Tanh())
        self.lstm = nn.LSTM(2 * width, width, _LAYERS, batch_first=True)
        self.read = nn.Linear(3 * width, points)
        nn.init.zeros_(self.read.weight)
        nn.init.zeros_(self.read.bias)

    def face(self, picture: Tensor, source: Tensor) -> Tensor:
        """The code (batch, n) of a source picture and of the detector's keypoints in it."""
        look = self.picture_encoder(downscale(picture)).mean(dim=(2, 3))
        return self.face_encoder(torch.cat([look, source.flatten(1)], dim=1))

    def start(self, batch: int) -> Tensor:
        """The state before any sound."""
        return self.read.weight.new_zeros(2, _LAYERS, batch, self.lstm.hidden_size)

    def forward(
        self, windows: Tensor, pose: Tensor, face: Tensor, source: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Keypoints (batch, frames, n, 6) in FP32, and the next state.

        `windows` is (batch, frames, 28, 12) MFCCs. `pose` is (batch, frames, 6): the difference
        from the source picture's, in the pose model's units. `source` is (batch, n, 6).
        """
        heard = self.audio_encoder(windows.flatten(2) * CEPSTRAL_SCALE)
        posed = self.pose_encoder(pose)
        codes = torch.cat([heard, posed, face[:, None].expand_as(posed)], dim=-1)
        memory, after = self.lstm(codes, (state[0], state[1]))
        change = self.read(torch.cat([codes.to(memory.dtype), memory], dim=-1)).float()
        return source[:, None] + _REACH * change.unflatten(2, (-1, 6)), torch.stack(after)
