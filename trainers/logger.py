"""A run's logs: metrics as JSON lines, TensorBoard curves and sample images.

Batches of images are (batch, 3, height, width), from 0 to 1.
"""

import io
import json
import os
import time
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from tensorboard.compat.proto import event_pb2
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import Tensor

from ..engine.outputs.atomic import append_record
from ..kernels.fomm import pixel_grid
from .data.storage import atomic_buffer

_DOT_RADIUS = 0.035  # in keypoint coordinates, where the image spans 2
_protos: Any = event_pb2  # Protobuf's classes are generated on import, with no type stubs.


class RunLogger:
    """Writes TensorBoard events synchronously: on a full disk, `SummaryWriter`'s thread dies."""

    def __init__(self, run: Path, stage: str, start_step: int) -> None:
        self._run, self._stage = run, stage
        name = f"events.out.tfevents.{int(time.time()):010d}.{os.getpid()}"
        self._events = run / "tensorboard" / stage / name
        self._events.parent.mkdir(parents=True, exist_ok=True)
        self._add_event(0, file_version="brain.Event:2")
        # A START event hides what a killed run logged after its last checkpoint.
        self._add_event(start_step + 1, session_log={"status": _protos.SessionLog.START})

    def add_scalars(self, step: int, metrics: dict[str, float]) -> None:
        values = [{"tag": f"{self._stage}/{n}", "simple_value": v} for n, v in metrics.items()]
        self._add_event(step, summary={"value": values})

    def add_json_line(self, step: int, metrics: dict[str, float]) -> None:
        line = {"step": step} | {name: round(metric, 4) for name, metric in metrics.items()}
        append_record(self._run / f"{self._stage}.jsonl", f"{json.dumps(line)}\n".encode())

    def add_image(self, step: int, sample: Tensor) -> None:
        """`sample` is (3, height, width). The image is also saved as STAGE.png."""
        pixels = (255 * sample.float().clamp(0, 1)).round().byte().permute(1, 2, 0).cpu().numpy()
        with atomic_buffer(self._run / f"{self._stage}.png") as png:
            Image.fromarray(pixels).save(png, "PNG")
        image = dict(zip(("height", "width", "colorspace"), pixels.shape, strict=True))
        value = {"tag": self._stage, "image": image | {"encoded_image_string": png.getvalue()}}
        self._add_event(step, summary={"value": [value]})

    def _add_event(self, step: int, **fields: object) -> None:
        event, record = _protos.Event(wall_time=time.time(), step=step, **fields), io.BytesIO()
        RecordWriter(record).write(event.SerializeToString())
        append_record(self._events, record.getvalue())


def psnr(generated: Tensor, real: Tensor) -> float:
    """PSNR in dB, pooled over the batch so that one perfect frame does not give infinity."""
    return float(-10 * (generated - real).square().mean().clamp(min=1e-10).log10())


def image_grid(*rows: Tensor) -> Tensor:
    """One image (3, height, width), with each batch as a row."""
    return torch.cat(list(torch.cat(rows, dim=2)), dim=2)


def draw_keypoints(images: Tensor, keypoints: Tensor) -> Tensor:
    """The images with FOMM's keypoints (batch, n, 6) as magenta dots."""
    x, y = pixel_grid(images)
    distances = torch.hypot(x - keypoints[..., None, None, 0], y - keypoints[..., None, None, 1])
    magenta = images.new_tensor([1, 0, 1])[:, None, None]
    return torch.where(distances.amin(dim=1, keepdim=True) < _DOT_RADIUS, magenta, images)
