"""The teacher, pose and keypoint stages, the loop that they share, and export."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from lipflap.engine.audio.features import BLOCK_SIZE
from lipflap.engine.errors import InputError
from lipflap.engine.face import layout
from lipflap.engine.weights import Weights
from lipflap.engine.weights.folder import KEYPOINTS_FILE, POSE_FILE, SHIPPED
from lipflap.trainers.checkpoints import Checkpoint
from lipflap.trainers.data import audio_features, mixtures
from lipflap.trainers.data.av_sync import correlation
from lipflap.trainers.data.dataset import Clip, Dataset, WeightedClipSampler
from lipflap.trainers.data.pseudo_labels import PseudoLabels
from lipflap.trainers.export.weights import export_run
from lipflap.trainers.loop import fit
from lipflap.trainers.presets import load_preset
from lipflap.trainers.stages import build_stage, train_stage
from lipflap.trainers.stages.keypoints import build_predictor
from lipflap.trainers.stages.pose import build_decoder
from lipflap.trainers.synthetic.noises import random_noise


def small(name, steps, **changes):
    sizes = {"steps": steps, "batch": 6, "frames": 32, "width": 32, "checkpoint_every": 1000}
    return replace(load_preset(name), **sizes | changes)


@pytest.fixture(scope="module")
def data(tmp_path_factory, speech):
    """The shipped driver stands in for a tracked speaker. Validation repeats the training clip."""
    dataset, audio = Dataset(tmp_path_factory.mktemp("data")), speech[0]
    motions = audio_features.predict_motion(audio)
    keypoints = np.array([motion.keypoints for motion in motions])
    gap = keypoints[:, layout.LOWER_LIP_MIDDLE, 1] - keypoints[:, layout.UPPER_LIP_MIDDLE, 1]
    arrays = {"keypoints": keypoints, "pose": np.array([m.pose for m in motions]), "gap": gap}
    for held_out in (False, True):
        dataset.add(Clip(f"video{held_out}", "video", "a", len(gap), held_out), audio, **arrays)
    dataset.add(Clip("speech", "speech", "b", 100, False), audio[50 * BLOCK_SIZE :])
    dataset.add(
        Clip("noise", "noise", "c", 50, False), random_noise("fan", 32000, np.random.default_rng(0))
    )
    dataset.save()
    return dataset.folder


@pytest.fixture(scope="module")
def run(tmp_path_factory, data, whisper):
    run = tmp_path_factory.mktemp("run")
    train_stage(small("teacher", 100, backbone=whisper, learning_rate=5e-3), data, run)
    train_stage(small("pose", 80, checkpoint_every=20, learning_rate=5e-3), data, run)
    train_stage(small("keypoints", 120, learning_rate=1e-2), data, run)
    return run


def log(run, stage):
    return [json.loads(line) for line in (run / f"{stage}.jsonl").read_text().splitlines()]


def test_the_teacher_learns_the_lips_and_labels_speech_that_has_no_video(run, data):
    assert log(run, "teacher")[-1]["lip_sync"] > 0.7
    dataset = Dataset.load(data)
    real = dataset.array(dataset.select("video")[0], "gap")[50:]
    assert correlation(PseudoLabels.find(run).labels["speech"][:, 0], real) > 0.5


def test_the_pose_model_learns_to_reconstruct_sequences(run):
    first, *_, last = log(run, "pose")
    assert last["ssim_loss"] < 0.9 * first["ssim_loss"]
    assert last["diversity"] > 0


def test_the_exported_run_drives_lips_as_it_was_trained_to(run, speech, tmp_path):
    export_run(run, tmp_path)
    predicted = audio_features.predict_lip_gap(speech[0], Weights.load(tmp_path))
    assert correlation(predicted, audio_features.predict_lip_gap(speech[0])) > 0.55


def test_the_exported_predictor_frame_by_frame_agrees_with_torch_on_the_whole(
    run, speech, tmp_path
):
    export_run(run, tmp_path)
    model, saved = Weights.load(tmp_path).keypoints, Checkpoint.find(run, "keypoints")
    predictor = build_predictor(saved.preset).eval()
    predictor.load_state_dict(saved.module_state("predictor"))
    windows, features = audio_features.extract_features(speech[0][: 60 * BLOCK_SIZE])
    pose, face = (np.random.default_rng(0).standard_normal((60, n), np.float32) for n in (6, 4))
    inputs = {"windows": windows, "cues": features, "pose": pose, "face": face}
    state, streamed = np.zeros(model.inputs["state"], np.float32), []
    whole, _ = predictor(*(torch.tensor(x)[None] for x in inputs.values()), torch.tensor(state))
    for frame in range(60):
        outputs, state = model(**{k: x[None, frame, None] for k, x in inputs.items()}, state=state)
        streamed.append(outputs[0, 0])
    np.testing.assert_allclose(streamed, whole[0].detach(), atol=0.01)


def test_the_exported_pose_decoder_frame_by_frame_agrees_with_torch_on_the_whole(run, tmp_path):
    export_run(run, tmp_path)
    model, saved = Weights.load(tmp_path).pose, Checkpoint.find(run, "pose")
    decoder = build_decoder(saved.preset).eval()
    decoder.load_state_dict(saved.module_state("decoder"))
    rng = np.random.default_rng(0)
    names = ("audio", "face", "phase")
    inputs = {name: rng.random((2, 20, model.inputs[name][-1]), np.float32) for name in names}
    fixed = {name: rng.random(model.inputs[name], np.float32) for name in ("sample", "state")}
    whole, _ = decoder(*(torch.tensor((inputs | fixed)[name]) for name in model.inputs))
    for frame in range(20):
        steps, fixed["state"] = model(**{k: x[:, frame, None] for k, x in inputs.items()}, **fixed)
        np.testing.assert_allclose(steps[:, 0], whole[:, frame].detach(), atol=1e-4)


def test_export_fills_in_the_shipped_model_for_a_stage_that_the_run_lacks(run, tmp_path):
    shutil.copy(run / "pose.pt", tmp_path)
    assert export_run(tmp_path, tmp_path / "out")["keypoints"] == "shipped"
    assert (tmp_path / "out" / KEYPOINTS_FILE).read_bytes() == (
        SHIPPED / KEYPOINTS_FILE
    ).read_bytes()
    assert (tmp_path / "out" / POSE_FILE).read_bytes() != (SHIPPED / POSE_FILE).read_bytes()
    assert Weights.load(tmp_path / "out").clip_frames == 32


def test_export_refuses_a_folder_that_is_no_run(tmp_path):
    with pytest.raises(InputError, match="holds no"):
        export_run(tmp_path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["pose", "keypoints"])
def test_a_killed_run_resumes_to_the_same_weights(data, tmp_path, name):
    preset = small(name, 6, checkpoint_every=3)
    train_stage(preset, data, tmp_path / "whole")
    stage = build_stage(preset, data, tmp_path / "killed")
    losses, calls = stage.losses, iter(range(4))
    stage.losses = lambda batch: next(calls) < 4 and losses(batch)
    with pytest.raises(StopIteration):
        fit(stage)
    assert Checkpoint.find(tmp_path / "killed", name).step == 3
    train_stage(preset, data, tmp_path / "killed")
    whole, resumed = (Checkpoint.find(tmp_path / run, name).model for run in ("whole", "killed"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def test_with_no_vae_every_sample_gives_the_same_motion(data, tmp_path):
    assert train_stage(small("pose-no-vae", 2), data, tmp_path)["diversity"] == 0


def test_clips_shorter_than_an_example_still_train(data, tmp_path):
    for name in ("pose", "keypoints"):
        metrics = train_stage(small(name, 1, frames=400, batch=2), data, tmp_path)
        assert np.isfinite(list(metrics.values())).all()


def test_a_run_does_not_resume_with_other_settings(run, data):
    before = (run / "pose.pt").read_bytes()
    with pytest.raises(InputError, match="width = 32"):
        train_stage(small("pose", 200, width=16), data, run)
    assert (run / "pose.pt").read_bytes() == before


def test_speech_that_the_teacher_has_not_labelled_is_refused(run, data, speech, tmp_path):
    dataset = Dataset.load(shutil.copytree(data, tmp_path / "data"))
    dataset.add(Clip("new", "speech", "b", 50, False), speech[0])
    dataset.save()
    with pytest.raises(InputError, match="no labels for new"):
        build_stage(small("keypoints", 1), dataset.folder, run)


def test_lips_do_not_resume_on_other_videos(run, data, whisper, tmp_path):
    dataset = Dataset.load(shutil.copytree(data, tmp_path / "data"))
    (clip,) = dataset.select("video")
    dataset.store(clip, "sound", np.roll(dataset.array(clip, "sound"), BLOCK_SIZE))
    teacher = small("teacher", 101, backbone=whisper, learning_rate=5e-3)
    predictor = small("keypoints", 121, learning_rate=1e-2)
    for preset in (teacher, predictor):
        with pytest.raises(InputError, match="other videos"):
            train_stage(preset, dataset.folder, run)
    shutil.copy(run / "keypoints.pt", tmp_path)
    dataset.store(clip, "keypoints", dataset.array(clip, "keypoints") * np.float32([2, 1]))
    with pytest.raises(InputError, match="shapes of other videos"):
        train_stage(predictor, dataset.folder, tmp_path)


def test_pseudo_labels_from_before_they_named_their_videos_still_open(run, data, tmp_path):
    pseudo_labels = PseudoLabels.find(run)
    np.savez(tmp_path / "lessons.npz", **pseudo_labels.labels, basis=pseudo_labels.basis)
    loaded = build_stage(small("keypoints", 1), data, tmp_path).examples.pseudo_labels()
    np.testing.assert_array_equal(loaded.labels["speech"], pseudo_labels.labels["speech"])


def test_a_loss_that_is_not_finite_stops_the_run(data, tmp_path):
    with pytest.raises(InputError, match="not finite"):
        train_stage(small("pose", 20, learning_rate=1e9), data, tmp_path)


def test_an_unknown_loss_is_refused(data, tmp_path):
    with pytest.raises(InputError, match="ssim, l1"):
        train_stage(small("pose", 1, losses={"l2": 1.0}), data, tmp_path)


def test_a_checkpoint_that_holds_more_than_arrays_is_not_loaded(tmp_path):
    torch.save({"format": 1, "preset": load_preset("pose")}, tmp_path / "pose.pt")
    with pytest.raises(InputError, match=r"pose\.pt: not a checkpoint"):
        Checkpoint.find(tmp_path, "pose")


def test_a_folder_that_is_no_dataset_is_refused(tmp_path):
    with pytest.raises(InputError, match="lipflap prepare"):
        Dataset.load(tmp_path)
    (tmp_path / "dataset.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="format 99"):
        Dataset.load(tmp_path)


def test_video_is_drawn_less_often_the_more_speech_there_is():
    def video_share(minutes):
        lengths = {"video": 45, "speech": minutes, "noise": 10}
        samplers = {
            k: WeightedClipSampler([Clip(k, k, k, 1500 * n, False)]) for k, n in lengths.items()
        }
        return mixtures._kind_probabilities(samplers)[0]

    assert video_share(45) == pytest.approx(0.44, abs=0.01)
    assert 45 / 2045 < video_share(2000) < 0.05
