"""The part segmenter: ResNet-18's first three stages, a context block and a top-down decoder."""

from torch import Tensor, nn
from torch.nn import functional

from .detector import ResNetBackbone
from .layers import conv_bn_relu, upsample_bilinear


class _Merge(nn.Module):
    """One level of a feature pyramid: coarser features are doubled and added to a skip's."""

    def __init__(self, skip: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.lateral = nn.Conv2d(skip, inputs, 1)
        self.smooth = conv_bn_relu(inputs, outputs, 3)

    def forward(self, coarser: Tensor, skip: Tensor) -> Tensor:
        return self.smooth(upsample_bilinear(coarser) + self.lateral(skip))


class Segmenter(nn.Module):
    def __init__(self, width: int, guides: int, outputs: int) -> None:
        super().__init__()
        wide = 3 * width // 2
        self.trunk = ResNetBackbone(width)
        self.guide_fine = nn.Conv2d(guides, width, 1, bias=False)
        self.guide_coarse = nn.Sequential(
            nn.Conv2d(guides, width, 4, 4), nn.ReLU(inplace=True), nn.Conv2d(width, 4 * width, 1)
        )
        self.context = nn.Sequential(
            conv_bn_relu(4 * width, wide, 3, 2), conv_bn_relu(wide, wide, 3)
        )
        self.merge16 = _Merge(4 * width, wide, wide)
        self.merge8 = _Merge(2 * width, wide, width // 2)
        self.merge4 = _Merge(width, width // 2, width // 4)
        self.merge2 = _Merge(width, width // 4, width // 4)
        self.logits = nn.Conv2d(width // 4, outputs, 1)
        nn.init.zeros_(self.guide_fine.weight)  # The pretrained features start undisturbed.

    def forward(self, views: Tensor, guides: Tensor) -> Tensor:
        """Logits at half the size of `views`, RGB (batch, 3, height, width) from 0 to 255.

        `guides` are planes at a quarter of that size. Height and width are multiples of 32.
        """
        stem = self.trunk.stem(views).relu_()
        fine = self.trunk.layer1(functional.max_pool2d(stem, 3, 2, 1)) + self.guide_fine(guides)
        middle = self.trunk.layer2(fine)
        coarse = self.trunk.layer3(middle) + self.guide_coarse(guides)
        features = self.merge8(self.merge16(self.context(coarse), coarse), middle)
        # The factor lets the logits grow confident in few steps.
        return 3 * self.logits(self.merge2(self.merge4(features, fine), stem))
