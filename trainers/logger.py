"""A run's logs: JSON lines, TensorBoard curves and sample images."""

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

# MERGED:
# What a run writes for people: figures as JSON lines, TensorBoard curves and sample pictures.


_protos: Any = event_pb2  # Its classes are generated on import, with no type stubs.


class RunLogger:
    """Events are written synchronously. On a full disk, `SummaryWriter`'s thread would die."""

    def __init__(self, run: Path, stage: str, first: int) -> None:
        self._run, self._stage = run, stage
        name = f"events.out.tfevents.{int(time.time()):010d}.{os.getpid()}"
        self._events = run / "tensorboard" / stage / name
        self._events.parent.mkdir(parents=True, exist_ok=True)
        self._add_event(0, file_version="brain.Event:2")
        # A START event hides what a killed run drew after its last checkpoint.
        self._add_event(first + 1, session_log={"status": _protos.SessionLog.START})

    def plot(self, step: int, figures: dict[str, float]) -> None:
        values = [{"tag": f"{self._stage}/{n}", "simple_value": v} for n, v in figures.items()]
        self._add_event(step, summary={"value": values})

    def record(self, step: int, figures: dict[str, float]) -> None:
        line = {"step": step} | {name: round(figure, 4) for name, figure in figures.items()}
        append_record(self._run / f"{self._stage}.jsonl", f"{json.dumps(line)}\n".encode())

    def show(self, step: int, sheet: Tensor) -> None:
        """`sheet` is (3, height, width), from 0 to 1."""
        pixels = (255 * sheet.float().clamp(0, 1)).round().byte().permute(1, 2, 0).cpu().numpy()
        with atomic_buffer(self._run / f"{self._stage}.png") as png:
            Image.fromarray(pixels).save(png, "PNG")
        image = dict(zip(("height", "width", "colorspace"), pixels.shape, strict=True))
        value = {"tag": self._stage, "image": image | {"encoded_image_string": png.getvalue()}}
        self._add_event(step, summary={"value": [value]})

    def _add_event(self, step: int, **fields: object) -> None:
        event, record = _protos.Event(wall_time=time.time(), step=step, **fields), io.BytesIO()
        RecordWriter(record).write(event.SerializeToString())
        append_record(self._events, record.getvalue())


# MERGED:
# Judging pictures (batch, 3, height, width) while they are learnt.


_DOT = 0.035  # a keypoint's radius, where the picture spans 2


def psnr(made: Tensor, real: Tensor) -> float:
    """Of the whole batch, so that a frame that equals its source does not count as infinite."""
    return float(-10 * (made - real).square().mean().clamp(min=1e-10).log10())


def contact_sheet(*rows: Tensor) -> Tensor:
    return torch.cat(list(torch.cat(rows, dim=2)), dim=2)


def with_dots(pictures: Tensor, keypoints: Tensor) -> Tensor:
    """FOMM's keypoints as magenta dots."""
    x, y = pixel_grid(pictures)
    distances = torch.hypot(x - keypoints[..., None, None, 0], y - keypoints[..., None, None, 1])
    magenta = pictures.new_tensor([1, 0, 1])[:, None, None]
    return torch.where(distances.amin(dim=1, keepdim=True) < _DOT, magenta, pictures)
