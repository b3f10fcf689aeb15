"""A weights folder: a manifest, and the models that belong together."""

import json
import os
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from ..arrays import Floats
from ..backends.onnx import OnnxModel
from ..drivers.blendshapes import BLENDSHAPES
from ..errors import InputError
from ..face import layout

FORMAT = 1
FOMM_FORMAT = 2  # adds a generator's models, which a reader of format 1 would pass over
SHIPPED = Path(__file__).parent
MANIFEST = "manifest.json"
POSE, KEYPOINTS, SHAPE_FIELDS = "pose.onnx", "keypoints.onnx", "shapes.npz"
LABIODENTAL = "bite.npz"  # reads "f" and "v" off the predictor's state
EVAL_SYNC_NET = "judge.onnx"  # the lip-sync discriminator of `lipflap eval`
DETECTOR = "detector.onnx"  # of the 60 character landmarks
PAINTERS = {"painter": "mouth", "lids": "eyes"}  # A folder may have each stage, for its tile.
INPUTS = {
    POSE: ["audio", "face", "sample", "phase", "state"],
    KEYPOINTS: ["windows", "cues", "pose", "face", "state"],
}


@dataclass(frozen=True, eq=False)
class Weights:
    pose: OnnxModel
    clip_frames: int  # the length of the clips that the pose model decodes
    samples_pose: bool  # false for the ablation with no VAE
    keypoints: OnnxModel
    basis: Floats  # (SHAPES, KEYPOINTS, 2): the offsets that each of the predictor's shapes weighs
    mean_face: Floats  # (KEYPOINTS, 2): the training faces' mean, at rest
    labiodental: Floats | None  # the weights of the predictor's state, then a bias
    painters: dict[str, OnnxModel]  # by the name of their tile
    folder: Path
    fomm: object = None  # the papers' generator, in place of the shipped one

    @property
    def has_generator_networks(self) -> bool:
        return bool(self.fomm or self.painters)

    @cached_property
    def detector(self) -> OnnxModel:
        """Loaded when first used. It suits any other models, so the shipped one can stand in."""
        path = (self.folder if (self.folder / DETECTOR).exists() else SHIPPED) / DETECTOR
        model = OnnxModel(path)
        if list(model.inputs) != ["views"]:
            raise InputError(f"{path}: not lipflap's detector")
        return model

    @staticmethod
    def load(folder: str | os.PathLike[str] | None = None) -> "Weights":
        """What `lipflap export` wrote, or the shipped weights. Callers share one copy."""
        path = SHIPPED if folder is None else Path(folder)
        try:
            written = (path / MANIFEST).stat().st_mtime_ns
        except OSError as error:
            raise InputError(
                f"{path}: not a weights folder, as it has no {MANIFEST}; `lipflap export` makes one"
            ) from error
        return _read(path.resolve(), written)


@lru_cache(maxsize=4)
def _read(folder: Path, _written: int) -> Weights:
    from ..fomm.models import FommModels

    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        version = manifest["format"]
        known = version in (FORMAT, FOMM_FORMAT)
        pose = manifest["pose"] if known else {"frames": 0, "latent": 0}
        frames, latent = int(pose["frames"]), int(pose["latent"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / MANIFEST}: not a manifest that can be read") from error
    if not known:
        raise InputError(
            f"{folder}: weights format {version}; this lipflap reads {FORMAT} and {FOMM_FORMAT}"
        )
    if frames < 2:
        raise InputError(f"{folder / MANIFEST}: a pose clip cannot last {frames} frames")
    models = {name: OnnxModel(folder / name) for name in INPUTS}
    for name, model in models.items():
        if list(model.inputs) != INPUTS[name]:
            raise InputError(f"{folder / name}: not lipflap's {name.removesuffix('.onnx')} model")
    basis = _array(folder / SHAPE_FIELDS, "basis", BLENDSHAPES, layout.KEYPOINTS, 2)
    mean_face = _array(folder / SHAPE_FIELDS, "mean_face", layout.KEYPOINTS, 2)
    _, layers, _, width = models[KEYPOINTS].inputs["state"]
    bite = (
        _array(folder / LABIODENTAL, "read_out", layers * width + 1) if "bite" in manifest else None
    )
    painters = {
        tile: _painter(folder / f"{stage}.onnx")
        for stage, tile in PAINTERS.items()
        if stage in manifest
    }
    return Weights(
        models[POSE],
        frames,
        latent > 0,
        models[KEYPOINTS],
        basis,
        mean_face,
        bite,
        painters,
        folder,
        FommModels.read(folder, manifest.get(FOMM_KEY)) if version == FOMM_FORMAT else None,
    )


def _array(path: Path, name: str, *shape: int) -> Floats:
    try:
        with np.load(path) as arrays:
            return arrays[name].reshape(shape)
    except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
        raise InputError(f"{path}: missing or damaged") from error


def _painter(path: Path) -> OnnxModel:
    model = OnnxModel(path)
    if list(model.inputs) != ["planes"]:
        raise InputError(f"{path}: not one of lipflap's painters")
    return model


FOMM_KEY = "generator"  # the manifest's key


FONT = "font"


# Whether the motion module sees landmark images, not pictures: of the source, and of the target.
SEES_LANDMARK_IMAGES = {
    FONT: (False, False),
    "base": (False, True),
    "ll": (True, True),
    "ii": (False, False),
}


# Each model's inputs. The GPU has kernels in place of `planes` and `warp`.
FOMM_INPUTS = {
    "encoder": ["picture", "guide"],
    "finder": ["image"],  # FOMM's keypoint detector
    "planes": ["small_guide", "source", "driving"],
    "masks": ["planes"],
    "warp": ["features", "logits", "source", "driving"],
    "decoder": ["warped"],
}


FONT_INPUTS = {"face": ["picture", "source"], "predictor": ["windows", "pose", "face", "state"]}


def fomm_file_name(part: str) -> str:
    return f"{FOMM_KEY}-{part}.onnx"
