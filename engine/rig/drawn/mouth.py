"""A drawn mouth."""

from dataclasses import replace

import numpy as np

from ...arrays import Floats, Pixels, smoothstep
from ...face import layout
from ...face.geometry import Face
from ...face.layout import lip_gap, lower, upper
from ..inpaint import inpaint_smooth
from ..opening import Canvas, as_layer, luma, mix
from .segmentation import Segmentation, segment_part
from .variant import Anchor, Layer, Variant, build_variant, soften

# Lengths are in eye distances.
SHUT_GAP = 0.022  # A mouth with a smaller gap was drawn as a line.
_OWN_INSIDE = 0.07  # One with a larger gap shows enough of its inside to speak with.
_TOP, _BOTTOM = upper(layout.INNER_LIPS), lower(layout.INNER_LIPS)


def shut(keypoints: Floats) -> Floats:
    """`keypoints` with the lips together. A mouth drawn open becomes a smooth line."""
    keypoints = keypoints.copy()
    line = (keypoints[_TOP] + keypoints[_BOTTOM]) / 2
    if (gap := lip_gap(keypoints)) >= SHUT_GAP:
        left, right = keypoints[layout.corners(layout.INNER_LIPS)]
        across = np.linspace(-1, 1, len(_TOP))[:, None]
        width = right[0] - left[0]
        sag = np.clip(
            0.4 * (line[:, 1].mean() - (left[1] + right[1]) / 2), -0.05 * width, 0.12 * width
        )
        line = (left + right) / 2 + 0.9 * across * (right - left) / 2
        line[:, 1] += sag * (1 - across[:, 0] ** 2) + 0.1 * gap
        keypoints[layout.JAW, 1] -= 0.1 * gap * np.sin(np.linspace(0, np.pi, len(layout.JAW)))
    keypoints[_TOP] = keypoints[_BOTTOM] = line
    return keypoints


def mouth_look(picture: Pixels, face: Face) -> Variant:
    keypoints = face.points[:, :2]
    lips, corners = (
        keypoints[layout.INNER_LIPS],
        keypoints[layout.corners(layout.INNER_LIPS)].mean(axis=0),
    )
    extent = np.array([lips.min(axis=0) - [0.16, 0.15], lips.max(axis=0) + np.array([0.16, 0.28])])
    canvas = Canvas(face, layout.INNER_LIPS, 0.0, extent - corners)
    own = canvas.pixels(picture)
    beside = abs(canvas.x - canvas.centre[0]) < np.ptp(canvas.ends) / 2 + 0.06
    tone = np.median(own[canvas.between(canvas.top - 0.11, canvas.top - 0.03) & beside], axis=0)
    room = keypoints[layout.CHIN, 1] - lips[:, 1].max()
    under = smoothstep(0, 0.03, canvas.y - canvas.bottom)
    marks = segment_part(
        canvas, own, tone, 0.05 + (np.clip(0.45 * room, 0.03, 0.08) - 0.05) * under
    )

    gap = lip_gap(keypoints)
    seen = canvas.between(canvas.top + 0.008, canvas.bottom - 0.008)
    # Nor does a grin that is much teeth.
    if gap >= _OWN_INSIDE and (luma(own[seen]) < 0.85 * luma(tone)).mean() > 0.72:
        inside = [
            Layer(
                as_layer(inpaint_smooth(own, seen).astype(np.float32), 1.0), Anchor.TOP, inside=True
            )
        ]
    else:
        inside = [soften(layer, canvas) for layer in _new_inside(canvas, marks)]
    marks = replace(
        marks, occluder=marks.occluder * ~canvas.between(canvas.top - 0.03, canvas.bottom + 0.03)
    )
    look = build_variant(
        canvas, keypoints, marks, inside, float(np.clip(marks.line_width, 0.007, 0.022))
    )
    if gap < SHUT_GAP or look.has_lips:
        return look
    # An open mouth's outline would be a smudge once pressed flat, so it is drawn anew.
    blank = np.zeros_like(marks.skin)
    return replace(look, lower=Layer(blank, Anchor.NOTHING), upper=Layer(blank, Anchor.NOTHING))


def _new_inside(canvas: Canvas, marks: Segmentation) -> list[Layer]:
    """Flat colours, as cel shading has them. Line art gets tints of its line."""
    coloured = smoothstep(4, 18, float(np.ptp(marks.tone)))
    light = 0.55 + 0.45 * luma(marks.tone) / 230

    def colour(flesh: list[float], tint: float) -> Floats:
        plain = marks.ink + tint * (marks.tone - marks.ink)
        chosen = plain + coloured * (0.8 * light * np.array(flesh) + 0.2 * plain - plain)
        return np.broadcast_to(chosen, (*canvas.shape, 3))

    x, width = canvas.x - canvas.centre[0], max(float(np.ptp(canvas.ends)), 0.14)
    tongue = canvas.y - canvas.bottom + 0.036 - 0.06 * (2 * x / width) ** 2
    shown = 0.013 * smoothstep(0.1, 0.2, width)  # A tiny mouth has no room for teeth.
    teeth = canvas.top + shown + marks.line_width / 2 - canvas.y
    white = np.full(3, 0.25 * float(luma(marks.tone)) + 188)
    enamel = mix(colour([255, 250, 248], 1.0), white, np.full(canvas.shape, 0.7))
    return [
        Layer(as_layer(colour([118, 36, 48], 0.3), 1.0), Anchor.NOTHING, inside=True),
        Layer(
            as_layer(colour([235, 122, 128], 0.7), smoothstep(-0.003, 0.003, tongue)),
            Anchor.BOTTOM,
            inside=True,
        ),
        Layer(
            as_layer(enamel, smoothstep(-0.002, 0.002, teeth) * (shown > 0.006)),
            Anchor.TOP,
            inside=True,
        ),
    ]
