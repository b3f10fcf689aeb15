"""The kernels in CUDA C++, and their launchers. `reference` documents what each computes.

Importing this package loads no CUDA library; its modules need cuda-python.
"""

NO_DRIVER = "no NVIDIA driver is installed"
INSTALL = 'run pip install ".[gpu]" in lipflap\'s folder'


class GpuError(RuntimeError):
    """The GPU cannot be used. The message is one line that names what is missing or failed."""
