"""FONT's lip-sync discriminator, as in SyncNet: embeddings of five mouth frames and their audio."""

import torch
from torch import Tensor, nn
from torch.nn import functional

SYNC_FRAMES = 5  # video frames per embedding
_MFCC_SCALE = 16.0  # about one standard deviation


class SyncDiscriminator(nn.Module):
    def __init__(self, window: int, width: int) -> None:
        super().__init__()
        self.frame = nn.Sequential(
            nn.Conv2d(1, width // 8, 4, 2, 1),
            nn.ReLU(),
            nn.Conv2d(width // 8, width // 4, 4, 2, 1),
            nn.ReLU(),
            nn.Conv2d(width // 4, width // 2, 4, 2, 1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(width // 2 * 3 * 4, width // 2),
        )
        self.motion = nn.Sequential(
            nn.Conv1d(width // 2, width, SYNC_FRAMES), nn.ReLU(), nn.Conv1d(width, width // 4, 1)
        )
        self.audio = nn.Sequential(
            nn.Dropout(0.1),
            nn.Linear(window, 2 * width),
            nn.ReLU(),
            nn.Dropout(0.2),
            nn.Linear(2 * width, width),
            nn.ReLU(),
            nn.Linear(width, width // 4),
        )

    def forward(self, mouths: Tensor, windows: Tensor) -> tuple[Tensor, Tensor]:
        """Unit video and audio embeddings (batch, frames - 4, n), for each span of five frames.

        `mouths` are tiles (batch, frames, 3, 48, 64). `windows` (batch, frames, 28, 12) are each
        frame's MFCCs, so the last frame's window covers the span and 40 ms on both sides.
        """
        grey = functional.avg_pool2d(mouths.flatten(0, 1).mean(dim=1, keepdim=True), 2)
        grey = grey - grey.mean(dim=(2, 3), keepdim=True)
        grey = grey * torch.rsqrt((grey * grey).mean(dim=(2, 3), keepdim=True) + 1e-3)
        frames = self.frame(grey).reshape(mouths.shape[0], mouths.shape[1], -1)
        video = self.motion(frames.transpose(1, 2)).transpose(1, 2)
        windows = windows[:, SYNC_FRAMES - 1 :]
        audio = self.audio((windows - windows.mean(dim=2, keepdim=True)).flatten(2) / _MFCC_SCALE)
        return functional.normalize(video, dim=-1), functional.normalize(audio, dim=-1)
