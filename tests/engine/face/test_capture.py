from contextlib import closing

import numpy as np
import pytest

from lipflap.engine import InputError
from lipflap.engine.face import layout
from lipflap.engine.face.capture import FaceCapture, validate_view


def test_shoulders_are_followed_apart_from_the_head_though_the_exposure_changes(footage):
    with closing(FaceCapture()) as capture:
        mesh = capture(footage[0]).mesh
        neck, moved = int(mesh[:, 1].max()) + 5, footage[0].copy()
        moved[neck:] = np.roll(moved[neck:], 12, axis=1)
        shoulders = [capture((moved * 0.8).astype(np.uint8)) for _ in range(2)][-1].shoulders
    assert shoulders * layout.eye_distance(mesh) == pytest.approx(np.tile([12, 0], (2, 1)), abs=2)


def test_a_distant_face_is_found_where_it_is(avatar):
    room = np.full((720, 1280, 3), 128, np.uint8)
    room[200:712, 700:1212] = avatar.picture
    with closing(FaceCapture()) as capture:
        mesh = [capture(room) for _ in range(3)][-1].mesh
    points = mesh[layout.MESH_OF_KEYPOINT[layout.LANDMARKS], :2]
    assert abs(points - (700, 200) - avatar.landmarks).mean() < 2


@pytest.mark.parametrize("view", [b"jpeg", np.zeros((9, 9), np.uint8), np.zeros((9, 9, 3))])
def test_what_is_neither_image_nor_mesh_is_refused(view):
    with pytest.raises(InputError, match="uint8 RGB"):
        validate_view(view)


@pytest.mark.parametrize("value", [0.0, np.nan])
def test_a_mesh_with_no_shape_counts_as_no_face(value):
    assert validate_view(np.full((layout.MESH_POINTS, 3), value)) is None
