"""One talking video's takes: stretches of one face with its own voice, in sync."""

from itertools import islice, pairwise

import numpy as np

from ...engine.audio.features import BLOCK, RATE
from ...engine.errors import InputError
from ...engine.face import layout
from ...engine.face.head import Head
from ...engine.footage import has_sound
from ...engine.motion import FPS
from .. import hearing
from . import dubbing, footage
from .dataset import SHORTEST, Dataset, Take
from .jobs import Job
from .pictures import store_pictures
from .sources import whole_sound


def add_video(dataset: Dataset, job: Job, *, size: int, in_sync: bool) -> str:
    """Returns a line for the report."""
    source, path = job.source, job.source.path
    if not has_sound(path):
        raise InputError(f"{path}: the video has no sound")
    sound = whole_sound(path)
    meshes, changes = footage.tracked(dataset.folder, path)
    frames = min(len(meshes), len(sound) // BLOCK)
    if frames < SHORTEST or not sound.any():
        raise InputError(f"{path}: less than a second of video with sound")
    meshes, changes, sound = meshes[:frames], changes[:frames], sound[: frames * BLOCK]
    gap = layout.lip_gap(meshes)
    faceless, dubbed, delay = np.isnan(gap), np.zeros(frames, bool), 0.0
    if faceless.all():
        raise InputError(f"{path}: no face found")
    checked = not in_sync and (~faceless).sum() >= dubbing.LEAST
    if checked:
        delay = dubbing.sound_delay(hearing.heard_gap(sound), gap)
        sound = dubbing.advanced(sound, round(delay * RATE))
        dubbed = dubbing.other_voice(hearing.heard_gap(sound), gap) & ~faceless
    cuts = footage.cuts(meshes, changes)
    # Moving the sound leaves frames at one end without any.
    sounding = dubbing.advanced(np.ones(frames, np.float32), round(delay * FPS)) > 0
    usable = ~faceless & ~dubbed & sounding
    edges = sorted({0, frames, *cuts, *(np.flatnonzero(np.diff(usable)) + 1).tolist()})
    pieces = (p for a, b in pairwise(edges) if usable[a] for p in footage.settled(meshes, a, b))
    spans = [(start, stop) for start, stop in pieces if stop - start >= SHORTEST]
    pictures, seen = footage.pictures(path), 0
    for start, stop in spans:
        take = Take(f"{source.name}-{start}", "video", source.group, stop - start, False)
        mesh, head = meshes[start:stop], Head.of(meshes[start:stop])
        shown, seen = islice(pictures, start - seen, stop - seen), stop
        heard = sound[start * BLOCK : stop * BLOCK]
        dataset.add(
            take,
            heard,
            windows=hearing.frame_windows(heard).astype(np.float16),
            keypoints=head.keypoints(mesh),
            pose=head.pose_from(Head.of(mesh[0])),
            gap=gap[start:stop],
            **store_pictures(dataset, take, shown, mesh, size),
        )
    moved = f"moved {round(-1000 * delay):+d} ms" if checked else "taken as in sync"
    return (
        f"kept {sum(b - a for a, b in spans) / FPS:.1f} of {frames / FPS:.1f} s; "
        f"takes: {len(spans)}, cuts: {len(cuts)}, sound {moved}, "
        f"no face {faceless.sum() / FPS:.1f} s, another voice {dubbed.sum() / FPS:.1f} s"
    )
