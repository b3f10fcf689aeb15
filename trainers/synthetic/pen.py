"""Curves, colours and a pen that draws them. Units are half a face's width; y runs down."""

from collections.abc import Callable, Iterator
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
_skia: Any = skia  # It ships no type information.


def mix(first: Colour, second: Colour, share: float) -> Colour:
    red, green, blue = (a + (b - a) * share for a, b in zip(first, second, strict=True))
    return red, green, blue


def shade(colour: Colour, depth: float = 1.0, tint: Colour = (196, 176, 214)) -> Colour:
    """The colour under `depth` coats of a tinted shadow."""
    red, green, blue = (c * (t / 255) ** depth for c, t in zip(colour, tint, strict=True))
    return red, green, blue


def bezier(*controls: ArrayLike, count: int = 28) -> Floats:
    points = np.array(controls, float)[:, None]
    along = np.linspace(0, 1, count)[:, None]
    while len(points) > 1:
        points = points[:-1] * (1 - along) + points[1:] * along
    return points[0]


def ellipse(centre: ArrayLike, width: float, height: float, power: float = 1.0) -> Floats:
    """Half-axes `width` and `height`; a `power` under 1 squares it."""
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
    """`values`, spread smoothly along the curve, as a column."""
    return bezier(*((value,) for value in values), count=len(curve))


def ribbon(curve: Floats, widths: Floats) -> Floats:
    across = normals(curve) * widths / 2
    return np.vstack([curve + across, (curve - across)[::-1]])


class Pen:
    def __init__(self, width: int, height: int, placing: Floats) -> None:
        self._surface = _skia.Surface(width, height)
        self._canvas = self._surface.getCanvas()
        self._placing = placing
        self._scale = float(np.sqrt(abs(np.linalg.det(placing[:, :2]))))
        self.bend: Callable[[Floats], Floats] = lambda points: points  # turns the head
        self.weight = 0.02  # of a line
        self.softness = 0.0  # of a shadow's edge
        self.paper: Colour | None = None  # line art: all but dark fills take this colour

    def place(self, points: ArrayLike) -> Floats:
        """Where points fall, in pixels."""
        return transform(self._placing, self.bend(np.asarray(points, float)))

    def fill(self, shape: ArrayLike, colour: Colour, alpha: float = 1, blur: float = 0) -> None:
        paint = self._paint(self._toned(colour), alpha)
        if blur:
            paint.setMaskFilter(
                _skia.MaskFilter.MakeBlur(_skia.kNormal_BlurStyle, blur * self._scale)
            )
        self._canvas.drawPath(self._path(shape), paint)

    def shadow(self, shape: ArrayLike, colour: Colour, alpha: float = 1) -> None:
        self.fill(shape, colour, alpha, self.softness)

    def fade(self, shape: ArrayLike, stops: dict[float, Colour]) -> None:
        """A fill whose colour changes with height."""
        heights = sorted(stops)
        ends = self.place([(0, heights[0]), (0, heights[-1])]).tolist()
        paint = self._paint(WHITE, 1)
        paint.setShader(
            _skia.GradientShader.MakeLinear(
                [tuple(end) for end in ends],
                [self._paint(self._toned(stops[y]), 1).getColor() for y in heights],
                [(y - heights[0]) / (heights[-1] - heights[0]) for y in heights],
            )
        )
        self._canvas.drawPath(self._path(shape), paint)

    def ink(self, shape: ArrayLike, colour: Colour, alpha: float = 1) -> None:
        """A fill that line art keeps."""
        self._canvas.drawPath(self._path(shape), self._paint(colour, alpha))

    def line(self, curve: ArrayLike, colour: Colour, weight: float = 1, alpha: float = 1) -> None:
        paint = self._paint(colour, alpha)
        paint.setStyle(_skia.Paint.kStroke_Style)
        paint.setStrokeWidth(max(weight * self.weight * self._scale, 1e-3))
        paint.setStrokeCap(_skia.Paint.kRound_Cap)
        paint.setStrokeJoin(_skia.Paint.kRound_Join)
        self._canvas.drawPath(self._path(curve), paint)

    def stroke(self, curve: Floats, colour: Colour, weight: float = 1, alpha: float = 1) -> None:
        """A line that swells in its middle, as a brush's does."""
        widths = profile(curve, 0.1, 1.5, 1.5, 0.1) * weight * self.weight
        self.ink(ribbon(curve, widths), colour, alpha)

    def outlined(self, shape: Floats, colour: Colour, ink: Colour, weight: float = 1) -> None:
        self.fill(shape, colour)
        self.line(np.vstack([shape, shape[:1]]), ink, weight)

    @contextmanager
    def inside(self, shape: ArrayLike) -> Iterator[None]:
        self._canvas.save()
        self._canvas.clipPath(self._path(shape), doAntiAlias=True)
        yield
        self._canvas.restore()

    @contextmanager
    def layer(self, *, atop: bool = False, alpha: float = 1) -> Iterator[None]:
        """Strokes merged at once; if `atop`, only where the enclosing layer has paint."""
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

    def _toned(self, colour: Colour) -> Colour:
        return self.paper if self.paper and max(colour) > 70 else colour

    def _path(self, shape: ArrayLike) -> object:
        corners = self.place(shape) + 0.5  # Skia measures from a pixel's corner.
        return _skia.Path.Polygon(list(map(tuple, corners.tolist())), False)

    @staticmethod
    def _paint(colour: Colour, alpha: float) -> Any:  # noqa: ANN401
        channels = [min(max(c / 255, 0), 1) for c in colour]
        return _skia.Paint(Color4f=_skia.Color4f(*channels, alpha), AntiAlias=True)
