"""Process-wide setup, and one-line errors for missing system libraries and pip extras."""

import gc
import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ..engine.errors import InputError

# The modules that each pip extra provides.
EXTRAS = {
    "train": {"mido", "onnx", "safetensors", "skia", "tensorboard", "torch", "transformers"},
    "measure": {"playwright", "psutil", "skimage", "threadpoolctl"},
}

# Debian's packages for the libraries that OpenCV's and Skia's wheels take from the system.
_APT_PACKAGES = {"libEGL": "libegl1 libgl1"}
_APT_PACKAGES |= dict.fromkeys(["libGL", "libglib-2.0", "libgthread-2.0"], "libgl1 libglib2.0-0")
# A DLL that does not load, as CPython, llvmlite and torch word it. Windows' text is localised.
_DLL_FAILURE = re.compile(
    r"DLL load failed while importing .*"
    r"|Could not find/load shared object file:? '?\w+\.dll'?"
    r'|.*Error loading ".*\.dll" or one of its dependencies'
)
_VISUAL_CPP_URL = "https://aka.ms/vs/17/release/vc_redist.x64.exe"


@contextmanager
def explain_system_errors() -> Iterator[None]:
    """Turns a missing system library, or running out of memory, into a one-line exit message."""
    try:
        yield
    except (ImportError, OSError) as error:
        if advice := _missing_library_advice(str(error)):
            sys.exit(f"lipflap: {advice}")
        raise
    except MemoryError:
        sys.exit("lipflap: out of memory")


def _missing_library_advice(message: str) -> str | None:
    """What to install, if this is the error of a system library that a wheel needs."""
    missing = re.match(r"(\S+)\.so[.\d]*(?=: cannot open shared object)", message)
    if missing and missing[1] in _APT_PACKAGES:
        return (
            f"{missing[0]} is missing; on Debian or Ubuntu: apt install {_APT_PACKAGES[missing[1]]}"
        )
    if failure := _DLL_FAILURE.search(message):
        return (
            f"{failure[0].rstrip('. ')}. The usual cause is a missing or old Microsoft Visual C++ "
            f"Redistributable: install it from {_VISUAL_CPP_URL}"
        )
    return None


@contextmanager
def requires_extra(extra: str) -> Iterator[None]:
    """Name the extra to install if one of its packages is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in EXTRAS[extra]:
            raise
        raise InputError(
            f'this command needs {error.name}: run pip install ".[{extra}]" in lipflap\'s folder'
        ) from error


def escape_unencodable_output() -> None:
    """Windows pipes have a code page, in which printing a Japanese name would be an error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def limit_blas_threads() -> None:
    """Call before importing numpy. A frame's matrices are tiny, and idle BLAS threads spin."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pauses the garbage collector during start-up, then exempts the survivors from collection.

    Scanning numba's, SciPy's and mediapipe's objects took a tenth of a short render.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
