"""`render` gives the same video from a pipe as from a file."""

import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import av
import numpy as np
import pytest

from lipflap.cli.main import app
from lipflap.engine import Avatar, Frame, InputError
from lipflap.engine.audio.reading import read_sound
from lipflap.engine.footage import read_pictures
from lipflap.engine.outputs.video import write_video

pytestmark = pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs POSIX pipes")
NOISE = np.random.default_rng(0).normal(0, 0.1, 12 * 3840).astype(np.float32)  # 12 frames, 96 kHz


def write_audio(name, codec, *tracks):
    with av.open(name, "w") as container:
        streams = [container.add_stream(codec, 96000, layout="mono") for _ in tracks]
        for stream, samples in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
            frame.sample_rate, frame.pts = 96000, 0
            container.mux(stream.encode(frame) + stream.encode(None))


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, avatar, footage):
    folder = tmp_path_factory.mktemp("pipes")
    avatar.save(folder / "face.avatar")
    sounds = NOISE.reshape(12, -1)
    frames = (Frame(image, sounds[i], 96000, i) for i, image in enumerate(footage[:12]))
    write_video(folder / "talk.mkv", frames)
    write_audio(folder / "voice.wav", "pcm_s16le", NOISE)
    write_audio(folder / "voice.m4a", "alac", NOISE)  # Its index is at its end.
    write_audio(folder / "tracks.mkv", "flac", 0 * NOISE, NOISE)
    points = avatar.landmarks.tolist()
    (folder / "moving.json").write_text(f' {{"kind": "photo", "fps": 5, "frames": [{points}]}}')
    (folder / "junk.dat").write_bytes(b"neither picture nor sound" * 40)
    return folder


@pytest.fixture(autouse=True)
def scratch(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(inputs)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    yield scratch
    assert not list(scratch.glob("lipflap-*"))


@pytest.fixture
def process_substitution():
    """As a shell's `<(cat NAME)`."""
    writers = []

    def substitute(name):
        writers.append(subprocess.Popen(["cat", name], stdout=subprocess.PIPE))
        return f"/dev/fd/{writers[-1].stdout.fileno()}"

    yield substitute
    for writer in writers:
        writer.stdout.close()
        writer.wait()


def render(arguments):
    app(f"render face.avatar {arguments} -o out.mkv --size 64".split(), standalone_mode=False)
    return Path("out.mkv").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ("{0}", "voice.wav"),
        ("{0}", "voice.m4a"),
        ("{0}", "tracks.mkv"),
        ("--drive {0}", "talk.mkv"),
        ("--drive {0}", "moving.json"),
        ("{0} --drive {0}", "talk.mkv"),
    ],
)
def test_process_substitution_gives_the_same_video(process_substitution, arguments, name):
    assert render(arguments.format(process_substitution(name))) == render(arguments.format(name))


def test_sound_piped_to_stdin_gives_the_same_video():
    command = "-P -m lipflap.cli.main render face.avatar /dev/stdin -o piped.mkv --size 64"
    sound = Path("voice.wav").read_bytes()
    subprocess.run([sys.executable, *command.split()], input=sound, check=True)
    assert Path("piped.mkv").read_bytes() == render("voice.wav")


def test_one_writer_may_feed_two_fifos_in_either_order(tmp_path):
    def feed():
        for name in ("talk.mkv", "voice.wav"):
            (tmp_path / name).write_bytes(Path(name).read_bytes())

    for name in ("talk.mkv", "voice.wav"):
        os.mkfifo(tmp_path / name)
    threading.Thread(target=feed, daemon=True).start()
    piped = render(f"{tmp_path}/voice.wav --drive {tmp_path}/talk.mkv")
    assert piped == render("voice.wav --drive talk.mkv")


def test_the_api_reads_pipes_too(process_substitution):
    sound = np.concatenate([chunk for chunk, _ in read_sound(process_substitution("tracks.mkv"))])
    assert np.allclose(sound, NOISE, atol=1e-4)
    assert len(list(read_pictures(process_substitution("talk.mkv")))) == 12


def test_an_error_names_the_pipe_and_not_its_copy(process_substitution):
    pipe = process_substitution("junk.dat")
    with pytest.raises(InputError, match=f"^{pipe}: not a sound file"):
        render(pipe)


def test_with_no_temporary_folder_a_pipe_gets_advice(process_substitution, scratch):
    scratch.rmdir()
    with pytest.raises(InputError, match="Set TMPDIR"):
        render(process_substitution("voice.wav"))


def test_audio_track_chooses_the_sound():
    assert render("tracks.mkv") == render("tracks.mkv --audio-track 2")
    render("tracks.mkv --audio-track 1")
    assert not any(chunk.any() for chunk, _ in read_sound("out.mkv"))
    with pytest.raises(InputError, match=r"talk\.mkv: there is no audio track 2"):
        render("--drive talk.mkv --audio-track 2")
    with pytest.raises(InputError, match=r"moving\.json: has no sound"):
        render("--drive moving.json --audio-track 1")


def test_an_endless_device_is_refused_and_not_copied(scratch):
    scratch.rmdir()  # A copy would fail at once, and so cannot fill the disk.
    with pytest.raises(InputError, match="/dev/zero: not a sound file"):
        render("/dev/zero")
    with pytest.raises(InputError, match="/dev/zero: not a picture"):
        Avatar.load("/dev/zero")
