"""`lipflap doctor`, on a machine whose faults each test sets up."""

import re
import shutil
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from typer.testing import CliRunner

from lipflap.cli.main import app
from lipflap.cli.system import EXTRAS
from lipflap.engine.weights import Weights
from lipflap.kernels.cuda import GpuError


@pytest.fixture
def doctor(monkeypatch):
    """Runs the command, opening no real device, and returns its lines by their labels."""
    devices = {"microphones": ["0: USB", "1: Headset"], "webcams": ["none"]}
    monkeypatch.setattr("lipflap.engine.devices.listing.describe_devices", lambda: devices)

    def run(*options):
        result = CliRunner().invoke(app, ["doctor", *map(str, options)], catch_exceptions=False)
        lines = (line.partition(":") for line in result.output.splitlines())
        return {label: text.strip() for label, _, text in lines}

    return run


def test_a_gpu_that_fails_its_probe_is_reported_with_the_cause(doctor, monkeypatch, tmp_path):
    def probe(*_):
        raise GpuError("the driver is too old")

    monkeypatch.setattr("lipflap.engine.backend_selection.probe_in_subprocess", probe)
    # A copy, as the selected backend is cached for each weights folder.
    weights = shutil.copytree(Weights.load().folder, tmp_path / "weights")
    assert doctor("--weights", weights)["backend"] == "cpu (the driver is too old)"


def test_each_kind_of_device_has_one_line(doctor):
    report = doctor()
    assert (report["microphones"], report["webcams"]) == ("0: USB; 1: Headset", "none")


def test_an_extra_that_lacks_packages_names_them_and_the_command_to_run(doctor, monkeypatch):
    for module in ("torch", "mido"):
        monkeypatch.setitem(sys.modules, module, None)
    report = doctor()
    advice = 'lacks mido, torch: run pip install ".[train]" in lipflap\'s folder'
    assert (report["train extra"], report["measure extra"]) == (advice, "installed")


def test_gpu_packages_are_listed_from_their_metadata_alone(doctor, monkeypatch, tmp_path):
    for name in ("tensorrt_rtx_cu99_bindings", "torchaudio"):
        (folder := tmp_path / f"{name}-9.9.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 9.9\n")
    monkeypatch.syspath_prepend(tmp_path)
    packages = doctor()["gpu packages"].split(", ")
    assert "tensorrt_rtx_cu99_bindings 9.9" in packages
    assert "torchaudio 9.9" not in packages


@pytest.mark.parametrize("extra", ["train", "measure"])
def test_the_checked_modules_are_those_that_the_extra_installs(extra):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    requirements = project["project"]["optional-dependencies"][extra]
    declared = {re.match(r"[\w-]+", each)[0] for each in requirements} - {"setuptools"}
    providers = packages_distributions()
    assert {providers[module][0].lower() for module in EXTRAS[extra]} == declared
