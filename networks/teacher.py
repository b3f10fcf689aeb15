"""The teacher's trainable part: a non-causal network over a clip's frozen Whisper features."""

from torch import Tensor, nn


class Teacher(nn.Module):
    """An ensemble of small dilated CNNs, as grouped convolutions. One alone would overfit."""

    def __init__(self, features: int, width: int, outputs: int, heads: int = 3) -> None:
        super().__init__()
        self.heads = heads
        self.embed = nn.Linear(features, heads * width)

        def conv(
            inputs: int, size: int, kernel: int, stride: int = 1, dilation: int = 1
        ) -> nn.Module:
            padding = (dilation * (kernel - 1) + 1 - stride) // 2
            layer = nn.Conv1d(
                heads * inputs, heads * size, kernel, stride, padding, dilation, heads
            )
            return nn.Sequential(nn.GELU(), nn.Dropout(0.15), layer)

        # Stored keys: `halve` downsamples to the frame rate, and `read` is the output layer.
        self.halve = conv(width, width, 4, stride=2)
        self.blocks = nn.ModuleList(conv(width, width, 3, dilation=d) for d in (1, 2, 4))
        self.read = conv(width, outputs, 1)

    def forward(self, features: Tensor) -> Tensor:
        """(batch, 2 * frames, features) to each head's outputs (heads, batch, frames, outputs)."""
        hidden = self.halve(self.embed(features).transpose(1, 2))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.read(hidden).unflatten(1, (self.heads, -1)).permute(1, 0, 3, 2)
