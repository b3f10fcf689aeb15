"""Finding the 60 landmarks of the largest face in a picture, and whether its mouth is line art.

One network sees four views: the whole picture for faces, the face for its outline, the eyes and
the mouth for theirs, and the mouth alone for its kind. The last three are also seen mirrored.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from ..arrays import Floats, Pixels
from ..errors import InputError
from ..media.affine import crop_transform, inverse, transform
from ..weights import Weights
from . import crops, layout

Network = Callable[..., list[Floats]]  # views (batch, 3, height, width) to cells and heat maps

_SIDES = (48, 128, 352)  # The picture is searched with its longer side at each of these,
_FINEST = 960  # and at this if they show no clear face.
_POSSIBLE, _CLEAR = 0.15, 0.7  # a face's score
_BLURRED = 0.165  # a mean doubt, in face sizes, that real faces stay under
_SMALL = 11  # pixels: a face under this size is left to a finer search, which sees it better
_HALF_SURE, _STEEPNESS = 0.195, 5  # how doubt becomes confidence; fitted on held-out artists
_MOST_CHECKED = 6  # faces that get a look of their own
_AGREEMENT = 0.1  # face sizes between two models' eyes and mouths, on average
_PEAK = 2.6 * crops.HEATMAP_STRIDE  # the radius of a heat map's peak


@dataclass(frozen=True, eq=False)
class CharacterDetection:
    points: Floats  # (60, 2), in the picture's pixels
    drawing: float  # the probability that the mouth is line art, and has no shaded lips
    confidence: float  # under 0.5, someone should check the points
    faces: int


@dataclass(frozen=True, eq=False)
class _Look:
    points: Floats  # (60, 2), in the picture's pixels
    doubts: Floats  # (60,): how far off each may be, in face sizes
    score: float  # the probability that this is a face
    drawing: float  # a logit

    @property
    def clear(self) -> bool:
        """Buttons and folds can score as a face does, but they have no sharp eyes and mouth."""
        return self.score > _CLEAR and float(np.mean(_by_part(self.doubts))) < _BLURRED


def find_character(picture: Pixels, weights: Weights | None = None) -> CharacterDetection | None:
    """`picture` is RGB, or RGBA with straight alpha. None if it shows nothing like a face."""
    if picture.dtype != np.uint8 or picture.shape[2:] not in ((3,), (4,)) or not picture.size:
        raise InputError(
            f"a picture must be uint8 (height, width, 3 or 4), not {picture.dtype} {picture.shape}"
        )
    return search_character((weights or Weights.load()).detector, crops.premultiply(picture))


def search_character(network: Network, picture: Pixels) -> CharacterDetection | None:
    """The same, in a premultiplied picture."""
    picture_side = max(picture.shape[:2])
    looks, unchecked = _faces(network, picture, _SIDES)
    if picture_side > 1.5 * _SIDES[-1] and not any(look.clear for look in looks):
        finer, unchecked = _faces(network, picture, (min(_FINEST, picture_side),))
        looks += finer
    clear = [look for look in looks if look.clear]
    if clear:
        first = max(clear, key=lambda look: crops.face_box(look.points)[1])
    elif looks:
        first = max(looks, key=lambda look: look.score / np.mean(_by_part(look.doubts)))
    else:
        return None
    centre, size, roll = crops.face_box(first.points)
    whole = _look(network, picture, centre, size * crops.FACE_SPAN, roll, mirror=True)
    if whole.score < _POSSIBLE:
        return None
    roll = crops.face_box(whole.points)[2]
    close = _look(network, picture, *crops.inner_face_box(whole.points), roll, mirror=True)
    points, features = whole.points.copy(), crops.EYES_AND_MOUTH
    # Each look counts by its precision, so a close look that has lost its way counts for little.
    share = (1 / (1 + 0.5 * (close.doubts / whole.doubts) ** 2))[features, None]
    points[features] += share * (close.points - whole.points)[features]
    # Large eyes and glossy hair say nothing of the lips, so the kind is read from the mouth alone.
    mouth = _look(network, picture, *crops.mouth_box(points), roll, mirror=True)
    faces = max(len(clear), 1) + unchecked
    return CharacterDetection(points, float(expit(mouth.drawing)), _confidence(whole, close), faces)


def confirms_face(picture: Pixels, points: Floats, weights: Weights | None = None) -> bool:
    """Whether the detector sees eyes and a mouth where another model put these 60 landmarks.

    `picture` is premultiplied.
    """
    centre, size, roll = crops.face_box(points)
    network = (weights or Weights.load()).detector
    look = _look(network, picture, centre, size * crops.FACE_SPAN, roll, mirror=True)
    apart = np.linalg.norm(look.points - points, axis=1)[crops.EYES_AND_MOUTH].mean() / size
    return bool(look.score > _POSSIBLE and apart < _AGREEMENT)


def _confidence(whole: _Look, close: _Look) -> float:
    """A face is as sure as the least sure of its eyes and its mouth."""
    _, size, _ = crops.face_box(whole.points)
    apart = np.linalg.norm(whole.points - close.points, axis=1) / size
    doubt = max(_by_part((whole.doubts + close.doubts) / 2 + apart))
    return float(whole.score / (1 + (doubt / _HALF_SURE) ** _STEEPNESS))


def _by_part(doubts: Floats) -> list[float]:
    return [float(doubts[part].mean()) for part in (*layout.LANDMARK_EYES, layout.LANDMARK_MOUTH)]


def _faces(network: Network, picture: Pixels, sides: tuple[int, ...]) -> tuple[list[_Look], int]:
    """A first look at each distinct face, and the count of a crowd's faces that got none."""
    found = np.vstack(
        [_scan(network, picture, side, _SMALL * (side < sides[-1])) for side in sides]
    )
    distinct: list[Floats] = []
    for face in found[np.argsort(-found[:, 0])]:
        if all(np.hypot(*(face - other)[1:3]) > max(face[3], other[3]) for other in distinct):
            distinct.append(face)
    distinct.sort(key=lambda face: -face[3] if face[0] > _CLEAR else 1 - face[0])
    checked = [
        _look(network, picture, face[1:3], face[3] * crops.FACE_SPAN, 0, mirror=False)
        for face in distinct[:_MOST_CHECKED]
    ]
    looks: list[_Look] = []
    # A look beside a face finds that face too, with a low score.
    for look in sorted(checked, key=lambda look: -look.score):
        centre, size, _ = crops.face_box(look.points)
        seen = (np.hypot(*(crops.face_box(other.points)[0] - centre)) < size for other in looks)
        if not any(seen):
            looks.append(look)
    crowd = distinct[_MOST_CHECKED:] if sum(look.clear for look in looks) > 1 else []
    return looks, sum(bool(face[0] > _CLEAR) for face in crowd)


def _scan(network: Network, picture: Pixels, side: int, least_size: float) -> Floats:
    """Rows of score, x, y and size, one for each cell that may hold a face."""
    extent = np.array(picture.shape[1::-1])
    scale = side / extent.max()
    width, height = size = (np.ceil(extent * scale / crops.CELL).astype(int) + 1) * crops.CELL
    into_view = crop_transform((extent - size / scale) / 2, scale)
    seen = crops.crop(picture, into_view, (int(width), int(height)))
    cells = network(views=np.ascontiguousarray(seen.transpose(2, 0, 1)[None]))[0][0]
    scores, sizes = expit(cells[crops.FACE]), np.exp(cells[crops.SIZE]) * crops.CELL
    rows, columns = np.nonzero((scores > _POSSIBLE) & (sizes > least_size))
    centres = crops.cell_centres(max(scores.shape), crops.CELL)[np.column_stack([columns, rows])]
    cells = cells[:, rows, columns]
    centres = transform(inverse(into_view), centres + cells[crops.OFFSET].T * crops.CELL)
    return np.column_stack([scores[rows, columns], centres, sizes[rows, columns] / scale])


def _look(
    network: Network, picture: Pixels, centre: Floats, span: float, roll: float, *, mirror: bool
) -> _Look:
    into_view = crops.crop_transform(centre, span, roll)
    seen = crops.crop(picture, into_view).transpose(2, 0, 1)
    cells, maps = network(views=np.array([seen, seen[..., ::-1]][: 1 + mirror]))
    heat = softmax(maps, axis=(2, 3))
    if mirror:
        heat[1] = heat[1, layout.LANDMARK_MIRROR, :, ::-1]
    points, spreads = _peaks(heat.mean(axis=0))
    middle = cells.shape[-1] // 2
    cells = cells[..., middle - 1 : middle + 2, middle - 1 : middle + 2].reshape(
        *cells.shape[:2], -1
    )
    best = cells[np.arange(len(cells)), :, cells[:, crops.FACE].argmax(axis=1)].mean(axis=0)
    return _Look(
        transform(inverse(into_view), points),
        spreads / max(crops.face_box(points)[1], 1),
        float(expit(best[crops.FACE])),
        float(cells[:, crops.DRAWING].mean()),
    )


def _peaks(heat: Floats) -> tuple[Floats, Floats]:
    """The centre of each map's highest peak, and the mean distance of all its heat from there."""
    along = crops.cell_centres(heat.shape[-1], crops.HEATMAP_STRIDE)
    places, heat = np.dstack(np.meshgrid(along, along)).reshape(-1, 2), heat.reshape(len(heat), -1)

    def distances(points: Floats) -> Floats:
        return np.hypot(places[:, 0] - points[:, :1], places[:, 1] - points[:, 1:])

    points = places[heat.argmax(axis=1)]
    for _ in range(2):
        peak = heat * (distances(points) < _PEAK)
        points = peak @ places / peak.sum(axis=1, keepdims=True)
    return points, (heat * distances(points)).sum(axis=1)
