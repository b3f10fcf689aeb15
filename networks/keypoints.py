"""FONT's keypoint predictor: face, audio and pose encoders feed an LSTM."""

import torch
from torch import Tensor, nn

_SIDE = 16  # the width of the face's and the pose's codes
CEPSTRAL_SCALE = 1 / 20  # liftered MFCCs deviate by about 20
_DROPOUT = 0.15
LAYERS = 2


class KeypointPredictor(nn.Module):
    """Causal. Its outputs weigh a basis of keypoint offsets, from which Jacobians follow."""

    def __init__(self, window: int, cues: int, face: int, width: int, outputs: int) -> None:
        super().__init__()
        self.window_encoder = nn.Sequential(nn.Flatten(2), nn.Linear(window, width // 2), nn.ReLU())
        self.cue_encoder = nn.Sequential(nn.Linear(cues, width), nn.ReLU())
        self.face_encoder = nn.Sequential(nn.Linear(face, _SIDE), nn.Tanh())
        self.pose_encoder = nn.Sequential(nn.Linear(6, _SIDE), nn.Tanh())
        joined = width // 2 + width + 2 * _SIDE
        self.join = nn.Sequential(nn.Linear(joined, width), nn.ReLU(), nn.LayerNorm(width))
        self.lstm = nn.LSTM(width, width, LAYERS, batch_first=True, dropout=_DROPOUT)
        self.dropout = nn.Dropout(_DROPOUT)
        self.gather = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU())
        self.read = nn.Linear(width, outputs)

    def hidden(
        self, windows: Tensor, cues: Tensor, pose: Tensor, face: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Inputs are (batch, frames, ...); the state (2, LAYERS, batch, width) starts at zero."""
        codes = [
            self.window_encoder(windows * CEPSTRAL_SCALE),
            self.cue_encoder(cues),
            self.face_encoder(face),
            self.pose_encoder(pose),
        ]
        joined = self.join(self.dropout(torch.cat(codes, dim=-1)))
        memory, after = self.lstm(joined, (state[0], state[1]))
        return self.gather(torch.cat([joined.to(memory.dtype), memory], dim=-1)), torch.stack(after)

    def forward(
        self, windows: Tensor, cues: Tensor, pose: Tensor, face: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        hidden, state = self.hidden(windows, cues, pose, face, state)
        return self.read(hidden), state
