"""The calls that run an engine, against a mock with TensorRT's interface: they need a GPU."""

from unittest import mock

import pytest

from lipflap.engine.backends.onnx import NetworkSpec
from lipflap.engine.backends.tensorrt import RTX, TensorRt, TensorRtNetwork
from lipflap.kernels.cuda import GpuError
from lipflap.kernels.cuda.device import Buffer, Stream

trt = pytest.importorskip(RTX)


@pytest.fixture(params=[True, False], ids=["rtx", "classic"])
def loaded(request, emulated, tmp_path, monkeypatch):
    engine = mock.Mock(spec_set=trt.ICudaEngine, num_io_tensors=2, device_memory_size_v2=512)
    engine.get_tensor_name.side_effect = ["planes", "maps"].__getitem__
    engine.get_tensor_mode.side_effect = lambda name: (
        trt.TensorIOMode.INPUT if name == "planes" else trt.TensorIOMode.OUTPUT
    )
    engine.get_tensor_shape.return_value = trt.Dims([-1, 12, 48, 64])
    engine.create_runtime_config.return_value = mock.Mock(spec_set=trt.IRuntimeConfig)
    context = engine.create_execution_context.return_value = mock.Mock(
        spec_set=trt.IExecutionContext
    )
    runtime = mock.Mock(spec_set=trt.Runtime, **{"deserialize_cuda_engine.return_value": engine})
    monkeypatch.setattr(trt, "Runtime", lambda _: runtime)
    library = TensorRt(trt, rtx=request.param)
    monkeypatch.setattr(library, "engine", lambda *_: b"")
    return TensorRtNetwork(library, emulated, NetworkSpec(tmp_path, 4, False)), context


def test_a_context_is_set_up_and_run_once_before_it_can_be_captured(loaded, emulated):
    (network, context), stream = loaded, Stream(emulated)
    planes, maps = Buffer(emulated, 8), Buffer(emulated, 8)
    run = network.bind(stream, 3, [planes], [maps])
    scratch = context.set_device_memory.call_args.args[0]
    assert emulated.driver.allocated[scratch] == 512
    assert context.mock_calls[1:] == [
        mock.call.set_input_shape("planes", (3, 12, 48, 64)),
        mock.call.set_tensor_address("planes", int(planes)),
        mock.call.set_tensor_address("maps", int(maps)),
        mock.call.execute_async_v3(int(stream)),
    ]
    context.reset_mock()
    run()
    assert context.mock_calls == [mock.call.execute_async_v3(int(stream))]


@pytest.mark.parametrize("failing", ["set_input_shape", "set_tensor_address", "execute_async_v3"])
def test_a_call_that_returns_false_is_an_error(loaded, emulated, failing):
    network, context = loaded
    getattr(context, failing).return_value = False
    with pytest.raises(GpuError, match=r"TensorRT.* cannot (take a batch of 9|run an engine)"):
        network.bind(Stream(emulated), 9, [Buffer(emulated, 8)], [Buffer(emulated, 8)])
