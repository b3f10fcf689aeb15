"""The segmenter stage: a cut-out and part masks, from composites with partial labels."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...engine.arrays import Floats
from ...engine.face.parts import GLASSES, GUIDE_PLANES, Part
from ...networks.segmenter import Segmenter
from ..data.dataset import Dataset
from ..loader import Batch, Example, Examples
from ..loop import TrainingStage
from ..presets import Preset
from ..segmentation import labels
from ..segmentation.composites import CompositeSampler
from ..segmentation.validation import validate_segmenter
from .detector import load_resnet

_EXCLUDED = -1e4  # added to the logit of a class that a label rules out


def build_segmenter(preset: Preset) -> Segmenter:
    return Segmenter(preset.width, GUIDE_PLANES, GLASSES + 1)


class SegmenterExamples(Examples):
    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self._sampler = CompositeSampler(dataset)

    def draw(self, rng: np.random.Generator) -> Example:
        return dict(vars(self._sampler.draw(rng)))


class SegmenterStage(TrainingStage):
    LOSS_TERMS = ("cutout", "parts", "glasses")
    NEEDS_VIDEO = False
    _part_bits: Tensor

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        if not dataset.select("cutout"):
            # Imported late, as only this path needs skia.
            from ..segmentation.dataset import segmenter_dataset_from_videos

            dataset = segmenter_dataset_from_videos(dataset)
        super().__init__(preset, dataset, run)
        self.examples = SegmenterExamples(preset, dataset, run)
        bits = torch.tensor([1 << part for part in list(Part)[1:]], dtype=torch.uint8)
        self.register_constant("_part_bits", bits[:, None, None])
        self.segmenter = build_segmenter(preset)
        if preset.backbone:
            trunk = self.segmenter.trunk
            load_resnet(trunk, preset.backbone)
            # ImageNet's edge and colour filters need no tuning, and their gradients cost the most.
            for layer in (trunk.conv1, trunk.bn1, trunk.layer1):
                layer.requires_grad_(False)
        self.segmenter.to(memory_format=torch.channels_last)  # pyright: ignore[reportCallIssue]

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """The parts' term is the negative log of the probability of all the allowed classes."""
        with self.mixed_precision():
            logits = self.segmenter(batch["view"].permute(0, 3, 1, 2).float(), batch["guides"])
        logits = logits.float().contiguous()
        parts, alpha = batch["parts"], batch["alpha"] / 255
        known, classes = parts > 0, logits[:, 1:GLASSES]
        character = classes.logsumexp(dim=1)
        excluded = (parts[:, None] & self._part_bits) == 0
        allowed = (classes + _EXCLUDED * (excluded & known[:, None])).logsumexp(dim=1)
        cutout = functional.binary_cross_entropy_with_logits(
            character - logits[:, Part.BACKGROUND], alpha, reduction="none"
        )
        worn, bare = ((parts & bit) > 0 for bit in (labels.WITH_GLASSES, labels.WITHOUT_GLASSES))
        glasses = functional.binary_cross_entropy_with_logits(
            logits[:, GLASSES], worn.float(), reduction="none"
        )
        return {
            "cutout": (cutout * known).mean(),
            "parts": ((character - allowed) * alpha).mean(),
            "glasses": (glasses * (worn ^ bare)).mean(),
        }

    def validate(self) -> dict[str, float]:
        def network(views: Floats, guides: Floats) -> list[Floats]:
            with self.mixed_precision():
                logits = self.segmenter(self.tensor(views), self.tensor(guides))
            return [logits.float().cpu().numpy()]

        return validate_segmenter(network, self.dataset)
