"""A client's webcam: face tracking, and the neutral pose from which head motion is measured."""

import asyncio
import io
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from PIL import Image

from ...engine import InputError
from ...engine.arrays import Pixels
from ...engine.face.capture import FaceCapture, TrackedFace
from ...engine.media import FPS
from ...engine.scheduler import LatestItemThread

_MAX_SIDE = 1280  # pixels
_MIN_INTERVAL = 1 / (1.3 * FPS)  # seconds between tracked images
_RESTART_DELAY = 1  # seconds; limits the rate of new trackers, which are costly to start


@dataclass(frozen=True, slots=True)
class WebcamFace:
    """The tracker's result for one image."""

    face: TrackedFace | None
    source: str  # names the webcam, across calls
    tracker_id: str  # A tracker lasts one call at most.


class WebcamTracker:
    """Decodes and tracks a call's JPEGs on a thread. The callbacks run on the event loop."""

    def __init__(
        self, on_face: Callable[[WebcamFace], None], on_error: Callable[[InputError], None]
    ) -> None:
        self._on_face, self._on_error, self._loop = on_face, on_error, asyncio.get_running_loop()
        self._thread = LatestItemThread(self._track, self._close_capture)
        self._closed = threading.Event()
        self._default_source = secrets.token_hex(8)
        self._capture: FaceCapture | None = None
        self._source = self._tracker_id = ""

    def offer(self, jpeg: bytes, source: str | None) -> None:
        """`source` names the webcam. With none, the webcam is this call's alone."""
        self._thread.offer((jpeg, source or self._default_source))

    def close(self) -> None:
        self._closed.set()
        self._thread.close()

    def _track(self, item: tuple[bytes, str]) -> None:
        (jpeg, source), next_at = item, time.monotonic() + _MIN_INTERVAL
        try:
            image = _decode_jpeg(jpeg)
        except InputError as error:
            self._post(partial(self._on_error, error))
        else:
            face = self._capture_for(source)(image)
            self._post(partial(self._on_face, WebcamFace(face, source, self._tracker_id)))
        self._closed.wait(next_at - time.monotonic())

    def _capture_for(self, source: str) -> FaceCapture:
        if self._capture and source != self._source:
            self._close_capture()
            self._closed.wait(_RESTART_DELAY)
        if not self._capture:
            self._capture = FaceCapture()
            self._source, self._tracker_id = source, secrets.token_hex(8)
        return self._capture

    def _close_capture(self) -> None:
        if self._capture:
            self._capture.close()
            self._capture = None

    def _post(self, callback: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(callback)


def _decode_jpeg(jpeg: bytes) -> Pixels:
    try:
        image = Image.open(io.BytesIO(jpeg), formats=["JPEG"])
        if max(image.size) <= _MAX_SIDE:
            return np.asarray(image.convert("RGB"))
    except (OSError, ValueError, Image.DecompressionBombError):
        pass
    raise InputError(f"a camera's picture must be a JPEG of {_MAX_SIDE} pixels at most")


class NeutralPose:
    """The first face of one webcam, until a scene cut or a recentring. The pose outlasts a call."""

    def __init__(self) -> None:
        self.neutral: TrackedFace | None = None
        self._tracker_id = ""
        self._last: TrackedFace | None = None

    def update(self, tracked: WebcamFace) -> TrackedFace | None:
        """Returns the face for the session to follow."""
        if tracked.face is None:
            return None
        # Each tracker counts cuts from 0, so the session would take a new tracker for a cut.
        face, last = replace(tracked.face, cuts=0), self._last
        if self.neutral and last and tracked.tracker_id != self._tracker_id:
            self.neutral = _rebase_shoulders(self.neutral, last, face)
        elif not self.neutral or not last or tracked.face.cuts != last.cuts:
            self.neutral = face
        self._tracker_id, self._last = tracked.tracker_id, tracked.face
        return face


def _rebase_shoulders(neutral: TrackedFace, last: TrackedFace, first: TrackedFace) -> TrackedFace:
    """`neutral` for a new tracker, which counts the shoulders' shifts from its `first` image."""
    if neutral.shoulders is None or last.shoulders is None or first.shoulders is None:
        return replace(neutral, shoulders=first.shoulders)
    return replace(neutral, shoulders=neutral.shoulders - last.shoulders + first.shoulders)
