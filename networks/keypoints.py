"""FONT's keypoint predictor: face, audio and pose encoders feed an LSTM."""

import torch
from torch import Tensor, nn

from .spectrum import SpectrumEncoder

_SIDE = 16  # the width of the face's and the pose's codes
CEPSTRAL_SCALE = 1 / 20  # liftered MFCCs deviate by about 20
LAYERS = 2


class KeypointPredictor(nn.Module):
    """Causal. Its outputs weigh a basis of keypoint offsets, from which Jacobians follow."""

    def __init__(
        self,
        window: int,
        cues: int,
        face: int,
        width: int,
        outputs: int,
        ear: SpectrumEncoder | None = None,
        dropout: float = 0.0,
    ) -> None:
        """With an `ear`, the cues start with its rows' loudness and end with their spectra."""
        super().__init__()
        self.ear = ear
        self.window_encoder = nn.Sequential(nn.Flatten(2), nn.Linear(window, width // 2), nn.ReLU())
        plain = (cues - ear.rows * ear.bands, width // 4) if ear else (cues, width)
        self.cue_encoder = nn.Sequential(nn.Linear(*plain), nn.ReLU())
        self.face_encoder = nn.Sequential(nn.Linear(face, _SIDE), nn.Tanh())
        self.pose_encoder = nn.Sequential(nn.Linear(6, _SIDE), nn.Tanh())
        joined = width // 2 + plain[1] + (ear.outputs if ear else 0) + 2 * _SIDE
        self.join = nn.Sequential(nn.Linear(joined, width), nn.ReLU(), nn.LayerNorm(width))
        self.lstm = nn.LSTM(width, width, LAYERS, batch_first=True, dropout=dropout)
        self.dropout = nn.Dropout(dropout)
        self.gather = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU())
        self.read = nn.Linear(width, outputs)

    def blank_state(self, batch: int) -> Tensor:
        """(2, rows, batch, width): a row for each of the LSTM's layers, and one for the ear."""
        return self.read.weight.new_zeros(2, LAYERS + bool(self.ear), batch, self.lstm.hidden_size)

    def hidden(
        self, windows: Tensor, cues: Tensor, pose: Tensor, face: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Inputs are (batch, frames, ...)."""
        heard, remembered = [], []
        if self.ear:
            rows, first = self.ear.rows, self.cue_encoder[0].in_features
            code, kept = self.ear(cues[..., first:], cues[..., :rows], state[:, LAYERS])
            cues, heard, remembered = cues[..., :first], [code], [kept[:, None]]
        codes = [
            self.window_encoder(windows * CEPSTRAL_SCALE),
            self.cue_encoder(cues),
            self.face_encoder(face),
            self.pose_encoder(pose),
            *heard,
        ]
        joined = self.join(self.dropout(torch.cat(codes, dim=-1)))
        memory, after = self.lstm(joined, (state[0, :LAYERS], state[1, :LAYERS]))
        hidden = self.gather(torch.cat([joined.to(memory.dtype), memory], dim=-1))
        return hidden, torch.cat([torch.stack(after), *remembered], dim=1)

    def forward(
        self, windows: Tensor, cues: Tensor, pose: Tensor, face: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        hidden, state = self.hidden(windows, cues, pose, face, state)
        return self.read(hidden), state
