"""Compiles a `.cu` file with NVRTC, which needs no GPU, and caches the result on disk."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc  # pyright: ignore[reportAttributeAccessIssue]

from . import INSTALL, GpuError

SOURCES = Path(__file__).parent
_OPTIONS = ["--std=c++17", "--prec-div=false", "--prec-sqrt=false"]
_DIGEST = hashlib.sha256().digest_size


def cache_folder() -> Path:
    """The cache of compiled kernels and TensorRT engines, which is safe to delete."""
    caches = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or "~/.cache"
    try:
        return Path(os.environ.get("LIPFLAP_CACHE") or Path(caches, "lipflap")).expanduser()
    except RuntimeError:  # A container's user may have no home; nothing is cached then.
        return Path(os.devnull, "lipflap")


def nvrtc_version() -> tuple[int, int]:
    try:
        major, minor = _checked(nvrtc.nvrtcVersion())
    except RuntimeError as error:
        raise GpuError(f"NVRTC is missing: {INSTALL}") from error
    return major, minor


def cubin(source: Path, arch: str) -> bytes:
    """Machine code for an `arch` such as "sm_89". The source may include the `.cuh` beside it."""
    text = source.read_bytes()
    headers = {path.name.encode(): path.read_bytes() for path in sorted(SOURCES.glob("*.cuh"))}
    options = [option.encode() for option in (*_OPTIONS, f"--gpu-architecture={arch}")]
    key = hashlib.sha256(repr((text, headers, options, nvrtc_version())).encode()).hexdigest()
    path = cache_folder() / "kernels" / f"{source.stem}-{arch}-{key[:24]}.cubin"
    return disk_cached(path, lambda: _compile(source.name, text, headers, options))


def disk_cached(path: Path, build: Callable[[], bytes]) -> bytes:
    """The result of `build`, cached in the file at `path` with a SHA-256 checksum."""
    with suppress(OSError):
        # The driver takes no length, so would read past the end of a truncated file.
        stored = path.read_bytes()
        if hashlib.sha256(stored[:-_DIGEST]).digest() == stored[-_DIGEST:]:
            return stored[:-_DIGEST]
    data = build()
    with suppress(OSError):  # A cache that cannot be written only costs time.
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            temporary = Path(scratch, path.name)
            temporary.write_bytes(data + hashlib.sha256(data).digest())
            temporary.replace(path)
    return data


def _compile(name: str, text: bytes, headers: dict[bytes, bytes], options: list[bytes]) -> bytes:
    (program,) = _checked(
        nvrtc.nvrtcCreateProgram(
            text, name.encode(), len(headers), list(headers.values()), list(headers)
        )
    )
    try:
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            log = bytearray(*_checked(nvrtc.nvrtcGetProgramLogSize(program)))
            _checked(nvrtc.nvrtcGetProgramLog(program, log))
            reason = " ".join(log.rstrip(b"\0").decode(errors="replace").split())
            raise GpuError(f"NVRTC cannot compile {name} with {options[-1].decode()}: {reason}")
        code = bytearray(*_checked(nvrtc.nvrtcGetCUBINSize(program)))
        _checked(nvrtc.nvrtcGetCUBIN(program, code))
        return bytes(code)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _checked(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if result[0]:
        raise GpuError(f"NVRTC failed with {result[0].name}")
    return result[1:]
