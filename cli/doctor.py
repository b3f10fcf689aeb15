"""`lipflap doctor`: what works on this machine, and what to do about the rest."""

import os
import platform
import re
from importlib.metadata import distributions, version
from importlib.util import find_spec

import typer

from .options import WeightsOption
from .system import EXTRAS, limit_blas_threads

_GPU_PACKAGE = re.compile("cuda.bindings |nvidia.cuda.nvrtc|tensorrt.*bindings |torch ")


def doctor(weights: WeightsOption = None) -> None:
    """Say which backend would run and why, and which devices and extras are there."""
    limit_blas_threads()
    from ..engine.backend_selection import select_backend
    from ..engine.devices.listing import describe_devices
    from ..engine.weights import Weights

    def report(part: str, state: str) -> None:
        typer.echo(f"{part + ':':<16}{state}")

    loaded_weights = Weights.load(weights)
    system = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    report("lipflap", f"{version('lipflap')}, Python {platform.python_version()}, {system}")
    report("backend", str(select_backend(loaded_weights)))
    report("gpu packages", ", ".join(_gpu_packages()) or "none")
    for part, lines in describe_devices().items():
        report(part, "; ".join(lines))
    for extra, modules in EXTRAS.items():
        missing = ", ".join(sorted(name for name in modules if not find_spec(name)))
        advice = f'lacks {missing}: run pip install ".[{extra}]" in lipflap\'s folder'
        report(f"{extra} extra", advice if missing else "installed")


def _gpu_packages() -> list[str]:
    """Read from the packages' metadata, as importing a broken package could crash."""
    found = {f"{package.name} {package.version}" for package in distributions()}
    return sorted(filter(_GPU_PACKAGE.match, found))
