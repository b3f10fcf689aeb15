"""Video stabilisation: taking a handheld camera's motion out of a tracked face's."""

import cv2
import numpy as np

from ..arrays import Floats, Pixels, smoothstep
from ..media import FPS
from ..media.affine import compose, crop_transform, inverse, transform
from . import layout
from .optical_flow import FeatureTracker

_SIDE = 256  # pixels along the longer side of the view in which the background is tracked
_CLEARANCE = 0.15  # eye distances kept between the person and the background's features
_SPACING = 7  # view pixels between features
_CONTRAST = 10  # grey levels round a feature; less is noise or banding, which does not move
_MIN_INLIERS = 10  # features that must agree on the camera's motion
_TOLERANCE = 0.6  # view pixels, for RANSAC
_KEY_FRAME_SHARE = 0.5  # A new key frame is taken when fewer of the features agree.
_DECAY = 1 - 1 / (3 * FPS)  # of the regression's running sums, a frame
# The background's motion counts as the camera's as the face's regression slope on it rises so.
_CAMERA_SLOPES = (0.15, 0.4)
_RIGID = layout.MESH_RIGID_LEFT + layout.MESH_RIGID_RIGHT
_IDENTITY = np.eye(2, 3)


class Stabiliser:
    """Fits a similarity to features of the background. `person` masks the person in `grey`."""

    def __init__(self, grey: Pixels, mesh: Floats, person: Pixels) -> None:
        scale = _SIDE / max(grey.shape)
        self._size = round(grey.shape[1] * scale), round(grey.shape[0] * scale)
        self._into_view = crop_transform(0, scale)
        self._face = self._first_face = transform(self._into_view, mesh[_RIGID, :2])
        reach = 2 * round(_CLEARANCE * scale * float(layout.eye_distance(mesh))) + 9
        self._person = cv2.dilate(self._view(person), np.ones((reach, reach), np.uint8))
        self._steady = _IDENTITY  # from this frame's view to the first frame's
        self._covariance = self._variance = 0.0
        self.sees_background = False  # A plain wall shows no camera motion.
        self._take_key_frame(self._view(grey))
        # Before a plain wall, a later key frame would find features only on the person.
        self._is_plain = len(self._features.places) < 2 * _MIN_INLIERS

    def __call__(self, grey: Pixels, mesh: Floats) -> Floats:
        """The similarity (2, 3) from this picture to the one that a fixed camera would give."""
        before, face = self._face, transform(self._into_view, mesh[_RIGID, :2])
        self._face = face
        step = None if self._is_plain else self._background_step(self._view(grey))
        self.sees_background = step is not None
        if step is not None:
            share = self._camera_share(transform(step, before) - before, face - before)
            self._steady = compose(self._steady, inverse(_IDENTITY + share * (step - _IDENTITY)))
        return compose(inverse(self._into_view), compose(self._steady, self._into_view))

    def _camera_share(self, background: Floats, face: Floats) -> float:
        """A camera moves face and background alike. A screen behind the face moves only itself."""
        self._covariance = _DECAY * self._covariance + float((background * face).sum())
        self._variance = _DECAY * self._variance + float((background**2).sum())
        return float(smoothstep(*_CAMERA_SLOPES, self._covariance / (self._variance + 1e-9)))

    def _background_step(self, view: Pixels) -> Floats | None:
        """The background's motion since the last frame, or None if too little of it is seen."""
        places, step, inlier_count = self._features.places, None, 0
        if len(places) >= _MIN_INLIERS:
            found, seen = self._features.find(view, transform(self._from_key_frame, places))
            if seen.sum() >= _MIN_INLIERS:
                fit, inliers = cv2.estimateAffinePartial2D(
                    places[seen > 0], found[seen > 0], ransacReprojThreshold=_TOLERANCE
                )
                inlier_count = 0 if fit is None else int(inliers.sum())
                if inlier_count >= _MIN_INLIERS:
                    before, self._from_key_frame = self._from_key_frame, np.asarray(fit, float)
                    step = compose(self._from_key_frame, inverse(before))
        if step is None or inlier_count < _KEY_FRAME_SHARE * len(places):
            self._take_key_frame(view)
        return step

    def _take_key_frame(self, view: Pixels) -> None:
        """Features are found again in a key frame, so that no error adds up between two."""
        shift = self._face.mean(axis=0) - self._first_face.mean(axis=0)
        with_head, _ = cv2.estimateAffinePartial2D(self._first_face, self._face, method=cv2.LMEDS)
        # The body may have stayed in its place, shifted with the head, or tilted with it.
        placements = [inverse(self._steady), np.column_stack([np.eye(2), shift]), with_head]
        person = np.maximum.reduce(
            [
                cv2.warpAffine(self._person, each, self._size, borderMode=cv2.BORDER_REPLICATE)
                for each in placements
                if each is not None
            ]
        )
        contrast = cv2.morphologyEx(view, cv2.MORPH_GRADIENT, np.ones((7, 7), np.uint8))
        background = np.asarray((person == 0) & (contrast > _CONTRAST), np.uint8)
        self._features = FeatureTracker(view, background, _SPACING)
        self._from_key_frame = _IDENTITY

    def _view(self, image: Pixels) -> Pixels:
        # Area averaging by a whole factor is several times as fast as by any other.
        doubled = cv2.resize(image, (2 * self._size[0], 2 * self._size[1]))
        return np.asarray(cv2.resize(doubled, self._size, interpolation=cv2.INTER_AREA), np.uint8)
