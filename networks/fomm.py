"""The First Order Motion Model (FOMM; Siarohin et al., 2019), and two networks built on it.

Those are Oshiba et al.'s landmark estimator and FONT's keypoint predictor. Images are RGB
(batch, 3, side, side), from 0 to 1. `kernels/fomm.py` states the coordinates and the layout
of keypoints.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..kernels.fomm import motion_planes, occluded_warp, pixel_grid
from .keypoints import CEPSTRAL_SCALE
from .layers import Hourglass, ResBlock, conv_bn_relu, down_block, downsample_antialiased, up_block

DOWNSCALE = 4  # Motion is estimated, and features are warped, at a quarter of the image's size.
_TEMPERATURE = 0.1  # of the keypoint heatmaps' softmax
_LSTM_LAYERS = 2  # of the predictor's LSTM
_OUTPUT_SCALE = 0.1  # a typical change in a keypoint or its Jacobian


@dataclass(frozen=True)
class Sizes:
    """The defaults are FOMM's published configuration for faces."""

    side: int = 256  # of the square image, in pixels
    keypoints: int = 10
    depth: int = 5  # downsampling blocks in an hourglass
    widest: int = 1024  # channels double at each block, up to this
    detector_width: int = 32
    motion_width: int = 64
    generator_width: int = 64
    residuals: int = 6  # residual blocks in the decoder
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
SMALL = Sizes(128, 10, 3, 64, 8, 8, 12, 2, 4, 64)  # trains on two CPU cores
TINY = Sizes(32, 4, 2, 16, 4, 4, 8, 1, 4, 32)  # overfits a few samples in seconds


class KeypointDetector(nn.Module):
    """The self-supervised detector of keypoints and their Jacobians."""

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
        """Keypoints (batch, n, 6) in FP32: soft-argmax positions and heatmap-weighted Jacobians."""
        maps = self.maps(self.hourglass(downsample_antialiased(images, DOWNSCALE))).float()
        grid = torch.stack(torch.broadcast_tensors(*pixel_grid(maps))).flatten(1)
        logits, jacobian_maps = maps.flatten(2).split([self.keypoints, 4 * self.keypoints], dim=1)
        heatmaps = (logits / _TEMPERATURE).softmax(dim=-1)[:, :, None]
        residual = (heatmaps * jacobian_maps.unflatten(1, (-1, 4))).sum(dim=-1)
        identity = torch.eye(2, device=maps.device).flatten()
        return torch.cat([(heatmaps * grid).sum(dim=-1), identity + residual], dim=-1)


class Encoding(NamedTuple):
    """Everything that depends on the source alone, at a quarter of its size."""

    features: Tensor  # (batch, 4 * generator_width, height, width), of the source image
    guide: Tensor  # (batch, 3, height, width): the source as the motion module sees it


class OcclusionAwareGenerator(nn.Module):
    """The dense motion network, and the encoder and decoder around the occluded warp."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        # Each keypoint has a local affine motion, and the background has the identity.
        width, motions = sizes.generator_width, sizes.keypoints + 1
        self.encoder = nn.Sequential(
            conv_bn_relu(3, width, 7),
            down_block(width, 2 * width),
            down_block(2 * width, 4 * width),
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

    def encode(self, image: Tensor, guide: Tensor) -> Encoding:
        """`guide` is the motion module's view of the source: the image, or its landmark image."""
        return Encoding(self.encoder(image), downsample_antialiased(guide, DOWNSCALE))

    def logits(self, encoding: Encoding, source: Tensor, driving: Tensor) -> Tensor:
        """The logits from which `masked_flow` makes the flow and the occlusion map."""
        return self.dense_motion(motion_planes(encoding.guide, source, driving))

    def decode(self, encoding: Encoding, source: Tensor, driving: Tensor) -> Tensor:
        """The generated frames: the source's features, warped, occluded and decoded."""
        logits = self.logits(encoding, source, driving)
        return self.decoder(occluded_warp(encoding.features, logits, source, driving))

    def forward(self, image: Tensor, guide: Tensor, source: Tensor, driving: Tensor) -> Tensor:
        """The image, moved from the `source` keypoints to the `driving` ones."""
        return self.decode(self.encode(image, guide), source, driving)


class LandmarkUNet(nn.Sequential):
    """Oshiba et al.'s estimator of a frame's landmark image, at the frame's own size."""

    def __init__(self, sizes: Sizes) -> None:
        hourglass = Hourglass(3, sizes.estimator_width, sizes.depth, sizes.widest)
        super().__init__(hourglass, nn.Conv2d(hourglass.outputs, 3, 3, padding=1), nn.Sigmoid())


class FontPredictor(nn.Module):
    """FONT's predictor as published, distilled from the detector.

    Face, audio and pose encoders feed a causal LSTM, which moves the source's keypoints.
    """

    def __init__(self, sizes: Sizes, window: int) -> None:
        super().__init__()
        self.window = window  # the size of a flattened MFCC window
        width, keypoint_values = sizes.predictor_width, 6 * sizes.keypoints
        widths = [3, *(min(width, sizes.detector_width * 2**n) for n in range(sizes.depth))]
        self.picture_encoder = nn.Sequential(*(down_block(*pair) for pair in pairwise(widths)))
        self.face_encoder = nn.Sequential(
            nn.Linear(widths[-1] + keypoint_values, width // 2), nn.Tanh()
        )
        self.audio_encoder = nn.Sequential(
            nn.Linear(window, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
        )
        self.pose_encoder = nn.Sequential(nn.Linear(6, width // 2), nn.Tanh())
        self.lstm = nn.LSTM(2 * width, width, _LSTM_LAYERS, batch_first=True)
        self.read = nn.Linear(3 * width, keypoint_values)  # the output layer; a stored key
        nn.init.zeros_(self.read.weight)
        nn.init.zeros_(self.read.bias)

    def face(self, image: Tensor, source: Tensor) -> Tensor:
        """The code (batch, n) of a source image and its detected keypoints."""
        appearance = self.picture_encoder(downsample_antialiased(image, DOWNSCALE)).mean(dim=(2, 3))
        return self.face_encoder(torch.cat([appearance, source.flatten(1)], dim=1))

    def initial_state(self, batch: int) -> Tensor:
        """The LSTM's state before any audio."""
        return self.read.weight.new_zeros(2, _LSTM_LAYERS, batch, self.lstm.hidden_size)

    def forward(
        self, windows: Tensor, pose: Tensor, face: Tensor, source: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Keypoints (batch, frames, n, 6) in FP32, and the next state.

        `windows` is (batch, frames, 28, 12) MFCCs. `pose` is (batch, frames, 6): the difference
        from the source image's, in the pose model's units. `source` is (batch, n, 6).
        """
        audio_code = self.audio_encoder(windows.flatten(2) * CEPSTRAL_SCALE)
        pose_code = self.pose_encoder(pose)
        codes = torch.cat([audio_code, pose_code, face[:, None].expand_as(pose_code)], dim=-1)
        lstm_output, next_state = self.lstm(codes, (state[0], state[1]))
        offsets = self.read(torch.cat([codes.to(lstm_output.dtype), lstm_output], dim=-1)).float()
        return source[:, None] + _OUTPUT_SCALE * offsets.unflatten(2, (-1, 6)), torch.stack(
            next_state
        )
