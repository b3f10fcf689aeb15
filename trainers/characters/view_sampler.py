"""Training views: a picture seen at a random size and tilt, over a backdrop, in altered colours."""

from collections import Counter
from dataclasses import dataclass

import cv2
import numpy as np

from ...engine.arrays import Floats, Pixels
from ...engine.errors import InputError
from ...engine.face import crops, layout
from ...engine.media.affine import compose, crop_transform, transform
from ..data.dataset import Clip, Dataset

SYNTHETIC_GROUP = "drawn-in-code"  # the group of the synthetic characters
_SHARES = {SYNTHETIC_GROUP: 0.29, "drawing": 0.37, "photo": 0.29, "scenery": 0.05}
_UPSIDE_DOWN = 0.03  # the share of views that teach an inverted face as no face
_SQUARE = (crops.SIDE, crops.SIDE)
_CELLS = (crops.SIDE // crops.CELL,) * 2


@dataclass(frozen=True)
class DetectorExample:
    view: Floats  # (SIDE, SIDE, 3), to 255
    points: Floats  # (60, 2) in the view
    trust: Floats  # (60,): 0 for a landmark that is not to be learnt from this view
    face: Floats  # its centre's x and y, and its size; far outside the view if there is none
    drawing: bool
    opaque: Floats  # (cells, cells): where the picture, and not the backdrop, is seen


class ViewSampler:
    """A small group (one artist, the paintings) is drawn more often than its size would say."""

    def __init__(self, dataset: Dataset) -> None:
        self._takes = dataset.select("drawing", "photo", "scenery")
        if not {"drawing", "photo"} <= {take.kind for take in self._takes}:
            raise InputError(
                f"{dataset.folder}: has no drawings and photos; `lipflap prepare-faces` adds them"
            )
        self._dataset, self._pictures = dataset, dict[Clip, Pixels]()
        self._scenery = dataset.select("scenery")
        sizes = Counter((take.kind, take.group) for take in self._takes)
        chances = np.array([sizes[take.kind, take.group] ** -0.4 for take in self._takes])
        sources = np.array(
            [
                SYNTHETIC_GROUP if take.group == SYNTHETIC_GROUP else take.kind
                for take in self._takes
            ]
        )
        for source in set(sources):
            chances[sources == source] *= _SHARES[source] / chances[sources == source].sum()
        self._chances = chances / chances.sum()

    def draw(self, rng: np.random.Generator, count: int) -> list[DetectorExample]:
        chosen = rng.choice(len(self._takes), count, p=self._chances)
        return [self._example(self._takes[index], rng) for index in chosen]

    def _example(self, take: Clip, rng: np.random.Generator) -> DetectorExample:
        if take.kind == "scenery":
            return _negative_example(
                _photometric_jitter(self._anywhere(take, rng), rng, drawing=True)
            )
        picture, marked = self._picture(take), self._dataset.array(take, "points")
        drawing = take.kind == "drawing"
        into_view = _random_view(marked[:, :2], picture, rng)
        points, trust = transform(into_view, marked[:, :2]), marked[:, 2]
        if not drawing and rng.random() < 0.25:
            picture = _cut_out(picture, marked[:, :2], rng)
        seen = crops.crop(picture, into_view, backdrop=self._backdrop(rng))
        if rng.random() < _UPSIDE_DOWN:
            return _negative_example(_photometric_jitter(seen[::-1], rng, drawing))
        if not drawing and rng.random() < 0.3:
            seen = _add_makeup(seen, points, rng)
        into_cells = compose(crop_transform(0, 1 / crops.CELL), into_view)
        opaque = cv2.warpAffine(picture, into_cells, _CELLS)[..., 3] / 255
        if rng.random() < 0.4:  # Photos too, or any odd face would pass for a drawing.
            seen, points = _elastic_warp(seen, points, rng)
        if rng.random() < 0.5:
            seen, trust = seen[:, ::-1], trust[layout.LANDMARK_MIRROR]
            points, opaque = crops.mirror_landmarks(points), opaque[:, ::-1]
        centre, size, _ = crops.face_box(points)
        if rng.random() < 0.2:
            seen = _add_occluders(seen, centre, size, rng)
        if rng.random() < 0.05:
            seen = _cover_eye(seen, points, size, rng)
        inside = ((points > 1) & (points < crops.SIDE - 2)).all(axis=1)
        trust = trust * inside * (size > crops.SIDE / 6)
        return DetectorExample(
            _photometric_jitter(seen, rng, drawing),
            points,
            trust,
            np.append(centre, size),
            drawing,
            opaque,
        )

    def _picture(self, take: Clip) -> Pixels:
        if take not in self._pictures:
            self._pictures[take] = self._dataset.array(take, "picture").copy()
        return self._pictures[take]

    def _anywhere(self, take: Clip, rng: np.random.Generator) -> Floats:
        picture = self._picture(take)
        centre = rng.uniform(0.2, 0.8, 2) * picture.shape[1::-1]
        span = rng.uniform(0.15, 1.1) * min(picture.shape[:2])
        return crops.crop(picture, crops.crop_transform(centre, span, rng.uniform(-3, 3)))

    def _backdrop(self, rng: np.random.Generator) -> Floats | float:
        chance = rng.random()
        if chance < 0.45:
            return crops.BACKDROP
        if chance < 0.6:
            return (255, 255, 0)[rng.integers(3)]
        if chance < 0.8 and self._scenery:
            return self._anywhere(self._scenery[rng.integers(len(self._scenery))], rng)
        cells = rng.integers(1, 7)
        return _upsample(rng.uniform(0, 255, (cells, cells, 3)))


def _negative_example(view: Floats) -> DetectorExample:
    nowhere = np.zeros((len(layout.LANDMARKS), 2))
    outside = np.array([-1e4, -1e4, 1])
    return DetectorExample(view, nowhere, nowhere[:, 0], outside, False, np.zeros(_CELLS))


def _random_view(points: Floats, picture: Pixels, rng: np.random.Generator) -> Floats:
    """The views of `find_character`, each with errors: mouth, features, whole face, search."""
    centre, size, roll = crops.face_box(points)
    chance = rng.random()
    if chance < 0.16:
        centre, span = crops.mouth_box(points)
        span, stray, tilt = span * rng.uniform(0.8, 1.25), 0.04, 0.12
    elif chance < 0.43:
        centre, span = crops.inner_face_box(points)
        span, stray, tilt = span * rng.uniform(0.9, 1.25), 0.04, 0.12
    elif chance < 0.76:
        span, stray, tilt = (
            size * crops.FACE_SPAN * np.exp(rng.normal(0, 0.16)),
            0.06,
            rng.choice([0.15, 0.15, 0.45]),
        )
    else:
        span, stray, tilt = crops.SIDE * size / np.exp(rng.uniform(*np.log((7.5, 36)))), 0.22, 0.2
        if chance > 0.94:  # Mostly clothes and backdrop.
            centre = rng.random(2) * picture.shape[1::-1]
    into_view = crops.crop_transform(
        centre + rng.normal(0, stray * span, 2), span, roll + rng.normal(0, tilt)
    )
    skew = np.eye(2) + rng.normal(0, 0.06, (2, 2))
    skew[0] *= rng.uniform(0.7, 1) if rng.random() < 0.12 else 1  # as a turn foreshortens
    return compose(np.column_stack([skew, (1 - skew.sum(axis=1)) * crops.SIDE / 2]), into_view)


def _cut_out(picture: Pixels, points: Floats, rng: np.random.Generator) -> Pixels:
    """A photo with a rough matte, so that alpha and flat backdrops do not mean a drawing."""
    centre, size, _ = crops.face_box(points)
    matte = np.zeros(picture.shape[:2], np.uint8)
    for drop, axes in ((-0.2, (1.3, 1.8)), (4, (2.8, 2.9))):
        middle = (int(centre[0]), int(centre[1] + drop * size))
        width, height = (np.array(axes) * size * rng.uniform(0.95, 1.15)).astype(int).tolist()
        cv2.ellipse(matte, middle, (width, height), 0, 0, 360, (255,), -1, cv2.LINE_AA)
    return crops.premultiply(np.dstack([picture[..., :3], np.minimum(matte, picture[..., 3])]))


def _add_makeup(seen: Floats, points: Floats, rng: np.random.Generator) -> Floats:
    """Smooth skin and lipstick, as in 3D renders and glossy illustrations."""
    _, size, _ = crops.face_box(points)
    for _ in range(rng.integers(1, 4)):
        seen = np.asarray(cv2.bilateralFilter(seen, 7, rng.uniform(25, 70), 4), np.float32)
    mouth = points[layout.LANDMARK_MOUTH]
    angles = np.linspace(0, 2 * np.pi, len(mouth), endpoint=False)
    (x, y), fullness = mouth[len(mouth) // 2] - mouth[0], size * rng.uniform(0.08, 0.17)
    along, down = np.array([[x, y], [-y, x]]) / (np.hypot(x, y) + 1e-6)
    outer = mouth - fullness * (
        np.outer(np.cos(angles), along) / 5 + np.outer(np.sin(angles), down)
    )
    lips = np.zeros(_SQUARE, np.uint8)
    for loop, level in ((outer, 255), (mouth, 0)):
        cv2.fillPoly(lips, [np.rint(16 * loop).astype(np.int32)], (level,), cv2.LINE_AA, 4)
    share = cv2.GaussianBlur(lips, (0, 0), 0.3 + 0.015 * size)[..., None] / np.float32(255)
    tint = np.array([rng.uniform(0.6, 1.15), *[rng.uniform(0.15, 0.9)] * 2]) * [1, 1, 1.15]
    return (seen * (1 + share * (tint - 1))).astype(np.float32)


def _elastic_warp(seen: Floats, points: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """A smooth warp, which gives one face many proportions."""
    shifts = _upsample(rng.normal(0, 0.035 * crops.SIDE, (4, 4, 2)))
    pixels = np.indices(_SQUARE, np.float32)[::-1].transpose(1, 2, 0)
    bent = cv2.remap(seen, pixels + shifts, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)  # pyright: ignore[reportCallIssue, reportArgumentType]
    moved = points
    for _ in range(5):  # The warp maps backwards; this inverts it.
        x, y = np.clip(moved.round().astype(int), 0, crops.SIDE - 1).T
        moved = points - shifts[y, x]
    return bent, moved


def _add_occluders(seen: Floats, centre: Floats, size: float, rng: np.random.Generator) -> Floats:
    """Strands and things in front of the face, in colours from the view."""
    drawn = np.clip(seen, 0, 255).astype(np.uint8, order="C")
    for _ in range(rng.integers(1, 4)):
        start = centre + rng.normal((0, -size * 0.6), size * 0.6)
        path = start + rng.normal((0, 0.25), 0.2, (4, 2)).cumsum(axis=0) * size
        colour = drawn[tuple(rng.integers(crops.SIDE, size=2))].tolist()
        width = max(round(size * 0.3 * rng.random() ** 3), 1)
        cv2.polylines(drawn, [path.astype(np.int32)], False, colour, width, cv2.LINE_AA)
    return drawn.astype(np.float32)


def _cover_eye(seen: Floats, points: Floats, size: float, rng: np.random.Generator) -> Floats:
    """Hair from above the brows, combed down over part of one eye."""
    eye = points[layout.LANDMARK_EYES[rng.integers(2)]].mean(axis=0)
    corners = (
        eye + (rng.normal(0, 0.1, (3, 2)) + np.array([(-0.6, -1), (0.6, -1), (0, 0.45)])) * size
    )
    lock = cv2.fillPoly(
        np.zeros(_SQUARE, np.uint8), [corners.astype(np.int32)], (255,), cv2.LINE_AA
    )
    above = seen[int(np.clip(eye[1] - size, 0, crops.SIDE - 1))]
    return seen + (above - seen) * (lock[..., None] / np.float32(255))


def _photometric_jitter(seen: Floats, rng: np.random.Generator, drawing: bool) -> Floats:
    """Both kinds get the same faults, so that none of them tells a photo from a drawing."""
    grey = np.full((3, 3), 1 / 3)
    saturation = 0 if rng.random() < 0.12 else np.exp(rng.normal(0, 0.3))
    mixing = (grey + saturation * (np.eye(3) - grey)) * np.exp(rng.normal(0, 0.07, (3, 1)))
    if drawing and rng.random() < 0.15:
        mixing = mixing[rng.permutation(3)]
    seen = np.clip(seen @ mixing.T.astype(np.float32) / 255, 1e-3, 1) ** np.exp(rng.normal(0, 0.3))
    seen = (seen - 0.5) * rng.uniform(0.65, 1.25) + rng.normal(0.5, 0.06)
    if rng.random() < 0.3:
        cells = rng.integers(2, 12)
        seen = seen * _upsample(rng.normal(1, 0.11, (cells, cells, 1)).repeat(3, axis=2))
    pixels = np.clip(seen * 255, 0, 255).astype(np.uint8)
    chance = rng.random()
    if chance < 0.2:
        side = int(crops.SIDE * rng.uniform(0.35, 0.8))
        pixels = cv2.resize(cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA), _SQUARE)
    elif chance < 0.3:  # as a beauty filter does
        pixels = cv2.bilateralFilter(pixels, 5, rng.uniform(20, 60), 3)
    elif chance < 0.38:
        pixels = cv2.addWeighted(pixels, 2, cv2.blur(pixels, (3, 3)), -1, 0)
    if rng.random() < 0.2:
        grain = rng.standard_normal((*_SQUARE, 1), np.float32) * rng.uniform(2, 10)
        pixels = np.clip(pixels + grain, 0, 255).astype(np.uint8)
    if rng.random() < 0.2:
        _, jpeg = cv2.imencode(
            ".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(35, 95))]
        )
        pixels = cv2.imdecode(jpeg, cv2.IMREAD_COLOR)
    return np.asarray(pixels, np.float32)


def _upsample(cells: Floats) -> Floats:
    return np.asarray(
        cv2.resize(cells.astype(np.float32), _SQUARE, interpolation=cv2.INTER_CUBIC), np.float32
    )
