import shutil
from dataclasses import replace

import numpy as np
import pytest

from lipflap.engine.drivers.lips import LabiodentalViseme
from lipflap.engine.errors import InputError
from lipflap.engine.face import layout
from lipflap.engine.face.layout import lip_gap
from lipflap.engine.weights import Weights
from lipflap.trainers.checkpoints import Checkpoint
from lipflap.trainers.data import audio_features
from lipflap.trainers.data.dataset import Clip, Dataset
from lipflap.trainers.export.weights import export_run
from lipflap.trainers.loop import fit
from lipflap.trainers.presets import load_preset
from lipflap.trainers.stages import build_stage, train_stage

PREDICTOR = replace(load_preset("keypoints"), steps=2, batch=2, frames=16, width=32)


@pytest.fixture(scope="module")
def data(tmp_path_factory, speech):
    dataset, motions = (
        Dataset(tmp_path_factory.mktemp("data")),
        audio_features.predict_motion(speech[0]),
    )
    keypoints = np.array([motion.keypoints for motion in motions])
    poses = np.array([motion.pose for motion in motions])
    dataset.add(
        Clip("a", "video", "a", len(poses), False), speech[0], keypoints=keypoints, pose=poses
    )
    dataset.save()
    return dataset.folder


@pytest.fixture(scope="module")
def probe_preset(wav2vec2):
    return replace(load_preset("bite"), backbone=wav2vec2, steps=30, batch=64, bfloat16=False)


def test_the_exported_probe_agrees_with_torch_and_matches_only_its_predictor(
    data, probe_preset, tmp_path
):
    with pytest.raises(InputError, match="needs the keypoints stage"):
        build_stage(probe_preset, data, tmp_path)
    train_stage(PREDICTOR, data, tmp_path)
    assert "bite" not in export_run(tmp_path, tmp_path / "without")

    fit(stage := build_stage(probe_preset, data, tmp_path))
    export_run(tmp_path, tmp_path / "with")
    read_out, states = Weights.load(tmp_path / "with").labiodental, stage._states
    expected = stage._logits(states).detach()
    np.testing.assert_allclose(states.numpy() @ read_out[:-1] + read_out[-1], expected, atol=1e-3)

    train_stage(replace(PREDICTOR, steps=3), data, tmp_path)
    with pytest.raises(InputError, match="another predictor"):
        export_run(tmp_path, tmp_path / "stale")
    (tmp_path / "keypoints.pt").unlink()
    train_stage(replace(PREDICTOR, seed=1), data, tmp_path)
    with pytest.raises(InputError, match="another predictor"):
        export_run(tmp_path, tmp_path / "stale")

    older = Checkpoint.find(tmp_path, "bite")
    older.model["predictor_step"].fill_(PREDICTOR.steps)
    older.save(tmp_path)
    assert "bite" in export_run(tmp_path, tmp_path / "older")


def test_the_probe_learns_from_the_averaged_predictor_that_is_exported(
    data, probe_preset, tmp_path
):
    train_stage(replace(PREDICTOR, checkpoint_every=1, average_checkpoints=2), data, tmp_path)
    fit(stage := build_stage(probe_preset, data, tmp_path))
    saved = Checkpoint.find(tmp_path, "keypoints")
    replace(saved, model=saved.weights, earlier={}).save(tmp_path)
    assert build_stage(probe_preset, data, tmp_path)._states.equal(stage._states)
    assert "bite" in export_run(tmp_path, tmp_path / "averaged")

    replace(saved, earlier={}).save(tmp_path)
    with pytest.raises(InputError, match="another predictor"):
        export_run(tmp_path, tmp_path / "last")


def test_the_probe_starts_alike_with_a_cold_and_a_warm_cache(data, probe_preset, tmp_path):
    train_stage(PREDICTOR, data, tmp_path)
    data = shutil.copytree(data, tmp_path / "data", ignore=shutil.ignore_patterns("cache"))
    cold, warm = (build_stage(probe_preset, data, tmp_path).read_out.weight for _ in range(2))
    assert cold.equal(warm)


@pytest.mark.parametrize(("logit", "gate", "active"), [(3, 1, True), (-3, 1, False), (3, 0, False)])
def test_a_labiodental_lifts_the_upper_lip_off_the_teeth_and_tucks_the_lower(
    avatar, logit, gate, active
):
    neutral = avatar.neutral.keypoints
    keypoints = neutral.copy()
    LabiodentalViseme(np.float32([1, 0]), neutral).apply(
        keypoints, np.full((2, 1, 1, 1), logit), gate
    )
    moved = (keypoints - neutral)[:, 1]
    assert lip_gap(keypoints) == pytest.approx(0.024 * active, abs=1e-6)
    assert (moved[layout.middle(layout.lower(layout.OUTER_LIPS))] < -0.01) == active
