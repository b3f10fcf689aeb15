import wave

import av
import numpy as np
import pytest

from lipflap.engine.audio.reading import read_channels, read_sound, sound_seconds
from lipflap.engine.errors import InputError


def write_wav(path, samples, rate):
    with wave.open(str(path), "wb") as file:
        file.setparams((samples.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return path


def test_a_stereo_file_is_read_exactly_and_in_chunks(tmp_path):
    samples = np.random.default_rng(0).integers(-9999, 9999, (44100, 2), np.int16)
    path = write_wav(tmp_path / "声 one.wav", samples, 44100)
    chunks, rates = zip(*read_channels(path), strict=True)
    assert len(chunks) > 1
    assert set(rates) == {44100}
    assert np.array_equal(np.concatenate(chunks), samples / 32768)
    mono = np.concatenate([chunk for chunk, _ in read_sound(path)])
    assert mono.dtype == np.float32
    assert np.allclose(mono, samples.mean(axis=1) / 32768)
    assert sound_seconds(path) == pytest.approx(1)


def test_a_voice_in_the_centre_of_six_channels_is_kept(tmp_path):
    samples = np.zeros((8000, 6), np.int16)
    samples[:, 2] = 16384
    [(chunk, _)] = read_channels(write_wav(tmp_path / "film.wav", samples, 8000))
    assert chunk.shape == (8000, 2)
    assert chunk.min() > 0.1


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


def test_a_file_with_a_header_and_no_samples_has_no_sound(tmp_path):
    path = write_wav(tmp_path / "empty.wav", np.zeros((0, 1), np.int16), 16000)
    with pytest.raises(InputError, match=r"empty\.wav: the file has no sound"):
        list(read_sound(path))
