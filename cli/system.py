"""Process-wide setup: one-line errors for missing system libraries, and garbage collection."""

import gc
import io
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Debian's packages for the libraries that OpenCV's and Skia's wheels take from the system.
_APT_PACKAGES = {"libEGL": "libegl1 libgl1"}
_APT_PACKAGES |= dict.fromkeys(["libGL", "libglib-2.0", "libgthread-2.0"], "libgl1 libglib2.0-0")
# A DLL that does not load, as CPython, llvmlite and torch word it. Windows' text is localised.
_DLL_FAILURE = re.compile(
    r"DLL load failed while importing .*"
    r"|Could not find/load shared object file:? '?\w+\.dll'?"
    r'|.*Error loading ".*\.dll" or one of its dependencies'
)
_VISUAL_CPP = "https://aka.ms/vs/17/release/vc_redist.x64.exe"


@contextmanager
def explain_system_errors() -> Iterator[None]:
    """Turns a missing system library, or running out of memory, into a one-line exit message."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Windows pipes have a code page, in which printing a Japanese name would be an error.
        sys.stdout.reconfigure(errors="backslashreplace")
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
            f"Redistributable: install it from {_VISUAL_CPP}"
        )
    return None


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pauses the garbage collector during start-up, then freezes the objects, which live on.

    Scanning numba's, SciPy's and mediapipe's objects took a tenth of a short render.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
