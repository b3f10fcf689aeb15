"""What a dataset keeps of a video's pictures: every frame's tiles, and a few whole faces."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ...engine.arrays import Floats, Pixels
from ...engine.generators.tiles import TILES
from ...engine.motion import FPS
from ...engine.resampling import resample, transform, window
from ...engine.rig.face import Face

_STILL_SIDE = 192  # pixels
_STILL_SPAN = 2.6  # eye distances
_STILL_EVERY = 5 * FPS


def picture_arrays(pictures: Iterable[Pixels], meshes: Floats) -> dict[str, NDArray]:
    """A take's arrays, from as many of `pictures` as it has meshes.

    Each tile's name holds (frames, height, width, 3). `stills` are crops of the face that stand in
    for a user's picture, with their `still_meshes` and `still_frames`.
    """
    count = len(meshes) // _STILL_EVERY + 1
    chosen = ((np.arange(count) + 0.5) * len(meshes) / count).astype(int)
    arrays: dict[str, list[NDArray]] = {name: [] for name in (*TILES, "stills", "still_meshes")}
    for frame, (mesh, picture) in enumerate(zip(meshes, pictures, strict=False)):
        face = Face.of(mesh)
        for name, tile in TILES.items():
            arrays[name].append(tile.cut(picture, face))
        if frame in chosen:
            span = _STILL_SPAN * face.unit
            scale = _STILL_SIDE / span
            crop = window(mesh[:, :2].mean(axis=0) - span / 2, scale)
            arrays["stills"].append(resample(picture, crop, _STILL_SIDE, _STILL_SIDE))
            placed = np.column_stack([transform(crop, mesh[:, :2]), mesh[:, 2] * scale])
            arrays["still_meshes"].append(placed)
    return {name: np.stack(rows) for name, rows in arrays.items()} | {"still_frames": chosen}
