"""Set lipflap up in `.venv` beside this file, if that is not done yet, and run it.

python start.py                  the demo
python start.py test [OPTIONS]   the tests
python start.py ARGUMENTS        any other lipflap command
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
EXTRAS = {"test": "[dev]", "eval": "[measure]", "bench": "[measure]"}
EXTRAS.update(dict.fromkeys(["prepare", "train", "export"], "[train]"))


def set_up(extra: str) -> None:
    recipe = (ROOT / "pyproject.toml").read_bytes()
    done = ENVIRONMENT / f"installed{extra}.toml"
    if done.exists() and done.read_bytes() == recipe:
        return
    if not (3, 11) <= sys.version_info[:2] <= (3, 12):
        sys.exit(
            "lipflap needs Python 3.11 or 3.12, which mediapipe supports. With uv installed "
            "(pip install uv), run: uv run --no-project --python 3.12 start.py"
        )
    print(f"Installing lipflap in {ENVIRONMENT}. This takes a minute or two, once.", flush=True)
    venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    install = [PYTHON, "-m", "pip", "install", "--quiet", "--editable", f".{extra}"]
    if subprocess.call(install, cwd=ROOT):
        sys.exit("lipflap could not be installed; pip's messages above say why")
    done.write_bytes(recipe)


def main(command: str = "serve", *arguments: str) -> int:
    set_up(EXTRAS.get(command, ""))
    # -P keeps this folder's `kernels` and `configs` from shadowing packages of the same names.
    if command == "test":
        return subprocess.call([PYTHON, "-P", "-m", "pytest", *arguments], cwd=ROOT)
    process = subprocess.Popen([PYTHON, "-P", "-m", "lipflap.cli.main", command, *arguments])
    try:
        return process.wait()
    except KeyboardInterrupt:  # The command has had it too, and is tidying up.
        return process.wait()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
