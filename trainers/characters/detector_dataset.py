"""The detector's dataset: characters drawn in code, labelled drawings, photos and scenery.

A take's arrays are `picture`, premultiplied RGBA, and `points` (60, 3): each landmark's place and
how far it is trusted. Scenery, which has no face, has no points.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from tqdm import tqdm

from ...engine.arrays import Floats, Pixels
from ...engine.errors import InputError
from ...engine.face import crops, layout
from ...engine.face.detection import find_face_mesh
from ...engine.media.affine import crop_transform, resample, transform
from ...engine.media.alpha import over_mid_grey
from ..data.dataset import INDEX, Clip, ClipKind, Dataset
from ..data.sources import IMAGES, Listing, Split, files_under, open_image, require_dataset_folder
from ..synthetic.design import random_design, random_expression
from ..synthetic.drawer import draw_character
from .labels import images_with_lips, landmarks_of, load_labels
from .view_sampler import SYNTHETIC_GROUP

_LARGEST_FACE, _LARGEST_SCENERY = 80, 512  # pixels; no view needs more


@dataclass(frozen=True)
class DetectorSources:
    drawings: Path | None = None  # the folder that holds the labelled files
    labels: Path | None = None  # in place of the shipped ones
    photos: Sequence[Path] = ()
    scenery: Sequence[Path] = ()
    hold_out: Sequence[str] = ()  # patterns for files or folders
    synthetic: int = 0
    seed: int = 0


def prepare_detector_dataset(sources: DetectorSources, folder: Path) -> list[str]:
    """Write the dataset, keeping the drawn and tracked takes that it has. Returns a summary."""
    split = Split(hold_out=sources.hold_out)
    labels = load_labels(sources.drawings, sources.labels) if sources.drawings else {}
    drawings = [(sources.drawings, list(labels))] if sources.drawings else []
    scenery, photos = (
        [(root, files_under(root, IMAGES)) for root in roots]
        for roots in (sources.scenery, sources.photos)
    )
    split.unused([*drawings, *scenery, *photos])
    require_dataset_folder(folder, "photo")
    done, dataset = set(Dataset.existing_clips(folder)), Dataset(folder)
    skipped: list[str] = []
    painted = images_with_lips(sources.drawings, sources.labels) if sources.drawings else set()
    for path, take in _source_clips(drawings, "drawing", split):
        take = replace(take, kind="photo") if path in painted else take
        _add_face(dataset, take, open_image(path), landmarks_of(labels[path]))
    for path, take in _source_clips(scenery, "scenery", split):
        picture = crops.premultiply(open_image(path))
        picture, _ = _downscale(picture, _LARGEST_SCENERY / max(picture.shape))
        dataset.add_arrays(take, picture=picture)
    for path, take in tqdm(list(_source_clips(photos, "photo", split)), "photos", disable=None):
        if take in done:
            dataset.clips.append(take)
            continue
        picture = open_image(path)
        mesh, faces = find_face_mesh(over_mid_grey(picture))
        if mesh is not None and faces == 1:
            _add_face(dataset, take, picture, _with_full_weight(layout.as_landmarks(mesh)))
        else:
            skipped.append(f"skipped {path}: {faces or 'no'} faces found, and one is needed")
    for number in tqdm(range(sources.synthetic), "characters", disable=None):
        if (
            take := Clip(
                f"{SYNTHETIC_GROUP}-{sources.seed}-{number}", "drawing", SYNTHETIC_GROUP, 1, False
            )
        ) in done:
            dataset.clips.append(take)
        else:
            _add_face(
                dataset,
                take,
                *_draw_random_character(np.random.default_rng([sources.seed, number])),
            )
    if not dataset.select("photo") or not dataset.select("drawing"):
        raise InputError("the detector needs photos of faces and drawings, to tell them apart")
    dataset.save()
    counts = Counter((take.kind, take.group, take.held_out) for take in dataset.clips)
    return skipped + [
        f"{kind}, {group}: {count}{' held out' * held_out}"
        for (kind, group, held_out), count in counts.items()
    ]


def _source_clips(
    listings: Sequence[Listing], kind: ClipKind, split: Split
) -> Iterator[tuple[Path, Clip]]:
    """A file that has changed gets a new name, and so is not taken as done."""
    for root, paths in listings:
        for source in split.sources(root, kind, paths):
            stat = source.path.stat()
            name = f"{source.name}-{stat.st_size:x}-{stat.st_mtime_ns:x}"
            group = source.label.partition("/")[0] if kind == "drawing" else root.resolve().name
            yield source.path, Clip(name, kind, group, 1, source.held_out)


def _draw_random_character(rng: np.random.Generator) -> tuple[Pixels, Floats]:
    """A bust, or now and then a whole figure."""
    design = random_design(rng)
    unit, depth = (64, 3) if rng.random() < 0.85 else (36, 2 + 10.5 * design.build)
    placing = np.array([[1, 0, 2.6], [0, 1, 2.5]], float) * float(unit)
    size = round(5.2 * unit), round((2.5 + depth) * unit)
    picture, points = draw_character(design, random_expression(rng, design), size, placing)
    return picture, _with_full_weight(points)


def _with_full_weight(points: Floats) -> Floats:
    return np.column_stack([points, np.ones(len(points))])


def _add_face(dataset: Dataset, take: Clip, picture: Pixels, points: Floats) -> None:
    _, size, _ = crops.face_box(points[:, :2])
    picture, into = _downscale(crops.premultiply(picture), _LARGEST_FACE / size)
    points = np.column_stack([transform(into, points[:, :2]), points[:, 2]])
    dataset.add_arrays(take, picture=picture, points=points.astype(np.float32))


def _downscale(picture: Pixels, scale: float) -> tuple[Pixels, Floats]:
    if scale >= 1:
        return picture, crop_transform(0, 1)
    width, height = (max(int(side * scale), 1) for side in picture.shape[1::-1])
    return resample(picture, crop_transform(0, scale), width, height), crop_transform(0, scale)


# MERGED:
# The detector's dataset from talking videos: their stills, and characters drawn in code.


_SYNTHETIC_PER_STILL, _MAX_SYNTHETIC = 3, 3000
_MAX_CLIPS = 1000
_HELD_OUT = "held-out"


def detector_dataset_from_videos(videos: Dataset) -> Dataset:
    """Made once, in the videos' cache."""
    takes = [take for take in videos.clips if take.kind == "video"]
    takes = takes[:: len(takes) // _MAX_CLIPS + 1]
    meshes = (videos.array(take, "still_meshes").tobytes() for take in takes)
    key = hashlib.sha256(b"".join([repr(takes).encode(), *meshes])).hexdigest()[:12]
    folder = videos.folder / "cache" / f"faces-{key}"
    if not (folder / INDEX).exists():
        with TemporaryDirectory() as scratch:
            stills = ((take, still) for take in takes for still in videos.array(take, "stills"))
            count = 0
            for count, (take, still) in enumerate(stills, 1):
                name = f"{_HELD_OUT * take.held_out}{count}.png"
                Image.fromarray(still).save(Path(scratch) / name)
            drawn = min(_SYNTHETIC_PER_STILL * count, _MAX_SYNTHETIC)
            patterns = [f"{_HELD_OUT}*"] if any(take.held_out for take in takes) else []
            prepare_detector_dataset(
                DetectorSources(photos=[Path(scratch)], hold_out=patterns, synthetic=drawn), folder
            )
    return Dataset.load(folder)
