"""The FOMM generator and its networks on a GPU, against the CPU's."""

from functools import partial

import cv2
import numpy as np
import pytest
import torch

from lipflap.engine.backends.gpu_networks import open_network
from lipflap.engine.backends.half_graph import half_graph, shape_of
from lipflap.engine.backends.onnx import NetworkSpec, OnnxModel
from lipflap.engine.backends.torch_runtime import DTYPES, TorchGraph
from lipflap.engine.fomm.generator import FommGenerator
from lipflap.engine.fomm.gpu_generator import GpuFommGenerator
from lipflap.engine.settings import ViewSettings
from lipflap.kernels.cuda.device import Buffer, Stream
from lipflap.networks.fomm import TINY
from lipflap.testing.untrained import UntrainedFomm, speaking_motion

from ..networks.painters import write_painter
from .emulator import READ, WRITE, EmulatedGpu

VIEWS = [
    ViewSettings(32),
    ViewSettings(75, "bust", 1.5, background="#00b140"),
    ViewSettings(90, "picture", mirror=True),
]


class EmulatedNetwork:
    """Runs the same FP16 graph with torch on the host, in the emulated stream's order."""

    def __init__(self, gpu, spec):
        self._driver = gpu.driver
        self._graph = half_graph(spec.path, channels_last=spec.channels_last).graph

    def bind(self, stream, count, inputs, outputs):
        (value,), graph = self._graph.input, TorchGraph(self._graph, "cpu")
        shape, dtype = torch.Size(shape_of(value, count)), DTYPES[value.type.tensor_type.elem_type]

        def run():
            data = self._driver.request(READ, int(inputs[0]), shape.numel() * dtype.itemsize)
            (result,) = graph(torch.frombuffer(bytearray(data), dtype=dtype).view(shape))
            self._driver.request(WRITE, int(outputs[0]), data=result.numpy().tobytes())

        return partial(self._driver.queue, int(stream), run)


def networks_on(gpu):
    return partial(EmulatedNetwork if isinstance(gpu, EmulatedGpu) else open_network, gpu)


@pytest.fixture(scope="module", params=["font", "ll"])
def models(request, character):
    with UntrainedFomm(TINY, character).exported(request.param) as models:
        yield models


def test_frames_match_the_cpus_in_batches_of_any_length_and_of_mixed_views(gpu, models, character):
    host, device = FommGenerator(models), GpuFommGenerator(models, gpu, networks_on(gpu))
    jobs = [(VIEWS[n % 3], speaking_motion(character, TINY.keypoints, n)) for n in range(10)]

    def frames(generator, jobs):
        return generator.render(
            [(generator.prepare(character, view), motion) for view, motion in jobs]
        )

    expected = frames(host, jobs)
    assert cv2.PSNR(expected[0], expected[3]) < 35
    for first in (0, 5, 9):
        for frame, expected_frame in zip(
            frames(device, jobs[first:]), expected[first:], strict=True
        ):
            assert frame.shape == expected_frame.shape and cv2.PSNR(frame, expected_frame) > 40


def test_a_batch_is_one_graph_and_one_copy_back_and_allocates_nothing(emulated, models, character):
    generator = GpuFommGenerator(models, emulated, networks_on(emulated))
    job = generator.prepare(character, VIEWS[0]), speaking_motion(character, TINY.keypoints)
    for count in (1, generator.max_batch):
        emulated.driver.calls.clear()
        generator.render([job] * count)
        assert emulated.driver.calls == ["graph", "copy back"]


def test_a_painter_runs_on_a_batch_inside_a_graph(real, tmp_path):
    path, stream = write_painter(tmp_path), Stream(real)
    planes = np.random.default_rng(0).random((3, *OnnxModel(path).inputs["planes"][1:]), np.float32)
    expected = np.stack([OnnxModel(path)(planes=tile[None])[0] for tile in planes])
    given, maps = real.upload(0 * planes), Buffer(real, expected.nbytes)
    run = open_network(real, NetworkSpec(path, 4, False)).bind(stream, len(planes), [given], [maps])
    replay = stream.capture(run)
    stream.copy_in(given, planes)
    replay()
    stream.wait()
    assert cv2.PSNR(real.download(maps, expected.shape, np.float32), expected, 1.0) > 40
