"""The file commands as a user runs them: a new process, start-up and encoding included."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import psutil

from ..engine import Animator, Avatar, characters
from ..engine.errors import InputError
from ..engine.weights import Weights
from ..testing.samples import load_speech, write_phone_photo, write_phone_video, write_speech_wav
from .timing import cpu_reference_ms, median_ms

_RATE = 48000


@dataclass(frozen=True)
class CommandUsage:
    seconds: float
    megabytes: float  # peak resident memory

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.megabytes:.0f} MB"


def render_metrics(image: Path, weights_folder: Path | None) -> Iterator[str]:
    first = time_render(image, weights_folder, 10, 512, first_run=True)
    cached = time_render(image, weights_folder, 10, 512)
    yield f"render, 10 s at 512: {cached.seconds:.1f} s; {first.seconds:.1f} s on the first run"
    for minutes in (1, 10):
        usage = time_render(image, weights_folder, 60 * minutes, 256)
        speed = 60 * minutes / usage.seconds
        yield f"render, {minutes} min at 256: {speed:.1f} times real time, {usage.megabytes:.0f} MB"


def file_metrics(image: Path, weights_folder: Path | None) -> Iterator[str]:
    """Each size and format of output, and inputs far larger or smaller than the usual ones."""
    drawing, _ = characters.paths(characters.NAMES[0])
    options = weights_arguments(weights_folder)
    yield f"CPU reference: {cpu_reference_ms():.1f} ms"
    time_render(image, weights_folder, 1, 256)  # compiles the kernels if need be
    for label, path, suffix in [
        ("the picture", image, ".mp4"),
        *(("a drawing with alpha", drawing, suffix) for suffix in (".mp4", ".webm", ".mov")),
    ]:
        for size in (256, 512, 1024):
            usage = time_render(path, weights_folder, 10, size, suffix=suffix)
            yield f"render, 10 s of {label} at {size} to {suffix}: {usage}"
    with TemporaryDirectory() as folder:
        photo = write_phone_photo(Path(folder, "phone.jpg"))
        rigged, out = Path(folder, "out.avatar"), Path(folder, "out.mp4")
        for label, path in [("the picture", image), ("a drawing", drawing), ("48 MP", photo)]:
            usage = time_command("rig", path, "-o", rigged)
            image_ms, rigged_ms = (
                median_ms(partial(Avatar.load, each), 1) for each in (path, rigged)
            )
            yield (
                f"rig, {label}: {usage}; "
                f"Avatar.load {image_ms:.0f} ms, and {rigged_ms:.0f} of its .avatar"
            )
        yield f"render, 10 s of 48 MP at 1920: {time_render(photo, weights_folder, 10, 1920)}"
        video = write_phone_video(Path(folder, "phone.mp4"), 10)
        usage = time_command("render", image, "--drive", video, "-o", out, "--size", 512, *options)
        yield f"render --drive, 10 s of 1080p60 at 512: {usage}"
    avatar, weights = Avatar.load(image), Weights.load(weights_folder)
    times = (f"{_chunked_frame_ms(avatar, weights, ms):.2f} in {ms} ms" for ms in (10, 40, 10_000))
    yield f"Animator at 256, ms a frame by the chunks' length: {', '.join(times)}"


def weights_arguments(weights_folder: Path | None) -> list[object]:
    return ["--weights", weights_folder] if weights_folder else []


def time_render(
    image: Path,
    weights_folder: Path | None,
    seconds: int,
    size: int,
    *,
    suffix: str = ".mp4",
    first_run: bool = False,
) -> CommandUsage:
    """With `first_run`, the kernels are compiled afresh, as they are after installing."""
    with TemporaryDirectory() as folder:
        voice = write_speech_wav(Path(folder, "voice.wav"), 16_000, seconds)
        arguments = [image, voice, "-o", Path(folder, f"out{suffix}"), "--size", size]
        arguments += weights_arguments(weights_folder)
        return time_command("render", *arguments, numba_cache=folder if first_run else None)


def time_command(*arguments: object, numba_cache: str | None = None) -> CommandUsage:
    """Runs `lipflap`. `numba_cache` replaces the usual folder of numba's compiled code."""
    command = [sys.executable, "-P", "-m", "lipflap.cli.main", *map(str, arguments)]
    environment = os.environ | ({"NUMBA_CACHE_DIR": numba_cache} if numba_cache else {})
    with TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
        start, peak_bytes = time.perf_counter(), 0
        process = psutil.Popen(command, env=environment, stdout=log, stderr=subprocess.STDOUT)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                # On Windows a virtual environment's python is only a launcher of the real process.
                children = process.children() if os.name == "nt" else []
                peak_bytes = max(
                    peak_bytes, *(each.memory_info().rss for each in [process, *children])
                )
            time.sleep(0.02)
        elapsed = time.perf_counter() - start
        if process.returncode:
            log.seek(0)
            raise InputError(f"{arguments[0]} failed: {log.read().splitlines()[-1:]}")
    return CommandUsage(elapsed, peak_bytes / 1e6)


def _chunked_frame_ms(avatar: Avatar, weights: Weights, chunk_ms: int) -> float:
    animator, speech = Animator(avatar, weights=weights, backend="cpu"), load_speech(_RATE)
    step = _RATE * chunk_ms // 1000

    def speak() -> int:
        chunks = (speech[start : start + step] for start in range(0, len(speech), step))
        return sum(1 for chunk in chunks for _ in animator.feed(chunk, _RATE))

    return median_ms(speak, 3) / speak()
