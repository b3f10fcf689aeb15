"""The papers' networks in a weights folder, and how they run on the CPU."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, Pixels
from ..backends.onnx import OnnxModel
from ..errors import InputError
from ..weights.folder import FOMM_INPUTS, FONT, FONT_INPUTS, SEES_LANDMARK_IMAGES, fomm_file_name


class EncodedSource(NamedTuple):
    """All that the networks need of the picture that they move."""

    features: Floats  # (1, channels, side / 4, side / 4)
    guide: Floats  # (1, 3, side / 4, side / 4)
    keypoints: Floats  # (1, n, 6), as `kernels/first_order.py` lays them out


@dataclass(frozen=True, eq=False)
class FommModels:
    """Images go in and come out as RGB (side, side, 3)."""

    name: str  # of the preset
    sees: str  # a key of SEES_MARKS
    fold: int  # of the characters that training held out; 0 for none
    models: dict[str, OnnxModel]

    @classmethod
    def read(cls, folder: Path, entry: Any, threads: int = 0) -> "FommModels":  # noqa: ANN401
        try:
            name, sees, fold = str(entry["name"]), str(entry["sees"]), int(entry["fold"])
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{folder}: its manifest does not describe a generator") from error
        if sees not in SEES_LANDMARK_IMAGES:
            raise InputError(f"{folder}: this lipflap does not know the generator {name!r}")
        models = {}
        for part, inputs in (FOMM_INPUTS | (FONT_INPUTS if sees == FONT else {})).items():
            models[part] = OnnxModel(
                folder / fomm_file_name(part), threads if part in FOMM_INPUTS else 1
            )
            if list(models[part].inputs) != inputs:
                raise InputError(f"{folder / fomm_file_name(part)}: not the {part} of {name}")
        return cls(name, sees, fold, models)

    @property
    def side(self) -> int:
        return self.models["finder"].inputs["image"][-1]

    @property
    def on_gpu(self) -> dict[str, Path]:
        """The networks that run for every frame. FONT's keypoints come from its driver."""
        parts = ["masks", "decoder"] if self.sees == FONT else ["finder", "masks", "decoder"]
        return {part: self.models[part].path for part in parts}

    def find(self, image: Pixels) -> Floats:
        return self.models["finder"](image=to_nchw(image))[0]

    def encode(self, picture: Pixels, guide: Pixels) -> EncodedSource:
        """`guide` is what the motion module sees: the picture again, or its landmark image."""
        features, small = self.models["encoder"](picture=to_nchw(picture), guide=to_nchw(guide))
        return EncodedSource(features, small, self.find(guide))

    def paint(self, source: EncodedSource, driving: Floats) -> Floats:
        """The source moved to these keypoints, from 0 to 1."""
        keypoints = {"source": source.keypoints, "driving": driving}
        (planes,) = self.models["planes"](small_guide=source.guide, **keypoints)
        (logits,) = self.models["masks"](planes=planes)
        (warped,) = self.models["warp"](features=source.features, logits=logits, **keypoints)
        return np.ascontiguousarray(self.models["decoder"](warped=warped)[0][0].transpose(1, 2, 0))

    def reenact(
        self, source: Pixels, source_marks: Pixels, driving: Pixels, driving_marks: Pixels
    ) -> Pixels:
        """One pair of an evaluation. The motion module sees what it saw in training."""
        of_source, of_target = SEES_LANDMARK_IMAGES[self.sees]
        encoded = self.encode(source, source_marks if of_source else source)
        painted = self.paint(encoded, self.find(driving_marks if of_target else driving))
        return np.rint(255 * painted).astype(np.uint8)


def to_nchw(image: Pixels) -> Floats:
    """An image as the networks take it."""
    return np.ascontiguousarray(image.transpose(2, 0, 1)[None] / np.float32(255))


def load_models(weights: Any) -> "FommModels":  # noqa: ANN401
    return weights.fomm
