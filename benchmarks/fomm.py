"""The papers' generator at its published size, beside the shipped one, on one core."""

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
from ..testing.untrained import UntrainedFomm, mid_word
from .timing import cpu_reference_ms, median_ms


def fomm_metrics(picture: Path, folder: Path | None, sizes: Sizes = PUBLISHED) -> Iterator[str]:
    """From a motion to pixels. The papers' source encoding is cached, and so is not counted."""
    cv2.setNumThreads(1)
    avatar, weights = Avatar.load(picture), Weights.load(folder)
    motion, view = mid_word(avatar, sizes.keypoints), ViewSettings(sizes.side)
    shipped = generator_for(Weights.load() if weights.fomm else weights, "cpu")
    with UntrainedFomm(sizes, avatar).exported(FONT, threads=1) as models:
        papers = FommGenerator(models)
    ours, theirs = ([(generator.prepare(avatar, view), motion)] for generator in (shipped, papers))
    with threadpool_limits(1):
        fast, unit = median_ms(lambda: shipped.render(ours), 300), cpu_reference_ms()
        slow = median_ms(lambda: papers.render(theirs), 3)
    yield (
        f"Motion to frame at {sizes.side}: {fast:.2f} ms, {slow / fast:.0f} times as fast as "
        f"the papers' generator ({slow:.0f} ms in ONNX Runtime); yardstick {unit:.1f} ms"
    )
