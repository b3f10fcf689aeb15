import re
import shutil
import wave
from dataclasses import replace

import numpy as np
import pytest

from lipflap.engine import Animator
from lipflap.engine.audio.features import BLOCK_SIZE, SAMPLE_RATE
from lipflap.engine.errors import InputError
from lipflap.engine.face import layout
from lipflap.engine.outputs.video import write_video
from lipflap.trainers.data import audio_features, talking_video
from lipflap.trainers.data.av_sync import correlation, lag
from lipflap.trainers.data.dataset import Dataset, read_frames
from lipflap.trainers.data.prepare import TalkingSources, prepare
from lipflap.trainers.data.sources import Split
from lipflap.trainers.evaluation.videos import TrackedVideo

LATE = 3  # frames by which the audio trails the video


@pytest.fixture(scope="module")
def videos(tmp_path_factory, avatar, speech):
    """A talking head with late audio, a cut at 2.4 s and no face from 4.8 to 5.2 s; and junk."""
    folder = tmp_path_factory.mktemp("videos")
    frames = list(Animator(avatar, size=192).feed(speech[0][: 8 * SAMPLE_RATE], SAMPLE_RATE))
    audio = np.pad(speech[0], (LATE * BLOCK_SIZE, 0))
    for index, frame in enumerate(frames):
        image = frame.image if index < 60 else np.roll(frame.image, 20, axis=1) // 2
        image = image * 0 if 120 <= index < 130 else image
        frames[index] = replace(frame, image=image, audio=audio[index * BLOCK_SIZE :][:BLOCK_SIZE])
    (folder / "ann").mkdir()
    write_video(folder / "ann" / "talk.mkv", frames)
    (folder / "ann" / "talk.mkv").rename(folder / "ann" / "talk.recording")
    (folder / "broken.mp4").write_text("not a video")
    (folder / "notes.doc").write_text("not a video")
    return folder


@pytest.fixture(scope="module")
def prepared(tmp_path_factory, videos):
    folder = tmp_path_factory.mktemp("dataset")
    return folder, prepare(TalkingSources(videos, synthetic_noise=0.1), folder, 1)


def test_a_video_is_split_at_its_cut_and_where_the_face_is_missing(prepared):
    clips = Dataset.load(prepared[0]).select("video")
    assert [clip.frames for clip in clips] == pytest.approx([60, 60, 69 - LATE], abs=2)
    assert {clip.group for clip in clips} == {"ann"}


def test_late_audio_is_moved_into_sync_and_reported(prepared):
    folder, report = prepared
    assert int(re.search(r"moved (\S+) ms", report[0])[1]) == pytest.approx(-40 * LATE, abs=15)
    dataset = Dataset.load(folder)
    clip = dataset.select("video")[0]
    residual = lag(audio_features.predict_lip_gap(dataset.audio(clip)), dataset.array(clip, "gap"))
    assert abs(residual) < 0.015
    assert dataset.audio(dataset.select("video")[-1])[-BLOCK_SIZE:].any()


def test_a_broken_file_is_skipped_with_its_reason(prepared):
    assert re.search(r"skipped .*broken\.mp4: not a", (prepared[0] / "report.txt").read_text())


def test_a_file_of_another_type_is_listed(prepared, videos):
    assert f"skipped {videos / 'notes.doc'}: not a video with sound that can be read" in prepared[1]


def test_a_second_run_tracks_nothing_again_and_adds_extra_audio(
    prepared, videos, tmp_path, monkeypatch
):
    folder = shutil.copytree(prepared[0], tmp_path / "dataset")
    monkeypatch.delattr(talking_video, "_track_video")
    for name in ("fan", "rain", "wind"):
        with wave.open(str(tmp_path / f"{name}.wav"), "wb") as file:
            file.setparams((1, 2, 8000, 0, "NONE", ""))
            file.writeframes(np.random.default_rng(0).bytes(32000))
    split = Split(["wind*", "hail"], ["rain*"])
    report = prepare(
        TalkingSources(videos, noise=[tmp_path], split=split, synthetic_noise=0), folder, 1
    )
    assert [line for line in report if "--skip" in line] == ["--skip hail: names no file or folder"]
    noises = [clip for clip in Dataset.load(folder).clips if clip.kind == "noise"]
    assert [(clip.frames, clip.held_out) for clip in noises] == [(50, False), (50, True)]


def test_nothing_to_train_on_is_an_error_that_keeps_the_old_dataset(prepared, videos):
    before = Dataset.load(prepared[0]).clips
    with pytest.raises(InputError, match=r"nothing to train on.*broken\.mp4"):
        prepare(TalkingSources(videos / "broken.mp4"), prepared[0])
    assert Dataset.load(prepared[0]).clips == before


def test_a_folder_of_other_files_is_not_written_into(videos):
    with pytest.raises(InputError, match="not a dataset"):
        prepare(TalkingSources(videos), videos)


def test_a_hold_out_that_names_nothing_is_refused_before_any_work(videos, tmp_path):
    with pytest.raises(InputError, match="--hold-out Anne: names no file"):
        prepare(TalkingSources(videos, split=Split(hold_out=["Anne"])), tmp_path / "dataset")
    assert not (tmp_path / "dataset").exists()


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(InputError, match="nowhere: no such"):
        prepare(TalkingSources(tmp_path / "nowhere"), tmp_path / "dataset")


def test_a_rerun_does_only_the_video_whose_files_were_lost(prepared, videos, tmp_path, monkeypatch):
    folder = shutil.copytree(prepared[0], tmp_path / "dataset")
    dataset, sources = Dataset.load(folder), TalkingSources(videos, synthetic_noise=0)
    gap = dataset.path(dataset.select("video")[0], "gap")
    with monkeypatch.context() as patch:
        patch.delattr(talking_video, "store_images")
        prepare(sources, folder, 1)
    gap.write_bytes(b"")
    prepare(sources, folder, 1)
    assert len(np.load(gap)) > 0


def test_a_small_face_in_a_wide_clip_as_short_as_lrws_fills_its_frames(avatar, speech, tmp_path):
    frames = list(
        Animator(avatar, size=192).feed(speech[0][SAMPLE_RATE : 3 * SAMPLE_RATE], SAMPLE_RATE)
    )[:29]
    heads = [frame.image for frame in frames]
    for index, frame in enumerate(frames):
        wide = np.full((720, 1280, 3), 90, np.uint8)
        wide[100:292, 900:1092] = frame.image
        frames[index] = replace(frame, image=wide)
    write_video(tmp_path / "wide.mp4", frames)
    report = prepare(
        TalkingSources(tmp_path / "wide.mp4", size=192, synthetic_noise=0), tmp_path / "set"
    )
    assert "sound taken as in sync" in report[0]
    dataset = Dataset.load(tmp_path / "set")
    (clip,) = dataset.select("video")
    assert clip.frames == 29
    stored, given = (
        TrackedVideo.of(f) for f in (read_frames(dataset, clip, range(29), 192), heads)
    )
    assert np.median(abs(stored.meshes - given.meshes)[..., :2]) < 5
    assert correlation(dataset.array(clip, "gap"), given.gap) > 0.9


def test_a_head_that_leaves_its_crop_starts_a_new_clip(avatar):
    mesh = avatar.portrait.points
    steps = np.arange(50)[:, None, None] * np.array([0.09, 0, 0]) * layout.eye_distance(mesh)
    assert list(talking_video.stationary_spans(mesh + steps, 2, 50)) == [
        (2, 25),
        (25, 48),
        (48, 50),
    ]
