import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest

from lipflap.engine.audio.features import BLOCK_SIZE
from lipflap.engine.drivers.blendshapes import BLENDSHAPES, GAP, GAP_UNIT
from lipflap.engine.errors import InputError
from lipflap.engine.weights import Weights
from lipflap.trainers import speech_filter
from lipflap.trainers.data.audio_features import predict_lip_gap
from lipflap.trainers.data.dataset import VOICE_KINDS, Clip, Dataset
from lipflap.trainers.data.pseudo_labels import DISTILLED_FEATURES, PseudoLabels
from lipflap.trainers.export.weights import export_run
from lipflap.trainers.presets import load_presets
from lipflap.trainers.stages import build_stage, train_stage
from lipflap.trainers.synthetic.noises import random_noise

FRAMES = 100


@pytest.fixture(scope="module")
def labelled(tmp_path_factory, prepared, speech):
    """A dataset with a good clip and three bad ones, and a run with labels for them."""
    folder = tmp_path_factory.mktemp("labelled")
    dataset = Dataset.load(shutil.copytree(prepared, folder / "data"))
    voice = speech[0][: FRAMES * BLOCK_SIZE]
    fan = random_noise("fan", len(voice) // 2, np.random.default_rng(0))
    clips = {
        "good": ("crowd-1", voice),
        "noisy": ("crowd-1", np.concatenate([fan * voice.std() / fan.std(), voice[: len(fan)]])),
        "mislabelled": ("crowd-2", voice),
        "mislabelled-too": ("studio", voice),
    }
    for name, (group, audio) in clips.items():
        dataset.add(Clip(name, "speech", group, FRAMES, False), audio)
    dataset.save()
    labels = {}
    for clip in dataset.select(*VOICE_KINDS):
        gap = predict_lip_gap(dataset.audio(clip)) / GAP_UNIT
        labels[clip.name] = np.zeros((clip.frames, BLENDSHAPES + 1 + DISTILLED_FEATURES))
        labels[clip.name][:, GAP] = np.roll(gap, 4) if "mislabelled" in clip.name else gap
    PseudoLabels(Weights.load().basis, labels).save(folder / "run")
    return folder


@pytest.fixture
def folders(labelled, tmp_path):
    return [shutil.copytree(labelled / name, tmp_path / name) for name in ("data", "run")]


def sampled_speech(preset, folders):
    """The names of the speech clips whose audio goes into many batches."""
    stage, names, read = build_stage(preset, *folders), set(), Dataset.audio

    def record(dataset, clip, *span):
        names.update([clip.name] if clip.kind == "speech" else [])
        return read(dataset, clip, *span)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Dataset, "audio", record)
        for step in range(30):
            stage.examples.batch(step)
    return names


@pytest.mark.parametrize(
    ("changes", "kept"),
    [
        ({}, {"good"}),
        ({"max_missed_voice": 1, "min_teacher_correlation": 0.5}, {"good", "noisy"}),
        ({"speech_filter_groups": "crowd-*"}, {"good", "mislabelled-too"}),
        ({"speech_filter": ""}, {"good", "noisy", "mislabelled", "mislabelled-too"}),
    ],
)
def test_training_never_samples_a_clip_that_fails_either_check(changes, kept, tiny, folders):
    assert sampled_speech(*tiny("keypoints-shipped", **changes), folders) == kept


def test_the_run_reports_each_clips_scores_and_the_share_dropped(tiny, folders):
    assert train_stage(*tiny("keypoints-shipped"), *folders)["speech_dropped"] == 0.75
    with (folders[1] / speech_filter.REPORT).open() as file:
        rows = {row["clip"]: row for row in csv.DictReader(file, delimiter="\t")}
    assert [row["verdict"] for row in rows.values()] == ["kept", *3 * ["dropped"]]
    assert float(rows["good"]["missed_voice"]) < 0.05 < 0.3 < float(rows["noisy"]["missed_voice"])
    assert float(rows["good"]["teacher_correlation"]) > 0.9
    assert float(rows["mislabelled"]["teacher_correlation"]) < 0.5


def test_predictions_are_cached_for_each_model(tiny, folders, tmp_path, monkeypatch):
    (preset,) = tiny("keypoints-shipped")
    train_stage(preset, *folders)
    export_run(folders[1], untrained := tmp_path / "untrained")
    assert sampled_speech(replace(preset, speech_filter=str(untrained)), folders) == set()
    monkeypatch.delattr(speech_filter, "_analyse")
    assert sampled_speech(preset, folders) == {"good"}


def test_fine_tuning_does_not_inherit_the_filter(tiny, folders, tmp_path):
    train_stage(*tiny("keypoints-shipped", max_missed_voice=0.1), *folders)
    export_run(folders[1], tmp_path / "weights")
    assert not load_presets("finetune", [f"start={tmp_path / 'weights'}"])[0].speech_filter


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("keypoints-shipped", {"speech_filter_groups": "crwod-*"}, "matches the name of no folder"),
        ("keypoints-shipped", {"speech_filter": "nowhere"}, "nowhere: not a weights folder"),
        ("pose", {"speech_filter": "shipped"}, "the pose stage has no such setting"),
    ],
)
def test_a_bad_filter_setting_is_refused(name, changes, message, tiny, folders):
    with pytest.raises(InputError, match=message):
        build_stage(*tiny(name, **changes), *folders)


def test_the_filter_needs_the_teacher(tiny, folders, tmp_path):
    with pytest.raises(InputError, match="train the teacher stage"):
        build_stage(*tiny("keypoints-shipped"), folders[0], tmp_path / "empty")
