import shutil

import pytest

from lipflap.engine.errors import InputError
from lipflap.engine.face import layout
from lipflap.engine.weights import Weights
from lipflap.engine.weights.folder import (
    BLENDSHAPES_FILE,
    KEYPOINTS_FILE,
    MANIFEST,
    POSE_FILE,
    SHIPPED,
)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SHIPPED, tmp_path / "weights")


def test_sessions_share_one_copy_of_the_weights():
    assert Weights.load() is Weights.load(SHIPPED)


def test_the_basis_has_an_offset_for_every_keypoint_of_the_layout():
    assert Weights.load().basis.shape[1:] == (layout.KEYPOINTS, 2)


def test_a_folder_with_no_manifest_is_refused_by_name(tmp_path):
    with pytest.raises(InputError, match=f"{tmp_path.name}: not a weights folder"):
        Weights.load(tmp_path)


@pytest.mark.parametrize("name", [MANIFEST, POSE_FILE, KEYPOINTS_FILE, BLENDSHAPES_FILE])
def test_a_damaged_file_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:100])
    with pytest.raises(InputError, match=name):
        Weights.load(folder)


def test_another_format_is_refused(folder):
    (folder / MANIFEST).write_text('{"format": 99}')
    with pytest.raises(InputError, match="format 99"):
        Weights.load(folder)


def test_one_model_in_the_place_of_another_is_refused(folder):
    shutil.copy(folder / POSE_FILE, folder / KEYPOINTS_FILE)
    with pytest.raises(InputError, match="not lipflap's keypoints model"):
        Weights.load(folder)
