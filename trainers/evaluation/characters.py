"""The Drawings found figure: pupils and mouths of labelled characters, found unaided."""

from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from ...engine.arrays import Floats, Pixels
from ...engine.errors import InputError
from ...engine.face import layout, views
from ...engine.face.characters import find_character
from ...engine.weights import Weights
from ..characters.labels import open_picture, read_marks
from .report import Row

LABELS = "labels.json"  # in a folder of characters, in place of the shipped labels
_SHIPPED = Path(__file__).with_name("character_labels.json")
_TOLERANCES = np.array([0.12, 0.12, 0.08])  # each pupil's and the mouth's, in eye distances


def pupils_and_mouth(points: Floats) -> Floats:
    """(3, 2). The mouth's centre lies midway between the middles of its two sides."""
    mouth = layout.LANDMARK_MOUTH
    middles = np.concatenate([layout.upper(mouth)[2:-2], layout.lower(mouth)[2:-2]])
    return np.vstack([points[layout.LANDMARK_PUPILS], points[middles].mean(axis=0)])


def is_found(found: Floats, truth: Floats) -> bool:
    """Both are `pupils_and_mouth`."""
    eye_distance = np.linalg.norm(truth[0] - truth[1])
    return bool((np.linalg.norm(found - truth, axis=1) <= _TOLERANCES * eye_distance).all())


def evaluate_characters(folder: Path, weights: Weights, cascade: Path | None = None) -> list[Row]:
    """`cascade` is an OpenCV cascade, such as lbpcascade_animeface.xml, for a baseline."""
    labels = folder / LABELS if (folder / LABELS).is_file() else _SHIPPED
    baseline = _load_cascade(cascade) if cascade else None
    found, drawn, unsure_misses, boxed = defaultdict[Path, list[bool]](list), [], [], []
    for path, marks in read_marks(folder, labels, {"pupils": (2,), "mouth": (1,)}).items():
        picture, truth = open_picture(path), np.vstack([marks["pupils"], marks["mouth"]])
        character = find_character(picture, weights)
        near = character is not None and is_found(pupils_and_mouth(character.points), truth)
        sure = character is not None and character.confidence >= 0.5
        drawn.append(character is not None and character.drawing > 0.5)
        found[path.parent].append(near and sure and drawn[-1])
        unsure_misses += [] if near else [not sure]
        boxed += [_is_boxed(baseline, picture, truth)] if baseline else []
    pictures = np.concatenate(list(found.values()))
    counted = f"{pictures.sum()} of {len(pictures)} pictures; placed, sure and told from a photo"
    flagged = f"of {len(unsure_misses)} with a pupil or the mouth out of place"
    by_character = np.mean([np.mean(results) for results in found.values()])
    rows = [
        Row("Drawings found", pictures.mean(), low=0.9, note=counted),
        Row("  by character", float(by_character), note=f"the mean over {len(found)} characters"),
        Row("  told from a photo", float(np.mean(drawn))),
        Row("  misses that ask for the editor", sum(unsure_misses), note=flagged),
    ]
    if baseline:
        note = "a box round the pupils and the mouth"
        rows.append(Row("  the cascade", float(np.mean(boxed)), note=note))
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


def _is_boxed(cascade: cv2.CascadeClassifier, picture: Pixels, truth: Floats) -> bool:
    """With the settings that the cascade's author gives, on white."""
    colours = views.premultiplied(picture)
    grey = cv2.cvtColor(colours[..., :3] + (255 - colours[..., 3:]), cv2.COLOR_RGB2GRAY)
    boxes = cascade.detectMultiScale(cv2.equalizeHist(grey), 1.1, 5, minSize=(24, 24))
    return any(((truth >= (x, y)) & (truth <= (x + w, y + h))).all() for x, y, w, h in boxes)
