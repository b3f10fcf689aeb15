"""All use of mediapipe: the face mesh, the face finder and the person mask."""

from types import TracebackType
from typing import Any, Self

import numpy as np

from ..arrays import Floats, Pixels


def _solutions() -> Any:  # noqa: ANN401
    from mediapipe.python import solutions

    return solutions


class FaceTracker:
    """Follows one face through the frames of a video, or finds one in each `still` picture."""

    def __init__(self, *, still: bool = False) -> None:
        self._graph = _solutions().face_mesh.FaceMesh(static_image_mode=still, refine_landmarks=True)

    def __call__(self, image: Pixels) -> Floats | None:
        """The mesh (478, 3) of the face in an RGB image, in picture space."""
        faces = self._graph.process(np.ascontiguousarray(image)).multi_face_landmarks
        if not faces:
            return None
        height, width = image.shape[:2]
        points = np.array([(p.x, p.y, p.z) for p in faces[0].landmark], np.float32)
        return points * np.array([width, height, width], np.float32) - np.float32([0.5, 0.5, 0])

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._graph.close()
