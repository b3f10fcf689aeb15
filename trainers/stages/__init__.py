"""The stages by name."""

from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path

import torch

from ...engine.errors import InputError
from ..data.dataset import Dataset
from ..hardware import Hardware
from ..loop import TrainingStage, fit
from ..presets import Preset
from .detector import DetectorStage
from .fomm import FommStage, LandmarkStage
from .font import FontStage, PredictorStage
from .keypoints import KeypointStage, KeypointTuning
from .labiodental import LabiodentalStage
from .painter import LidStage, PainterStage
from .pose import PoseStage, PoseTuning
from .sync import SyncStage
from .teacher import TeacherStage

STAGES: dict[str, type[TrainingStage]] = {
    "teacher": TeacherStage,
    "pose": PoseStage,
    "keypoints": KeypointStage,
    "bite": LabiodentalStage,
    "sync": SyncStage,
    "judge": SyncStage,
    "painter": PainterStage,
    "lids": LidStage,
    "detector": DetectorStage,
    "fomm": FommStage,
    "predictor": PredictorStage,
    "font": FontStage,
    "landmark": LandmarkStage,
}
_TUNING: dict[str, type[TrainingStage]] = {"keypoints": KeypointTuning, "pose": PoseTuning}
_OPTIONAL = {name for stage in (*STAGES.values(), *_TUNING.values()) for name in stage.SETTINGS}


def train_stages(
    presets: list[Preset], data: Path, run: Path, hardware: Hardware | None = None
) -> Iterator[tuple[Preset, dict[str, float]]]:
    """Each in turn, with its figures. A mistake in the last is found before the first begins."""
    for preset in presets:
        _stage_for(preset)
    for preset in presets:
        yield preset, train_stage(preset, data, run, hardware)


def _stage_for(preset: Preset) -> type[TrainingStage]:
    stage = (STAGES | _TUNING if preset.start else STAGES).get(preset.stage)
    if stage is None:
        raise InputError(f"stage {preset.stage!r}: unknown; the stages are {', '.join(STAGES)}")
    if not preset.losses or preset.losses.keys() - set(stage.TERMS):
        raise InputError(
            f"losses {list(preset.losses)}: the {preset.stage} stage has {', '.join(stage.TERMS)}"
        )
    for setting in fields(Preset):
        given = getattr(preset, setting.name) not in (setting.default, {})
        if given and setting.name in _OPTIONAL - set(stage.SETTINGS):
            raise InputError(f"{setting.name}: the {preset.stage} stage has no such setting")
    if "width" in stage.SETTINGS and not preset.width:
        raise InputError(f"the {preset.stage} stage needs a width")
    return stage


def build_stage(preset: Preset, data: Path, run: Path) -> TrainingStage:
    stage = _stage_for(preset)
    if run.is_file():
        raise InputError(f"{run}: is a file; a run needs a folder")
    dataset = Dataset.load(data)
    if stage.NEEDS_VIDEO and not dataset.select("video"):
        raise InputError(f"{data}: has no talking video, which the {preset.stage} stage needs")
    torch.manual_seed(preset.seed)
    return stage(preset, dataset, run)


def train_stage(
    preset: Preset, data: Path, run: Path, hardware: Hardware | None = None
) -> dict[str, float]:
    hardware = hardware or Hardware()
    with hardware.leader_first():
        stage = build_stage(preset, data, run)
    return fit(stage, hardware)
