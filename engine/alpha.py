"""Taking the transparency out of a picture."""

import cv2
import numpy as np

from .arrays import Floats, Pixels


def laid_over(picture: Pixels, backdrop: Floats | float) -> Pixels:
    """RGB, from RGB or RGBA. The backdrop is a grey level, or a colour."""
    if picture.shape[2] == 3:
        return picture
    alpha = cv2.cvtColor(cv2.extractChannel(picture, 3), cv2.COLOR_GRAY2RGB)
    front = cv2.multiply(cv2.cvtColor(picture, cv2.COLOR_RGBA2RGB), alpha, scale=1 / 255)
    if isinstance(backdrop, np.ndarray):
        behind = cv2.transform(255 - alpha, np.diag(backdrop / 255))
        return np.asarray(cv2.add(front, behind), np.uint8)
    return np.asarray(cv2.addWeighted(front, 1, alpha, -backdrop / 255, backdrop), np.uint8)
