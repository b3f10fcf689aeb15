"""Set lipflap up in `.venv` beside this file, if that is not done yet, and run it.

python start.py                  the demo
python start.py test [OPTIONS]   the tests
python start.py ARGUMENTS        any other lipflap command
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
EXTRAS = {"test": "[dev]", "eval": "[measure]", "bench": "[measure]", "camera": "[camera]"}
TRAINING = ["prepare", "prepare-faces", "prepare-parts", "train", "finetune", "export"]
EXTRAS.update(dict.fromkeys(TRAINING, "[train]"))


def set_up(extra: str) -> None:
    # The environment names this folder, so it is set up again if the folder has been moved.
    recipe = (ROOT / "pyproject.toml").read_bytes() + b"# " + os.fsencode(ROOT)
    done = ENVIRONMENT / f"installed{extra}.toml"
    if done.exists() and done.read_bytes() == recipe and PYTHON.exists():
        return
    if not (3, 11) <= sys.version_info[:2] <= (3, 12):
        sys.exit(
            "lipflap needs Python 3.11 or 3.12, which mediapipe supports. With uv installed "
            "(pip install uv), run: uv run --no-project --python 3.12 start.py"
        )
    print(f"Installing lipflap in {ENVIRONMENT}. This takes a minute or two, once.", flush=True)
    if subprocess.call([sys.executable, "-m", "venv", ENVIRONMENT]):
        sys.exit("Python could not make an environment; its messages above say why")
    # A package's newest release may have no wheel for this system, and need a compiler.
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--prefer-binary"]
    if subprocess.call([*pip, "--editable", f".{extra}"], cwd=ROOT):
        sys.exit("lipflap could not be installed; pip's messages above say why")
    done.write_bytes(recipe)


def main(command: str = "serve", *arguments: str) -> int:
    set_up(EXTRAS.get(command, ""))
    # -P keeps this folder's `kernels` and `configs` from shadowing packages of the same names.
    if command == "test":
        return subprocess.call([PYTHON, "-P", "-m", "pytest", *arguments], cwd=ROOT)
    lipflap = [str(PYTHON), "-P", "-m", "lipflap.cli.main", command, *arguments]
    if os.name != "nt":
        os.execv(PYTHON, lipflap)  # so that a signal to this process reaches the command
    process = subprocess.Popen(lipflap)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The command has Ctrl-C too, and tidies up.
    return process.wait()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
