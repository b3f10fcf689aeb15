"""What `lipflap render` is to perform, read and checked before the slow work begins."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, repeat
from pathlib import Path

from ..engine.arrays import Floats, Pixels
from ..engine.audio.blocks import checked_rate
from ..engine.audio.reading import read_channels, sound_seconds
from ..engine.errors import InputError
from ..engine.face.landmark_file import read_landmarks
from ..engine.face.landmarks import Landmarks
from ..engine.face.watcher import Watcher
from ..engine.footage import has_sound, read_pictures
from ..engine.motion import FPS
from ..engine.outputs.picture import check_picture_name
from ..engine.outputs.video import check_video_name
from ..engine.rig.face import is_riggable


@dataclass(frozen=True)
class Script:
    sound: Iterable[tuple[Floats, int]] | None = None
    views: Iterable[Pixels | Landmarks] = ()
    seconds: float | None = None
    first_landmarks: Landmarks | None = None
    is_still: bool = False  # one set of landmarks and no sound

    @classmethod
    def read(cls, audio: Path | None, drive: Path | None, output: Path) -> "Script":
        if not (audio or drive):
            raise InputError("give AUDIO for the picture to speak, or --drive for it to follow")
        of_landmarks = drive and drive.suffix.lower() == ".json"
        script = _landmarks(drive) if drive and of_landmarks else cls()
        (check_picture_name if script.is_still and not audio else check_video_name)(output)
        if drive and not of_landmarks:
            script = _video(drive, with_sound=not audio)
        if audio:
            return replace(
                script, sound=_sound(audio), seconds=sound_seconds(audio), is_still=False
            )
        return script


def _landmarks(path: Path) -> Script:
    read = read_landmarks(path)
    if isinstance(read, Landmarks):
        return Script(views=repeat(read), first_landmarks=read, is_still=True)
    for number, points in enumerate(read.frames):
        if not is_riggable(points):
            raise InputError(f"{path}: the landmarks of frame {number} are not a face's")
    return Script(views=read, seconds=len(read) / FPS, first_landmarks=next(iter(read)))


def _video(path: Path, with_sound: bool) -> Script:
    with closing(Watcher()) as watcher:
        if not any(map(watcher, read_pictures(path))):
            raise InputError(f"{path}: no face found in the video")
    sound = _sound(path) if with_sound and has_sound(path) else None
    return Script(sound, read_pictures(path), sound_seconds(path))


def _sound(path: Path) -> Iterable[tuple[Floats, int]]:
    chunks = read_channels(path)
    first, rate = next(chunks)
    try:
        checked_rate(rate)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return chain([(first, rate)], chunks)
