"""The shipped keypoint predictor."""

import torch
from torch import Tensor, nn
from torch.nn import functional

# MERGED:
# The keypoint predictor's convolutional ear: the same filters at every band suit any throat.


_DECAY = 0.98  # a frame: the means forget in about two seconds
_PREFERENCES = (3.0, -2.0)  # for loud rows and for quiet ones, which give the two means
_LEVEL = 4 / 3  # the loudness cue's unit, in that of the spectra
_PIECE = 2  # examples


class SpectrumEncoder(nn.Module):
    """Causal. It sees each mel spectrum as it is, against the voice's mean and against the room's.

    Its memory (2, batch, width) holds the last frame's rows and the running sums, from zero.
    """

    def __init__(self, rows: int, bands: int, filters: int, outputs: int) -> None:
        super().__init__()
        self.rows, self.bands, self.outputs = rows, bands, outputs
        self.near = nn.Conv2d(3, filters, (3, 5), padding=(0, 2))
        self.place = nn.Parameter(torch.zeros(filters, 1, bands))
        self.far = nn.Sequential(
            nn.ReLU(inplace=True),
            nn.Conv2d(filters, 3 * filters // 2, (4, 4), stride=2, padding=(0, 1)),
            nn.ReLU(),
            nn.Conv2d(3 * filters // 2, 2 * filters, (rows // 2, 4), (rows // 2, 2), (0, 1)),
            nn.ReLU(),
        )
        self.read = nn.Sequential(nn.Linear(2 * filters * (bands // 4), outputs), nn.ReLU())
        self.register_buffer("preferences", torch.tensor(_PREFERENCES)[:, None, None], False)

    @property
    def memory_width(self) -> int:
        return self.rows * self.bands + self.bands + 1

    def forward(self, spectra: Tensor, loudness: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Spectra (batch, frames, rows * bands), less their loudness (batch, frames, rows)."""
        size, frames = self.rows * self.bands, int(spectra.shape[1])
        before, sums = memory[..., :size], memory[..., size : self.memory_width]
        shapes = spectra.reshape(-1, frames, self.rows, self.bands)
        levels = shapes + _LEVEL * loudness[..., None]
        with torch.autocast(spectra.device.type, enabled=False):
            sums = self._sums(levels.mean(dim=2), loudness.mean(dim=2), sums[:, :, None], frames)
        means = sums[..., None, :-1] / (sums[..., None, -1:] + 0.01)
        before = before.reshape(2, -1, 1, self.rows, self.bands)
        both = torch.cat([before, torch.stack([shapes, levels])], dim=2)
        image = torch.cat([both[:1], both[1:] - means]).flatten(2, 3).transpose(0, 1)
        # A CPU trains four times as fast on pieces that stay in its cache.
        pieces = image.split(_PIECE) if self.training and image.is_cpu else [image]
        code = torch.cat([self._filtered(piece) for piece in pieces])
        rest = (0, int(memory.shape[2]) - self.memory_width)
        kept = torch.cat([both[:, :, -1].flatten(2), sums[:, :, -1]], dim=2)
        return self.read(code), functional.pad(kept, rest)

    def _filtered(self, image: Tensor) -> Tensor:
        """(batch, 3, rows of all frames, bands) to (batch, frames, filters and bands)."""
        near = self.near(image.contiguous(memory_format=torch.channels_last))
        place = self.place
        if self.training:  # An export would fold this, and fine-tuning finds weights by name.
            place = place[None].to(near.dtype, memory_format=torch.channels_last)
        return self.far(near + place).transpose(1, 2).flatten(2)

    def _sums(self, levels: Tensor, loudness: Tensor, first: Tensor, frames: int) -> Tensor:
        """Fading sums (2, batch, 1 + frames, bands + 1) of weighted levels and of their weights."""
        weights = torch.exp(self.get_buffer("preferences") * loudness)[..., None]
        terms = torch.cat([weights * levels, weights], dim=3)
        if frames == 1:
            totals = _DECAY * first + (1 - _DECAY) * terms
        else:
            time = torch.arange(frames, device=levels.device)
            fading = (1 - _DECAY) * (_DECAY ** (time[:, None] - time).clamp(min=0)).tril()
            totals = _DECAY ** (time[:, None] + 1) * first + fading @ terms
        return torch.cat([first, totals], dim=2)


# MERGED:
# FONT's keypoint predictor: face, audio and pose encoders feed an LSTM.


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
