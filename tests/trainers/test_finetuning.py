import numpy as np
import pytest
import torch

from lipflap.engine.drivers.blendshapes import GAP, GATE
from lipflap.engine.errors import InputError
from lipflap.engine.weights import Weights
from lipflap.engine.weights.folder import KEYPOINTS, POSE, SHIPPED
from lipflap.trainers import finetuning
from lipflap.trainers.checkpoints import Checkpoint
from lipflap.trainers.data.dataset import Clip, Dataset
from lipflap.trainers.export.weights import export_run
from lipflap.trainers.hardware import Hardware
from lipflap.trainers.presets import load_preset, load_presets
from lipflap.trainers.pretrained import load_exported
from lipflap.trainers.stages import build_stage, train_stage
from lipflap.trainers.stages.keypoints import build_predictor
from lipflap.trainers.stages.pose import build_decoder


def inputs_for(model):
    rng = np.random.default_rng(0)
    return {name: rng.random(shape, np.float32) for name, shape in model.inputs.items()}


@pytest.mark.parametrize(("index", "build"), [(0, build_predictor), (1, build_decoder)])
def test_the_shipped_graphs_come_back_as_torch_networks_that_agree_with_them(index, build):
    preset = load_presets("finetune")[index]
    network, model = build(preset).eval(), getattr(Weights.load(), preset.stage)
    load_exported(network, SHIPPED / f"{preset.stage}.onnx")
    inputs = inputs_for(model)
    predicted = network(*map(torch.tensor, inputs.values()))
    tolerance = 0.05 if preset.stage == "keypoints" else 1e-3  # The predictor is int8.
    for ours, theirs in zip(predicted, model(**inputs), strict=True):
        np.testing.assert_allclose(ours.detach(), theirs, atol=tolerance)


def test_tuning_takes_its_sizes_from_whichever_weights_it_starts_from(prepared, tmp_path):
    wide = load_preset("keypoints", ["width=224", "filters=2", "frames=8"], steps=1, batch=1)
    train_stage(wide, prepared, tmp_path)
    export_run(tmp_path, tmp_path / "wide")
    preset = load_presets("finetune", [f"start={tmp_path / 'wide'}"])[0]
    started = build_stage(preset, prepared, tmp_path / "tuned").predictor.state_dict()
    trained = Checkpoint.find(tmp_path, "keypoints").module_state("predictor")
    torch.testing.assert_close(dict(started), trained, atol=1e-3, rtol=1e-3)


def test_tuned_lips_move_differently_and_keep_the_gate_and_the_labiodental_probe(
    prepared, tiny, tmp_path
):
    train_stage(tiny("finetune", steps=5, learning_rate=1e-2)[0], prepared, tmp_path)
    export_run(tmp_path, tmp_path / "tuned")
    shipped, tuned = Weights.load(), Weights.load(tmp_path / "tuned")
    inputs = inputs_for(shipped.keypoints)
    (before, state), (after, same_state) = (w.keypoints(**inputs) for w in (shipped, tuned))
    assert abs(after - before)[0, 0, GAP] > 0.01
    assert after[0, 0, GATE] == pytest.approx(before[0, 0, GATE], abs=5e-3)
    np.testing.assert_allclose(same_state, state, atol=1e-5)
    for name in ("labiodental", "basis", "mean_face"):
        np.testing.assert_array_equal(getattr(tuned, name), getattr(shipped, name))


def test_the_pose_decoder_waits_for_its_new_encoder(prepared, tiny, tmp_path):
    preset = tiny("finetune", steps=4)[1]
    train_stage(preset, prepared, tmp_path)
    (adam,) = Checkpoint.find(tmp_path, "pose").optimisers
    assert (adam["state"][0]["step"], adam["state"][len(adam["state"]) - 1]["step"]) == (2, 4)


def test_the_last_fifth_is_held_out_with_its_own_audio(tmp_path):
    dataset = Dataset(tmp_path)
    for name, frames in (("a", 100), ("b", 300), ("c", 40)):
        tracks = dict.fromkeys(("keypoints", "pose", "gap"), np.arange(frames))
        dataset.add(
            Clip(name, "video", "me", frames, False),
            np.arange(frames).repeat(640) / 32768,
            **tracks,
        )
    finetuning.hold_out_tail(dataset)
    clips = Dataset.load(tmp_path).clips
    assert [(c.frames, c.held_out) for c in clips] == [(100, 0), (252, 0), (48, 1), (40, 1)]
    assert dataset.array(clips[2], "gap")[0] == dataset.array(clips[2], "sound")[0] == 252


def test_a_model_that_tuning_does_not_better_stays_as_shipped(
    talking_video, tiny, tmp_path, monkeypatch
):
    monkeypatch.setattr(finetuning, "MIN_SECONDS", 3)
    monkeypatch.setattr(finetuning, "_HELD_OUT_SHARE", 0.5)
    monkeypatch.setitem(finetuning._SCORES, "pose", ("trained", len))  # Its losses add figures.
    presets = tiny("finetune", learning_rate=3.0, final_rate=3.0)[:1] + tiny("finetune")[1:]
    *_, lips, pose = finetuning.fine_tune(talking_video, tmp_path, presets, Hardware(), True)
    assert ("shipped model is kept" in lips, "shipped model is kept" in pose) == (True, False)
    same = [(tmp_path / n).read_bytes() == (SHIPPED / n).read_bytes() for n in (KEYPOINTS, POSE)]
    assert same == [True, False]


def test_too_little_video_is_refused(talking_video, tiny, tmp_path):
    with pytest.raises(InputError, match="shows 4 s of a face talking"):
        list(
            finetuning.fine_tune(
                talking_video, tmp_path / "out", tiny("finetune"), Hardware(), True
            )
        )
    assert not (tmp_path / "out").exists()


def test_another_programs_manifest_is_not_written_over(tiny, tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "my site"}')
    with pytest.raises(InputError, match=r"manifest\.json: is not lipflap's"):
        export_run(None, tmp_path)
    with pytest.raises(InputError, match="is not lipflap's"):  # before any video is read
        next(finetuning.fine_tune(tmp_path / "me.mp4", tmp_path, tiny("finetune"), Hardware()))
    assert (tmp_path / "manifest.json").read_text() == '{"name": "my site"}'
