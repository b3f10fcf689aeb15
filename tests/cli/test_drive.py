"""`render --drive`, and rigging from a landmark file."""

import json
import re
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from lipflap.cli.main import app
from lipflap.engine import Avatar, Frame, InputError
from lipflap.engine.audio.reading import read_sound
from lipflap.engine.outputs.video import write_video

FRAMES = 12


def run_in_process(command):
    app(command.split(), standalone_mode=False)


def write_json(name, **fields):
    Path(name).write_text(json.dumps({"kind": "photo", **fields}, default=np.ndarray.tolist))


def streams(name):
    with av.open(name) as container:
        return [stream.type for stream in container.streams], container.streams.video[0].frames


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, avatar, photo, footage):
    folder = tmp_path_factory.mktemp("drive")
    shutil.copy(photo, folder / "face.png")
    avatar.save(folder / "face.avatar")
    tone = np.sin(np.arange(640) * np.pi / 16, dtype=np.float32) / 2
    frames = [Frame(image, tone, 16000, index) for index, image in enumerate(footage[-FRAMES:])]
    write_video(folder / "talk.mkv", frames)
    write_video(folder / "silent.mp4", frames[:5], sound=False)
    write_video(folder / "empty.mp4", [Frame(0 * footage[0], tone, 16000, 0)])
    Image.new("RGB", (300, 300), "skyblue").save(folder / "sky.png")
    return folder


@pytest.fixture(autouse=True)
def folder(inputs, monkeypatch, avatar):
    monkeypatch.chdir(inputs)
    write_json("own.json", points=avatar.landmarks)
    write_json("moving.json", fps=5, frames=[avatar.landmarks, avatar.landmarks + 5])
    write_json("flat.json", fps=5, frames=[avatar.landmarks, avatar.landmarks * 0])
    write_json("far.json", points=avatar.landmarks * 30)


def test_a_driving_video_gives_its_length_and_its_sound():
    run_in_process("render face.avatar --drive talk.mkv -o out.mp4 --size 96")
    assert streams("out.mp4") == (["video", "audio"], FRAMES)
    sound = np.concatenate([chunk for chunk, _ in read_sound("out.mp4")])
    assert sound[: FRAMES * 640].std() == pytest.approx(0.5 / np.sqrt(2), rel=0.05)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("--drive silent.mp4", (["video"], 5)),
        ("--drive moving.json", (["video"], 10)),
        ("talk.mkv --drive silent.mp4", (["video", "audio"], FRAMES)),
        ("talk.mkv --drive own.json", (["video", "audio"], FRAMES)),
    ],
)
def test_audio_sets_the_length_and_without_any_there_is_no_track(given, expected):
    run_in_process(f"render face.avatar {given} -o out.mp4 --size 96")
    assert streams("out.mp4") == expected


def test_the_landmarks_that_rig_wrote_give_the_picture_back():
    run_in_process("rig face.avatar -o out.avatar --landmarks out.json")
    run_in_process("render face.avatar --drive out.json -o out.png")
    assert np.array_equal(Image.open("out.png"), Image.open("face.png"))


def test_a_picture_with_no_face_points_to_the_editor_and_can_be_rigged_from_a_file(avatar):
    with pytest.raises(InputError, match=r'lipflap serve "sky\.png"'):
        run_in_process("rig sky.png -o out.avatar")
    write_json("placed.json", kind="drawing", points=avatar.landmarks)
    run_in_process("rig sky.png -o out.avatar --from-landmarks placed.json")
    rigged = Avatar.load("out.avatar")
    assert rigged.kind == "drawing"
    assert rigged.landmarks == pytest.approx(avatar.landmarks, abs=0.01)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("render face.avatar -o new.mp4", "give AUDIO"),
        ("render face.avatar --drive empty.mp4 -o new.mp4", "empty.mp4: no face found"),
        ("render face.avatar --drive face.avatar -o new.mp4", "face.avatar: not a video"),
        ("render face.avatar --drive absent.json -o new.png", "absent.json: No such file"),
        ("render face.avatar --drive far.json -o new.png", "far.json: the landmarks lie too far"),
        ("render face.avatar --drive flat.json -o new.mp4", "flat.json: the landmarks of frame 1"),
        ("render face.avatar --drive own.json -o new.mp4", "new.mp4: a picture's name must end"),
        ("render face.avatar --drive moving.json -o new.png", "new.png: a video's name must end"),
        ("render face.avatar --drive talk.mkv -o talk.mkv", "talk.mkv: this is also an input"),
        ("rig face.png -o new.avatar --from-landmarks moving.json", "moving.json: this needs one"),
        ("rig face.avatar -o new.avatar --with face.png", "face.png: only a drawn character"),
    ],
)
def test_a_bad_input_is_named_and_leaves_no_file(command, expected):
    before = set(Path().iterdir())
    with pytest.raises(InputError, match=re.escape(expected)):
        run_in_process(command)
    assert set(Path().iterdir()) == before
