"""The wheel, installed outside the checkout. An editable install hides what a wheel lacks."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import av
import pytest

ROOT = Path(__file__).parents[1]
# Every top-level package, whether pyproject.toml names it or not.
FOLDERS = [path.parent.name for path in ROOT.glob("*/__init__.py")]


def files_in(root):
    paths = (path for folder in FOLDERS for path in (root / folder).rglob("*") if path.is_file())
    return {
        path.relative_to(root)
        for path in paths
        if "__pycache__" not in path.parts and not path.name.startswith(".")
    }


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    source, target = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("installed")
    for folder in FOLDERS:
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    pip, offline = [sys.executable, "-m", "pip", "--quiet"], ["--no-deps", "--no-index"]
    subprocess.run([*pip, "wheel", *offline, "--no-build-isolation", "."], cwd=source, check=True)
    (wheel,) = source.glob("*.whl")
    subprocess.run([*pip, "install", *offline, "--no-compile", "-t", target, wheel], check=True)
    return target


def test_the_wheel_holds_every_file_of_the_packages(installed):
    assert files_in(installed / "lipflap") == files_in(ROOT)


def test_the_installed_command_renders_a_video(installed, photo, tmp_path):
    # -S skips the .pth file of the editable install, so nothing can come from the checkout.
    path = os.pathsep.join([str(installed), sysconfig.get_path("purelib")])
    speech = next(installed.rglob("speech.opus"))
    command = [installed / "bin" / "lipflap", "render", photo, speech, "-o", "out.mp4"]
    subprocess.run(
        [sys.executable, "-S", *command, "--size", "128"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": path},
        check=True,
    )
    with av.open(tmp_path / "out.mp4") as video:
        frames = [frame.to_ndarray(format="gray").astype(int) for frame in video.decode(video=0)]
    assert len(frames) > 200 and frames[0].shape == (128, 128)
    assert max(abs(frame - frames[0]).max() for frame in frames) > 50
