"""Inference with the FOMM networks on the CPU, through ONNX Runtime."""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Pixels
from ..errors import InputError
from ..weights.folder import SEES_LANDMARK_IMAGES, FommWeights, Weights


class EncodedSource(NamedTuple):
    """What the networks need of the source image. An avatar is encoded once."""

    features: Floats  # (1, channels, side / 4, side / 4)
    guide: Floats  # (1, 3, side / 4, side / 4): the motion module's input, downsampled
    keypoints: Floats  # (1, n, 6), in the layout of `kernels/fomm.py`


class FommModels(FommWeights):
    """The forward passes. Every image argument and result is RGB (side, side, 3)."""

    def detect_keypoints(self, image: Pixels) -> Floats:
        return self.models["finder"](image=to_nchw(image))[0]

    def encode(self, image: Pixels, guide: Pixels) -> EncodedSource:
        """`guide` is the motion module's input: `image` itself, or its landmark image."""
        features, small_guide = self.models["encoder"](picture=to_nchw(image), guide=to_nchw(guide))
        return EncodedSource(features, small_guide, self.detect_keypoints(guide))

    def generate(self, source: EncodedSource, driving: Floats) -> Floats:
        """The source moved to the `driving` keypoints (1, n, 6), with values from 0 to 1."""
        keypoints = {"source": source.keypoints, "driving": driving}
        (planes,) = self.models["planes"](small_guide=source.guide, **keypoints)
        (logits,) = self.models["masks"](planes=planes)
        (warped,) = self.models["warp"](features=source.features, logits=logits, **keypoints)
        return np.ascontiguousarray(self.models["decoder"](warped=warped)[0][0].transpose(1, 2, 0))

    def reenact(
        self,
        source: Pixels,
        source_landmark_image: Pixels,
        driving: Pixels,
        driving_landmark_image: Pixels,
    ) -> Pixels:
        """Generates one evaluation pair, with landmark images used as in training."""
        for_source, for_driving = SEES_LANDMARK_IMAGES[self.sees]
        encoded = self.encode(source, source_landmark_image if for_source else source)
        keypoints = self.detect_keypoints(driving_landmark_image if for_driving else driving)
        return np.rint(255 * self.generate(encoded, keypoints)).astype(np.uint8)


def load_models(weights: Weights) -> FommModels:
    if not (fomm := weights.fomm):
        raise InputError(f"{weights.folder}: these weights have no FOMM generator")
    return FommModels(fomm.name, fomm.sees, fomm.fold, fomm.models)


def to_nchw(image: Pixels) -> Floats:
    """A uint8 (height, width, 3) image as float32 (1, 3, height, width), from 0 to 1."""
    return np.ascontiguousarray(image.transpose(2, 0, 1)[None] / np.float32(255))
