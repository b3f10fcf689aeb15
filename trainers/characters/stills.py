"""The detector's dataset from talking videos: their stills, and characters drawn in code."""

import hashlib
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from ..data.dataset import INDEX, Dataset
from .collecting import Sources, collect

_DRAWN_A_STILL, _MOST_DRAWN = 3, 3000
_MOST_TAKES = 1000
_HELD_OUT = "held-out"


def faces_of(videos: Dataset) -> Dataset:
    """Made once, in the videos' cache."""
    takes = [take for take in videos.takes if take.kind == "video"]
    takes = takes[:: len(takes) // _MOST_TAKES + 1]
    meshes = (videos.array(take, "still_meshes").tobytes() for take in takes)
    key = hashlib.sha256(b"".join([repr(takes).encode(), *meshes])).hexdigest()[:12]
    folder = videos.folder / "cache" / f"faces-{key}"
    if not (folder / INDEX).exists():
        with TemporaryDirectory() as scratch:
            stills = ((take, still) for take in takes for still in videos.array(take, "stills"))
            count = 0
            for count, (take, still) in enumerate(stills, 1):
                name = f"{_HELD_OUT * take.held_out}{count}.png"
                Image.fromarray(still).save(Path(scratch) / name)
            drawn = min(_DRAWN_A_STILL * count, _MOST_DRAWN)
            patterns = [f"{_HELD_OUT}*"] if any(take.held_out for take in takes) else []
            collect(Sources(photos=[Path(scratch)], hold_out=patterns, synthetic=drawn), folder)
    return Dataset.load(folder)
