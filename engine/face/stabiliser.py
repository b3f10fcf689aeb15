"""Video stabilisation: removes a handheld camera's motion from a tracked face."""

import cv2
import numpy as np

from ..arrays import Floats, Pixels, smoothstep
from ..media import FPS
from ..media.affine import compose, crop_transform, inverse, transform
from . import layout
from .optical_flow import FeatureTracker

_SIDE = 256  # pixels along the longer side of the downscaled frame
_CLEARANCE = 0.15  # eye distances kept between the person and the background's features
_SPACING = 7  # downscaled pixels between features
_MIN_CONTRAST = 10  # grey levels round a feature; less is noise or banding, which does not move
_MIN_INLIERS = 10  # features that must agree on the camera's motion
_RANSAC_THRESHOLD = 0.6  # downscaled pixels
_KEY_FRAME_INLIERS = 0.5  # A smaller fraction of inliers starts a new key frame.
_DECAY = 1 - 1 / (3 * FPS)  # per frame, of the regression's running sums
# The range of the slope of face motion on background motion, over which the background's motion
# comes to count as the camera's.
_CAMERA_SLOPES = (0.15, 0.4)
_RIGID = layout.MESH_RIGID_LEFT + layout.MESH_RIGID_RIGHT
_IDENTITY = np.eye(2, 3)


class Stabiliser:
    """Fits a similarity to background features by RANSAC. `person` masks the person in `grey`."""

    def __init__(self, grey: Pixels, mesh: Floats, person: Pixels) -> None:
        scale = _SIDE / max(grey.shape)
        self._size = round(grey.shape[1] * scale), round(grey.shape[0] * scale)
        self._to_small = crop_transform(0, scale)
        self._face_points = self._first_face_points = transform(self._to_small, mesh[_RIGID, :2])
        kernel_side = 2 * round(_CLEARANCE * scale * float(layout.eye_distance(mesh))) + 9
        self._person = cv2.dilate(
            self._downscale(person), np.ones((kernel_side, kernel_side), np.uint8)
        )
        self._to_first = _IDENTITY  # from this downscaled frame to the first
        self._covariance = self._variance = 0.0
        self.sees_background = False  # A plain wall shows no camera motion.
        self._take_key_frame(self._downscale(grey))
        # With a plain wall, a later key frame would find features only on the person.
        self._is_plain = len(self._features.points) < 2 * _MIN_INLIERS

    def __call__(self, grey: Pixels, mesh: Floats) -> Floats:
        """The similarity (2, 3) from this frame to the frame that a fixed camera would give."""
        before, face = self._face_points, transform(self._to_small, mesh[_RIGID, :2])
        self._face_points = face
        step = None if self._is_plain else self._background_step(self._downscale(grey))
        self.sees_background = step is not None
        if step is not None:
            weight = self._camera_weight(transform(step, before) - before, face - before)
            self._to_first = compose(
                self._to_first, inverse(_IDENTITY + weight * (step - _IDENTITY))
            )
        return compose(inverse(self._to_small), compose(self._to_first, self._to_small))

    def _camera_weight(self, background: Floats, face: Floats) -> float:
        """How far the background's motion is the camera's, from 0 to 1.

        A camera moves face and background alike; a screen behind the face moves only itself.
        """
        self._covariance = _DECAY * self._covariance + float((background * face).sum())
        self._variance = _DECAY * self._variance + float((background**2).sum())
        return float(smoothstep(*_CAMERA_SLOPES, self._covariance / (self._variance + 1e-9)))

    def _background_step(self, small: Pixels) -> Floats | None:
        """The background's motion (2, 3) since the last frame, or None with too few inliers."""
        points, step, inlier_count = self._features.points, None, 0
        if len(points) >= _MIN_INLIERS:
            found, status = self._features.track(small, transform(self._from_key_frame, points))
            if status.sum() >= _MIN_INLIERS:
                fit, inliers = cv2.estimateAffinePartial2D(
                    points[status > 0], found[status > 0], ransacReprojThreshold=_RANSAC_THRESHOLD
                )
                inlier_count = 0 if fit is None else int(inliers.sum())
                if inlier_count >= _MIN_INLIERS:
                    before, self._from_key_frame = self._from_key_frame, np.asarray(fit, float)
                    step = compose(self._from_key_frame, inverse(before))
        if step is None or inlier_count < _KEY_FRAME_INLIERS * len(points):
            self._take_key_frame(small)
        return step

    def _take_key_frame(self, small: Pixels) -> None:
        """Detect new features. Frames are matched to the key frame, so errors do not accumulate."""
        shift = self._face_points.mean(axis=0) - self._first_face_points.mean(axis=0)
        head_motion, _ = cv2.estimateAffinePartial2D(
            self._first_face_points, self._face_points, method=cv2.LMEDS
        )
        # The body may have stayed in its place, shifted with the head, or tilted with it.
        placements = [inverse(self._to_first), np.column_stack([np.eye(2), shift]), head_motion]
        person = np.maximum.reduce(
            [
                cv2.warpAffine(self._person, each, self._size, borderMode=cv2.BORDER_REPLICATE)
                for each in placements
                if each is not None
            ]
        )
        contrast = cv2.morphologyEx(small, cv2.MORPH_GRADIENT, np.ones((7, 7), np.uint8))
        background = np.asarray((person == 0) & (contrast > _MIN_CONTRAST), np.uint8)
        self._features = FeatureTracker(small, background, _SPACING)
        self._from_key_frame = _IDENTITY

    def _downscale(self, image: Pixels) -> Pixels:
        # Area averaging is several times as fast by an integer factor.
        doubled = cv2.resize(image, (2 * self._size[0], 2 * self._size[1]))
        return np.asarray(cv2.resize(doubled, self._size, interpolation=cv2.INTER_AREA), np.uint8)
