"""Figures that compare a made lip gap with a real one. Gaps are (frames,), in eye distances."""

import numpy as np

from ..engine.arrays import Floats
from ..engine.motion import FPS

_SHUT, _WIDE, _NEAR = 0.015, 0.06, 4  # real lips meet between openings this many frames away
_MADE_SHUT, _MADE_WIDE = 0.025, 0.04
_OPEN = 0.03


def correlation(made: Floats, real: Floats) -> float:
    """Pearson's r over the frames where both are known. A gap that never moves scores zero."""
    made, real = _known(made, real)
    if len(made) < 2 or np.ptp(made) == 0 or np.ptp(real) == 0:
        return 0.0
    return float(np.corrcoef(made, real)[0, 1])


def lag(made: Floats, real: Floats, reach: int = 8) -> float:
    """The seconds by which `made` trails `real`, to within a frame, up to `reach` frames."""
    shifts = np.arange(-reach, reach + 1)
    scores = [correlation(made[max(shift, 0) :], real[max(-shift, 0) :]) for shift in shifts]
    best = int(np.argmax(scores))
    if not any(scores):
        return 0.0
    if best in (0, len(shifts) - 1):
        return float(shifts[best] / FPS)
    before, peak, after = scores[best - 1 : best + 2]
    vertex = 0.5 * (before - after) / (before - 2 * peak + after)
    return float((shifts[best] + vertex) / FPS)


def closures(made: Floats, real: Floats) -> tuple[int, int]:
    """How many of the real lips' closures the made lips make too, and how many there are.

    A closure is a run of frames in which the real lips meet, with an opening shortly before and
    after it. The made lips must meet within a frame of the run, and open on both sides of that.
    """
    frames = min(len(made), len(real))
    made, real = made[:frames], real[:frames]
    edges = np.flatnonzero(np.diff(real < _SHUT, prepend=False, append=False))
    hits = total = 0
    for start, stop in edges.reshape(-1, 2):
        first, last = max(start - _NEAR, 0), stop + _NEAR
        if (real[first:start] > _WIDE).any() and (real[stop:last] > _WIDE).any():
            total += 1
            hits += any(
                made[i] < _MADE_SHUT
                and (made[first:i] > _MADE_WIDE).any()
                and (made[i + 1 : last] > _MADE_WIDE).any()
                for i in range(start - 1, stop + 1)
            )
    return hits, total


def range_ratio(made: Floats, real: Floats) -> float:
    """The deviation of the made gap over that of the real one."""
    made, real = _known(made, real)
    return float(made.std() / real.std())


def open_share(made: Floats) -> float:
    """The share of frames with an open mouth, after the first half second."""
    return float((made[(FPS + 1) // 2 :] > _OPEN).mean())


def summary(pairs: list[tuple[Floats, Floats]]) -> dict[str, float]:
    """The figures over clips, each given as its made and its real gap."""
    hits, total = np.sum([closures(*pair) for pair in pairs], axis=0)
    return {
        "lip_sync": float(np.mean([correlation(*pair) for pair in pairs])),
        "lag_ms": 1000 * float(np.median([lag(*pair) for pair in pairs])),
        "closures": float(hits / max(total, 1)),
        "range": float(np.mean([range_ratio(*pair) for pair in pairs])),
    }


def _known(made: Floats, real: Floats) -> tuple[Floats, Floats]:
    frames = min(len(made), len(real))
    made, real = made[:frames], real[:frames]
    known = np.isfinite(made) & np.isfinite(real)
    return made[known], real[known]
