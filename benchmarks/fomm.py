"""The FOMM generator at its published size, beside the mesh generator, on one core."""

from collections.abc import Iterator
from pathlib import Path

import cv2
from threadpoolctl import threadpool_limits

from ..engine import Avatar
from ..engine.backend_selection import generator_for
from ..engine.fomm.generator import FommGenerator
from ..engine.settings import ViewSettings
from ..engine.weights import Weights
from ..engine.weights.folder import FONT
from ..networks.fomm import PUBLISHED, Sizes
from ..testing.untrained import UntrainedFomm, speaking_motion
from .timing import cpu_reference_ms, median_ms


def fomm_metrics(image: Path, folder: Path | None, sizes: Sizes = PUBLISHED) -> Iterator[str]:
    """From a motion to pixels. FOMM's source encoding is cached, and so is not timed."""
    cv2.setNumThreads(1)
    avatar, weights = Avatar.load(image), Weights.load(folder)
    motion, view = speaking_motion(avatar, sizes.keypoints), ViewSettings(sizes.side)
    mesh = generator_for(Weights.load() if weights.fomm else weights, "cpu")
    with UntrainedFomm(sizes, avatar).exported(FONT, threads=1) as models:
        fomm = FommGenerator(models)
    mesh_batch, fomm_batch = (
        [(generator.prepare(avatar, view), motion)] for generator in (mesh, fomm)
    )
    with threadpool_limits(1):
        mesh_ms, reference_ms = median_ms(lambda: mesh.render(mesh_batch), 300), cpu_reference_ms()
        fomm_ms = median_ms(lambda: fomm.render(fomm_batch), 3)
    yield (
        f"Motion to frame at {sizes.side}: {mesh_ms:.2f} ms, {fomm_ms / mesh_ms:.0f} times as fast "
        f"as the FOMM generator ({fomm_ms:.0f} ms in ONNX Runtime); "
        f"CPU reference {reference_ms:.1f} ms"
    )
