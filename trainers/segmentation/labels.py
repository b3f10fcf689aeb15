"""Partial labels: for each pixel, a byte whose bits are the answers that may be right.

Bit `1 << part` allows that `Part`. Two further bits allow glasses and their absence. A label says
what the pixel is where the character is opaque; the background's share comes from the alpha.
"""

import cv2
import numpy as np

from ...engine.arrays import Floats, Pixels
from ...engine.face import layout
from ...engine.face.parts import GLASSES, Part, face_coordinates, face_frame
from ...engine.media.affine import transform

FACE, FRONT_HAIR, BACK_HAIR, BODY, OCCLUDER = (1 << part for part in list(Part)[1:])
HAIR = FRONT_HAIR | BACK_HAIR
CHARACTER = FACE | HAIR | BODY
WITH_GLASSES, WITHOUT_GLASSES = 1 << GLASSES, 2 << GLASSES
EITHER_GLASSES = WITH_GLASSES | WITHOUT_GLASSES

# The groups of a dataset's synthetic clips.
SYNTHETIC_GROUP, MICROPHONE_GROUP, HAND_GROUP, GLASSES_GROUP = (
    f"synthetic-{kind}" for kind in ("characters", "microphones", "hands", "glasses")
)
GLASSES_EYE_DISTANCE = 64  # pixels between a wearer's eyes, either side of the image's centre
HAND_COLOUR = 200  # the grey level of a hand's lit skin, which is tinted when pasted


def with_glasses(parts: Pixels, landmarks: Floats, *, worn: bool) -> Pixels:
    """`parts` with its glasses bits set. Worn glasses cover the eyes, and may reach further."""
    glasses = np.full_like(parts, WITHOUT_GLASSES)
    if worn:
        x, y = face_coordinates(landmarks, *parts.shape[::-1])
        local = transform(face_frame(landmarks), landmarks)
        eyes = [local[eye].mean(axis=0) for eye in layout.LANDMARK_EYES]
        glasses[(abs(x) < 1.4) & (abs(y - eyes[0][1] - 0.08) < 0.52)] = EITHER_GLASSES
        for across, down in eyes:
            glasses[np.hypot((x - across) / 0.32, (y - down - 0.04) / 0.19) < 1] = WITH_GLASSES
        parts = parts | FACE * (glasses != WITHOUT_GLASSES)  # SAM can take a frame for hair.
    return np.asarray(parts & (0xFF ^ EITHER_GLASSES) | glasses, np.uint8)


def over(front: Pixels, back: Pixels) -> Pixels:
    """Premultiplied RGBA composited over premultiplied RGBA."""
    clear = cv2.merge([255 - front[..., 3]] * 4)
    return np.asarray(cv2.add(front, cv2.multiply(back, clear, scale=1 / 255)), np.uint8)


def cut_edges(picture: Pixels) -> np.ndarray:
    """Whether the image's edge cuts the character: [[left, top], [right, bottom]]."""
    alpha = picture[..., 3]
    edges = [alpha[:, 1], alpha[1], alpha[:, -2], alpha[-2]]
    return np.array([(edge > 127).mean() > 0.08 for edge in edges]).reshape(2, 2)


def paste(front: Pixels, view: np.ndarray) -> Pixels:
    """Premultiplied RGBA over RGB."""
    both = over(front, np.asarray(cv2.cvtColor(view, cv2.COLOR_RGB2RGBA), np.uint8))
    return np.asarray(cv2.cvtColor(both, cv2.COLOR_RGBA2RGB), np.uint8)
