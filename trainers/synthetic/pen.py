"""Vector drawing on Skia: curves, colours and a pen. Units are half a face's width; y is down."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import skia
from numpy.typing import ArrayLike

from ...engine.arrays import Floats, Pixels
from ...engine.media.affine import transform

Colour = tuple[float, float, float]  # red, green and blue, to 255
WHITE: Colour = (255, 255, 255)
BLACK: Colour = (0, 0, 0)
_skia: Any = skia  # Skia ships no type information.


def mix(first: Colour, second: Colour, fraction: float) -> Colour:
    """Linear interpolation from `first` to `second`."""
    red, green, blue = (a + (b - a) * fraction for a, b in zip(first, second, strict=True))
    return red, green, blue


def shade(colour: Colour, depth: float = 1.0, tint: Colour = (196, 176, 214)) -> Colour:
    """The colour multiplied `depth` times by a shadow's tint."""
    red, green, blue = (c * (t / 255) ** depth for c, t in zip(colour, tint, strict=True))
    return red, green, blue


def bezier(*controls: ArrayLike, count: int = 28) -> Floats:
    """`count` points (count, 2) along a Bézier curve of any degree, by De Casteljau's algorithm."""
    points = np.array(controls, float)[:, None]
    along = np.linspace(0, 1, count)[:, None]
    while len(points) > 1:
        points = points[:-1] * (1 - along) + points[1:] * along
    return points[0]


def ellipse(centre: ArrayLike, width: float, height: float, power: float = 1.0) -> Floats:
    """A superellipse with half-axes `width` and `height`; a `power` under 1 makes it boxier."""
    angles = np.linspace(0, 2 * np.pi, 48)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return np.asarray(centre) + np.sign(circle) * abs(circle) ** power * [width, height]


def mirror(points: ArrayLike) -> Floats:
    return np.asarray(np.asarray(points) * [-1, 1], float)


def symmetric(*right: ArrayLike) -> Floats:
    """A whole outline from the pieces of its right half."""
    half = np.vstack([np.asarray(piece) for piece in right])
    return np.vstack([half, mirror(half)[::-1]])


def normals(curve: Floats) -> Floats:
    """Unit vectors that point up from a curve that runs to the right."""
    along = np.gradient(curve, axis=0)
    return along[:, ::-1] * [1, -1] / (np.linalg.norm(along, axis=1, keepdims=True) + 1e-9)


def profile(curve: Floats, *values: float) -> Floats:
    """A smooth value (len(curve), 1) for each point of the curve, with `values` as controls."""
    return bezier(*((value,) for value in values), count=len(curve))


def ribbon(curve: Floats, widths: Floats) -> Floats:
    """The outline of a variable-width stroke along `curve`."""
    across = normals(curve) * widths / 2
    return np.vstack([curve + across, (curve - across)[::-1]])


class Pen:
    """A canvas that is drawn on in design units. `to_pixels` (2, 3) is their affine map."""

    def __init__(self, width: int, height: int, to_pixels: Floats) -> None:
        self._surface = _skia.Surface(width, height)
        self._canvas = self._surface.getCanvas()
        self._to_pixels = to_pixels
        self._scale = float(np.sqrt(abs(np.linalg.det(to_pixels[:, :2]))))
        self.warp: Callable[[Floats], Floats] = lambda points: points  # a warp before `to_pixels`
        self.weight = 0.02  # the base line width
        self.softness = 0.0  # the blur of a shadow's edge
        self.paper: Colour | None = None  # for line art: the colour of all but dark fills

    def project(self, points: ArrayLike) -> Floats:
        """The pixel coordinates of points in design units."""
        return transform(self._to_pixels, self.warp(np.asarray(points, float)))

    def fill(self, shape: ArrayLike, colour: Colour, alpha: float = 1, blur: float = 0) -> None:
        paint = self._paint(self._fill_colour(colour), alpha)
        if blur:
            paint.setMaskFilter(
                _skia.MaskFilter.MakeBlur(_skia.kNormal_BlurStyle, blur * self._scale)
            )
        self._canvas.drawPath(self._path(shape), paint)

    def shadow(self, shape: ArrayLike, colour: Colour, alpha: float = 1) -> None:
        self.fill(shape, colour, alpha, self.softness)

    def gradient(self, shape: ArrayLike, stops: dict[float, Colour]) -> None:
        """A vertical gradient fill; `stops` maps a height to its colour."""
        heights = sorted(stops)
        ends = self.project([(0, heights[0]), (0, heights[-1])]).tolist()
        paint = self._paint(WHITE, 1)
        paint.setShader(
            _skia.GradientShader.MakeLinear(
                [tuple(end) for end in ends],
                [self._paint(self._fill_colour(stops[y]), 1).getColor() for y in heights],
                [(y - heights[0]) / (heights[-1] - heights[0]) for y in heights],
            )
        )
        self._canvas.drawPath(self._path(shape), paint)

    def ink(self, shape: ArrayLike, colour: Colour, alpha: float = 1) -> None:
        """A fill that keeps its colour in line art."""
        self._canvas.drawPath(self._path(shape), self._paint(colour, alpha))

    def line(self, curve: ArrayLike, colour: Colour, weight: float = 1, alpha: float = 1) -> None:
        paint = self._paint(colour, alpha)
        paint.setStyle(_skia.Paint.kStroke_Style)
        paint.setStrokeWidth(max(weight * self.weight * self._scale, 1e-3))
        paint.setStrokeCap(_skia.Paint.kRound_Cap)
        paint.setStrokeJoin(_skia.Paint.kRound_Join)
        self._canvas.drawPath(self._path(curve), paint)

    def stroke(self, curve: Floats, colour: Colour, weight: float = 1, alpha: float = 1) -> None:
        """A tapered brush stroke, widest in the middle."""
        widths = profile(curve, 0.1, 1.5, 1.5, 0.1) * weight * self.weight
        self.ink(ribbon(curve, widths), colour, alpha)

    def outlined(self, shape: Floats, colour: Colour, ink: Colour, weight: float = 1) -> None:
        self.fill(shape, colour)
        self.line(np.vstack([shape, shape[:1]]), ink, weight)

    @contextmanager
    def clip_to(self, shape: ArrayLike) -> Iterator[None]:
        """Clip the block's drawing to `shape`."""
        self._canvas.save()
        self._canvas.clipPath(self._path(shape), doAntiAlias=True)
        yield
        self._canvas.restore()

    @contextmanager
    def clip_out(self, shapes: Iterable[ArrayLike]) -> Iterator[None]:
        """Keep the block's drawing out of `shapes`."""
        self._canvas.save()
        for shape in shapes:
            self._canvas.clipPath(self._path(shape), _skia.ClipOp.kDifference, doAntiAlias=True)
        yield
        self._canvas.restore()

    def clear(self) -> None:
        self._canvas.clear(_skia.ColorTRANSPARENT)

    @contextmanager
    def layer(self, *, atop: bool = False, alpha: float = 1) -> Iterator[None]:
        """Composite the block's drawing as a group; if `atop`, only over existing paint."""
        paint = self._paint(WHITE, alpha)
        if atop:
            paint.setBlendMode(_skia.BlendMode.kSrcATop)
        self._canvas.saveLayer(None, paint)
        yield
        self._canvas.restore()

    def pixels(self) -> Pixels:
        """RGBA with straight alpha."""
        return self._surface.toarray(
            colorType=_skia.kRGBA_8888_ColorType, alphaType=_skia.kUnpremul_AlphaType
        )

    def _fill_colour(self, colour: Colour) -> Colour:
        return self.paper if self.paper and max(colour) > 70 else colour

    def _path(self, shape: ArrayLike) -> object:
        corners = self.project(shape) + 0.5  # Skia measures from a pixel's corner.
        return _skia.Path.Polygon(list(map(tuple, corners.tolist())), False)

    @staticmethod
    def _paint(colour: Colour, alpha: float) -> Any:  # noqa: ANN401
        channels = [min(max(c / 255, 0), 1) for c in colour]
        return _skia.Paint(Color4f=_skia.Color4f(*channels, alpha), AntiAlias=True)
