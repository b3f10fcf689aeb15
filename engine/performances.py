"""Running an animator over whole recordings, a frame at a time."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np

from .animator import Animator, PendingFrame
from .audio.pcm import Samples
from .face.capture import CameraView
from .face.landmarks import Landmarks
from .frame import Frame

Sound = Iterable[tuple[Samples, int]]  # chunks, each with its sample rate
Views = Iterable[CameraView | Landmarks]


def spoken(animator: Animator, sound: Sound, views: Views | None = None) -> Iterator[Frame]:
    """As long as the sound. When the views run out, the head goes back to its own motion."""
    return animator.render(
        _spoken(animator, sound, chain() if views is None else chain(views, [None]))
    )


def reenacted(animator: Animator, views: Views, sound: Sound = ()) -> Iterator[Frame]:
    """One frame for each view. The sound is cut to that length, or filled up with silence."""
    return animator.render(_reenacted(animator, views, sound))


def _spoken(
    animator: Animator, sound: Sound, views: Iterator[CameraView | Landmarks]
) -> Iterator[PendingFrame]:
    def look_ahead(count: int) -> None:
        for view in islice(views, count):
            animator.watch(view)

    look_ahead(2)  # `last_takes` makes two at once
    for chunk, rate in sound:
        for take in animator.drive(chunk, rate):
            yield take
            look_ahead(1)
    yield from animator.drive_rest()


def _reenacted(animator: Animator, views: Views, sound: Sound) -> Iterator[PendingFrame]:
    takes = chain.from_iterable(animator.drive(*chunk) for chunk in _endless(sound))
    for view in views:
        animator.watch(view)
        yield next(takes)


def _endless(sound: Sound) -> Iterator[tuple[Samples, int]]:
    chunk, rate = np.zeros(0, np.float32), 16_000
    for chunk, rate in sound:
        yield chunk, rate
    while True:
        yield np.zeros((rate, *chunk.shape[1:]), chunk.dtype), rate
