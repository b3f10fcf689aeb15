"""Lip-sync metrics."""

import numpy as np

from ..engine.arrays import Floats
from ..engine.media import FPS
from .data.av_sync import correlation, finite_pairs, lag

# MERGED:
# Figures that compare a made lip gap with a real one. Gaps are (frames,), in eye distances.


_SHUT, _WIDE, _NEAR = 0.015, 0.06, 4  # real lips meet between openings this many frames away
_MADE_SHUT, _MADE_WIDE = 0.025, 0.04
_OPEN = 0.03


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
    made, real = finite_pairs(made, real)
    return float(made.std() / real.std())


def open_share(made: Floats) -> float:
    """The share of frames with an open mouth, after the first half second."""
    return float((made[(FPS + 1) // 2 :] > _OPEN).mean())


def gap_metrics(pairs: list[tuple[Floats, Floats]]) -> dict[str, float]:
    """The figures over clips, each given as its made and its real gap."""
    hits, total = np.sum([closures(*pair) for pair in pairs], axis=0)
    return {
        "lip_sync": float(np.mean([correlation(*pair) for pair in pairs])),
        "lag_ms": 1000 * float(np.median([lag(*pair) for pair in pairs])),
        "closures": float(hits / max(total, 1)),
        "range": float(np.mean([range_ratio(*pair) for pair in pairs])),
    }


# MERGED:
# Figures from the lip-sync discriminator's embeddings (runs, n) of a clip, seen and heard.


_REACH = 15  # frames either way
_MISMATCHED = 3  # frames; nearer runs share most of their sound


def sync_metrics(embeddings: list[tuple[Floats, Floats]]) -> dict[str, float]:
    """Means over clips.

    The accuracy is how often a matched pair outscores the same mouth with sound from 3 to 15 frames
    away, so chance is 0.5. The confidence is, as for SyncNet, the median over shifts of the mean
    distance between the embeddings, less its least.
    """
    accuracies, confidences = [], []
    for seen, heard in embeddings:
        cosines = seen @ heard.T
        apart = abs(np.subtract.outer(*map(np.arange, cosines.shape)))
        wins = np.diagonal(cosines)[:, None] > cosines
        accuracies.append(wins[(apart >= _MISMATCHED) & (apart <= _REACH)].mean())
        reach = min(_REACH, len(seen) - 1)
        distances = np.sqrt(np.maximum(2 - 2 * cosines, 0))
        by_shift = [np.diagonal(distances, shift).mean() for shift in range(-reach, reach + 1)]
        confidences.append(np.median(by_shift) - np.min(by_shift))
    return {"accuracy": float(np.mean(accuracies)), "confidence": float(np.mean(confidences))}
