"""The painter, which refines a rendered tile, and its two loss networks. Colours are 0 to 1."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .layers import upsample_bilinear


def _conv(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.LeakyReLU(0.1))


class SmallUNet(nn.Module):
    """A two-level U-Net with global context. The output is half the size of the input."""

    def __init__(self, inputs: int, outputs: int, width: int) -> None:
        super().__init__()
        self.down = nn.Sequential(
            nn.Conv2d(inputs, width, 4, 2, 1), nn.LeakyReLU(0.1), _conv(width, width)
        )
        self.deeper = _conv(width, 2 * width, 2)
        self.middle = nn.Sequential(_conv(2 * width, 2 * width), _conv(2 * width, 2 * width))
        self.context = nn.Conv2d(2 * width, 2 * width, 1)
        self.narrow = nn.Conv2d(2 * width, width, 1)
        self.up = _conv(width, width)
        self.last = nn.Conv2d(width, outputs, 1)

    def forward(self, images: Tensor) -> Tensor:
        half = self.down(images)
        quarter = self.deeper(half)
        quarter = quarter + self.context(quarter.mean(dim=(2, 3), keepdim=True))
        quarter = quarter + self.middle(quarter)
        return self.last(self.up(half + upsample_bilinear(self.narrow(quarter))))


class Painter(nn.Module):
    """FOMM's occlusion network and decoder, as one shared U-Net.

    A pixel c of the layered frame becomes (1 - occlusion) * shading * c + occlusion * paint. That
    is a gain and a bias, so the maps can be smooth and small while the frame keeps its detail.
    """

    def __init__(self, planes: int, width: int) -> None:
        super().__init__()
        self.hourglass = SmallUNet(planes, 7, width)
        nn.init.zeros_(self.hourglass.last.weight)

    def forward(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        """Gain and bias maps (batch, 6, height, width) for `retouch`, and the occlusion map."""
        layered = functional.avg_pool2d(planes[:, 3:6], 2)  # the planes of the layered frame
        shading, occlusion, paint = self.hourglass(2 * planes - 1).float().split([3, 1, 3], dim=1)
        occlusion = torch.sigmoid(2 * occlusion - 3)
        gain = (1 - occlusion) * torch.exp(0.7 * torch.tanh(shading)) - 1
        bias = occlusion * layered * torch.exp(torch.tanh(paint))
        maps = torch.cat([gain, bias], dim=1) * _feather(layered)
        return upsample_bilinear(maps), occlusion


class SingleTilePainter(nn.Module):
    """The painter as exported: one tile's maps alone, as (height, width, 6)."""

    def __init__(self, painter: Painter) -> None:
        super().__init__()
        self.painter = painter

    def forward(self, planes: Tensor) -> Tensor:
        return self.painter(planes)[0][0].permute(1, 2, 0)


def _feather(tiles: Tensor) -> Tensor:
    """1 in the middle and 0 at the edge, so that a tile leaves no seam."""
    y, x = (torch.linspace(-1, 1, int(n), device=tiles.device).abs() for n in tiles.shape[2:])
    return ((1 - y[:, None] ** 4) * (1 - x**4)) ** 2


def retouch(layered: Tensor, maps: Tensor, strength: Tensor) -> Tensor:
    """Applies the painter's gain and bias maps, scaled by `strength`."""
    return layered + strength * (maps[:, :3] * layered + maps[:, 3:])


class PatchDiscriminator(nn.Module):
    """A PatchGAN, conditioned on the tile's landmark image. Logits are high for real patches."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(6, width, 4, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(width, 2 * width, 4, 2, 1),
            nn.LeakyReLU(0.2),
            _conv(2 * width, 2 * width, 2),
            nn.Conv2d(2 * width, 1, 3, 1, 1),
        )

    def forward(self, tiles: Tensor, landmarks: Tensor) -> Tensor:
        centred = 4 * (tiles - tiles.mean(dim=(2, 3), keepdim=True))
        return self.layers(torch.cat([centred, landmarks], dim=1)).float()


class LandmarkEstimator(nn.Module):
    """Estimates a tile's landmark image from its pixels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.hourglass = SmallUNet(3, 12, width)

    def forward(self, tiles: Tensor) -> Tensor:
        centred = 4 * (tiles - tiles.mean(dim=(2, 3), keepdim=True))
        return functional.pixel_shuffle(self.hourglass(centred), 2).float()
