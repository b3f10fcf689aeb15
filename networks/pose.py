"""FONT's head pose model: a conditional VAE over pose sequences, and a discriminator.

Sequences are (batch, frames, 6) differences from their first frame. `audio` is (batch, frames, n):
a flattened MFCC window, then the prosody features. `face` is (batch, frames, n).
"""

import math

import torch
from torch import Tensor, nn

from .keypoints import CEPSTRAL_SCALE

_DCT_TERMS, _CURVES = 12, 12  # The latent maps to curves in time, each a cosine series.
_VELOCITY_UNIT = 0.2  # a typical change between frames, in the pose's units


class ConditionEncoder(nn.Module):
    """The audio and face encoders. The MFCC code is a bottleneck, against overfitting."""

    SIZE = 8 + 16 + 4  # of the output: the MFCC, prosody and face codes

    def __init__(self, window: int, prosody: int, face: int) -> None:
        super().__init__()
        self.window = window
        self.window_encoder = nn.Sequential(nn.Dropout(0.5), nn.Linear(window, 8), nn.Tanh())
        self.prosody_encoder = nn.Sequential(nn.Linear(prosody, 16), nn.Tanh())
        self.face_encoder = nn.Sequential(nn.Linear(face, 4), nn.Tanh())

    def forward(self, audio: Tensor, face: Tensor) -> Tensor:
        window, prosody = audio[..., : self.window] * CEPSTRAL_SCALE, audio[..., self.window :]
        codes = [
            self.window_encoder(window),
            self.prosody_encoder(prosody),
            self.face_encoder(face),
        ]
        return torch.cat(codes, dim=-1)


class PoseDecoder(nn.Module):
    """Gives each frame's velocity. The GRU is causal, as a live stream has no future audio."""

    def __init__(self, window: int, prosody: int, face: int, latent: int, width: int) -> None:
        super().__init__()
        self.conditions = ConditionEncoder(window, prosody, face)
        # Stored keys: `unfold` gives the cosine coefficients, and `read` is the output layer.
        self.unfold = nn.Linear(latent, _CURVES * _DCT_TERMS, bias=False)
        self.gru = nn.GRU(ConditionEncoder.SIZE + _CURVES, width, batch_first=True)
        self.read = nn.Linear(width, 6)

    def forward(
        self, audio: Tensor, face: Tensor, latent: Tensor, phase: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`latent` is (batch, n); `phase` (batch, frames, 1) runs from 0 to 1 over a sequence.

        `state` is (1, batch, width).
        """
        frequencies = math.pi * torch.arange(_DCT_TERMS, device=phase.device)
        cosines = torch.cos(phase * frequencies) * (2 / _DCT_TERMS) ** 0.5
        curves = cosines @ self.unfold(latent).reshape(-1, _DCT_TERMS, _CURVES)
        gru_output, state = self.gru(
            torch.cat([self.conditions(audio, face), curves], dim=-1), state
        )
        return self.read(gru_output) * (2 * _VELOCITY_UNIT), state


def _strided_convolutions(channels: int, width: int) -> nn.Sequential:
    """Convolutions that shorten (batch, channels, frames) eightfold."""
    layers = []
    for inputs in (channels, width, width):
        layers += [nn.Conv1d(inputs, width, 5, stride=2, padding=2), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers)


def _with_velocity(poses: Tensor) -> Tensor:
    return torch.cat([poses / 2, poses.diff(dim=1, prepend=poses[:, :1]) / _VELOCITY_UNIT], dim=-1)


class PoseEncoder(nn.Module):
    def __init__(self, frames: int, latent: int, width: int) -> None:
        super().__init__()
        self.summary = _strided_convolutions(12 + ConditionEncoder.SIZE, width)
        self.read = nn.Linear(width * math.ceil(frames / 8), 2 * latent)

    def forward(self, poses: Tensor, conditions: Tensor) -> tuple[Tensor, Tensor]:
        """The posterior's mean and log variance, each (batch, latent)."""
        summary = self.summary(
            torch.cat([_with_velocity(poses), conditions], dim=-1).transpose(1, 2)
        )
        mean, log_variance = self.read(summary.flatten(1)).chunk(2, dim=-1)
        return mean, log_variance


class PoseDiscriminator(nn.Module):
    """A patch discriminator in time: a logit for about each second, high for real motion."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.score = nn.Sequential(_strided_convolutions(12, width), nn.Conv1d(width, 1, 1))

    def forward(self, poses: Tensor) -> Tensor:
        return self.score(_with_velocity(poses).transpose(1, 2))
