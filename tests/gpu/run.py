"""Runs every test and benchmark that needs a GPU: `python tests/gpu/run.py`.

lipflap need not be installed, nor any audio, video or face-tracking library.
"""

import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).resolve().parent
OPEN_GPU = """
from lipflap.engine.backend_selection import open_gpu
from lipflap.kernels.cuda import GpuError
try:
    open_gpu()
except GpuError as error:
    raise SystemExit(f"There is no GPU to test: {error}")
"""
BENCHMARK = """
from lipflap.benchmarks.gpu import gpu_metrics
for line in gpu_metrics():
    print(line, flush=True)
"""


def python(*arguments):
    return subprocess.run([sys.executable, "-P", *arguments], cwd=HERE.parents[1]).returncode


if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        if not find_spec("lipflap"):
            Path(folder, "lipflap").symlink_to(HERE.parents[1])
            paths = [folder, os.environ.get("PYTHONPATH")]
            os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        tests = "-m", "pytest", "-q", "-rfEs", "--tb=short", "-k", "real", HERE
        sys.exit(python("-c", OPEN_GPU) or python(*tests) | python("-c", BENCHMARK))
