"""Decoding a video file into images, as a player would show them at 25 fps."""

import math
import os
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import repeat
from pathlib import Path

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import Type
from av.video.reformatter import VideoReformatter
from PIL import Image, ImageSequence

from .arrays import Pixels
from .errors import InputError
from .media import FPS
from .media.affine import letterbox
from .media.demux import decode_frames, main_stream, open_media
from .media.spooling import spool
from .media.tone_mapping import tone_map

LONGEST_SIDE = 960  # pixels; the tracker gains nothing from more
_PREFETCH = 4  # images
# In ms. Browsers show an animation frame with at most the minimum delay for the fallback delay.
_MIN_DELAY, _FALLBACK_DELAY = 10, 100


def has_audio(path: str | os.PathLike[str]) -> bool:
    with open_media(path, "a video") as container:
        return main_stream(container, "audio") is not None


def read_pictures(
    path: str | os.PathLike[str], longest_side: int = LONGEST_SIDE
) -> Iterator[Pixels]:
    """Upright RGB images of one size at 25 fps, in sync with the file's audio.

    A thread decodes the next few images while the caller works on the current one.
    """
    images = _decode_images(path, longest_side)
    with closing(images), ThreadPoolExecutor(1, "lipflap-decode") as worker:
        pending = deque(worker.submit(next, images, None) for _ in range(_PREFETCH))
        while (image := pending.popleft().result()) is not None:
            pending.append(worker.submit(next, images, None))
            yield image


def _decode_images(
    path: str | os.PathLike[str], longest_side: int
) -> Generator[Pixels, None, None]:
    yielded, size, reformatter = 0, None, VideoReformatter()
    with spool(path) as source, open_media(source, "a video") as container:
        timed_frames = (
            _timed_webp_frames(source)
            if container.format.name == "webp_pipe"
            else _timed_frames(container)
        )
        for frame, end_time, aspect in timed_frames:
            if (count := math.ceil(end_time * FPS - 0.5) - yielded) > 0:
                image = _apply_display_matrix(
                    _to_rgb(reformatter, frame, aspect, longest_side), frame
                )
                # Recordings of calls change their size midway.
                size = size or (image.shape[1], image.shape[0])
                yield from repeat(letterbox(image, *size), count)
                yielded += count
    if not yielded:
        raise InputError(f"{path}: the file has no video")


def _timed_frames(container: InputContainer) -> Iterator[tuple[av.VideoFrame, float, float]]:
    """Each frame, the time in seconds at which it leaves the screen, and its pixel aspect ratio."""
    video = main_stream(container, "video")
    if not isinstance(video, av.VideoStream):
        return
    video.codec_context.thread_type = "AUTO"
    aspect, previous, end = float(video.sample_aspect_ratio or 1), None, 0.0
    for frame, time, length in decode_frames(container, video):
        assert isinstance(frame, av.VideoFrame)
        if previous:
            yield previous, time, aspect
        previous, end = frame, time + length
    if previous:
        yield previous, max(end, 1 / FPS), aspect


def _timed_webp_frames(
    path: str | os.PathLike[str],
) -> Iterator[tuple[av.VideoFrame, float, float]]:
    """As `_timed_frames`, through Pillow: FFmpeg 8 has no decoder for animated WebP."""
    milliseconds = 0
    try:
        with Image.open(Path(path), formats=["WEBP"]) as animation:
            for image in ImageSequence.Iterator(animation):
                frame = av.VideoFrame.from_ndarray(np.asarray(image.convert("RGB")))
                delay = image.info["duration"]  # set once the frame is decoded
                milliseconds += delay if delay > _MIN_DELAY else _FALLBACK_DELAY
                yield frame, milliseconds / 1000, 1
    except (OSError, EOFError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: not a video that can be read") from error


def _to_rgb(
    reformatter: VideoReformatter, frame: av.VideoFrame, aspect: float, side: int
) -> Pixels:
    size = np.array([frame.width * aspect, frame.height])
    width, height = np.maximum(np.rint(size * min(1, side / size.max())), 1).astype(int).tolist()
    rgb = reformatter.reformat(frame, width, height, "rgb24", threads=1)
    return tone_map(np.asarray(rgb.to_ndarray(), np.uint8), frame.color_trc)


def _apply_display_matrix(image: Pixels, frame: av.VideoFrame) -> Pixels:
    """`image` rotated and mirrored as the frame's display matrix says."""
    if matrix := frame.side_data.get(Type.DISPLAYMATRIX):
        # A pixel (x, y) is shown at (a x + c y, b x + d y).
        a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
        if abs(b) > abs(a):
            image, a, d = np.asarray(cv2.transpose(image), np.uint8), c, b
        for axis, sign in enumerate((d, a)):
            image = np.asarray(cv2.flip(image, axis), np.uint8) if sign < 0 else image
    return np.ascontiguousarray(image)
