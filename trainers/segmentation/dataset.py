"""The part segmenter's dataset: cut-out characters with partial labels, props and scenery.

Every clip has a `picture`, premultiplied RGBA. A "cutout" adds `points` (60, 2) and `parts`, its
partial labels; one from an opaque image also keeps that image as `original`. A "prop" is an
occluder, or glasses with their `mask`.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from ...engine.arrays import Floats, Pixels
from ...engine.errors import InputError
from ...engine.face import crops, layout
from ...engine.face.characters import find_character
from ...engine.face.geometry import Face, is_riggable
from ...engine.face.tracker import segment_person
from ...engine.media.affine import crop_transform, resample, transform
from ...engine.media.alpha import over_analysis_grey
from ...engine.rig.matting import estimate_foreground, solve_matte
from ..data.dataset import INDEX, Clip, ClipKind, Dataset
from ..data.sources import IMAGES, Split, files_under, open_image, require_dataset_folder
from ..synthetic.design import random_design, random_expression
from ..synthetic.drawer import draw_character_layers
from . import labels, props
from .labels import GLASSES_GROUP, HAND_GROUP, MICROPHONE_GROUP, SYNTHETIC_GROUP
from .teacher import Sam, label_by_place, label_parts

_MAX_FACE, _MAX_SIDE, _MAX_SCENERY, _MAX_PROP = 56, 1024, 640, 160  # pixels
_TRIMAP_BAND = 3  # pixels on each side of a mask's edge that matting decides
_MIN_CONFIDENCE = 0.5  # of the landmark detector
_MIN_AGREEMENT = 0.9  # the IoU of SAM's and mediapipe's masks of a person in an opaque image
_PROPS_PER_CHARACTER = 0.15  # of each synthetic kind
_MAX_VIDEOS, _SYNTHETIC_PER_VIDEO = 1000, 3
_WEARING_GLASSES = Path(__file__).with_name("glasses.json")
# By the role of a drawn layer. The other layers are locks, hats and clips, which are front hair.
_LAYER_LABELS = {"back_hair": labels.BACK_HAIR, "body": labels.BODY, "face": labels.FACE}


@dataclass(frozen=True)
class SegmenterSources:
    teacher: str = ""  # a SAM 2 model: a name on Hugging Face, or a folder
    characters: Sequence[Path] = ()  # sprites with alpha, and opaque portraits
    scenery: Sequence[Path] = ()
    objects: Sequence[Path] = ()  # with alpha
    hold_out: Sequence[str] = ()  # patterns for files or folders
    glasses: Path | None = None  # a list of images with glasses, in place of the shipped one
    labelled: int = 0  # the most images of each `characters` folder that SAM labels
    synthetic: int = 0
    seed: int = 0


def prepare_segmenter_dataset(sources: SegmenterSources, folder: Path) -> list[str]:
    """Write the dataset, reusing the clips that `folder` already has. Returns a summary."""
    split = Split(hold_out=sources.hold_out)
    characters, scenery, objects = (
        [(root, files_under(root, IMAGES)) for root in roots]
        for roots in (sources.characters, sources.scenery, sources.objects)
    )
    split.check_patterns([*characters, *scenery, *objects])
    wearers = _read_wearers(sources.glasses or _WEARING_GLASSES)
    if not (characters or sources.synthetic):
        raise InputError("nothing to prepare: give --characters, or --synthetic above 0")
    require_dataset_folder(folder, "cutout")
    builder = _Builder(folder, sources.teacher)
    for root, paths in characters:
        found = list(_source_clips(root, paths, "cutout", split))
        builder.add_characters(found, sources.labelled, wearers)
    plain: dict[ClipKind, list] = {"scenery": scenery, "prop": objects}
    for kind, listings in plain.items():
        for root, paths in listings:
            for path, clip in _source_clips(root, paths, kind, split):
                builder.add_image(path, clip)
    builder.add_synthetic(sources.synthetic, sources.seed)
    dataset = builder.dataset
    if not dataset.select("cutout"):
        raise InputError("no character is left to train on; add some, or raise --synthetic")
    dataset.save(builder.skipped)
    counts = Counter((clip.kind, clip.group, clip.held_out) for clip in dataset.clips)
    return builder.skipped + [
        f"{kind}, {group}: {count}{' held out' * held_out}"
        for (kind, group, held_out), count in counts.items()
    ]


def _read_wearers(file: Path) -> set[str]:
    try:
        return {str(name) for name in json.loads(file.read_bytes())["glasses"]}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f'{file}: not a file like {{"glasses": ["folder/stem"]}}') from error


def _source_clips(
    root: Path, paths: Sequence[Path], kind: ClipKind, split: Split
) -> Iterator[tuple[Path, Clip]]:
    """A clip's name includes its file's size and mtime, so a changed file is processed again."""
    for source in split.sources(root, kind, paths):
        stat = source.path.stat()
        name = f"{source.name}-{stat.st_size:x}-{stat.st_mtime_ns:x}"
        yield source.path, Clip(name, kind, root.resolve().name, 1, source.held_out)


class _Builder:
    """Adds clips to a dataset. A clip's `picture` is written last, and marks it as finished."""

    def __init__(self, folder: Path, teacher: str = "") -> None:
        self.dataset, self._teacher = Dataset(folder), teacher
        self.skipped: list[str] = []

    @cached_property
    def _sam(self) -> Sam:
        return Sam(self._teacher)

    def _reuse(self, clip: Clip) -> bool:
        if finished := self.dataset.path(clip, "picture").exists():
            self.dataset.clips.append(clip)
        return finished

    def add_characters(
        self, found: list[tuple[Path, Clip]], labelled: int, wearers: set[str]
    ) -> None:
        """SAM labels `labelled` evenly spaced images."""
        chosen = set(np.linspace(0, len(found) - 1, min(labelled, len(found))).round().tolist())
        for number, (path, clip) in enumerate(tqdm(found, "characters", disable=None)):
            if not self._reuse(clip):
                try:
                    arrays = self._cut_out(open_image(path), use_sam=number in chosen)
                except InputError as error:
                    self.skipped.append(f"skipped {path}: {error}")
                    continue
                self.dataset.add_arrays(clip, **arrays)
            parts, points = (self.dataset.array(clip, name) for name in ("parts", "points"))
            wears = f"{path.parent.name}/{path.stem}" in wearers
            self.dataset.store(clip, "parts", labels.with_glasses(parts, points, worn=wears))

    def _cut_out(self, image: Pixels, *, use_sam: bool) -> dict[str, np.ndarray]:
        has_alpha = image.shape[2] == 4 and (image[..., 3] < 128).any()
        if not (has_alpha or use_sam):
            raise InputError("an opaque image needs SAM; raise --labelled")
        face = find_character(image)
        if face is None or face.confidence < _MIN_CONFIDENCE or not is_riggable(face.points):
            raise InputError("no clear face")
        scale = min(_MAX_FACE / crops.face_box(face.points)[1], _MAX_SIDE / max(image.shape), 1)
        picture = _shrink(crops.premultiply(image), scale)
        points = transform(crop_transform(0, scale), face.points).astype(np.float32)
        rgb = over_analysis_grey(np.asarray(cv2.cvtColor(picture, cv2.COLOR_mRGBA2RGBA), np.uint8))
        if not use_sam:
            parts = label_by_place(points, *rgb.shape[1::-1])
            return {"points": points, "parts": parts, "picture": picture}
        parts, mask = label_parts(
            self._sam, rgb, points, picture[..., 3] > 127 if has_alpha else None
        )
        if has_alpha:
            return {"points": points, "parts": parts, "picture": picture}
        person = segment_person([rgb])[0] > 0.5
        if (person & mask).sum() < _MIN_AGREEMENT * (person | mask).sum():
            raise InputError("SAM and mediapipe disagree on the outline")
        return _matted(rgb, points, parts, mask)

    def add_image(self, path: Path, clip: Clip) -> None:
        """Scenery, or an object."""
        if self._reuse(clip):
            return
        image = crops.premultiply(open_image(path))
        if clip.kind == "prop" and not 0.15 < (image[..., 3] > 200).mean() < 0.98:
            self.skipped.append(f"skipped {path}: not a solid object on a transparent background")
            return
        side = _MAX_PROP if clip.kind == "prop" else _MAX_SCENERY
        self.dataset.add_arrays(clip, picture=_shrink(image, min(side / max(image.shape), 1)))

    def add_synthetic(self, count: int, seed: int) -> None:
        each = int(np.ceil(count * _PROPS_PER_CHARACTER))
        groups = [(SYNTHETIC_GROUP, count)]
        groups += [(group, each) for group in (MICROPHONE_GROUP, HAND_GROUP, GLASSES_GROUP)]
        for index, (group, total) in enumerate(groups):
            for number in tqdm(range(total), group, disable=None):
                kind = "cutout" if group == SYNTHETIC_GROUP else "prop"
                clip = Clip(f"{group}-{seed}-{number}", kind, group, 1, False)
                if not self._reuse(clip):
                    rng = np.random.default_rng([seed, index, number])
                    self.dataset.add_arrays(clip, **_draw(group, rng))


def _matted(rgb: Pixels, points: Floats, parts: Pixels, mask: np.ndarray) -> dict[str, np.ndarray]:
    """The arrays of an opaque portrait, whose character a rough `mask` covers."""
    alpha = np.rint(255 * solve_matte(rgb, mask.astype(np.float32), _TRIMAP_BAND)).astype(np.uint8)
    picture = crops.premultiply(estimate_foreground(rgb, alpha, Face.of(points)))
    return {"points": points, "parts": parts, "original": rgb, "picture": picture}


def _draw(group: str, rng: np.random.Generator) -> dict[str, np.ndarray]:
    if group == SYNTHETIC_GROUP:
        return _draw_character(rng)
    if group == GLASSES_GROUP:
        image, mask = props.draw_spectacles(rng)
        return {"mask": mask, "picture": crops.premultiply(image)}
    draw = props.draw_hand if group == HAND_GROUP else props.draw_microphone
    return {"picture": crops.premultiply(draw(rng))}


def _draw_character(rng: np.random.Generator) -> dict[str, np.ndarray]:
    """A bust or a full body, with exact labels."""
    design = random_design(rng)
    unit, depth = (52, 5) if rng.random() < 0.75 else (30, 2 + 10.5 * design.build)
    to_pixels = np.array([[1, 0, 3.2], [0, 1, 3.6]], float) * float(unit)
    size = round(6.4 * unit), round((3.6 + depth) * unit)
    layers, points = draw_character_layers(design, random_expression(rng, design), size, to_pixels)
    picture = np.zeros((*size[::-1], 4), np.uint8)
    parts = np.full(size[::-1], labels.CHARACTER | labels.WITHOUT_GLASSES, np.uint8)
    for name, role, layer in layers:
        alpha = layer[..., 3]
        if name == "glasses":
            parts[alpha > 8] ^= labels.WITH_GLASSES | labels.WITHOUT_GLASSES
        elif role != "face_overlay":  # Brows that show through hair leave it hair.
            shows = (alpha > 160) | (alpha > picture[..., 3])
            parts[shows] = _LAYER_LABELS.get(role, labels.FRONT_HAIR) | labels.WITHOUT_GLASSES
        picture = labels.over(crops.premultiply(layer), picture)
    return {"points": points.astype(np.float32), "parts": parts, "picture": picture}


def _shrink(image: Pixels, scale: float) -> Pixels:
    width, height = (max(int(side * scale), 1) for side in image.shape[1::-1])
    shrunk = resample(image, crop_transform(0, scale), width, height)
    return np.minimum(
        shrunk, shrunk[..., 3:]
    )  # Bicubic overshoot can lift a colour over its alpha.


def segmenter_dataset_from_videos(videos: Dataset) -> Dataset:
    """A dataset of synthetic characters and the videos' stills, built once and cached.

    mediapipe cuts the stills out, and their landmarks give their only part labels.
    """
    clips = [clip for clip in videos.clips if clip.kind == "video"]
    if not clips:
        raise InputError(f"{videos.folder}: has no characters; `lipflap prepare-parts` adds them")
    clips = clips[:: len(clips) // _MAX_VIDEOS + 1]
    meshes = [videos.array(clip, "still_meshes")[0] for clip in clips]
    key = hashlib.sha256(repr(clips).encode() + np.array(meshes).tobytes()).hexdigest()[:12]
    folder = videos.folder / "cache" / f"parts-{key}"
    if not (folder / INDEX).exists():
        builder = _Builder(folder)
        for clip, mesh in zip(clips, meshes, strict=True):
            still = np.array(videos.array(clip, "stills")[0])
            points = layout.as_landmarks(mesh).astype(np.float32)
            parts = label_by_place(points, *still.shape[1::-1])
            parts |= labels.EITHER_GLASSES
            arrays = _matted(still, points, parts, segment_person([still])[0] > 0.5)
            builder.dataset.add_arrays(replace(clip, kind="cutout", frames=1), **arrays)
        builder.add_synthetic(min(_SYNTHETIC_PER_VIDEO * len(clips), _MAX_VIDEOS), 0)
        builder.dataset.save()
    return Dataset.load(folder)
