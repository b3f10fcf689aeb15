import numpy as np
import pytest

from lipflap.engine.face.cuts import CutDetector, HistogramChange, find_cuts, landmarks_jumped


@pytest.mark.parametrize(
    ("shift", "light", "expected"), [(60, 0, False), (2, 80, False), (60, 80, True)]
)
def test_only_a_jump_into_another_picture_is_a_cut(avatar, shift, light, expected):
    cuts, grey, mesh = CutDetector(), avatar.picture[..., 1] // 2, avatar.portrait.points
    assert not cuts(grey, mesh)
    assert cuts(grey + np.uint8(light), np.add(mesh, [shift, 0, 0])) == expected


def test_a_recording_is_cut_where_either_the_face_jumps_or_the_colours_change(avatar):
    mesh, image = avatar.portrait.points, avatar.picture
    meshes = np.stack([mesh, mesh, *[np.add(mesh, [60, 0, 0])] * 4])
    change = HistogramChange()
    changes = np.array([change(frame) for frame in [image] * 4 + [image // 4] * 2])
    assert find_cuts(meshes, changes) == [2, 4]


@pytest.mark.parametrize(
    ("shift", "zoom", "expected"), [(10, 1.2, False), (90, 1, True), (0, 2, True), (0, 0.5, True)]
)
def test_landmarks_that_move_or_grow_too_much_are_another_face(avatar, shift, zoom, expected):
    before = avatar.landmarks
    centre = before.mean(axis=0)
    assert landmarks_jumped(before, centre + zoom * (before - centre) + [shift, 0]) == expected
