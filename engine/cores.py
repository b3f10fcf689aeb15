"""How many cores there are to work with."""

import os


def usable_cores() -> int:
    """On Linux, only those that this process is allowed."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
