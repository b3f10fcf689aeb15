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
from ..testing.samples import load_speech
from . import large_inputs
from .timing import cpu_reference_ms, median_ms

_RATE = 48000


@dataclass(frozen=True)
class Run:
    seconds: float
    megabytes: float  # the most memory that was resident

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.megabytes:.0f} MB"


def time_render(
    picture: Path,
    weights: Path | None,
    seconds: int,
    size: int,
    *,
    suffix: str = ".mp4",
    first_run: bool = False,
) -> Run:
    """With `first_run`, the kernels are compiled afresh, as they are after installing."""
    with TemporaryDirectory() as name:
        voice = large_inputs.write_voice(Path(name, "voice.wav"), seconds)
        given = [picture, voice, "-o", Path(name, f"out{suffix}"), "--size", size]
        given += ["--weights", weights] if weights else []
        return time_command("render", *given, kernels=name if first_run else None)


def time_command(*arguments: object, kernels: str | None = None) -> Run:
    """`kernels` is the folder for numba's compiled code, if not the usual one."""
    command = [sys.executable, "-P", "-m", "lipflap.cli.main", *map(str, arguments)]
    environment = os.environ | ({"NUMBA_CACHE_DIR": kernels} if kernels else {})
    with TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
        start, most = time.perf_counter(), 0
        process = psutil.Popen(command, env=environment, stdout=log, stderr=subprocess.STDOUT)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                # On Windows a virtual environment's python only starts the real one.
                children = process.children() if os.name == "nt" else []
                most = max(most, *(each.memory_info().rss for each in [process, *children]))
            time.sleep(0.02)
        elapsed = time.perf_counter() - start
        if process.returncode:
            log.seek(0)
            raise InputError(f"{arguments[0]} failed: {log.read().splitlines()[-1:]}")
    return Run(elapsed, most / 1e6)


def file_figures(picture: Path, weights: Path | None) -> Iterator[str]:
    """Each size and kind of output, and inputs far larger or smaller than the usual ones."""
    drawing, _ = characters.paths(characters.NAMES[0])
    options = ["--weights", weights] if weights else []
    yield f"Yardstick: {cpu_reference_ms():.1f} ms"
    time_render(picture, weights, 1, 256)  # compiles the kernels if need be
    for kind, path, suffix in [
        ("the picture", picture, ".mp4"),
        *(("a drawing with alpha", drawing, suffix) for suffix in (".mp4", ".webm", ".mov")),
    ]:
        for size in (256, 512, 1024):
            run = time_render(path, weights, 10, size, suffix=suffix)
            yield f"render, 10 s of {kind} at {size} to {suffix}: {run}"
    with TemporaryDirectory() as name:
        photo = large_inputs.write_phone_photo(Path(name, "phone.jpg"))
        rigged, out = Path(name, "out.avatar"), Path(name, "out.mp4")
        for kind, path in [("the picture", picture), ("a drawing", drawing), ("48 MP", photo)]:
            run = time_command("rig", path, "-o", rigged)
            loads = (median_ms(partial(Avatar.load, each), 1) for each in (path, rigged))
            yield "rig, {}: {}; Avatar.load {:.0f} ms, and {:.0f} of its .avatar".format(
                kind, run, *loads
            )
        yield f"render, 10 s of 48 MP at 1920: {time_render(photo, weights, 10, 1920)}"
        video = large_inputs.write_phone_video(Path(name, "phone.mp4"), 10)
        run = time_command("render", picture, "--drive", video, "-o", out, "--size", 512, *options)
        yield f"render --drive, 10 s of 1080p60 at 512: {run}"
    avatar, models = Avatar.load(picture), Weights.load(weights)
    times = (f"{_frame_time(avatar, models, ms):.2f} in {ms} ms" for ms in (10, 40, 10_000))
    yield f"Animator at 256, ms a frame by the chunks' length: {', '.join(times)}"


def _frame_time(avatar: Avatar, weights: Weights, chunk_ms: int) -> float:
    animator, speech = Animator(avatar, weights=weights, backend="cpu"), load_speech(_RATE)
    step = _RATE * chunk_ms // 1000

    def speak() -> int:
        chunks = (speech[start : start + step] for start in range(0, len(speech), step))
        return sum(1 for chunk in chunks for _ in animator.feed(chunk, _RATE))

    return median_ms(speak, 3) / speak()
