"""What `lipflap render` is to perform, read and checked before the slow work begins."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from itertools import chain, repeat
from pathlib import Path
from typing import TYPE_CHECKING

import typer
from tqdm import tqdm

from ..engine.arrays import Floats, Pixels
from ..engine.audio.reading import audio_duration, read_channels
from ..engine.errors import InputError
from ..engine.face.capture import FaceCapture
from ..engine.face.geometry import is_riggable
from ..engine.face.landmark_file import read_landmarks
from ..engine.face.landmarks import Landmarks
from ..engine.footage import has_audio, read_pictures
from ..engine.frame import Frame
from ..engine.media import FPS
from ..engine.media.spooling import FilePath, spool_all
from ..engine.outputs import image, video
from ..engine.outputs.atomic import check_writable

if TYPE_CHECKING:
    from ..engine import Animator


@dataclass(frozen=True)
class RenderJob:
    output: Path
    drive: Path | None
    sound: Iterable[tuple[Floats, int]] | None = None
    views: Iterable[Pixels | Landmarks] | None = None
    seconds: float | None = None
    first_landmarks: Landmarks | None = None
    is_still: bool = False  # one set of landmarks and no sound

    @classmethod
    @contextmanager
    def read(
        cls, audio: Path | None, drive: Path | None, output: Path, track: int | None = None
    ) -> Iterator["RenderJob"]:
        """The inputs stay readable for the block. A pipe is read once, even if given as both."""
        if not (audio or drive):
            raise InputError("give AUDIO for the picture to speak, or --drive for it to follow")
        check_writable(output)
        with ExitStack() as stack:
            sources = stack.enter_context(spool_all(filter(None, (audio, drive))))
            script, sound = cls(output, drive), sources[audio] if audio else None
            if drive and _holds_landmarks(sources[drive]):
                script = script._with_landmarks(sources[drive])
            script = replace(script, is_still=script.is_still and not audio)
            (image.check_image_name if script.is_still else video.check_video_name)(output)
            if drive and script.views is None:
                script = script._with_video(sources[drive])
                sound = sound or (sources[drive] if has_audio(sources[drive]) else None)
            if sound:
                chunks = stack.enter_context(closing(read_channels(sound, track=track)))
                # The first chunk is read now, so that a file that cannot be used is refused now.
                first = next(chunks)
                script = replace(
                    script, sound=chain([first], chunks), seconds=audio_duration(sound)
                )
            elif track:
                raise InputError(f"{drive}: has no sound for --audio-track to choose from")
            yield script

    @property
    def keeps_alpha(self) -> bool:
        return (image if self.is_still else video).keeps_alpha(self.output)

    def perform(self, animator: "Animator", backend: str) -> None:
        try:
            still = animator.still(self.first_landmarks) if self.first_landmarks else None
        except InputError as error:
            raise InputError(f"{self.drive}: {error}") from None
        typer.echo(f"Running on {backend}")
        if self.is_still and still is not None:
            image.write_image(self.output, still)
            return
        total = math.ceil(self.seconds * FPS) if self.seconds else None
        with tqdm(self._frames(animator), "Rendering", total, unit="frame") as frames:
            video.write_video(self.output, frames, sound=self.sound is not None)

    def _frames(self, animator: "Animator") -> Iterator[Frame]:
        from ..engine.performances import reenacted, spoken

        if animator.settings.lips == "voice":
            return spoken(animator, self.sound or (), self.views)
        return reenacted(animator, self.views or (), self.sound or ())

    def _with_landmarks(self, path: FilePath) -> "RenderJob":
        read = read_landmarks(path)
        if isinstance(read, Landmarks):
            return replace(self, views=repeat(read), first_landmarks=read, is_still=True)
        for number, points in enumerate(read.frames):
            if not is_riggable(points):
                raise InputError(f"{path}: the landmarks of frame {number} are not a face's")
        return replace(self, views=read, seconds=len(read) / FPS, first_landmarks=next(iter(read)))

    def _with_video(self, path: FilePath) -> "RenderJob":
        with closing(FaceCapture()) as watcher:
            if not any(map(watcher, read_pictures(path))):
                raise InputError(f"{path}: no face found in the video")
        return replace(self, views=read_pictures(path), seconds=audio_duration(path))


def _holds_landmarks(path: FilePath) -> bool:
    """By the name's suffix. A pipe has none, and is JSON if it begins with a brace."""
    if suffix := Path(path).suffix:
        return suffix.lower() == ".json"
    with Path(path).open("rb") as file:
        start = file.read(64)
    return start.decode(json.detect_encoding(start), "replace").lstrip().startswith("{")
