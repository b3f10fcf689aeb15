"""FONT's head pose model: a conditional VAE over clips, and a discriminator.

Clips are (batch, frames, 6) differences from their first frame. `audio` is (batch, frames, n): a
flattened MFCC window, then the prosody cues. `face` is (batch, frames, n).
"""

import math

import torch
from torch import Tensor, nn

from .keypoints import CEPSTRAL_SCALE

_WAVES, _TRACKS = 12, 12  # a sample unfolds into this many tracks, each a sum of cosines
_SPEED = 0.2  # a usual step between frames, in the pose's units


class Conditions(nn.Module):
    """The audio and face encoders. The MFCCs' code is narrow, or it would learn clips by heart."""

    SIZE = 8 + 16 + 4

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
    """Causal, as a live stream cannot wait for a clip's audio. It gives each frame's step."""

    def __init__(self, window: int, prosody: int, face: int, latent: int, width: int) -> None:
        super().__init__()
        self.conditions = Conditions(window, prosody, face)
        self.unfold = nn.Linear(latent, _TRACKS * _WAVES, bias=False)
        self.gru = nn.GRU(Conditions.SIZE + _TRACKS, width, batch_first=True)
        self.read = nn.Linear(width, 6)

    def forward(
        self, audio: Tensor, face: Tensor, sample: Tensor, phase: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`phase` (batch, frames, 1) runs from 0 to 1 over a clip; `state` is (1, batch, width)."""
        turns = math.pi * torch.arange(_WAVES, device=phase.device)
        waves = torch.cos(phase * turns) * (2 / _WAVES) ** 0.5
        tracks = waves @ self.unfold(sample).reshape(-1, _WAVES, _TRACKS)
        memory, state = self.gru(torch.cat([self.conditions(audio, face), tracks], dim=-1), state)
        return self.read(memory) * (2 * _SPEED), state


def _summary(channels: int, width: int) -> nn.Sequential:
    """Convolutions that shorten (batch, channels, frames) eightfold."""
    layers = []
    for inputs in (channels, width, width):
        layers += [nn.Conv1d(inputs, width, 5, stride=2, padding=2), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers)


def _with_steps(clip: Tensor) -> Tensor:
    return torch.cat([clip / 2, clip.diff(dim=1, prepend=clip[:, :1]) / _SPEED], dim=-1)


class PoseEncoder(nn.Module):
    def __init__(self, frames: int, latent: int, width: int) -> None:
        super().__init__()
        self.summary = _summary(12 + Conditions.SIZE, width)
        self.read = nn.Linear(width * math.ceil(frames / 8), 2 * latent)

    def forward(self, clip: Tensor, conditions: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the logarithm of the variance, each (batch, latent)."""
        summary = self.summary(torch.cat([_with_steps(clip), conditions], dim=-1).transpose(1, 2))
        mean, log_variance = self.read(summary.flatten(1)).chunk(2, dim=-1)
        return mean, log_variance


class PoseDiscriminator(nn.Module):
    """Scores each second or so of a clip: high for real motion."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.score = nn.Sequential(_summary(12, width), nn.Conv1d(width, 1, 1))

    def forward(self, clip: Tensor) -> Tensor:
        return self.score(_with_steps(clip).transpose(1, 2))
