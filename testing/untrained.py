"""TODO"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ..engine import Avatar
from ..engine.face import layout
from ..engine.fomm.landmark_image import align_face, landmark_image
from ..engine.fomm.models import FommModels, to_nchw
from ..engine.motion import Motion
from ..networks.fomm import FontPredictor, KeypointDetector, OcclusionAwareGenerator, Sizes
from ..trainers.export.graphs import export_generator, export_predictor


class UntrainedFomm(torch.nn.Module):
    """The papers' networks with random weights, which take as long as trained ones.

    Their batch statistics are those of a real picture. Without that, the signal would die away in
    the layers, and any two ways of running them would agree.
    """

    def __init__(self, sizes: Sizes, avatar: Avatar, device: str = "cpu") -> None:
        super().__init__()
        self.sizes = sizes
        square, points = align_face(avatar.picture, avatar.portrait.landmarks, sizes.side)
        images = [to_nchw(image) for image in (square, landmark_image(points, sizes.side))]
        with torch.random.fork_rng(), torch.device(device), torch.no_grad():
            torch.manual_seed(0)
            self.detector, self.generator = KeypointDetector(sizes), OcclusionAwareGenerator(sizes)
            self.predictor = FontPredictor(sizes, 28 * 12)
            torch.nn.init.normal_(self.predictor.read.weight, std=0.1)
            self.detector.maps.weight.normal_(std=0.1 / self.detector.maps.weight[0].numel() ** 0.5)
            for layer in self.modules():
                if isinstance(layer, torch.nn.BatchNorm2d):
                    layer.momentum = None  # one batch sets them
            seen = torch.tensor(np.concatenate(images))
            keypoints = self.detector(seen)
            self.generator(seen, seen, keypoints, keypoints + 0.05 * torch.randn_like(keypoints))
        self.eval().requires_grad_(False).cpu()

    @contextmanager
    def exported(self, sees: str, threads: int = 0) -> Iterator[FommModels]:
        files = export_generator(self.sizes, self.detector, self.generator)
        with tempfile.TemporaryDirectory() as folder:
            for name, content in (files | export_predictor(self.sizes, self.predictor)).items():
                (Path(folder) / name).write_bytes(content)
            entry = {"name": "untrained", "sees": sees, "fold": 0}
            yield FommModels.read(Path(folder), entry, threads)


def mid_word(avatar: Avatar, keypoints: int, seed: int = 0) -> Motion:
    """A turned head with parted lips, for any generator."""
    rng, points = np.random.default_rng(seed), avatar.neutral.keypoints.copy()
    points[[*layout.lower(layout.INNER_LIPS)[1:-1], *layout.lower(layout.OUTER_LIPS)[1:-1]], 1] += (
        0.08
    )
    pose, fomm_offsets = (
        0.05 * rng.standard_normal(shape, np.float32) for shape in (6, (keypoints, 6))
    )
    return replace(avatar.neutral, pose=pose, keypoints=points, fomm_offsets=fomm_offsets)
