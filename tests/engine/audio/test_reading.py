import wave
from struct import pack

import av
import numpy as np
import pytest
from av.stream import Disposition

from lipflap.engine.audio.reading import audio_duration, read_channels, read_sound
from lipflap.engine.errors import InputError


def write_wav(path, samples, rate):
    with wave.open(str(path), "wb") as file:
        file.setparams((samples.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return path


def chirp(rate):
    time = np.arange(rate) / rate
    return (0.5 * np.sin(2 * np.pi * (200 + 400 * time) * time)).astype(np.float32)


def likeness(path):
    """The gain of the chirp in the file. A millisecond early or late, that would be about 0."""
    chunks, rates = zip(*read_sound(path), strict=True)
    audio, expected = np.concatenate(chunks), chirp(rates[0])
    assert 8000 <= rates[0] <= 192000
    assert len(audio) / rates[0] == pytest.approx(1, abs=0.04)
    return audio[: len(expected)] @ expected / (expected @ expected)


def test_a_stereo_file_is_read_exactly_and_in_chunks(tmp_path):
    samples = np.random.default_rng(0).integers(-9999, 9999, (44100, 2), np.int16)
    path = write_wav(tmp_path / "声 one.wav", samples, 44100)
    chunks, rates = zip(*read_channels(path), strict=True)
    assert len(chunks) > 1
    assert set(rates) == {44100}
    assert np.array_equal(np.concatenate(chunks), samples / 32768)
    mono = np.concatenate([chunk for chunk, _ in read_sound(path)])
    assert mono.dtype == np.float32
    assert np.allclose(mono, samples.mean(axis=1) / 32768, atol=0.01)
    assert audio_duration(path) == pytest.approx(1)


@pytest.mark.parametrize(
    ("name", "codec", "rate", "layout"),
    [
        ("a.mp3", "libmp3lame", 44100, "mono"),
        ("a.m4a", "aac", 44100, "stereo"),
        ("a.m4a", "alac", 96000, "stereo"),
        ("a.opus", "libopus", 48000, "mono"),
        ("a.webm", "libopus", 48000, "stereo"),
        ("a.flac", "flac", 22050, "5.1"),
        ("a.wav", "pcm_f32le", 384000, "mono"),
        ("a.wav", "pcm_s24le", 8000, "7.1"),
        ("a.wav", "pcm_u8", 6000, "mono"),
    ],
)
def test_any_format_gives_the_same_audio_at_the_same_time(tmp_path, name, codec, rate, layout):
    samples = np.zeros((av.AudioLayout(layout).nb_channels, rate), np.float32)
    samples[min(2, len(samples) - 1)] = chirp(rate)  # the right, or the centre
    with av.open(str(tmp_path / name), "w") as container:
        stream = container.add_stream(codec, rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(samples.T.reshape(1, -1), "flt", layout)
        frame.sample_rate, frame.pts = rate, 0
        container.mux(stream.encode(frame) + stream.encode(None))
    assert 0.7 < likeness(tmp_path / name) < 1.05


@pytest.mark.parametrize("gains", [[1, -1], [0, 1], [0, 0, 0, 1, 0, 0], [0] * 9 + [1]])
def test_a_voice_keeps_its_level_however_the_channels_are_wired(tmp_path, gains):
    samples = (chirp(8000)[:, None] * gains * 32767).astype(np.int16)
    assert likeness(write_wav(tmp_path / "a.wav", samples, 8000)) == pytest.approx(1, abs=0.01)


def test_files_of_two_rates_joined_end_to_end_come_at_one_rate(tmp_path):
    with (tmp_path / "joined.aac").open("wb") as file:
        for rate in (16000, 48000):
            with av.open(file, "w", "adts") as container:
                stream = container.add_stream("aac", rate, layout="mono")
                frame = av.AudioFrame.from_ndarray(np.zeros((1, rate), np.int16), "s16", "mono")
                frame.sample_rate = rate
                container.mux(stream.encode(frame) + stream.encode(None))
    chunks, rates = zip(*read_sound(tmp_path / "joined.aac"), strict=True)
    assert len(set(rates)) == 1
    assert sum(map(len, chunks)) / rates[0] == pytest.approx(2, abs=0.15)


def test_a_file_with_a_header_and_no_samples_has_no_audio(tmp_path):
    path = write_wav(tmp_path / "empty.wav", np.zeros((0, 1), np.int16), 16000)
    with pytest.raises(InputError, match=r"empty\.wav: the file has no sound"):
        list(read_sound(path))


def test_a_recording_that_was_cut_off_is_read_as_far_as_it_goes(tmp_path):
    path = write_wav(tmp_path / "cut.wav", np.ones((16000, 2), np.int16), 16000)
    path.write_bytes(path.read_bytes()[: 44 + 4 * 5000 + 1])
    assert sum(len(chunk) for chunk, _ in read_sound(path)) == 5000


def encode(path, codec, tracks, rate=16000):
    """A file with a mono track for each array of samples. The first is the default."""
    with av.open(str(path), "w") as container:
        streams = [container.add_stream(codec, rate, layout="mono") for _ in tracks]
        streams[0].disposition = Disposition.default
        for stream, samples in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(np.float32(samples)[None], "flt", "mono")
            frame.sample_rate, frame.pts = rate, 0
            container.mux(stream.encode(frame) + stream.encode(None))
    return path


def whole(path, **options):
    return np.concatenate([chunk for chunk, _ in read_sound(path, **options)])


@pytest.mark.parametrize("codec", ["pcm_u8", "pcm_s16le", "pcm_s24le", "pcm_f32le", "pcm_mulaw"])
@pytest.mark.parametrize("stated", [0, 1200, 30000])
def test_a_wav_whose_header_understates_its_length_is_read_to_its_end(tmp_path, codec, stated):
    path = encode(tmp_path / "a.wav", codec, [np.r_[np.zeros(2000), chirp(16000), chirp(16000)]])
    expected, data = whole(path), bytearray(path.read_bytes())
    size = data.index(b"data") + 4
    data[4:8], data[size : size + 4] = pack("<I", size - 4 + stated), pack("<I", stated)
    path.write_bytes(data)
    assert np.array_equal(whole(path), expected)
    assert audio_duration(path) in (None, pytest.approx(len(expected) / 16000, abs=0.01))


@pytest.mark.parametrize("codec", ["pcm_u8", "pcm_s16le", "adpcm_ima_wav", "libmp3lame"])
@pytest.mark.parametrize(
    "trailer",
    [
        b"LIST" + pack("<I", 18) + b"INFOINAM" + pack("<I", 6) + b"title\0",
        b"cue " + pack("<I", 4) + bytes(4),
        b"_PMX" + pack("<I", 90000) + b"<x/>" * 22500,
        b"iXML" + pack("<I", 9000) + b"cut off here",
        b"ID3\x03\0\0\0\0\0\x14" + bytes(20),
        b"TAG" + b"title".ljust(125),
    ],
    ids=lambda trailer: trailer[:3].decode(),
)
def test_metadata_after_a_wavs_samples_is_not_played(tmp_path, codec, trailer):
    path = encode(tmp_path / "a.wav", codec, [chirp(16000)[1:]])  # An odd length is padded.
    expected = whole(path)
    path.write_bytes(path.read_bytes() + trailer)
    assert np.array_equal(whole(path), expected)


SILENCE, VOICE = np.zeros(16000), chirp(16000)
HISS = np.random.default_rng(0).normal(0, 0.001, 16000)
CLICK = np.r_[np.zeros(8000), 0.9, -0.9, np.zeros(7998)]


@pytest.mark.parametrize(
    ("tracks", "expected"),
    [
        ([SILENCE, VOICE], 2),
        ([HISS, SILENCE + 0.2, CLICK, VOICE / 10, VOICE], 4),
        ([SILENCE, VOICE / 500], 2),
        ([VOICE / 50, VOICE], 1),
        ([SILENCE, SILENCE], 1),
    ],
)
def test_the_default_track_is_read_unless_it_is_silent(tmp_path, caplog, tracks, expected):
    path = encode(tmp_path / "obs.mkv", "pcm_f32le", tracks)
    assert np.allclose(whole(path), tracks[expected - 1])
    assert (f"using track {expected}" in caplog.text) == (expected != 1)


def test_a_chosen_track_is_read_even_if_it_is_silent_and_must_exist(tmp_path):
    path = encode(tmp_path / "obs.mkv", "pcm_f32le", [VOICE, SILENCE, -VOICE])
    assert not whole(path, track=2).any()
    assert np.allclose(whole(path, track=3), -VOICE)
    for track in (0, 4):
        with pytest.raises(InputError, match=f"obs.mkv: there is no audio track {track}; it has 3"):
            whole(path, track=track)
