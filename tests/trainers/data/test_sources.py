import os

import av
import numpy as np
import pytest
from PIL import Image
from pillow_heif import register_heif_opener

from lipflap.engine.errors import InputError
from lipflap.trainers.data.sources import (
    IMAGES,
    VIDEOS,
    Split,
    audio_files,
    files_under,
    require_dataset_folder,
    video_files,
)

NAMES = ["ann/1.mp4", "ann/2.MP4", "bo/1.mp4", "cy d/é 3.mkv", "eve/1.mp4"]


@pytest.fixture
def root(tmp_path):
    for name in (*NAMES, "ann/._1.mp4", "ann/notes.txt"):
        (tmp_path / "videos" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "videos" / name).touch()
    return tmp_path / "videos"


def held_out_by_label(root, split):
    return {s.label: s.held_out for s in split.sources(root, "video", video_files(root))}


def test_hidden_files_and_other_kinds_are_ignored(root):
    assert held_out_by_label(root, Split()) == dict.fromkeys(NAMES, False)


def test_lists_name_files_or_folders_as_windows_saves_them(root, tmp_path):
    train, test = tmp_path / "train.txt", tmp_path / "test.txt"
    train.write_bytes("ann\\1\r\n\r\n./bo/\r\ngone.mp4\r\n".encode("utf-8-sig"))
    test.write_text("é 3\n2.MP4 \n", encoding="utf-8")
    split = Split(train_list=train, hold_out_list=test)
    assert held_out_by_label(root, split) == dict(
        zip(NAMES, [False, True, False, True], strict=False)
    )
    (line,) = split.check_lists(root, video_files(root))
    assert "train.txt: 1 not found, such as gone.mp4" in line


def test_a_list_that_names_nothing_is_refused(root, tmp_path):
    (tmp_path / "test.txt").write_text("zed\n")
    with pytest.raises(InputError, match=r"test\.txt: names no file"):
        Split(hold_out_list=tmp_path / "test.txt").check_lists(root, video_files(root))


def test_hidden_folders_are_ignored(root):
    (root / ".Trashes").mkdir()
    (root / ".Trashes" / "old.mp4").touch()
    assert list(held_out_by_label(root, Split())) == NAMES


def test_a_linked_folder_is_entered_once_and_a_loop_is_not(root, tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "disk" / "1.MTS").touch()
    for name, target in {"fay": "disk", "gus": "disk", "latest": "videos/bo", "up": "."}.items():
        (root / name).symlink_to(tmp_path / target)
    assert list(held_out_by_label(root, Split())) == [*NAMES, "fay/1.MTS"]


@pytest.mark.parametrize("pattern", ["bo/", "videos/bo", "./bo", "bo\\1", "bo/*.mp4", "b?"])
def test_a_pattern_may_be_a_path_as_a_shell_completes_it(root, pattern):
    held = held_out_by_label(root, Split(hold_out=[pattern]))
    assert [name for name in held if held[name]] == ["bo/1.mp4"]


def test_a_name_with_brackets_matches_itself(root):
    (root / "talk [x1].mp4").touch()
    assert held_out_by_label(root, Split(hold_out=["talk [x1].mp4"]))["talk [x1].mp4"]


@pytest.mark.parametrize("own", ["dataset.json", "cache/thumbnail.jpg"])
def test_a_folder_is_not_mistaken_for_a_dataset_by_the_names_in_it(tmp_path, own):
    (tmp_path / own).parent.mkdir(exist_ok=True)
    (tmp_path / own).write_text('{"labels": []}')
    with pytest.raises(InputError, match="not a dataset"):
        require_dataset_folder(tmp_path, "video")


VIDEO_CODECS = {
    "clip.3gp": ("mpeg4", "aac"),
    "clip.mxf": ("mpeg2video", "pcm_s16le"),
    "clip.ts": ("mpeg2video", "mp2"),
    "clip.wmv": ("wmv2", "wmav2"),
}
AUDIO_CODECS = {"voice.aiff": (None, "pcm_s16be"), "voice.wma": (None, "wmav2")}
STILLS = ["still.avif", "still.bmp", "still.gif", "still.heic", "still.jfif", "still.tiff"]


def record(path, video_codec, audio_codec):
    with av.open(str(path), "w") as container:
        video = video_codec and container.add_stream(video_codec, 25, width=64, height=64)
        audio = container.add_stream(audio_codec, 48000, layout="mono", bit_rate=64000)
        for step in range(10):
            frame = av.AudioFrame.from_ndarray(np.ones((1, 1920), np.int16), "s16", "mono")
            frame.sample_rate, frame.pts = 48000, step * 1920
            container.mux(video.encode(av.VideoFrame(64, 64)) if video else [])
            container.mux(audio.encode(frame))
        container.mux((video.encode(None) if video else []) + audio.encode(None))


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    for name, codecs in (VIDEO_CODECS | AUDIO_CODECS).items():
        record(folder / name, *codecs)
    register_heif_opener()
    red, blue = (Image.new("RGB", (64, 64), colour) for colour in ("red", "blue"))
    for name in STILLS:
        red.save(folder / name)
    red.save(folder / "loop.gif", save_all=True, append_images=[blue])
    (folder / "notes.txt").write_text("A line of a transcript.\n" * 500)
    (folder / "source.ts").write_text("export const answer = 42;\n")
    return folder


@pytest.mark.parametrize(
    ("find", "expected"),
    [
        (video_files, [*VIDEO_CODECS]),
        (lambda root: audio_files(root, []), [*VIDEO_CODECS, *AUDIO_CODECS]),
        (lambda root: files_under(root, VIDEOS), [*VIDEO_CODECS, "loop.gif"]),
        (lambda root: files_under(root, IMAGES), ["loop.gif", *STILLS]),
    ],
)
def test_a_file_is_recognised_by_its_contents_and_each_other_is_named(
    mixed, caplog, find, expected
):
    assert [path.name for path in find(mixed)] == expected
    skipped = {f"skipped {path}" for path in mixed.iterdir() if path.name not in expected}
    assert {line.rpartition(": ")[0] for line in caplog.messages} == skipped


def test_a_talking_video_is_not_used_as_noise_from_a_folder_that_holds_both(mixed):
    assert [path.name for path in audio_files(mixed, video_files(mixed))] == [*AUDIO_CODECS]


def test_many_skipped_files_of_one_suffix_are_counted(root):
    for number in range(24):
        (root / f"{number}.txt").touch()
    video_files(root, (lines := []).append)
    assert lines[10:] == [f"skipped 15 more .txt files under {root}"]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs POSIX pipes")
def test_a_fifo_is_never_opened(root):
    os.mkfifo(root / "live.mp4")
    assert list(held_out_by_label(root, Split())) == NAMES
    with pytest.raises(InputError, match="not a regular file"):
        video_files(root / "live.mp4")
