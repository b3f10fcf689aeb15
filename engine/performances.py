"""Running an animator over whole recordings, a frame at a time."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from .animator import Animator
from .audio.blocks import Samples
from .face.landmarks import Landmarks
from .face.watcher import View
from .frame import Frame

Sound = Iterable[tuple[Samples, int]]  # chunks, each with its sample rate
Views = Iterable[View | Landmarks]


def spoken(animator: Animator, sound: Sound, views: Views = ()) -> Iterator[Frame]:
    """As long as the sound. When the views run out, the head goes back to its own motion."""
    views = iter(views)
    for _ in range(2):  # `flush` makes the last two frames at once
        animator.watch(next(views, None))
    for chunk, rate in sound:
        for frame in animator.feed(chunk, rate):
            yield frame
            animator.watch(next(views, None))
    yield from animator.flush()


def reenacted(animator: Animator, views: Views, sound: Sound = ()) -> Iterator[Frame]:
    """One frame for each view. The sound is cut to that length, or filled up with silence."""
    frames = chain.from_iterable(animator.feed(*chunk) for chunk in _endless(sound))
    for view in views:
        animator.watch(view)
        yield next(frames)


def _endless(sound: Sound) -> Iterator[tuple[Samples, int]]:
    chunk, rate = np.zeros(0, np.float32), 16_000
    for chunk, rate in sound:
        yield chunk, rate
    while True:
        yield np.zeros((rate, *chunk.shape[1:]), chunk.dtype), rate
