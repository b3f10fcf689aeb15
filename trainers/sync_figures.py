"""Figures from the lip-sync discriminator's embeddings (runs, n) of a clip, seen and heard."""

import numpy as np

from ..engine.arrays import Floats

_REACH = 15  # frames either way
_MISMATCHED = 3  # frames; nearer runs share most of their sound


def summary(embeddings: list[tuple[Floats, Floats]]) -> dict[str, float]:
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
