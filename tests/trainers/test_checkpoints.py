"""Checkpoint averaging."""

import json
from dataclasses import replace

import pytest
import torch

from lipflap.engine.weights.folder import KEYPOINTS_FILE, MANIFEST
from lipflap.trainers.checkpoints import Checkpoint
from lipflap.trainers.export.weights import export_run
from lipflap.trainers.loop import fit
from lipflap.trainers.presets import load_presets
from lipflap.trainers.stages import build_stage, train_stage, train_stages


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.fixture(scope="module")
def preset(tiny):
    """Checkpoints fall at steps 2, 4, 6, 8 and 9."""
    return tiny("keypoints", steps=9, checkpoint_every=2, average_checkpoints=3)[0]


@pytest.fixture(scope="module")
def averaged(tmp_path_factory, prepared, preset):
    run = tmp_path_factory.mktemp("averaged")
    train_stage(preset, prepared, run)
    return run


@pytest.fixture(scope="module")
def plain(tmp_path_factory, prepared, preset):
    """The same run with no averaging: each checkpoint's state, and the last metrics."""
    run, states = tmp_path_factory.mktemp("plain"), {}
    stage = build_stage(replace(preset, average_checkpoints=1), prepared, run)
    validate = stage.validate

    def record_and_validate():
        saved = Checkpoint.find(run, "keypoints")
        assert not saved.earlier
        states[saved.step] = saved.weights
        return validate()

    stage.validate = record_and_validate
    return states, fit(stage)


def test_the_weights_are_the_mean_of_the_last_checkpoints_of_an_unchanged_run(averaged, plain):
    saved, (states, _) = Checkpoint.find(averaged, "keypoints"), plain
    assert_identical(saved.model, states[9])
    mean = {key: (states[6][key] + states[8][key] + states[9][key]) / 3 for key in states[9]}
    torch.testing.assert_close(saved.weights, mean, rtol=1e-6, atol=1e-7)
    assert_identical(saved.weights["basis"], states[9]["basis"])


def test_export_writes_the_mean(averaged, tmp_path):
    assert "the mean of 3 checkpoints" in export_run(averaged, tmp_path / "out")["keypoints"]
    saved, exported = Checkpoint.find(averaged, "keypoints"), {}
    for name, model in (("mean", saved.weights), ("last", saved.model)):
        replace(saved, model=model, earlier={}).save(tmp_path / name)
        export_run(tmp_path / name, tmp_path / name)
        exported[name] = (tmp_path / name / KEYPOINTS_FILE).read_bytes()
    assert exported["mean"] == (tmp_path / "out" / KEYPOINTS_FILE).read_bytes() != exported["last"]
    manifest = json.loads((tmp_path / "out" / MANIFEST).read_text())
    assert manifest["keypoints"]["average_checkpoints"] == 3
    assert load_presets("finetune", [f"start={tmp_path / 'out'}"])[0].average_checkpoints == 1


def test_the_mean_is_validated_beside_the_last_checkpoint(averaged, plain, prepared, preset):
    logged = json.loads((averaged / "keypoints.jsonl").read_text().splitlines()[-1])
    finished = train_stage(preset, prepared, averaged)  # has no step left, and only validates
    assert logged["range"] == round(finished["range"], 4) != logged["last_range"]
    assert logged["last_range"] == round(plain[1]["range"], 4)


def test_a_run_killed_among_the_averaged_checkpoints_resumes_to_the_same_mean(
    averaged, prepared, preset, tmp_path
):
    stage = build_stage(preset, prepared, tmp_path)
    losses, calls = stage.losses, iter(range(8))
    stage.losses = lambda batch: next(calls) < 8 and losses(batch)
    with pytest.raises(StopIteration):
        fit(stage)
    killed = Checkpoint.find(tmp_path, "keypoints")
    assert (list(killed.earlier), killed.step) == ([6], 8)
    train_stage(preset, prepared, tmp_path)
    assert_identical(*(Checkpoint.find(run, "keypoints").weights for run in (tmp_path, averaged)))


@pytest.mark.parametrize(("steps", "earlier"), [(6, [4, 5]), (12, [8, 10])])
def test_an_extended_run_averages_its_new_last_checkpoints(
    steps, earlier, prepared, tiny, tmp_path
):
    (preset,) = tiny("pose", steps=5, checkpoint_every=2, average_checkpoints=3)
    for total in (5, steps):
        train_stage(replace(preset, steps=total), prepared, tmp_path)
    assert list(Checkpoint.find(tmp_path, "pose").earlier) == earlier


def test_later_stages_freeze_the_mean_and_accept_it_on_resuming(prepared, tiny, tmp_path):
    presets = tiny("font", steps=3, checkpoint_every=1, average_checkpoints=3)
    list(train_stages(presets, prepared, tmp_path))
    train_stage(replace(presets[-1], steps=4), prepared, tmp_path)
    fomm, font = (Checkpoint.find(tmp_path, stage) for stage in ("fomm", "font"))
    assert_identical(font.module_state("detector"), fomm.module_state("detector"))
    assert not fomm.weights["detector.maps.weight"].equal(fomm.model["detector.maps.weight"])
