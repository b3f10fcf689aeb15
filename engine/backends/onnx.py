"""Exported networks: running one with ONNX Runtime, and describing one to a GPU runtime."""

from pathlib import Path
from typing import NamedTuple

from ..arrays import Floats
from ..errors import InputError


class NetworkSpec(NamedTuple):
    """An ONNX file, and how a GPU runs it."""

    path: Path
    max_batch: int
    channels_last: bool  # whether images go in and out as FP16 NHWC, and not as the file has them


class OnnxModel:
    """A stateless CPU session, which any number of streams and threads can share."""

    def __init__(self, path: Path, threads: int = 1) -> None:
        """Most networks are too small to gain from `threads`. 0 takes every core."""
        import onnxruntime

        onnxruntime.disable_telemetry_events()  # for builds that ignore ORT_DISABLE_TELEMETRY
        self.path = path
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
        # Spinning threads would starve the rest.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 4
        try:
            model = path.read_bytes()
            self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from error
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise InputError(f"{path}: not an ONNX model that can be run") from error
        self.inputs: dict[str, list[int]] = {i.name: i.shape for i in self._session.get_inputs()}
        self._outputs = [output.name for output in self._session.get_outputs()]

    def __call__(self, **inputs: Floats) -> list[Floats]:
        return self._session.run(self._outputs, inputs)  # pyright: ignore[reportReturnType]
