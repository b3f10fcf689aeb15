"""From a run's checkpoints to a weights folder."""

import io
import json
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import nn

from ...engine.audio.features import COEFFICIENTS, FEATURE_SIZE, PROSODY_SIZE, WINDOW_ROWS
from ...engine.drivers.blendshapes import PROPORTIONS
from ...engine.errors import InputError
from ...engine.face import crops, layout
from ...engine.render.tiles import INPUT_PLANES, MOUTH, TILES
from ...engine.weights import folder as weights
from ...engine.weights.folder import FOMM_KEY, FONT
from ...networks.fomm import FontPredictor, KeypointDetector, OcclusionAwareGenerator, Sizes
from ...networks.painter import SingleTilePainter
from ...networks.sync import SPAN
from ..checkpoints import Checkpoint
from ..data.storage import atomic_path
from ..stages.detector import build_detector
from ..stages.keypoints import build_predictor
from ..stages.labiodental import suits
from ..stages.painter import build_painter
from ..stages.pose import build_decoder
from ..stages.sync import build_discriminator
from .graphs import export_generator, export_predictor, to_onnx

_FILES = {
    "pose": [weights.POSE],
    "keypoints": [weights.KEYPOINTS, weights.SHAPE_FIELDS],
    "bite": [weights.LABIODENTAL],
    "judge": [weights.EVAL_SYNC_NET],
    "detector": [weights.DETECTOR],
    **{stage: [f"{stage}.onnx"] for stage in weights.PAINTERS},
}
_CLIPS = 2  # that the driver decodes at once


def export_run(run: Path | None, folder: Path) -> dict[str, str]:
    """Write the run's models, and shipped ones for those it lacks. Returns each one's origin."""
    found = {stage: Checkpoint.find(run, stage) if run else None for stage in _FILES}
    papers = _papers_checkpoint(run) if run else None
    if run and not papers and not any(found.values()):
        raise InputError(f"{run}: holds no checkpoint to export; `lipflap train` makes them")
    require_weights_folder(folder)
    manifest: dict[str, object] = {"format": weights.FORMAT}
    contents, origins = {}, {}
    shipped = json.loads((weights.SHIPPED / weights.MANIFEST).read_bytes())
    if predictor := found["keypoints"]:
        shipped.pop("bite", None)  # It reads the shipped predictor's state.
    if (bite := found["bite"]) and not (predictor and suits(bite, predictor)):
        raise InputError(
            f"{Checkpoint.path(run or folder, 'bite')}: is for another predictor; "
            "delete it to train it anew"
        )
    writers = {
        "pose": _pose,
        "keypoints": _keypoints,
        "bite": _bite,
        "judge": _judge,
        "detector": _detector,
    }
    for stage, saved in found.items():
        if saved:
            contents |= writers.get(stage, _painter)(saved)
            manifest[stage] = asdict(saved.preset) | {"steps": saved.step}
            origins[stage] = f"{run}, after {saved.step} steps"
        elif stage in shipped:
            contents |= {name: (weights.SHIPPED / name).read_bytes() for name in _FILES[stage]}
            manifest[stage] = shipped[stage]
            origins[stage] = "shipped"
    if papers:
        contents |= _papers(papers)
        sees = FONT if papers.preset.stage == FONT else papers.preset.sees
        manifest["format"] = weights.FOMM_FORMAT
        manifest[FOMM_KEY] = asdict(papers.preset) | {"steps": papers.step, "sees": sees}
        origins[FOMM_KEY] = f"{papers.preset.name} from {run}, after {papers.step} steps"
    if predictor and "bite" in predictor.model and not bite:  # Fine-tuning keeps its read-out.
        contents |= _read_out(predictor.model["bite"])
        manifest["bite"], origins["bite"] = (
            {"start": predictor.preset.start},
            predictor.preset.start,
        )
    contents[weights.MANIFEST] = json.dumps(manifest, indent=2).encode() + b"\n"
    # No file is replaced until all are written, or a full disk would mix two runs' models.
    with ExitStack() as drafts:
        for name, content in reversed(contents.items()):  # The stack replaces the manifest last.
            drafts.enter_context(atomic_path(folder / name)).write_bytes(content)
    return origins


def require_weights_folder(folder: Path) -> None:
    """Many programs keep a `manifest.json`, and only our own is written over."""
    if folder.is_file():
        raise InputError(f"{folder}: is a file; weights need a folder")
    if (manifest := folder / weights.MANIFEST).exists() and not (folder / weights.POSE).exists():
        raise InputError(f"{manifest}: is not lipflap's; choose another folder")


def _papers_checkpoint(run: Path) -> Checkpoint | None:
    """The stage that holds one of the papers' generators, if the run has any."""
    present = [
        stage
        for stage in (FONT, "landmark", *weights.PAINTERS)
        if Checkpoint.path(run, stage).exists()
    ]
    if not present or present[0] in weights.PAINTERS:
        if Checkpoint.path(run, "fomm").exists():
            raise InputError(f"{run}: holds only the first stages of font; finish training it")
        return None
    if len(present) > 1:
        raise InputError(
            f"{run}: {present[0]} and {present[1]} belong to different generators, and a weights "
            "folder holds one; move either checkpoint to a run of its own"
        )
    return Checkpoint.find(run, present[0])


def _papers(saved: Checkpoint) -> dict[str, bytes]:
    sizes = Sizes(**saved.preset.sizes)
    detector, generator = KeypointDetector(sizes), OcclusionAwareGenerator(sizes)
    detector.load_state_dict(saved.part("detector"))
    generator.load_state_dict(saved.part("generator"))
    files = export_generator(sizes, detector, generator)
    if saved.preset.stage == FONT:
        predictor = FontPredictor(sizes, WINDOW_ROWS * COEFFICIENTS)
        predictor.load_state_dict(saved.part("predictor"))
        files |= export_predictor(sizes, predictor)
    return files


def _pose(saved: Checkpoint) -> dict[str, bytes]:
    decoder = build_decoder(saved.preset)
    decoder.load_state_dict(saved.part("decoder"))
    shapes = [
        (_CLIPS, 1, WINDOW_ROWS * COEFFICIENTS + PROSODY_SIZE),
        (_CLIPS, 1, PROPORTIONS),
        (_CLIPS, decoder.unfold.in_features),
        (_CLIPS, 1, 1),
        (1, _CLIPS, saved.preset.width),
    ]
    return {weights.POSE: _one_step(decoder, weights.INPUTS[weights.POSE], shapes)}


def _keypoints(saved: Checkpoint) -> dict[str, bytes]:
    predictor = build_predictor(saved.preset)
    predictor.load_state_dict(saved.part("predictor"))
    shapes = [
        (1, 1, WINDOW_ROWS, COEFFICIENTS),
        (1, 1, FEATURE_SIZE),
        (1, 1, 6),
        (1, 1, PROPORTIONS),
        tuple(predictor.blank_state(1).shape),
    ]
    face = saved.model["mean_face"].numpy().copy()
    upper, lower = layout.upper(layout.INNER_LIPS), layout.lower(layout.INNER_LIPS)
    face[upper] = face[lower] = (face[upper] + face[lower]) / 2
    fields = io.BytesIO()
    np.savez(fields, basis=saved.model["basis"].numpy(), mean_face=face)
    return {
        weights.KEYPOINTS: _one_step(
            predictor, weights.INPUTS[weights.KEYPOINTS], shapes, quantise=True
        ),
        weights.SHAPE_FIELDS: fields.getvalue(),
    }


def _bite(saved: Checkpoint) -> dict[str, bytes]:
    """The weights of the state, then the bias."""
    weight = saved.model["read_out.weight"][0] / saved.model["deviation"]
    bias = saved.model["read_out.bias"] - weight @ saved.model["mean"]
    return _read_out(torch.cat([weight, bias]))


def _read_out(values: torch.Tensor) -> dict[str, bytes]:
    file = io.BytesIO()
    np.savez(file, read_out=values.numpy())
    return {weights.LABIODENTAL: file.getvalue()}


def _judge(saved: Checkpoint) -> dict[str, bytes]:
    discriminator = build_discriminator(saved.preset)
    discriminator.load_state_dict(saved.part("discriminator"))
    shapes = [(1, SPAN + 1, 3, MOUTH.height, MOUTH.width), (1, SPAN + 1, WINDOW_ROWS, COEFFICIENTS)]
    inputs, outputs = ["mouths", "windows"], ["seen", "heard"]
    any_length = {name: {1: "frames"} for name in inputs} | {name: {1: "runs"} for name in outputs}
    return {weights.EVAL_SYNC_NET: to_onnx(discriminator, inputs, shapes, outputs, any_length)}


def _detector(saved: Checkpoint) -> dict[str, bytes]:
    detector = build_detector(saved.preset)
    detector.load_state_dict(saved.part("detector"))
    shapes, outputs = [(1, 3, crops.SIDE, crops.SIDE)], ["cells", "maps"]
    any_size = {
        name: {0: "batch", 2: f"{name}_rows", 3: f"{name}_columns"} for name in ("views", *outputs)
    }
    return {weights.DETECTOR: to_onnx(detector, ["views"], shapes, outputs, any_size)}


def _painter(saved: Checkpoint) -> dict[str, bytes]:
    painter, stage = build_painter(saved.preset), saved.preset.stage
    painter.load_state_dict(saved.part("painter"))
    tile = TILES[weights.PAINTERS[stage]]
    shapes = [(1, INPUT_PLANES, tile.height, tile.width)]
    return {f"{stage}.onnx": to_onnx(SingleTilePainter(painter), ["planes"], shapes, ["maps"])}


def _one_step(
    network: nn.Module, names: list[str], shapes: list[tuple[int, ...]], quantise: bool = False
) -> bytes:
    """The network as an ONNX graph for one frame, with its state among its inputs and outputs."""
    return to_onnx(network, names, shapes, ["outputs", "next_state"], quantise=quantise)
