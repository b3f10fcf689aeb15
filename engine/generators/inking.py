"""Redrawing a drawing's mouth and eyes for one frame."""

from dataclasses import dataclass
from types import ModuleType

import numpy as np

from ...kernels.inputs import Cels, Float32, Pen, Rgba
from ..arrays import Floats, Ints
from ..face.landmarks import subdivision
from ..face.layout import lower, upper
from ..motion import Motion
from ..resampling import inverse
from ..rig.drawn.features import Feature
from ..rig.drawn.look import Look, gap
from ..rig.drawn.mouth import SHUT
from ..rig.opening import as_colour
from .layers import staged_layers

# Lengths are in eye distances.
_STILL = 0.002  # A part that has moved less is left as it was drawn.
_TAPER = 0.12  # Beyond its corners, a part's strokes follow them for this far.
_OWN_LASHES = (0.27, 0.3)  # the change in an eye's height over which its lashes become one line
_SAG = 0.17  # the most that a shut eye's line sags, over its width
_OWN_LIPS = (0.012, 0.03)  # the gap over which a mouth's line gives way to an outline

# Places in a look's stack of layers. Only a mouth with a new inside has teeth.
_SKIN, _TEETH, _LOWER, _UPPER, _OVER = 0, -4, -3, -2, -1


@dataclass(frozen=True)
class _StagedLook:
    cels: Cels
    plane: Floats  # (4, 3): from the layers' texels to head space
    edges: Float32  # (2, n, 2), texels: where the picture has them
    keypoints: Floats
    gap: float
    weight: float  # texels
    softness: float
    lipped: bool
    ink: tuple[float, float, float]


class StagedFeature:
    def __init__(self, feature: Feature, neutral: Motion, unit: float) -> None:
        self._loop, self._pupil, self._unit = feature.loop, feature.pupil, unit
        self._rows: Ints = np.stack([upper(feature.loop), lower(feature.loop)])
        self._smooth = subdivision(self._rows.shape[1], 2).astype(np.float32)
        self._looks = [self._stage(look) for look in feature.looks]
        self._open = gap(neutral.keypoints, feature.loop)
        self._rest = neutral.keypoints

    def draw(self, kernels: ModuleType, frame: Rgba, posed: Float32, keypoints: Floats) -> None:
        now, first = gap(keypoints, self._loop), self._looks[0]
        look = min(self._looks, key=lambda look: abs(look.gap - now))
        moved = abs(keypoints - first.keypoints)
        reshaped = moved[self._loop].max() > _STILL
        if not reshaped and (self._pupil is None or moved[self._pupil].max() <= _STILL):
            return
        if look is not first:
            bare = np.zeros(len(first.cels.layers), np.float32)
            bare[[_SKIN, _OVER]] = 1
            self._paint(kernels, frame, posed, first, first.keypoints, bare, 0.0, 0.0)
        opacities = np.full(len(look.cels.layers), reshaped, np.float32)
        opacities[look.cels.inside] = 1
        if self._pupil is None:
            outline = 1.0 if look.gap >= SHUT else _ramp(now, *_OWN_LIPS)
            opacities[_UPPER] *= 1 if look.lipped else 1 - outline
            width = np.ptp(keypoints[self._loop, 0]) / np.ptp(self._rest[self._loop, 0])
            opacities[_LOWER] *= 1 if look.lipped else _ramp(width, 0.7, 0.85)
            if look.cels.inside.sum() > 1:  # Our own teeth show only in a mouth with room for them.
                opacities[_TEETH] = _ramp(now, 0.035, 0.05) * _ramp(width, 0.68, 0.8)
            self._paint(kernels, frame, posed, look, keypoints, opacities, outline, outline)
            return
        redrawn = _ramp(abs(now - look.gap) / self._open, *_OWN_LASHES)
        opacities[_LOWER:_OVER] *= 1 - redrawn
        if look.gap < _OWN_LASHES[0] * self._open and not redrawn:
            keypoints = look.keypoints  # The artist drew this eye shut.
            if look is first:
                return
        elif now < look.gap:
            keypoints = self._flattened(keypoints, 1 - now / look.gap)
        self._paint(kernels, frame, posed, look, keypoints, opacities, redrawn, 0.15 * redrawn)

    def _flattened(self, keypoints: Floats, shut: float) -> Floats:
        """A tall eye's lids would meet in a deep U. Artists draw a shallow arc."""
        top, bottom = keypoints[self._rows]
        sag = bottom[:, 1] - np.interp(bottom[:, 0], top[[0, -1], 0], top[[0, -1], 1])
        excess = 1 - _SAG * (top[-1, 0] - top[0, 0]) / max(sag.max(), 1e-6)
        keypoints, lift = keypoints.copy(), max(excess, 0) * shut**2 * sag
        keypoints[self._rows, 1] -= lift
        return keypoints

    def _paint(
        self,
        kernels: ModuleType,
        frame: Rgba,
        posed: Float32,
        look: _StagedLook,
        keypoints: Floats,
        opacities: Float32,
        upper_line: float,
        lower_line: float,
    ) -> None:
        """The lines' shares of the look's own weight are `upper_line` and `lower_line`."""
        texels = 1 / look.plane[0, 0]
        edges = self._edges(keypoints, look.plane)
        pupil = self._pupil
        seen = look.keypoints if look.gap > _OWN_LASHES[0] * self._open else self._rest
        gaze = np.zeros(2) if pupil is None else (keypoints[pupil] - seen[pupil]) * texels
        shifts = _column_shifts(look.edges, edges, gaze, look.cels.layers.shape[2], _TAPER * texels)
        taper = 0.35 if pupil is None else 0.7
        pen = Pen(
            look.weight * upper_line, look.weight * lower_line, taper, look.softness, look.ink
        )
        to_layer = inverse(posed @ look.plane).astype(np.float32)
        kernels.redraw(frame, edges, to_layer, look.cels, shifts, opacities, pen)

    def _edges(self, keypoints: Floats, plane: Floats) -> Float32:
        return (self._smooth @ (keypoints[self._rows] - plane[:2, 2]) / plane[0, 0]).astype(
            np.float32
        )

    def _stage(self, look: Look) -> _StagedLook:
        stack = [look.skin, *look.inside, look.lower, look.upper, look.over]
        pixels, plane = staged_layers(
            [layer.pixels for layer in stack], look.corner, 2 * self._unit
        )
        rides = np.array([layer.rides for layer in stack], np.int32)
        return _StagedLook(
            Cels(pixels, rides, np.array([layer.inside for layer in stack])),
            plane,
            self._edges(look.keypoints, plane),
            look.keypoints.astype(np.float32),
            gap(look.keypoints, self._loop),
            float(look.weight / plane[0, 0]),
            float(max(1 / self._unit, 1.2 * look.pixel) / plane[0, 0]),
            look.lipped,
            as_colour(look.ink),
        )


def _column_shifts(
    drawn: Float32, edges: Float32, gaze: Floats, width: int, taper: float
) -> Float32:
    """(len(Rides), width, 2): how far each column of a layer has come, by what the layer rides."""
    columns, shifts = np.arange(width), np.zeros((4, width, 2), np.float32)
    along = np.maximum.accumulate(edges[..., 0], axis=1)
    left, right = along[0, 0], along[0, -1]
    sideways = np.interp(columns, [left - taper, left, right, right + taper], [0, 1, 1, 0])
    for side, moves in enumerate(edges - drawn):
        shifts[1 + side, :, 0] = np.interp(columns, along[side], moves[:, 0]) * sideways
        shifts[1 + side, :, 1] = np.interp(columns, along[side], moves[:, 1])
    # The iris moves, and the corners of the eye do not.
    quarter = (right - left) / 4
    middle = np.interp(columns, [left, left + quarter, right - quarter, right], [0, 1, 1, 0])
    shifts[3] = middle[:, None] * gaze * (1, 0.5)
    return shifts


def _ramp(value: float, low: float, high: float) -> float:
    return min(max((value - low) / (high - low), 0.0), 1.0)
