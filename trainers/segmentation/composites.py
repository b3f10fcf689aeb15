"""Training views for the part segmenter: a character on a random background, behind occluders."""

from collections import Counter
from dataclasses import dataclass

import cv2
import numpy as np

from ...engine.arrays import Floats, Pixels
from ...engine.face import crops, layout
from ...engine.face.parts import OUTPUT_STRIDE, guide_planes
from ...engine.media.affine import compose, inverse, transform
from ...engine.media.alpha import ANALYSIS_GREY
from ..data.dataset import Clip, Dataset
from . import labels
from .labels import GLASSES_GROUP, HAND_GROUP, MICROPHONE_GROUP, SYNTHETIC_GROUP

SIDE = 192  # pixels along a view's side
_FACE_SIZES = (12, 52)  # pixels: the range of a view's scale
# The shares of views that show a synthetic character, a real sprite and an opaque portrait.
_SHARES = (0.2, 0.53, 0.27)
_OUTSIDE = 115  # the grey level beyond the image's edge, which matches a convolution's padding
_SMALL = SIDE // OUTPUT_STRIDE


@dataclass(frozen=True)
class Composite:
    view: Pixels  # (SIDE, SIDE, 3)
    guides: Floats  # from `guide_planes`
    alpha: Pixels  # (SIDE / 2, SIDE / 2): the opacity of the character and its occluders
    parts: Pixels  # (SIDE / 2, SIDE / 2): partial labels; 0 where nothing is known


class CompositeSampler:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._arrays = dataset, {}
        kinds: list[list[Clip]] = [[], [], []]
        for clip in dataset.select("cutout"):
            is_real = clip.group != SYNTHETIC_GROUP
            kinds[is_real + dataset.path(clip, "original").exists()].append(clip)
        self._characters = [clip for clips in kinds for clip in clips]
        weights = [
            share * self._weights(clips) for share, clips in zip(_SHARES, kinds, strict=True)
        ]
        self._cumulative = np.concatenate(weights).cumsum()
        self._opaque, self._scenery = set(kinds[2]), dataset.select("scenery")
        every_prop = dataset.select("prop")
        self._microphones, self._hands, self._glasses = (
            [clip for clip in every_prop if clip.group == group]
            for group in (MICROPHONE_GROUP, HAND_GROUP, GLASSES_GROUP)
        )
        synthetic = {*self._microphones, *self._hands, *self._glasses}
        self._objects = [clip for clip in every_prop if clip not in synthetic]

    def draw(self, rng: np.random.Generator) -> Composite:
        clip = self._draw_character(rng)
        picture, points = self._array(clip, "picture"), self._array(clip, "points")
        to_view = _random_view(rng, picture, points)
        points = transform(to_view, points)
        points = points[layout.LANDMARK_MIRROR] if np.linalg.det(to_view[:, :2]) < 0 else points
        front = _warp(picture, to_view)
        parts = cv2.warpAffine(
            self._array(clip, "parts"),
            to_view,
            (SIDE, SIDE),
            flags=cv2.INTER_NEAREST,
            borderMode=cv2.BORDER_REPLICATE,
        ).astype(np.uint8)
        is_opaque = clip in self._opaque
        keeps_background = is_opaque and rng.random() < 0.3
        if keeps_background:
            view = _warp(self._array(clip, "original"), to_view, cv2.BORDER_REPLICATE)
        else:
            front = self._restyle(rng, front, parts, clip)
            view = self._background(rng, front)
            view = self._add_bystander(rng, view, points) if rng.random() < 0.08 else view
            view = labels.paste(front, view)
        alpha = np.ascontiguousarray(front[..., 3])
        if self._glasses and not (parts & labels.WITH_GLASSES).any() and rng.random() < 0.16:
            view, alpha = self._add_glasses(rng, view, alpha, parts, points)
        for _ in range(rng.choice(3, p=[0.62, 0.32, 0.06])):
            view, alpha = self._add_occluder(rng, view, alpha, parts, points)
        view = _degrade(rng, view)
        if is_opaque or rng.random() < 0.75:  # Otherwise a bust's cut edge floats on the scene.
            outside = _beyond_cut_edges(picture, to_view, all_edges=keeps_background)
            view[outside], parts[outside] = _OUTSIDE, 0
        size = crops.face_box(points)[1]
        jitter = rng.normal(0, 0.012, points.shape) + rng.normal(0, 0.02, 2)
        jitter[layout.LANDMARK_CONTOUR] += rng.normal(0, 0.035, 2)
        return Composite(
            view,
            guide_planes(points + size * jitter, SIDE, SIDE),
            np.asarray(cv2.resize(alpha, (_SMALL, _SMALL), interpolation=cv2.INTER_AREA), np.uint8),
            np.ascontiguousarray(parts[::OUTPUT_STRIDE, ::OUTPUT_STRIDE]),
        )

    def _array(self, clip: Clip, name: str) -> np.ndarray:
        if (clip, name) not in self._arrays:  # A copy, as each mapped file holds a descriptor.
            self._arrays[clip, name] = np.array(self._dataset.array(clip, name))
        return self._arrays[clip, name]

    def _draw_character(self, rng: np.random.Generator) -> Clip:
        index = np.searchsorted(self._cumulative, rng.random() * self._cumulative[-1])
        return self._characters[index]

    def _weights(self, clips: list[Clip]) -> Floats:
        """Probabilities that nearly balance the groups, and favour characters with more to show."""
        counts, weights = Counter(clip.group for clip in clips), np.zeros(len(clips))
        for index, clip in enumerate(clips):
            parts, points = (self._dataset.array(clip, name) for name in ("parts", "points"))
            weights[index] = (
                parts.size**0.5 / crops.face_box(points)[1] / counts[clip.group] ** 0.85
            )
        return weights / (weights.sum() or 1)

    def _picture(self, rng: np.random.Generator, clips: list[Clip]) -> Pixels:
        return self._array(clips[rng.integers(len(clips))], "picture")

    def _scene(self, rng: np.random.Generator) -> Pixels:
        """A random crop of scenery, or blotches if the dataset has none."""
        if not self._scenery:
            return _blotches(rng, int(rng.integers(2, 24)))
        scene = self._picture(rng, self._scenery)
        extent = np.array(scene.shape[1::-1])
        scale = SIDE / extent.min() * rng.uniform(0.9, 2.8)
        room = np.maximum(extent - SIDE / scale, 0)
        centre = extent / 2 + rng.uniform(-0.5, 0.5, 2) * room
        roll = rng.normal(0, 0.05) if rng.random() < 0.8 else rng.uniform(-np.pi, np.pi)
        to_view = _similarity(centre, np.full(2, SIDE / 2), scale, roll, rng.random() < 0.5)
        return np.ascontiguousarray(_warp(scene, to_view, cv2.BORDER_REFLECT)[..., :3])

    def _restyle(
        self, rng: np.random.Generator, front: Pixels, parts: Pixels, clip: Clip
    ) -> Pixels:
        """New colours for hair and clothes, and prints on clothes, so that neither is memorised."""
        rgb = np.ascontiguousarray(front[..., :3])
        classes = parts & labels.CHARACTER
        if rng.random() < (0.3 if clip in self._opaque else 0.6):
            region = (classes & labels.FACE) == 0 if rng.random() < 0.7 else classes > 0
            weight = cv2.blur(region.astype(np.float32), (3, 3))
            rgb = cv2.blendLinear(_recolour(rng, rgb), rgb, weight, 1 - weight)
        if rng.random() < (0.6 if clip.group == SYNTHETIC_GROUP else 0.15):
            weight = cv2.blur((classes == labels.BODY).astype(np.float32), (9, 9))
            weight *= front[..., 3] * np.float32(rng.uniform(0.15, 0.6) / 255)
            rgb = cv2.blendLinear(self._scene(rng), rgb, weight, 1 - weight)
        return np.dstack([np.minimum(rgb, front[..., 3:]), front[..., 3]])

    def _background(self, rng: np.random.Generator, front: Pixels) -> Pixels:
        style = rng.random()
        if style < 0.14:  # a plain colour or a gradient
            view = _blotches(rng, int(rng.integers(1, 4)))
            if rng.random() < 0.5:
                view[:] = rng.choice([0, 128, ANALYSIS_GREY, 245, 255])
        else:
            view = self._scene(rng)
            view = _recolour(rng, view) if rng.random() < 0.4 else view
            if style < 0.28:  # out of focus
                view = cv2.GaussianBlur(view, (0, 0), rng.uniform(0.7, 3))
            elif style < 0.45:
                view = _cartoon(rng, np.asarray(view, np.uint8))
        if rng.random() < 0.25:
            _add_shapes(rng, np.asarray(view, np.uint8))
        for _ in range(rng.integers(1, 6) * (rng.random() < 0.3) * bool(self._objects)):
            clutter = self._picture(rng, self._objects)
            scale = rng.uniform(25, 130) / max(clutter.shape)
            at = rng.uniform(0, SIDE, 2)
            to_view = _similarity(_centre(clutter), at, scale, rng.normal(0, 0.3), False)
            view = labels.paste(_warp(clutter, to_view), view)
        if rng.random() < 0.3:  # Painted scenes share their character's palette.
            *colour, opacity = cv2.mean(front)
            shift = np.array(colour) * 255 / max(opacity, 1) - cv2.mean(view)[:3]
            view = cv2.add(view, np.append(shift * rng.uniform(0.4, 1), 0))
        if rng.random() < 0.15:  # a drop shadow
            offset = np.column_stack([np.eye(2), rng.normal(0, 7, 2)])
            shadow = cv2.warpAffine(front[..., 3], offset, (SIDE, SIDE))
            shadow = cv2.blur(shadow, (int(rng.integers(3, 16)),) * 2) * rng.uniform(0.2, 0.5)
            view = (view * (1 - shadow[..., None] / 255)).astype(np.uint8)
        return np.asarray(view, np.uint8)

    def _add_bystander(self, rng: np.random.Generator, view: Pixels, points: Floats) -> Pixels:
        """Another character to one side, who is background: only the landmarks tell them apart."""
        clip, (centre, size, _) = self._draw_character(rng), crops.face_box(points)
        origin, own_size, _ = crops.face_box(self._array(clip, "points"))
        at = centre + size * np.array([rng.choice([-1, 1]) * rng.uniform(3, 6), rng.normal(0, 0.8)])
        to_view = _similarity(origin, at, rng.uniform(0.6, 1.1) * size / own_size, 0, False)
        return labels.paste(_warp(self._array(clip, "picture"), to_view), view)

    def _add_glasses(
        self, rng: np.random.Generator, view: Pixels, alpha: Pixels, parts: Pixels, points: Floats
    ) -> tuple[Pixels, Pixels]:
        clip = self._glasses[rng.integers(len(self._glasses))]
        left, right = (points[eye].mean(axis=0) for eye in layout.LANDMARK_EYES)
        scale = float(np.linalg.norm(right - left)) / labels.GLASSES_EYE_DISTANCE
        roll = float(np.arctan2(*(right - left)[::-1]))
        centre = _centre(self._array(clip, "mask"))
        to_view = _similarity(
            centre, (left + right) / 2, scale * rng.uniform(0.9, 1.05), roll, False
        )
        glasses = _warp(self._array(clip, "picture"), to_view)
        parts[_warp(self._array(clip, "mask"), to_view) > 127] ^= labels.EITHER_GLASSES
        parts[glasses[..., 3] > alpha] = labels.FACE | labels.WITH_GLASSES
        return labels.paste(glasses, view), np.maximum(alpha, glasses[..., 3])

    def _add_occluder(
        self, rng: np.random.Generator, view: Pixels, alpha: Pixels, parts: Pixels, points: Floats
    ) -> tuple[Pixels, Pixels]:
        """An object overlaps the character, as nothing else tells it from background clutter."""
        kinds = [clips for clips in (self._microphones, self._hands, self._objects) if clips]
        if not kinds:
            return view, alpha
        clips, size = kinds[rng.integers(len(kinds))], crops.face_box(points)[1]
        prop, mouth = self._picture(rng, clips), points[layout.LANDMARK_MOUTH].mean(axis=0)
        offset = rng.normal((0, 0.6), (0.6, 0.6) if rng.random() < 0.75 else (1.1, 1.3))
        if clips is self._objects:
            span, roll = rng.uniform(0.9, 2.6), rng.normal(0, 0.4)
        else:  # A stand or an arm points away from the face.
            span = rng.uniform(3.5, 7) if clips is self._microphones else rng.uniform(5.5, 9)
            roll = rng.normal(-0.6 * np.clip(offset[0], -1.5, 1.5), 0.5)
        at, scale = mouth + size * offset, span * size / max(prop.shape)
        prop = _warp(prop, _similarity(_centre(prop), at, scale, roll, rng.random() < 0.5))
        covered = prop[..., 3] > 127
        if (alpha[covered] > 127).sum() < 0.25 * covered.sum():
            return view, alpha
        if clips is self._hands:
            skin = view[(parts & labels.CHARACTER) == labels.FACE]
            tint = np.median(skin[::5], axis=0) if len(skin) else rng.uniform(90, 250, 3)
            gain = np.append(tint * rng.uniform(0.9, 1.15) / labels.HAND_COLOUR, 1)
            prop = np.minimum(cv2.transform(prop, np.diag(gain)), prop[..., 3:])
        parts[covered | (prop[..., 3] > alpha)] = labels.OCCLUDER | labels.WITHOUT_GLASSES
        return labels.paste(prop, view), np.maximum(alpha, prop[..., 3])


def _random_view(rng: np.random.Generator, picture: Pixels, points: Floats) -> Floats:
    """The map to a view that mostly lies within the character's image, and often shows the face."""
    centre, size, _ = crops.face_box(points)
    extent = np.array(picture.shape[1::-1])
    low = np.clip(0.85 * SIDE * size / extent.max(), _FACE_SIZES[0], 0.8 * _FACE_SIZES[1])
    scale = np.exp(rng.uniform(np.log(low), np.log(_FACE_SIZES[1]))) / size
    span = SIDE / scale
    if rng.random() < 0.6:
        centre = centre + rng.normal((0, 0.08), 0.16) * span
    else:
        centre = rng.uniform(0, 1, 2) * extent
    before, after = (np.where(edges, 0.45, 0.1) * span for edges in labels.cut_edges(picture))
    first, last = before, extent - after
    centre = np.where(first < last, np.clip(centre, first, last), (first + last) / 2)
    roll = rng.normal(0, 0.06 if rng.random() < 0.7 else 0.25)
    to_view = _similarity(centre, np.full(2, SIDE / 2), scale, roll, rng.random() < 0.5)
    stretch = np.exp(rng.normal(0, 0.06))
    return compose(np.array([[stretch, 0, SIDE / 2 * (1 - stretch)], [0, 1, 0]]), to_view)


def _beyond_cut_edges(picture: Pixels, to_view: Floats, *, all_edges: bool) -> np.ndarray:
    across, down, origin = inverse(to_view).astype(np.float32).T[..., None, None]
    steps = np.arange(SIDE, dtype=np.float32)
    source = across * steps + down * steps[:, None] + origin
    first, last = (labels.cut_edges(picture) | all_edges)[..., None, None]
    extent = np.array(picture.shape[1::-1])[:, None, None]
    return (first & (source < 1) | last & (source > extent - 2)).any(axis=0)


def _similarity(origin: Floats, target: Floats, scale: float, roll: float, flip: bool) -> Floats:
    cos, sin = scale * np.cos(roll), scale * np.sin(roll)
    linear = np.array([[cos, -sin], [sin, cos]]) * [-1 if flip else 1, 1]
    return np.column_stack([linear, target - linear @ origin]).astype(float)


def _centre(image: Pixels) -> Floats:
    return (np.array(image.shape[1::-1]) - 1) / 2


def _warp(image: Pixels, to_view: Floats, border: int = cv2.BORDER_CONSTANT) -> Pixels:
    """Bilinear sampling from a Gaussian pyramid, several times as fast as `resample`."""
    while abs(np.linalg.det(to_view[:, :2])) < 0.55**2:
        image, to_view = np.asarray(cv2.pyrDown(image), np.uint8), to_view * [2, 2, 1]
    return np.asarray(cv2.warpAffine(image, to_view, (SIDE, SIDE), borderMode=border), np.uint8)


def _blotches(rng: np.random.Generator, count: int) -> Pixels:
    colours = rng.uniform(0, 255, 3) + rng.normal(0, rng.uniform(0, 60), (count, count, 3))
    return np.asarray(cv2.resize(colours.clip(0, 255).astype(np.uint8), (SIDE, SIDE)), np.uint8)


def _recolour(rng: np.random.Generator, rgb: np.ndarray) -> Pixels:
    """A channel shuffle, with a random saturation and gain."""
    saturation = rng.uniform(0.2, 1.7)
    matrix = saturation * np.eye(3)[rng.permutation(3)] + (1 - saturation) / 3
    gain = np.exp(rng.normal(0, 0.3) + rng.normal(0, 0.12, (3, 1)))
    return np.asarray(cv2.transform(rgb, matrix * gain), np.uint8)


def _cartoon(rng: np.random.Generator, view: Pixels) -> Pixels:
    """Flat colours and ink lines, so that line art alone does not mark the character."""
    smooth, step = cv2.medianBlur(view, 5), int(rng.integers(12, 48))
    flat = cv2.convertScaleAbs(smooth // step, alpha=step * rng.uniform(0.9, 1.3), beta=step)
    edges = cv2.Canny(cv2.cvtColor(smooth, cv2.COLOR_RGB2GRAY), 60, int(rng.integers(100, 260)))
    ink = cv2.GaussianBlur(edges, (3, 3), 0.6)
    return np.asarray(cv2.addWeighted(flat, 1, cv2.merge([ink] * 3), -rng.random(), 0), np.uint8)


def _add_shapes(rng: np.random.Generator, view: Pixels) -> None:
    """Bars, panels, discs and lettering, as on posters and stream overlays."""
    for _ in range(rng.integers(1, 9)):
        colour, ink = rng.uniform(0, 255, 3).tolist(), rng.uniform(0, 80, 3).tolist()
        start, end = rng.integers(-20, SIDE + 20, (2, 2)).tolist()
        kind, thickness = rng.integers(4), int(rng.integers(1, 9))
        if kind == 0:
            cv2.line(view, start, end, colour, thickness, cv2.LINE_AA)
        elif kind == 1:
            text = "".join(map(chr, rng.integers(65, 91, 6)))
            cv2.putText(view, text, start, 2, rng.uniform(0.4, 1.6), colour, 2, cv2.LINE_AA)
        for paint, width in ((colour, -1), (ink, 1)):
            if kind == 2:
                cv2.rectangle(view, start, end, paint, width)
            elif kind == 3:
                cv2.circle(view, start, 7 * thickness, paint, width, cv2.LINE_AA)


def _degrade(rng: np.random.Generator, view: np.ndarray) -> Pixels:
    """One exposure, blur, noise and compression for the whole view, which hides the seams."""
    saturation = rng.uniform(0.6, 1.3) if rng.random() < 0.95 else 0
    matrix = (saturation * np.eye(3) + (1 - saturation) / 3) * np.exp(rng.normal(0, 0.05, (3, 1)))
    gain = np.exp(rng.normal(-0.03, 0.15))
    view = cv2.transform(view, np.column_stack([matrix * gain, np.full(3, rng.normal(0, 10))]))
    if rng.random() < 0.3:
        view = cv2.GaussianBlur(view, (3, 3), rng.uniform(0.4, 0.9))
    elif rng.random() < 0.4:
        view = cv2.addWeighted(view, 1.6, cv2.GaussianBlur(view, (3, 3), 0), -0.6, 0)
    if rng.random() < 0.2:
        noise = rng.integers(0, rng.integers(4, 18), view.shape, np.uint8)
        view = cv2.add(view, noise)
    if rng.random() < 0.3:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(45, 95))]
        view = cv2.imdecode(cv2.imencode(".jpg", view, quality)[1], cv2.IMREAD_COLOR)
    return np.asarray(view, np.uint8)
