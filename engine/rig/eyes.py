"""The eyeball that shows between the lids, and the lid that comes down over it."""

import numpy as np

from ...kernels.inputs import Shading
from ..arrays import Floats, Ints, Pixels, smoothstep
from ..face import layout
from ..face.geometry import Face
from .inpaint import inpaint_smooth
from .neutral import OPEN_EYE
from .opening import Canvas, Opening, as_layer, luma, mix, to_rgb_tuple

_IRIS = 0.064  # its radius, in eye distances
_INSET = 0.006  # Pixels this close to a lid belong to it.


def eye_openings(
    picture: Pixels, face: Face, neutral: Floats, side: int
) -> tuple[Opening, Opening]:
    """The lid, then the eyeball."""
    loop, pupil = layout.EYES[side], int(layout.PUPILS[side])
    canvas = Canvas(face, loop, 0.0, np.array([[-0.22, -0.14], [0.22, 0.14]]))
    own = canvas.pixels(picture)
    skin = np.median(own[canvas.between(canvas.bottom + 0.04, canvas.bottom + 0.1)], axis=0)
    height = (canvas.bottom - canvas.top).max()
    if height > OPEN_EYE / 2:
        eyeball = inpaint_smooth(own, canvas.between(canvas.top + _INSET, canvas.bottom - _INSET))
    else:
        middle = np.append(neutral[loop].mean(axis=0) - [0, 0.01], face.points[loop, 2].mean())
        eyeball = _drawn_eyeball(canvas, canvas.place(middle[None])[0], skin)
    lashes = to_rgb_tuple(skin * 0.22)
    rim = np.median(own[canvas.between(canvas.bottom - _INSET, canvas.bottom + _INSET)], axis=0)
    shading = Shading(
        softness=0.014, rim_width=0.02, rim=0.0, seam=0.85,
        shadow_depth=0.02, shadow=0.0, corners=0.0, full_gap=0.035,
        lining_depth=0.002, dark=lashes, lining=to_rgb_tuple(rim),
    )  # fmt: skip
    layers = as_layer(eyeball.astype(np.float32), 1.0)[None]
    eye = Opening(layers, canvas.corner, loop, pupil, np.array([[1.0, 1, 0]]), shading)
    return _lid(canvas, own, skin, loop, height > OPEN_EYE / 2), eye


def _lid(canvas: Canvas, own: Pixels, cheek: Floats, loop: Ints, folded: bool) -> Opening:
    """An open eye's lid is folded into shadow. Stretched, that would look like a bruise."""
    above = own[canvas.between(canvas.top - 0.09, canvas.top - 0.03)]
    grey = luma(above)
    skin = 0.5 * above[grey >= np.median(grey)].mean(axis=0) + 0.42 * cheek
    # Thin skin is richer in colour, and more so in shade. Black and white stays as it is.
    hue = (skin + 1) / (luma(skin) + 1)
    skin = skin * hue**0.3
    shade = to_rgb_tuple(0.57 * skin * hue**0.4)
    shading = Shading(
        softness=0.045, rim_width=0.001, rim=0.0, seam=0.0,
        shadow_depth=0.06, shadow=0.5, corners=0.7, full_gap=0.02,
        lining_depth=0.001, dark=shade, lining=to_rgb_tuple(skin),
    )  # fmt: skip
    layers = as_layer(np.broadcast_to(skin, own.shape), 1.0)[None]
    # The onset is longer than a blink's travel, so some of the skin's own texture always shows.
    onset = 1.15 * float((canvas.bottom - canvas.top).max()) if folded else np.inf
    carrier = layout.middle(layout.upper(loop))
    return Opening(layers, canvas.corner, loop, carrier, np.zeros((1, 3)), shading, onset)


def _drawn_eyeball(canvas: Canvas, pupil: Floats, skin: Floats) -> Floats:
    """For a picture whose eyes are shut."""
    radius = np.hypot(canvas.x - pupil[0], canvas.y - pupil[1])
    white = (0.5 * skin + 0.5 * luma(skin)) * 0.8 + 25
    ball = mix(white, skin * 0.5, smoothstep(0.06, 0.2, radius))
    ball = mix(ball, skin * 0.28, smoothstep(_IRIS + 0.008, _IRIS - 0.008, radius))
    ball = mix(ball, skin * 0.08, smoothstep(0.032, 0.02, radius))
    glint = np.hypot(canvas.x - pupil[0] + 0.015, canvas.y - pupil[1] + 0.008)
    return mix(ball, white, 0.7 * smoothstep(0.012, 0.003, glint))
