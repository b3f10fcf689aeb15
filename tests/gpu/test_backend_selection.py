"""Which backend is selected: on a GPU that works, on one that does not, and with none."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial

import cv2
import pytest
import torch

from lipflap.engine import InputError, backend_selection
from lipflap.engine.backend_selection import (
    probe_avatar,
    probe_motion,
    render_probe_frame,
    select_backend,
)
from lipflap.engine.backends import gpu_networks
from lipflap.engine.render.gpu_warp import GpuWarpGenerator
from lipflap.engine.render.painter import INPUT_PLANES
from lipflap.engine.render.tiles import TILES
from lipflap.engine.settings import ViewSettings
from lipflap.engine.weights import Weights, folder
from lipflap.networks.painter import Painter, SingleTilePainter
from lipflap.trainers.export.graphs import to_onnx

from .emulator import EmulatedGpu, HostPainter


@pytest.fixture
def weights():
    """A copy, for which no backend has been selected yet."""
    return replace(Weights.load())


def use_gpu(gpu, monkeypatch):
    if isinstance(gpu, EmulatedGpu):
        monkeypatch.setattr(backend_selection, "open_gpu", lambda: gpu)
        monkeypatch.setattr(backend_selection, "probe_in_subprocess", lambda _: None)
        runtime = gpu_networks.Runtime("ONNX Runtime", partial(HostPainter, gpu))
        monkeypatch.setattr(gpu_networks, "runtimes", lambda _: iter([runtime]))


def assert_falls_back_on_the_cpu(weights, reason):
    selected = select_backend(weights, "auto")
    assert selected.backend == "cpu"
    assert reason in str(selected)
    assert render_probe_frame(selected.generator).shape == (256, 256, 3)


def test_auto_takes_a_gpu_whose_frame_matches_and_says_so(gpu, weights, monkeypatch):
    use_gpu(gpu, monkeypatch)
    selected = select_backend(weights, "auto")
    assert str(selected).startswith(f"cuda ({gpu.name}; a frame matches the CPU's at ")
    assert select_backend(weights, "cuda").generator is selected.generator
    assert select_backend(weights, "cpu").backend == "cpu"


def test_a_gpu_paints_tiles_as_the_cpu_does(gpu, character, tmp_path, monkeypatch):
    use_gpu(gpu, monkeypatch)
    torch.manual_seed(0)
    shutil.copytree(folder.SHIPPED, tmp_path, dirs_exist_ok=True)
    manifest = json.loads((tmp_path / folder.MANIFEST).read_text())
    for key, name in folder.PAINTERS.items():
        painter, shape = (
            Painter(INPUT_PLANES, 8),
            (1, INPUT_PLANES, TILES[name].height, TILES[name].width),
        )
        torch.nn.init.normal_(painter.hourglass.last.weight, std=2)
        model = to_onnx(SingleTilePainter(painter), ["planes"], [shape], ["maps"])
        (tmp_path / f"{key}.onnx").write_bytes(model)
        manifest[key] = {}
    (tmp_path / folder.MANIFEST).write_text(json.dumps(manifest))

    def frames(weights, backend):
        generator, photo = select_backend(weights, backend).generator, probe_avatar()
        jobs = [(photo, 256, 1), (character, 64, 1), (photo, 400, 0.5), (photo, 99, 0.2)] * 2
        return generator.render(
            [
                (generator.prepare(avatar, ViewSettings(size)), probe_motion(avatar, amount))
                for avatar, size, amount in jobs
            ]
        )

    painted = Weights.load(tmp_path)
    assert select_backend(painted, "auto").backend == "cuda", select_backend(painted, "auto")
    expected = frames(painted, "cpu")
    assert min(map(cv2.PSNR, frames(painted, "cuda"), expected)) > 50
    assert cv2.PSNR(frames(Weights.load(), "cpu")[0], expected[0]) < 40


def test_a_gpu_that_renders_wrongly_is_not_used(emulated, weights, monkeypatch):
    use_gpu(emulated, monkeypatch)
    render = GpuWarpGenerator.render
    monkeypatch.setattr(GpuWarpGenerator, "render", lambda *given: [render(*given)[0] & 0xF8])
    assert_falls_back_on_the_cpu(weights, "differs from the CPU's")
    with pytest.raises(InputError, match="emulated GPU differs"):
        select_backend(weights, "cuda")


def test_any_fault_in_a_gpu_library_leaves_the_cpu(emulated, weights, monkeypatch):
    use_gpu(emulated, monkeypatch)
    monkeypatch.setattr(emulated.driver, "cuGraphInstantiate", None)
    assert_falls_back_on_the_cpu(weights, "TypeError")


@pytest.mark.parametrize(
    ("driver", "reason"),
    [
        ("*(volatile int*)0 = 0;", "crashed"),
        ("for (;;) sleep(1);", "did not answer"),
        ("return 100;", "finds no GPU"),
        ("return 803;", "SYSTEM_DRIVER_MISMATCH"),
    ],
)
def test_a_broken_driver_leaves_the_cpu(driver, reason, weights, tmp_path, monkeypatch):
    source = f"""
        #include <string.h>
        #include <unistd.h>
        int start(unsigned flags) {{ {driver} }}
        int cuGetProcAddress_v2(const char* name, void** function) {{
            *function = strcmp(name, "cuInit") ? 0 : start;
            return 0;
        }}"""
    command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(command, input=source, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setattr(backend_selection, "_DRIVER_FILES", [tmp_path])
    if "sleep" in driver:
        monkeypatch.setattr(backend_selection, "_TIMEOUT", 1)
    assert_falls_back_on_the_cpu(weights, reason)


def test_with_no_driver_nothing_of_cudas_is_loaded_and_no_process_started():
    program = """
import sys
from lipflap.engine import backend_selection as selection
from lipflap.engine.weights import Weights
selection._DRIVER_FILES, selection.subprocess = [], None
print(selection.select_backend(Weights.load()), "cuda.bindings" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-P", "-c", program], text=True)
    assert output == "cpu (no NVIDIA driver is installed) False\n"


def test_the_probe_frame_needs_no_audio_video_or_face_tracking_library():
    """`run.py` must work on a GPU machine that has none of them."""
    program = """
import sys
sys.modules |= dict.fromkeys(["av", "mediapipe", "python_speech_features", "soxr", "webrtcvad"])
from lipflap.engine.backend_selection import generator_for, render_probe_frame
from lipflap.engine.weights import Weights
render_probe_frame(generator_for(Weights.load()))
"""
    subprocess.run([sys.executable, "-P", "-c", program], check=True)


def test_without_the_extra_auto_says_what_to_install_and_cuda_fails(weights, monkeypatch):
    monkeypatch.setattr(backend_selection, "_DRIVER_FILES", ["."])
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    assert_falls_back_on_the_cpu(weights, ".[gpu]")
    with pytest.raises(InputError, match="cuda-python is missing"):
        select_backend(weights, "cuda")


def test_an_unknown_backend_is_refused(weights):
    with pytest.raises(InputError, match="'cpu' or 'cuda', not 'gpu'"):
        select_backend(weights, "gpu")
