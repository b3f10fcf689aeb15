from typer.testing import CliRunner

from lipflap.cli import options
from lipflap.cli.main import app
from lipflap.engine.backend_selection import select_backend
from lipflap.engine.weights import Weights


def test_doctor_reports_the_backend_the_devices_and_what_to_install(monkeypatch):
    devices = {"microphones": ["one", "two"]}
    monkeypatch.setattr("lipflap.engine.devices.listing.describe_devices", lambda: devices)
    monkeypatch.setitem(options.EXTRAS, "train", {"json", "no_such_package"})
    result = CliRunner().invoke(app, ["doctor"], catch_exceptions=False)
    lines = (line.partition(":") for line in result.output.splitlines())
    said = {part: state.strip() for part, _, state in lines}
    assert said["backend"] == str(select_backend(Weights.load(), "auto"))
    assert said["microphones"] == "one; two"
    assert said["train extra"].startswith('lacks no_such_package: run pip install ".[train]"')
    assert "cuda-bindings 13" in said["gpu packages"]
