"""`lipflap render` as a user runs it: a new process, start-up and encoding included."""

import os
import subprocess
import sys
import time
import wave
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from ..engine.errors import InputError
from .speech import load_speech

_RATE = 16000


@dataclass(frozen=True)
class Run:
    seconds: float
    megabytes: float  # the most memory that was resident


def time_render(
    picture: Path, weights: Path | None, seconds: int, size: int, *, first_run: bool = False
) -> Run:
    """With `first_run`, the kernels are compiled afresh, as they are after installing."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        with wave.open(str(folder / "voice.wav"), "wb") as file:
            file.setparams((1, 2, _RATE, 0, "NONE", ""))
            file.writeframes(
                np.resize((load_speech(_RATE) * 32767).astype("<i2"), seconds * _RATE).tobytes()
            )
        command = [
            sys.executable,
            "-m",
            "lipflap.cli.main",
            "render",
            picture.absolute(),
            "voice.wav",
        ]
        command += ["-o", "out.mp4", "--size", str(size)]
        command += ["--weights", weights.absolute()] if weights else []
        environment = os.environ | ({"NUMBA_CACHE_DIR": name} if first_run else {})
        with (folder / "log").open("w+", errors="replace") as log:
            start, most = time.perf_counter(), 0
            process = psutil.Popen(
                command, cwd=folder, env=environment, stdout=log, stderr=subprocess.STDOUT
            )
            while process.poll() is None:
                most = max(most, process.memory_info().rss)
                time.sleep(0.02)
            elapsed = time.perf_counter() - start
            if process.returncode:
                log.seek(0)
                raise InputError(f"render failed: {log.read().splitlines()[-1:]}")
        return Run(elapsed, most / 1e6)
