"""TensorRT for RTX builds engines with no GPU. Running one is in tests/gpu."""

import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from lipflap.cli.main import app
from lipflap.engine.backends.gpu_networks import open_network, runtimes
from lipflap.engine.backends.onnx import NetworkSpec
from lipflap.engine.backends.tensorrt import AMPERE_PLUS, TURING, TensorRt, libraries
from lipflap.engine.weights.folder import MANIFEST, SHIPPED
from lipflap.kernels.cuda import GpuError


@pytest.fixture
def rtx(tmp_path, monkeypatch):
    monkeypatch.setenv("LIPFLAP_CACHE", str(tmp_path / "cache"))
    return next(library for library in libraries() if library.rtx)


def fake_gpu(arch):
    return SimpleNamespace(name="a GPU", arch=arch, make_current=lambda: None)


def test_tensorrt_parses_and_builds_every_file_of_both_generators(rtx, fomm_weights, painter):
    for path in [painter, *(model.path for model in fomm_weights.fomm.models.values())]:
        assert len(rtx.build(path.read_bytes(), path.name, AMPERE_PLUS, 1)) > 1000


def test_an_engine_is_built_once_and_again_if_it_was_damaged(rtx, painter, monkeypatch):
    wanted, builds, build = (NetworkSpec(painter, 4, False), TURING), [], rtx.build
    monkeypatch.setattr(rtx, "build", lambda *given: builds.append(1) or build(*given))
    first = rtx.engine(*wanted)
    assert rtx.engine(*wanted) == first and len(builds) == 1
    rtx.engine_path(*wanted).write_bytes(first[:999])
    assert len(rtx.engine(*wanted)) > 999 and len(builds) == 2


def test_engines_are_kept_apart_by_gpu_version_and_model(rtx, painter, tmp_path):
    classic, later = (
        TensorRt(SimpleNamespace(__version__=version, ILogger=object), rtx=False)
        for version in ("10.9", "11.0")
    )
    retrained = tmp_path / painter.name
    retrained.write_bytes(painter.read_bytes()[::-1])
    paths = {
        library.engine_path(NetworkSpec(model, 4, False), library.target(fake_gpu(arch)))
        for library in (rtx, classic, later)
        for arch in ("sm_75", "sm_89")
        for model in (painter, retrained)
    }
    assert len(paths) == 12


def test_a_model_that_does_not_parse_is_named_with_the_reason(rtx):
    with pytest.raises(GpuError, match=r"cannot parse broken\.onnx: (?!it gives no)"):
        rtx.build(b"not a model", "broken.onnx", AMPERE_PLUS, 1)


def test_tensorrt_for_rtx_is_offered_only_for_its_own_cards(rtx):
    assert rtx.name in [runtime.name for runtime in runtimes(fake_gpu("sm_89"))]
    assert rtx.name not in [runtime.name for runtime in runtimes(fake_gpu("sm_90"))]


def test_export_builds_a_folders_engines_with_no_torch_and_no_gpu(rtx, fomm_weights):
    program = "import sys; sys.modules['torch'] = None; from lipflap.cli.main import main; main()"
    before = (fomm_weights.folder / MANIFEST).read_bytes()
    command = [
        sys.executable,
        "-P",
        "-c",
        program,
        "export",
        "-o",
        fomm_weights.folder,
        "--tensorrt",
    ]
    subprocess.run(command, check=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert (fomm_weights.folder / MANIFEST).read_bytes() == before
    for spec in fomm_weights.generator_networks.values():
        for arch in ("sm_75", "sm_86", "sm_120"):
            assert rtx.engine_path(spec, rtx.target(fake_gpu(arch))).exists()


def test_export_builds_a_painters_engine_and_none_for_the_shipped_weights(rtx, painter, tmp_path):
    folder = shutil.copytree(SHIPPED, tmp_path / "weights")
    assert "no engine is needed" in CliRunner().invoke(app, ["export", "--tensorrt"]).output
    shutil.copy(painter, folder)
    manifest = json.loads((folder / MANIFEST).read_bytes()) | {"painter": {}}
    (folder / MANIFEST).write_text(json.dumps(manifest))
    assert CliRunner().invoke(app, ["export", str(folder), "--tensorrt"]).exit_code == 0
    assert list((tmp_path / "cache" / "engines").glob("painter-*.engine"))


def test_a_gpu_that_nothing_supports_is_refused_with_what_to_install(painter, monkeypatch):
    monkeypatch.setattr("lipflap.engine.backends.tensorrt.libraries", tuple)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(GpuError, match=r"nothing can run networks on a GPU.*install tensorrt"):
        open_network(fake_gpu("sm_90"), NetworkSpec(painter, 1, False))
