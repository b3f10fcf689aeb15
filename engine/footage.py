"""A video file's pictures, as a player would show them at 25 fps."""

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
from .media.affine import crop_transform, resample
from .media.demux import decode_frames, main_stream, open_media
from .media.spooling import spool
from .media.tone_mapping import tone_map

LONGEST_SIDE = 960  # pixels; the tracker gains nothing from more
_AHEAD = 4  # pictures
_TOO_BRIEF, _USUAL_DELAY = 10, 100  # ms; browsers replace an animation's delay that is this brief


def has_audio(path: str | os.PathLike[str]) -> bool:
    with open_media(path, "a video") as container:
        return main_stream(container, "audio") is not None


def read_pictures(
    path: str | os.PathLike[str], longest_side: int = LONGEST_SIDE
) -> Iterator[Pixels]:
    """Upright RGB pictures of one size, in step with the file's sound, whatever its own rate.

    The next few are decoded while the caller works on one.
    """
    pictures = _pictures(path, longest_side)
    with closing(pictures), ThreadPoolExecutor(1, "lipflap-decode") as worker:
        pending = deque(worker.submit(next, pictures, None) for _ in range(_AHEAD))
        while (picture := pending.popleft().result()) is not None:
            pending.append(worker.submit(next, pictures, None))
            yield picture


def _pictures(path: str | os.PathLike[str], longest_side: int) -> Generator[Pixels, None, None]:
    given, shape, reformatter = 0, None, VideoReformatter()
    with spool(path) as source, open_media(source, "a video") as container:
        shown = _shown_webp(source) if container.format.name == "webp_pipe" else _shown(container)
        for frame, until, aspect in shown:
            if (count := math.ceil(until * FPS - 0.5) - given) > 0:
                picture = _upright(_rgb(reformatter, frame, aspect, longest_side), frame)
                shape = shape or picture.shape
                yield from repeat(_fitted(picture, shape), count)
                given += count
    if not given:
        raise InputError(f"{path}: the file has no video")


def _shown(container: InputContainer) -> Iterator[tuple[av.VideoFrame, float, float]]:
    """Each frame, the time at which it leaves the screen, and the shape of its pixels."""
    video = main_stream(container, "video")
    if not isinstance(video, av.VideoStream):
        return
    video.codec_context.thread_type = "AUTO"
    aspect, before, end = float(video.sample_aspect_ratio or 1), None, 0.0
    for frame, time, length in decode_frames(container, video):
        assert isinstance(frame, av.VideoFrame)
        if before:
            yield before, time, aspect
        before, end = frame, time + length
    if before:
        yield before, max(end, 1 / FPS), aspect


def _shown_webp(path: str | os.PathLike[str]) -> Iterator[tuple[av.VideoFrame, float, float]]:
    """As `_shown`, through Pillow: FFmpeg 8 has no decoder for animated WebP."""
    milliseconds = 0
    try:
        with Image.open(Path(path), formats=["WEBP"]) as animation:
            for image in ImageSequence.Iterator(animation):
                frame = av.VideoFrame.from_ndarray(np.asarray(image.convert("RGB")))
                delay = image.info["duration"]  # set once the frame is decoded
                milliseconds += delay if delay > _TOO_BRIEF else _USUAL_DELAY
                yield frame, milliseconds / 1000, 1
    except (OSError, EOFError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: not a video that can be read") from error


def _rgb(reformatter: VideoReformatter, frame: av.VideoFrame, aspect: float, side: int) -> Pixels:
    size = np.array([frame.width * aspect, frame.height])
    width, height = np.maximum(np.rint(size * min(1, side / size.max())), 1).astype(int).tolist()
    rgb = reformatter.reformat(frame, width, height, "rgb24", threads=1)
    return tone_map(np.asarray(rgb.to_ndarray(), np.uint8), frame.color_trc)


def _upright(picture: Pixels, frame: av.VideoFrame) -> Pixels:
    """Turned and mirrored as the frame's display matrix says."""
    if matrix := frame.side_data.get(Type.DISPLAYMATRIX):
        # A pixel (x, y) is shown at (a x + c y, b x + d y).
        a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
        if abs(b) > abs(a):
            picture, a, d = np.asarray(cv2.transpose(picture), np.uint8), c, b
        for axis, sign in enumerate((d, a)):
            picture = np.asarray(cv2.flip(picture, axis), np.uint8) if sign < 0 else picture
    return np.ascontiguousarray(picture)


def _fitted(picture: Pixels, shape: tuple[int, ...]) -> Pixels:
    """In the middle of a picture of this shape. Recordings of calls change their size midway."""
    if picture.shape == shape:
        return picture
    own, size = np.array(picture.shape[1::-1]), np.array(shape[1::-1])
    scale = (size / own).min()
    into_shape = crop_transform((own - size / scale) / 2, scale)
    return resample(picture, into_shape, shape[1], shape[0], cv2.BORDER_CONSTANT)
