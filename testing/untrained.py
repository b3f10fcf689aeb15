"""FOMM networks with random weights, for the tests and benchmarks that need no trained model."""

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
    """The FOMM networks with random weights, which run as fast as trained ones.

    The batch normalisation statistics come from a real image. Without them, activations would
    vanish in the layers, and any two runtimes would agree.
    """

    def __init__(self, sizes: Sizes, avatar: Avatar, device: str = "cpu") -> None:
        super().__init__()
        self.sizes = sizes
        crop, points = align_face(avatar.picture, avatar.portrait.landmarks, sizes.side)
        images = [to_nchw(image) for image in (crop, landmark_image(points, sizes.side))]
        with torch.random.fork_rng(), torch.device(device), torch.no_grad():
            torch.manual_seed(0)
            self.detector, self.generator = KeypointDetector(sizes), OcclusionAwareGenerator(sizes)
            self.predictor = FontPredictor(sizes, 28 * 12)
            torch.nn.init.normal_(self.predictor.read.weight, std=0.1)
            self.detector.maps.weight.normal_(std=0.1 / self.detector.maps.weight[0].numel() ** 0.5)
            for layer in self.modules():
                if isinstance(layer, torch.nn.BatchNorm2d):
                    layer.momentum = None  # a cumulative average, which one batch sets
            batch = torch.tensor(np.concatenate(images))
            keypoints = self.detector(batch)
            self.generator(batch, batch, keypoints, keypoints + 0.05 * torch.randn_like(keypoints))
        self.eval().requires_grad_(False).cpu()

    @contextmanager
    def exported(self, sees: str, threads: int = 0) -> Iterator[FommModels]:
        files = export_generator(self.sizes, self.detector, self.generator)
        with tempfile.TemporaryDirectory() as folder:
            for name, content in (files | export_predictor(self.sizes, self.predictor)).items():
                (Path(folder) / name).write_bytes(content)
            entry = {"name": "untrained", "sees": sees, "fold": 0}
            yield FommModels.read(Path(folder), entry, threads)


def speaking_motion(avatar: Avatar, keypoints: int, seed: int = 0) -> Motion:
    """A turned head with parted lips, for any generator."""
    rng, points = np.random.default_rng(seed), avatar.neutral.keypoints.copy()
    for lips in (layout.INNER_LIPS, layout.OUTER_LIPS):
        points[layout.lower(lips)[1:-1], 1] += 0.08
    pose, fomm_offsets = (
        0.05 * rng.standard_normal(shape, np.float32) for shape in (6, (keypoints, 6))
    )
    return replace(avatar.neutral, pose=pose, keypoints=points, fomm_offsets=fomm_offsets)
