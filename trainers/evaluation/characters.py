"""`lipflap eval --characters`: detection on drawings, sprite reenactment, and named expressions."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import permutations
from pathlib import Path

import cv2
import numpy as np

from ...engine import Animator, Avatar
from ...engine.arrays import Floats, Pixels
from ...engine.backend_selection import generator_for
from ...engine.drivers.landmarks import LandmarkDriver
from ...engine.errors import InputError
from ...engine.face import crops, layout
from ...engine.face.characters import find_character
from ...engine.fomm.landmark_image import alignment_transform
from ...engine.framing import frame_transform
from ...engine.media.affine import resample, transform
from ...engine.media.alpha import composite_over
from ...engine.settings import Settings, ViewSettings
from ...engine.weights import Weights
from ..characters.labels import is_within_tolerance, pupils_and_mouth, read_annotations
from ..data.sources import IMAGES, files_under, open_image
from .image_metrics import region_masks, score_region
from .report import MetricRow
from .videos import SIZE

LABELS = "labels.json"  # in a folder of characters, in place of the shipped labels
_SHIPPED = Path(__file__).with_name("character_labels.json")

_MAX_IMAGES = 4  # per character
_MAX_CONTOUR_SHIFT = 0.1  # of the face's width: how far the contour may move between two images
_NEUTRAL_FILE = re.compile("neutral|normal|default", re.IGNORECASE)
_MIN_DIFFERENCE = 16  # levels, for a pixel to count as part of an expression
_MAX_PSNR = 60  # dB; stands for an exact match


def evaluate_characters(
    folder: Path, weights: Weights, cascade: Path | None = None
) -> list[MetricRow]:
    """How often the detector finds the labelled pupils and mouth.

    `cascade` is an OpenCV cascade, such as lbpcascade_animeface.xml, for a baseline.
    """
    labels = folder / LABELS if (folder / LABELS).is_file() else _SHIPPED
    baseline = _load_cascade(cascade) if cascade else None
    found, is_drawing, unsure_misses, cascade_hits = defaultdict[Path, list[bool]](list), [], [], []
    annotations = read_annotations(folder, labels, {"pupils": (2,), "mouth": (1,)})
    for path, annotation in annotations.items():
        image, truth = open_image(path), np.vstack([annotation["pupils"], annotation["mouth"]])
        character = find_character(image, weights)
        accurate = character is not None and is_within_tolerance(
            pupils_and_mouth(character.points), truth
        )
        confident = character is not None and character.confidence >= 0.5
        is_drawing.append(character is not None and character.drawing > 0.5)
        found[path.parent].append(accurate and confident and is_drawing[-1])
        unsure_misses += [] if accurate else [not confident]
        cascade_hits += [_cascade_finds(baseline, image, truth)] if baseline else []
    hits = np.concatenate(list(found.values()))
    counted = f"{hits.sum()} of {len(hits)} pictures; accurate, confident and classed as drawings"
    flagged = f"of {len(unsure_misses)} with a pupil or the mouth out of place"
    by_character = np.mean([np.mean(results) for results in found.values()])
    rows = [
        MetricRow("Drawings found", hits.mean(), low=0.9, note=counted),
        MetricRow(
            "  by character", float(by_character), note=f"the mean over {len(found)} characters"
        ),
        MetricRow("  classed as a drawing", float(np.mean(is_drawing))),
        MetricRow("  misses flagged as unsure", sum(unsure_misses), note=flagged),
    ]
    if baseline:
        note = "a box round the pupils and the mouth"
        rows.append(MetricRow("  the cascade", float(np.mean(cascade_hits)), note=note))
    return rows


def _load_cascade(path: Path) -> cv2.CascadeClassifier:
    cascade = cv2.CascadeClassifier()
    try:
        loaded = path.is_file() and cascade.load(str(path))
    except cv2.error:
        loaded = False
    if not loaded:
        raise InputError(f"{path}: not a cascade file that OpenCV can read")
    return cascade


def _cascade_finds(cascade: cv2.CascadeClassifier, image: Pixels, truth: Floats) -> bool:
    """Whether a cascade box holds all of `truth`. Runs on white, with the author's settings."""
    colours = crops.premultiply(image)
    grey = cv2.cvtColor(colours[..., :3] + (255 - colours[..., 3:]), cv2.COLOR_RGB2GRAY)
    boxes = cascade.detectMultiScale(cv2.equalizeHist(grey), 1.1, 5, minSize=(24, 24))
    return any(((truth >= (x, y)) & (truth <= (x + w, y + h))).all() for x, y, w, h in boxes)


def reenact_characters(folder: Path, weights: Weights) -> list[MetricRow]:
    """Drive one expression of a sprite with another's landmarks, and score the changed regions.

    A pair of images must share a folder, a size and a pose.
    """
    generator, scores = generator_for(weights), defaultdict[str, list[tuple[float, float]]](list)
    for source, target in _sprite_pairs(folder, weights):
        try:
            motion = LandmarkDriver(source)(target.landmarks)
        except InputError:
            motion = source.source
        scene = generator.prepare(source, ViewSettings(None, "picture"))
        generated = generator.render([(scene, motion)])[0]
        crop = alignment_transform(target.portrait.landmarks, SIZE)
        generated, unchanged, real = (
            resample(composite_over(image, 255), crop, SIZE, SIZE)
            for image in (generated, source.picture, target.picture)
        )
        before, after = (transform(crop, a.portrait.landmarks) for a in (source, target))
        # A box covers the part in both images, so that a ghost of the source counts.
        for region, mask in region_masks(real.shape, after, before).items():
            if region != "All" and abs(unchanged.astype(int) - real)[mask].mean() > 1:
                ours, baseline = (score_region(x, real, mask) for x in (generated, unchanged))
                for index, name in enumerate(("PSNR", "SSIM")):
                    scores[f"{region} {name}"].append((ours[index], baseline[index]))
    rows = []
    for name, pairs in sorted(scores.items()):
        ours, unchanged = np.mean(pairs, axis=0).tolist()
        note = f"the unchanged picture, on {len(pairs)} pairs"
        rows.append(
            MetricRow(f"Drawings reenacted: {name}", ours, low=round(unchanged, 3), note=note)
        )
    return rows


def score_expressions(folder: Path, weights: Weights) -> list[MetricRow]:
    """Add each of a character's images to its neutral one as an expression, and score it at rest.

    The frame is the last of a second of silence, with the head held still and no blinks, so the
    gaze still moves. Only the pixels that differ from the neutral image count.
    """
    scores, refused = [], 0
    for paths in _sprite_sets(folder):
        first = next((path for path in paths if _NEUTRAL_FILE.search(path.stem)), paths[0])
        try:
            neutral, shape = Avatar.load(first, weights=weights), open_image(first).shape
        except InputError:  # "Drawings found" counts these.
            continue
        for image in (open_image(path) for path in paths if path != first):
            if image.shape == shape:
                try:
                    avatar = neutral.with_expression("own", image, weights=weights)
                    scores.append(_score_expression(avatar, weights))
                except InputError:
                    refused += 1
    if not scores:
        return []
    ours, unchanged = np.transpose(scores)
    note = f"the median of {len(ours)}; the neutral picture scores {np.median(unchanged):.1f}"
    return [
        MetricRow("Expressions at rest: PSNR", float(np.median(ours)), low=22, note=note),
        MetricRow("  the worst", float(ours.min()), low=22),
        MetricRow("  pictures refused", refused, note="of those with the neutral picture's size"),
    ]


def _score_expression(avatar: Avatar, weights: Weights) -> tuple[float, float]:
    """The PSNR against the artist's picture of the frame, and of the neutral picture."""
    settings = Settings(None, "picture", head=0, blinks=0, expression="own")
    animator = Animator(avatar, settings, seed=0, weights=weights)
    *_, last = animator.drive(np.zeros(16_000, np.float32), 16_000)
    frame = composite_over(next(animator.render([last])).image, 255)
    drawn, neutral = (
        resample(composite_over(each.picture, 255), *frame_transform(avatar, settings))
        for each in (avatar.showing("own"), avatar)
    )
    differs = cv2.absdiff(drawn, neutral).max(axis=-1) > _MIN_DIFFERENCE
    errors = [np.mean((image.astype(float) - drawn)[differs] ** 2) for image in (frame, neutral)]
    ours, unchanged = -10 * np.log10(np.maximum(np.divide(errors, 255**2), 0.1 ** (_MAX_PSNR / 10)))
    return float(ours), float(unchanged)


def _sprite_sets(folder: Path) -> list[list[Path]]:
    """The images of each folder that has several."""
    characters = defaultdict[Path, list[Path]](list)
    for path in files_under(folder, IMAGES):
        characters[path.parent].append(path)
    return [paths for paths in characters.values() if len(paths) > 1]


def _sprite_pairs(folder: Path, weights: Weights) -> Iterator[tuple[Avatar, Avatar]]:
    for paths in _sprite_sets(folder):
        avatars: list[Avatar] = []
        for path in paths[:_MAX_IMAGES]:
            with suppress(InputError):  # "Drawings found" counts these.
                avatars.append(Avatar.load(path, weights=weights))
        for source, target in permutations(avatars, 2):
            moved = abs(source.landmarks - target.landmarks)[layout.LANDMARK_CONTOUR].mean()
            same_size = source.picture.shape[:2] == target.picture.shape[:2]
            if same_size and moved < _MAX_CONTOUR_SHIFT * source.face.width / source.portrait.scale:
                yield source, target
