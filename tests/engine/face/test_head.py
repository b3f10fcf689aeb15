import numpy as np
import pytest

from lipflap.engine.face import layout
from lipflap.engine.face.head import HeadTransform, rotation


@pytest.mark.parametrize("seed", range(5))
def test_a_moved_head_gives_back_its_pose_and_keeps_its_keypoints(avatar, seed):
    pose = np.random.default_rng(seed).uniform(-0.4, 0.4, 6)
    mesh, start = avatar.portrait.points, avatar.face.head
    turned = (start.to_head(mesh) - layout.NECK_PIVOT) @ rotation(*pose[:3]).T * np.exp(pose[3])
    moved = start.to_image(turned + layout.NECK_PIVOT) + np.append(pose[4:], 0) * start.eye_distance
    head = HeadTransform.of(moved)
    np.testing.assert_allclose(head.pose_from(start), pose, atol=1e-5)
    np.testing.assert_allclose(head.keypoints(moved), start.keypoints(mesh), atol=1e-5)


def test_each_point_of_a_loops_bottom_lies_under_its_top(avatar):
    points = avatar.source.keypoints
    for loop in (layout.OUTER_LIPS, *layout.EYES):
        top, bottom = points[layout.upper(loop)], points[layout.lower(loop)]
        assert (np.diff(top[:, 0]) > 0).all()
        assert (bottom[1:-1, 1] > top[1:-1, 1]).all()
        assert abs(bottom[:, 0] - top[:, 0]).max() < 0.05
