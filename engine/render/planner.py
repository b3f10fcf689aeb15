"""Draw parameters."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ...kernels.cpu.pixels import jit_with_gil, ramp
from ...kernels.inputs import (
    MAX_EDGE_POINTS,
    MAX_LAYERS,
    SHADING,
    Cels,
    DrawParams,
    Float32,
    OpeningAssets,
    Record,
    RenderAssets,
    record,
)
from ..arrays import Floats, Pixels
from ..face import head, layout
from ..face.landmarks import subdivision_matrix
from ..face.layout import KEYPOINTS, lip_gap, lower, upper
from ..media.affine import crop_transform, resample
from ..motion import Motion, lip_rounding
from ..rig.drawn.mouth import SHUT_GAP
from ..rig.drawn.parts import DrawnPart
from ..rig.drawn.variant import Variant
from ..rig.opening import TEXEL_DENSITY, to_rgb_tuple

if TYPE_CHECKING:
    from .scene import Scene, StagedOpening

# MERGED:
# Bringing a rig's layers to the size of a frame.


def staged_layers(layers: Iterable[Pixels], corner: Floats, texels: float) -> tuple[Pixels, Floats]:
    """The layers at up to `texels` per eye distance, and the map (4, 3) from them to head space."""
    scale = min(texels / TEXEL_DENSITY, 1)
    shrink, shrunk = crop_transform(0, scale), []
    for layer in layers:
        width, height = (max(int(side * scale), 2) for side in layer.shape[1::-1])
        shrunk.append(resample(layer, shrink, width, height))
    step = 1 / (scale * TEXEL_DENSITY)
    x, y = corner[:2] - shrink[:, 2] * step
    return np.stack(shrunk), np.array([[step, 0, x], [0, step, y], [0, 0, corner[2]], [0, 0, 1]])


@jit_with_gil
def map_to_layers(posed: Float32, plane: Floats, to_layer: Float32) -> None:
    """Set `to_layer` (2, 3) to the inverse of `posed` (2, 4) after `plane`."""
    step, x, y, z = plane[0, 0], plane[0, 2], plane[1, 2], plane[2, 2]
    a, b, d, e = posed[0, 0] * step, posed[0, 1] * step, posed[1, 0] * step, posed[1, 1] * step
    c = posed[0, 0] * x + posed[0, 1] * y + posed[0, 2] * z + posed[0, 3]
    f = posed[1, 0] * x + posed[1, 1] * y + posed[1, 2] * z + posed[1, 3]
    area = a * e - b * d
    to_layer[0, 0], to_layer[0, 1], to_layer[0, 2] = e / area, -b / area, (b * f - e * c) / area
    to_layer[1, 0], to_layer[1, 1], to_layer[1, 2] = -d / area, a / area, (d * c - a * f) / area


# MERGED:
# Planning how a drawing's mouth and eyes are redrawn in one frame.


# Lengths are in eye distances.
_STILL = 0.002  # A part that has moved less is left as it was drawn.
_TAPER = 0.12  # Beyond its corners, a part's strokes follow them for this far.
_OWN_LASHES = (0.27, 0.3)  # the change in an eye's height over which its lashes become one line
_SAG = 0.17  # the most that a shut eye's line sags, over its width
_OWN_LIPS = (0.012, 0.03)  # the gap over which a mouth's line gives way to an outline

# Places in a look's stack of layers. Only a mouth with a new inside has teeth.
_SKIN, _TEETH, _LOWER, _UPPER, _OVER = 0, -4, -3, -2, -1
_MOST_KNOTS = MAX_EDGE_POINTS // 2  # keypoints along an edge
_MOUTH = -1  # in place of a pupil

_LOOK = record(
    ("looks", "i4"),  # how many its feature has; they follow one another in a table
    ("pupil", "i4"),
    ("knots", "i4"),
    ("rows", "i4", (2, _MOST_KNOTS)),  # the keypoints of the upper and the lower edge
    ("smooth", "f4", (MAX_EDGE_POINTS, _MOST_KNOTS)),  # the spline through those
    ("rest", "f4", (KEYPOINTS, 2)),
    ("open", "f8"),  # the gap at rest
    ("keypoints", "f4", (KEYPOINTS, 2)),  # as the picture has them
    ("gap", "f8"),
    ("plane", "f8", (4, 3)),  # from the layers' texels to head space
    ("layers", "i4"),
    ("inside", "u1", MAX_LAYERS),
    ("teeth", "u1"),  # whether it has ours
    ("lipped", "u1"),
    ("weight", "f4"),  # texels
    ("softness", "f4"),
    ("ink", "f4", 3),
)


class StagedFeature:
    def __init__(self, feature: DrawnPart, neutral: Motion, unit: float) -> None:
        self.looks: Any = np.zeros(len(feature.variants), _LOOK).view(np.recarray)
        rows = np.stack([upper(feature.loop), lower(feature.loop)])
        knots, smooth = rows.shape[1], subdivision_matrix(rows.shape[1], 2)
        self.looks.looks, self.looks.knots = len(feature.variants), knots
        self.looks.pupil = _MOUTH if feature.pupil is None else feature.pupil
        self.looks.rows[..., :knots], self.looks.smooth[:, : len(smooth), :knots] = rows, smooth
        self.looks.rest, self.looks.open = (
            neutral.keypoints,
            layout.max_gap(neutral.keypoints, feature.loop),
        )
        self.looks.gap = [layout.max_gap(look.keypoints, feature.loop) for look in feature.variants]
        self.cels = [_stage(look, unit, self.looks[i]) for i, look in enumerate(feature.variants)]


def _stage(look: Variant, unit: float, row: Record) -> Cels:
    stack = [look.skin, *look.inside, look.lower, look.upper, look.occluder]
    pixels, plane = staged_layers([layer.pixels for layer in stack], look.corner, 2 * unit)
    inside = np.array([layer.inside for layer in stack])
    row.keypoints, row.plane, row.layers = look.keypoints, plane, len(stack)
    row.inside[: len(stack)], row.teeth, row.lipped = inside, inside.sum() > 1, look.has_lips
    row.weight = look.line_width / plane[0, 0]
    row.softness = max(1 / unit, 1.2 * look.pixel_size) / plane[0, 0]
    row.ink = to_rgb_tuple(look.ink)
    return Cels(pixels, np.array([layer.anchor for layer in stack], np.int32), inside)


def look_table(features: Sequence[StagedFeature]) -> NDArray[Any]:
    """Every feature's looks, in the order of their cels."""
    return np.array([look for feature in features for look in feature.looks], _LOOK)


@jit_with_gil
def plan_inks(looks: NDArray[Any], keypoints: Float32, posed: Float32, inks: NDArray[Any]) -> int:
    """Write up to two inks for each feature, and return how many in all."""
    count = start = 0
    while start < len(looks):
        own, first, chosen = start, looks[start], start
        start += first.looks
        now, travel = -np.inf, 0.0
        for i in range(first.knots):
            top, bottom = first.rows[0, i], first.rows[1, i]
            now = max(now, keypoints[bottom, 1] - keypoints[top, 1])
            travel = max(travel, _travel(first, keypoints, top), _travel(first, keypoints, bottom))
        for other in range(own, start):
            if abs(looks[other].gap - now) < abs(looks[chosen].gap - now):
                chosen = other
        reshaped, look = travel > _STILL, looks[chosen]
        if not reshaped and (
            look.pupil == _MOUTH or _travel(first, keypoints, look.pupil) <= _STILL
        ):
            continue
        if chosen != own:  # Bare skin hides the picture's own.
            ink = inks[count]
            _begin(ink, own, first, posed)
            _place(ink, first, first.keypoints[:], 0.0)
            ink.opacities[_SKIN] = ink.opacities[first.layers + _OVER] = 1
            count += 1
        ink = inks[count]
        _begin(ink, chosen, look, posed)
        for layer in range(look.layers):
            ink.opacities[layer] = 1 if reshaped or look.inside[layer] else 0
        if look.pupil == _MOUTH:
            _mouth(ink, look, keypoints, now)
            count += 1
        elif _eye(ink, look, keypoints, now) or chosen != own:
            count += 1
    return count


@jit_with_gil
def _mouth(ink: Record, look: Record, keypoints: Float32, now: float) -> None:
    opacities = ink.opacities[: look.layers]
    outline = 1.0 if look.gap >= SHUT_GAP else _between(now, _OWN_LIPS[0], _OWN_LIPS[1])
    width = _width(look, keypoints) / _width(look, look.rest[:])
    if not look.lipped:
        opacities[_UPPER] *= 1 - outline
        opacities[_LOWER] *= _between(width, 0.7, 0.85)
    if look.teeth:  # They show only in a mouth with room for them.
        opacities[_TEETH] = _between(now, 0.035, 0.05) * _between(width, 0.68, 0.8)
    ink.weights[0] = ink.weights[1] = look.weight * outline
    _place(ink, look, keypoints, 0.0)


@jit_with_gil
def _eye(ink: Record, look: Record, keypoints: Float32, now: float) -> bool:
    """Whether it differs from the look as that was drawn."""
    opacities = ink.opacities[: look.layers]
    redrawn = _between(abs(now - look.gap) / look.open, _OWN_LASHES[0], _OWN_LASHES[1])
    opacities[_LOWER] *= 1 - redrawn
    opacities[_UPPER] *= 1 - redrawn
    ink.weights[0], ink.weights[1] = look.weight * redrawn, look.weight * 0.15 * redrawn
    drawn_shut = look.gap < _OWN_LASHES[0] * look.open
    as_drawn = drawn_shut and redrawn == 0
    shown = look.keypoints[:] if as_drawn else keypoints
    seen = look.rest if drawn_shut else look.keypoints
    _place(ink, look, shown, 1 - now / look.gap if now < look.gap and not as_drawn else 0.0)
    for axis, share in ((0, 1.0), (1, 0.5)):
        ink.gaze[axis] = (
            share * (shown[look.pupil, axis] - seen[look.pupil, axis]) / look.plane[0, 0]
        )
    return not as_drawn


@jit_with_gil
def _begin(ink: Record, index: int, look: Record, posed: Float32) -> None:
    """An ink of the look that shows nothing yet."""
    ink.cels, ink.points, ink.softness = index, 2 * look.knots - 1, look.softness
    ink.reach, ink.taper = _TAPER / look.plane[0, 0], 0.35 if look.pupil == _MOUTH else 0.7
    ink.gaze[:] = ink.weights[:] = ink.opacities[:] = 0
    for channel in range(3):
        ink.colour[channel] = look.ink[channel]
    map_to_layers(posed, look.plane, ink.to_layer)


@jit_with_gil
def _place(ink: Record, look: Record, keypoints: Float32, shut: float) -> None:
    """Set the edges. A tall eye's lids would meet in a deep U, where artists draw a shallow arc."""
    left, right = keypoints[look.rows[0, 0]], keypoints[look.rows[0, look.knots - 1]]
    sags, deepest = np.empty(look.knots), 1e-6
    for i in range(look.knots):
        x, y = keypoints[look.rows[1, i]]
        along = ramp((x - left[0]) / max(right[0] - left[0], 1e-6))
        sags[i] = y - left[1] - (right[1] - left[1]) * along
        deepest = max(deepest, sags[i])
    lift = max(1 - _SAG * (right[0] - left[0]) / deepest, 0) * shut * shut
    texels = 1 / look.plane[0, 0]
    for side in range(2):
        for point in range(ink.points):
            for axis in range(2):
                here = drawn = 0.0
                for i in range(look.knots):
                    k, share = look.rows[side, i], look.smooth[point, i]
                    here += share * (keypoints[k, axis] - axis * lift * sags[i])
                    drawn += share * look.keypoints[k, axis]
                ink.edges[side, point, axis] = (here - look.plane[axis, 2]) * texels
                ink.moves[side, point, axis] = (here - drawn) * texels


@jit_with_gil
def _travel(look: Record, keypoints: Float32, k: int) -> float:
    drawn = look.keypoints
    return max(abs(keypoints[k, 0] - drawn[k, 0]), abs(keypoints[k, 1] - drawn[k, 1]))


@jit_with_gil
def _width(look: Record, keypoints: Float32) -> float:
    low, high = np.inf, -np.inf
    for side in range(2):
        for i in range(look.knots):
            x = keypoints[look.rows[side, i], 0]
            low, high = min(low, x), max(high, x)
    return high - low


@jit_with_gil
def _between(value: float, low: float, high: float) -> float:
    return ramp((value - low) / (high - low))


# MERGED:
# From a motion to the numbers that the kernels draw by, for the CPU and the GPU alike.


_FACE = record(
    ("projection", "f4", (2, 4)),
    ("unit", "f4"),
    ("source", "f4", (layout.KEYPOINTS, 2)),
    ("neutral", "f4", (layout.KEYPOINTS, 2)),
    ("from_source", "f4", (layout.KEYPOINTS, 2, 2)),
    ("shoulders", "i4", 2),
)
_OPENING = record(
    ("plane", "f8", (4, 3)),
    ("watched", "u1", layout.KEYPOINTS),
    ("fade_in", "f4"),
    ("anchor", "i4"),
    ("layer_motion", "f4", (MAX_LAYERS, 3)),
    ("purses", "i4"),
    ("shading", SHADING),
)
_SHAPES = (layout.KEYPOINTS, 2), (layout.KEYPOINTS, 2, 2), (2,)


class Planner:
    """One scene, laid out as tables for compiled code. A plan takes a few microseconds."""

    def __init__(self, scene: "Scene") -> None:
        self._projection, self._unit = scene.projection, scene.unit
        self._neutral = scene.neutral.keypoints
        face = scene.projection, scene.unit, scene.source.keypoints, self._neutral
        self._face = np.array([(*face, scene.from_source, layout.SHOULDERS)], _FACE)[0]
        self._openings = np.array([_row(opening) for opening in scene.openings], _OPENING)
        self._looks = look_table(scene.features)
        self.figure = RenderAssets(
            scene.skin,
            scene.triangles,
            scene.texels,
            scene.texture,
            scene.background,
            scene.opaque,
            tuple(
                OpeningAssets(part.edges.astype(np.int32), part.layers) for part in scene.openings
            ),
            tuple(cels for feature in scene.features for cels in feature.cels),
        )

    def plan(self, motion: Motion, plan: DrawParams) -> None:
        """Write over `plan`. The motion must be oriented already."""
        keypoints = np.ascontiguousarray(motion.keypoints, np.float32)
        jacobians = np.ascontiguousarray(motion.jacobians, np.float32)
        hair = np.ascontiguousarray(motion.hair, np.float32)
        if (shapes := (keypoints.shape, jacobians.shape, hair.shape)) != _SHAPES:
            raise ValueError(
                f"a motion's keypoints, Jacobians and hair are {shapes}, not {_SHAPES}"
            )
        posed = head.apply_pose(self._projection, self._unit, motion.pose)
        _plan_moves(self._face, keypoints, jacobians, hair, posed, plan.moves)
        plan.counts.fill(0)
        if len(self._openings):
            lips = float(max(lip_rounding(keypoints, self._neutral), 0)), lip_gap(keypoints)
            plan.counts[0] = _plan_fills(
                self._face, self._openings, keypoints, posed, *lips, plan.fills
            )
        if len(self._looks):
            plan.counts[1] = plan_inks(self._looks, keypoints, posed, plan.inks)


def _row(opening: "StagedOpening") -> tuple[object, ...]:
    watched = np.isin(np.arange(layout.KEYPOINTS), opening.watched)
    layer_motion = np.pad(
        opening.layer_motion, ((0, MAX_LAYERS - len(opening.layer_motion)), (0, 0))
    )
    purses, shading = layer_motion[:, 2].any(), tuple(opening.shading)
    return opening.plane, watched, opening.fade_in, opening.anchor, layer_motion, purses, shading


@jit_with_gil
def _plan_moves(
    face: Record, keypoints: Float32, jacobians: Float32, hair: Float32, posed: Float32, out: Record
) -> None:
    # Near keypoint k, a source point z goes to K_drv + J_drv inv(J_src) (z - K_src).
    motions, back = out.motions, face.from_source
    for i in range(2):
        for k in range(len(keypoints)):
            motions[k, i, 0] = keypoints[k, i] - face.source[k, i]
            for j in range(2):
                product = jacobians[k, i, 0] * back[k, 0, j] + jacobians[k, i, 1] * back[k, 1, j]
                motions[k, i, 1 + j] = product - (i == j)
        for j in range(4):
            out.rest[i, j], out.posed[i, j] = face.projection[i, j], posed[i, j]
        for side in range(2):
            out.body[side, i] = motions[face.shoulders[side], i, 0] * face.unit
        out.body[2, i] = hair[i] * face.unit


@jit_with_gil
def _plan_fills(
    face: Record,
    openings: NDArray[Any],
    keypoints: Float32,
    posed: Float32,
    pursed: float,
    parted: float,
    fills: NDArray[Any],
) -> int:
    count = 0
    for index in range(len(openings)):
        opening, fill, travel = openings[index], fills[count], 0.0
        for k in range(len(keypoints)):
            for i in range(2 if opening.watched[k] else 0):
                travel = max(travel, abs(keypoints[k, i] - face.source[k, i]))
        if not travel > 0:  # The picture shows its own inside.
            continue
        count += 1
        fill.gap, fill.opacity, fill.shading = (
            index,
            ramp(travel / opening.fade_in),
            opening.shading,
        )
        map_to_layers(posed, opening.plane, fill.to_layer)
        across = keypoints[opening.anchor, 0] - face.neutral[opening.anchor, 0]
        down = keypoints[opening.anchor, 1] - face.neutral[opening.anchor, 1]
        for layer in range(len(fill.shifts)):
            layer_motion = opening.layer_motion[layer]
            fill.shifts[layer, 0] = layer_motion[0] * across
            fill.shifts[layer, 1] = layer_motion[1] * down + layer_motion[2] * pursed
        if opening.purses:
            # Pursed lips stand off the teeth, hide most of them and put the rest in shadow. A lower
            # lip that stays up, as for "f", lies against them, so they catch the light.
            lit = ramp((parted - 2 * down) / 0.016) * (1 - pursed)
            fill.shading.full_gap *= (1 + pursed) * (1 - 0.55 * lit)
            fill.shading.lining_depth *= 1 - 0.8 * lit
            fill.shading.shadow *= 1 - 0.5 * lit
    return count
