"""The detector stage: where faces are, whether they are drawn, and their 60 landmarks."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...engine.arrays import Floats
from ...engine.face import crops, layout
from ...engine.face.characters import search_character
from ...networks.detector import Detector, Trunk
from ..characters.labels import is_found, pupils_and_mouth
from ..characters.view_sampler import ViewSampler
from ..data.dataset import Dataset
from ..loader import Batch, Example, Examples
from ..loop import TrainingStage
from ..presets import Preset
from ..pretrained import load_pretrained, not_a

_SPREAD = 0.7 * crops.HEATMAP_STRIDE  # of a landmark's heat, in pixels
_FEATURE_WEIGHT = 3  # Eyes and mouth count this much more than contour, brows and nose.


def build_detector(preset: Preset) -> Detector:
    return Detector(preset.width, crops.DRAWING + 1, len(layout.LANDMARKS))


class DetectorExamples(Examples):
    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self._sampler = ViewSampler(dataset)

    def draw(self, rng: np.random.Generator) -> Example:
        (view,) = self._sampler.draw(rng, 1)
        example = {name: np.array(part, np.float32) for name, part in vars(view).items()}
        example["trust"][crops.EYES_AND_MOUTH] *= _FEATURE_WEIGHT
        return dict(example)


class DetectorStage(TrainingStage):
    TERMS = ("face", "box", "kind", "heat", "place", "gap")
    NEEDS_VIDEO = False
    _cell_centres: Tensor
    _map_centres: Tensor
    _facing: Tensor

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        if dataset.select("video"):
            from ..characters.detector_dataset import (
                detector_dataset_from_videos,  # It loads skia, which only drawing needs.
            )

            dataset = detector_dataset_from_videos(dataset)
        super().__init__(preset, dataset, run)
        self.examples = DetectorExamples(preset, dataset, run)
        for name, step in (("_cell_centres", crops.CELL), ("_map_centres", crops.HEATMAP_STRIDE)):
            self.constant(name, torch.from_numpy(crops.cell_centres(crops.SIDE // step, step)))
        self.constant("_facing", torch.tensor(layout.LANDMARK_CLOSING_PAIRS))
        self.detector = build_detector(preset)
        if preset.backbone:
            _load_resnet(self.detector.trunk, preset.backbone)
        self.detector.to(memory_format=torch.channels_last)  # pyright: ignore[reportCallIssue]

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        with self.mixed_precision():
            cells, maps = self.detector(batch["view"].permute(0, 3, 1, 2))
        return _cell_losses(cells.float(), self._cell_centres, batch) | _map_losses(
            maps.float(), self._map_centres, self._facing, batch
        )

    def validate(self) -> dict[str, float]:
        def network(views: Floats) -> list[Floats]:
            return [output.cpu().numpy() for output in self.detector(self.tensor(views))]

        figures = {}
        for kind in ("drawing", "photo"):
            results = []
            for take in self.dataset.select(kind, held_out=True):
                truth = self.dataset.array(take, "points")[:, :2]
                found = search_character(network, self.dataset.array(take, "picture"))
                if found is None:
                    results.append((0, 0, np.nan, np.nan))
                    continue
                errors = np.linalg.norm(found.points - truth, axis=1) / crops.face_box(truth)[1]
                near = is_found(pupils_and_mouth(found.points), pupils_and_mouth(truth))
                told = (found.drawing > 0.5) == (kind == "drawing")
                results.append((near, told, errors[crops.EYES_AND_MOUTH].mean(), errors.mean()))
            if results:
                near, told, features, whole = np.array(results).T
                figures |= {f"{kind}s_found": near.mean(), f"{kind}s_told": told.mean()}
                if np.isfinite(whole).any():
                    figures[f"{kind}_feature_error"] = np.nanmedian(features)
                    figures[f"{kind}_landmark_error"] = np.nanmedian(whole)
        return {name: float(figure) for name, figure in figures.items()}


def _cell_losses(cells: Tensor, along: Tensor, batch: Batch) -> dict[str, Tensor]:
    """Cells near a face's centre answer for it; those a little further are left alone.

    Every cell of the picture learns its kind, so that texture tells as well as the face does.
    """
    faces, drawing, opaque = batch["face"], batch["drawing"], batch["opaque"]
    centres = torch.stack(torch.meshgrid(along, along, indexing="xy"))
    offsets, size = faces[:, :2, None, None] - centres, faces[:, 2, None, None]
    distance = offsets.norm(dim=1) / (0.3 * size).clamp(min=0.75 * crops.CELL)
    near = distance < 1
    count = near.sum().clamp(min=1)
    face = functional.binary_cross_entropy_with_logits(
        cells[:, crops.FACE], near.float(), reduction="none"
    )
    box = (cells[:, crops.OFFSET] - offsets / crops.CELL).abs().mean(dim=1)
    box = box + 2 * (cells[:, crops.SIZE] - (size / crops.CELL).log()).abs()
    kind = functional.binary_cross_entropy_with_logits(
        cells[:, crops.DRAWING], drawing[:, None, None].expand_as(face), reduction="none"
    )
    return {
        "face": (face * (near | (distance > 1.6))).sum() / count,
        "box": (box * near).sum() / count,
        "kind": (kind * near).sum() / count + (kind * opaque).mean(),
    }


def _map_losses(maps: Tensor, along: Tensor, facing: Tensor, batch: Batch) -> dict[str, Tensor]:
    """The cross-entropy with a Gaussian; the error of a map's mean; and that of the openings."""
    points, trust, (above, below) = batch["points"], batch["trust"], facing
    across, down = (-0.5 * ((along - points[..., None]) / _SPREAD) ** 2).softmax(-1).unbind(2)
    logs = maps.flatten(2).log_softmax(-1).view(maps.shape)
    heat = -torch.einsum("bpyx,bpy,bpx->bp", logs, down, across)
    chances = logs.exp()
    means = torch.stack([chances.sum(2) @ along, chances.sum(3) @ along], dim=-1)
    shares = trust / trust.sum().clamp(min=1)
    errors = (means - points) / crops.HEATMAP_STRIDE
    gap = (8 * (errors[:, above] - errors[:, below]).norm(dim=-1)).log1p()
    both = torch.minimum(trust[:, above], trust[:, below])
    return {
        "heat": (heat * shares).sum(),
        "place": ((4 * errors.norm(dim=-1)).log1p() * shares).sum(),
        "gap": (gap * both).sum() / both.sum().clamp(min=1),
    }


def _load_resnet(trunk: Trunk, name: str) -> None:
    kind = "a ResNet-18 of this width"
    published = load_pretrained(name, kind)
    try:
        trunk.load_state_dict({key: published[key] for key in trunk.state_dict()})
    except (KeyError, RuntimeError) as error:
        raise not_a(name, kind) from error
