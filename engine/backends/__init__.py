"""Compute backends: the CPU's cores, and the runtimes that run an exported network."""

import os

# ONNX Runtime sends telemetry unless this is set before it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def usable_cores() -> int:
    """The number of CPU cores; on Linux, of those in this process's affinity mask."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
