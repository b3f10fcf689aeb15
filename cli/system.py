"""What a command needs of the system that it runs on."""

import gc
import io
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Debian's packages for the libraries that OpenCV's and Skia's wheels take from the system.
_PACKAGES = {"libEGL": "libegl1 libgl1"}
_PACKAGES |= dict.fromkeys(["libGL", "libglib-2.0", "libgthread-2.0"], "libgl1 libglib2.0-0")
# A DLL that does not load, in the words of CPython, llvmlite and torch. Windows' own are localised.
_DLL_FAILURE = re.compile(
    r"DLL load failed while importing .*"
    r"|Could not find/load shared object file:? '?\w+\.dll'?"
    r'|.*Error loading ".*\.dll" or one of its dependencies'
)
_VISUAL_CPP = "https://aka.ms/vs/17/release/vc_redist.x64.exe"


@contextmanager
def explain_system_errors() -> Iterator[None]:
    """Run a command inside this, so that what the system lacks is said in one line."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Windows pipes have a code page, in which printing a Japanese name would be an error.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    except (ImportError, OSError) as error:
        if advice := _missing_library(str(error)):
            sys.exit(f"lipflap: {advice}")
        raise
    except MemoryError:
        sys.exit("lipflap: out of memory")


def _missing_library(message: str) -> str | None:
    """What to install, if this is the error of a system library that a wheel needs."""
    missing = re.match(r"(\S+)\.so[.\d]*(?=: cannot open shared object)", message)
    if missing and missing[1] in _PACKAGES:
        return f"{missing[0]} is missing; on Debian or Ubuntu: apt install {_PACKAGES[missing[1]]}"
    if failure := _DLL_FAILURE.search(message):
        return (
            f"{failure[0].rstrip('. ')}. The usual cause is a missing or old Microsoft Visual C++ "
            f"Redistributable: install it from {_VISUAL_CPP}"
        )
    return None


@contextmanager
def gc_paused() -> Iterator[None]:
    """What is made inside this lasts until the end, so the collector need never look at it.

    Going through numba's, SciPy's and mediapipe's objects took a tenth of a short render.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
