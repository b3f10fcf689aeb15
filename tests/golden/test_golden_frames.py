"""Rendered frames against recorded ones. To record a case again, delete its PNG and run it."""

from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from lipflap.engine import Animator, Avatar
from lipflap.engine.performances import spoken

HERE = Path(__file__).parent
STORED = HERE.parent / "engine" / "stored"
FRAMES = slice(16, 77, 30)  # three frames of the first sentence
CASES = {
    "photo": ("photo", {}),
    "photo-smile": ("photo", {"expression": "smile", "framing": "bust", "mirror": True}),
    "drawing": ("drawing", {}),
    "drawing-surprised": ("drawing", {"expression": "surprised", "background": "#00b140"}),
}


@pytest.mark.parametrize("case", CASES)
def test_frames_match_the_recorded_ones(case, speech):
    kind, settings = CASES[case]
    avatar = Avatar.load(STORED / f"{kind}-1.avatar")
    frames = spoken(Animator(avatar, size=128, seed=0, backend="cpu", **settings), [speech])
    strip = np.hstack([frame.image for frame in list(islice(frames, FRAMES.stop))[FRAMES]])
    path = HERE / f"{case}.png"
    if not path.exists():
        Image.fromarray(strip).save(path, optimize=True)
        pytest.fail(f"recorded {path}: look at it before committing it")
    difference = np.abs(strip.astype(int) - np.asarray(Image.open(path)))
    # CPUs round floats differently, which moves a few pixels on the mesh's edges.
    assert difference.mean() < 0.05 and (difference > 4).mean() < 2e-4
