"""Convolutional building blocks that several networks share."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


def upsample_bilinear(features: Tensor) -> Tensor:
    """Twice the size."""
    return functional.interpolate(features, scale_factor=2.0, mode="bilinear")


def downsample_antialiased(images: Tensor, factor: int) -> Tensor:
    """Average pooling by an even `factor`. The window is twice the stride, against aliasing."""
    return functional.avg_pool2d(images, 2 * factor, factor, factor // 2, count_include_pad=False)


def conv_bn_relu(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def down_block(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(*conv_bn_relu(inputs, outputs), nn.AvgPool2d(2))


def up_block(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Upsample(scale_factor=2.0), *conv_bn_relu(inputs, outputs))


class ResBlock(nn.Module):
    """A pre-activation residual block. `change`, a stored key, is the residual branch."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.change = nn.Sequential(
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
            *conv_bn_relu(width, width),
            nn.Conv2d(width, width, 3, padding=1),
        )

    def forward(self, features: Tensor) -> Tensor:
        return features + self.change(features)


class Hourglass(nn.Module):
    """A U-Net. The output has `outputs` channels, which include the input's, at the same size."""

    def __init__(self, inputs: int, width: int, depth: int, widest: int) -> None:
        super().__init__()
        widths = [min(widest, width * 2**level) for level in range(depth + 1)]
        self.downs = nn.ModuleList(down_block(*pair) for pair in pairwise([inputs, *widths[1:]]))
        up_inputs = [widths[-1], *(2 * width for width in widths[-2:0:-1])]
        self.ups = nn.ModuleList(map(up_block, up_inputs, widths[-2::-1]))
        self.outputs = widths[0] + inputs

    def forward(self, features: Tensor) -> Tensor:
        skips = []
        for block in self.downs:
            skips.append(features)
            features = block(features)
        for block in self.ups:
            features = torch.cat([block(features), skips.pop()], dim=1)
        return features
