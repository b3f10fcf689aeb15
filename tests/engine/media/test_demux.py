"""Audio and video stay in sync, whatever a recorder did to their timestamps."""

from fractions import Fraction

import av
import numpy as np
import pytest
from av.stream import Disposition

from lipflap.engine import InputError
from lipflap.engine.audio.reading import read_sound
from lipflap.engine.footage import read_pictures

RATE, BLOCK = 48000, 1920
WHOLE = range(50)


def record(path, video_steps=WHOLE, audio_steps=WHOLE, codec="aac", width=64, start=0):
    """Only these of the 40 ms steps are recorded. Step 40 flashes and beeps."""
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", 25, width=width, height=32)
        audio = container.add_stream(codec, RATE, layout="mono")
        for step in WHOLE:
            picture = av.VideoFrame.from_ndarray(np.full((32, width, 3), 255 * (step == 40), "u1"))
            beep = (step == 40) * 20000 * np.sin(np.arange(BLOCK)[None] * 0.3)
            sound = av.AudioFrame.from_ndarray(beep.astype(np.int16), "s16", "mono")
            picture.pts, picture.time_base = start + step, Fraction(1, 25)
            sound.sample_rate, sound.time_base = RATE, Fraction(1, RATE)
            sound.pts = (start + step) * BLOCK
            container.mux(video.encode(picture) if step in video_steps else [])
            container.mux(audio.encode(sound) if step in audio_steps else [])
        container.mux(video.encode(None) + audio.encode(None))
    return path


def flashes_and_beeps(path):
    """The steps at which they come."""
    flashes = [step for step, picture in enumerate(read_pictures(path)) if picture.max() > 128]
    loud = np.flatnonzero(abs(np.concatenate([chunk for chunk, _ in read_sound(path)])) > 0.3)
    return flashes, (loud[np.diff(loud, prepend=-RATE) > RATE / 2] / BLOCK).tolist()


@pytest.mark.parametrize(
    ("name", "faults"),
    [
        ("primed.mp4", {}),
        ("primed.mkv", {"codec": "libopus"}),
        ("late sound.mp4", {"audio_steps": range(20, 50)}),
        ("late sound.mkv", {"audio_steps": range(1, 50), "codec": "pcm_u8"}),
        ("late picture.mkv", {"video_steps": range(20, 50), "codec": "pcm_s16le"}),
        ("dropout.mkv", {"audio_steps": [*range(10), *range(30, 50)], "codec": "pcm_s16le"}),
        ("both late.mkv", {"start": 9000, "codec": "pcm_s16le"}),
    ],
)
def test_a_flash_and_its_beep_come_at_their_time(tmp_path, name, faults):
    flashes, beeps = flashes_and_beeps(record(tmp_path / name, **faults))
    assert flashes == [40]
    assert beeps == pytest.approx([40], abs=0.05)


@pytest.mark.parametrize("start", [0, 100_000])
def test_joined_recordings_of_two_sizes_play_on_at_one_size(tmp_path, start):
    parts = record(tmp_path / "1.ts"), record(tmp_path / "2.ts", width=32, start=start)
    path = tmp_path / "joined.ts"
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    flashes, beeps = flashes_and_beeps(path)
    assert flashes == pytest.approx([40, 90], abs=1)
    assert beeps == pytest.approx(flashes, abs=1)
    narrow = list(read_pictures(path))[flashes[1]]
    assert narrow.shape == (32, 64, 3)
    assert (narrow[16, [4, 32, 60], 0] > 128).tolist() == [False, True, False]


def test_a_video_that_was_cut_off_plays_as_far_as_it_goes(tmp_path):
    path = record(tmp_path / "cut.mkv", codec="pcm_s16le")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 9 // 10])
    assert flashes_and_beeps(path) == ([40], pytest.approx([40], abs=0.05))


def test_the_default_track_is_read_and_cover_art_is_no_video(tmp_path):
    path = tmp_path / "album.mp4"
    with av.open(str(path), "w") as container:
        cover = container.add_stream("mjpeg", width=32, height=32, pix_fmt="yuvj420p")
        tracks = [container.add_stream("aac", rate, layout="mono") for rate in (8000, 16000)]
        cover.disposition, tracks[1].disposition = Disposition.attached_pic, Disposition.default
        container.mux(cover.encode(av.VideoFrame(32, 32, "yuvj420p")) + cover.encode(None))
        for track in tracks:
            sound = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.int16), "s16", "mono")
            sound.sample_rate = track.rate
            container.mux(track.encode(sound) + track.encode(None))
    assert next(read_sound(path))[1] == 16000
    with pytest.raises(InputError, match="no video"):
        next(read_pictures(path))


@pytest.mark.parametrize("name", ["empty.mp4", "empty.wav", "empty.webm"])
def test_an_empty_file_is_refused_as_unreadable(tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(InputError, match=f"{name}: not a video that can be read"):
        next(read_pictures(tmp_path / name))
