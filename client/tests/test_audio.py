import numpy as np
import pytest

from lipflap_client.audio import PcmConverter


def tone(rate):
    return (12000 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)).round().astype(np.int16)


def convert_all(*pushes):
    converter = PcmConverter(24000)
    pcm = b"".join(converter.convert(*push) for push in pushes) + converter.flush()
    return np.frombuffer(pcm, np.int16)


def test_bytes_at_the_calls_rate_are_untouched_wherever_they_are_cut():
    pcm = tone(24000).tobytes()
    pushes = [(pcm[start : start + 333], 24000, 1) for start in range(0, len(pcm), 333)]
    assert convert_all(*pushes).tobytes() == pcm


@pytest.mark.parametrize("rate", [8000, 22050, 44100, 47999, 192000])
def test_chunks_at_any_rate_give_the_same_tone_whole(rate):
    result = convert_all(*((chunk, rate, 1) for chunk in np.array_split(tone(rate), 77)))
    assert len(result) == 24000
    assert abs(result - tone(24000))[500:-500].max() < 20


def test_floats_and_stereo_become_16_bit_mono():
    stereo = np.column_stack([tone(24000)] * 2)
    for push in (stereo / 32768, 24000, 1), (stereo.tobytes(), 24000, 2):
        assert np.array_equal(convert_all(push), tone(24000))
    assert convert_all((np.array([np.nan, np.inf, -3]), 24000, 1)).tolist() == [0, 32767, -32768]


def test_a_change_of_rate_loses_nothing():
    assert len(convert_all((tone(16000), 16000, 1), (tone(48000), 48000, 1))) == 48000


@pytest.mark.parametrize(
    ("push", "message"),
    [
        ((b"", 24, 1), "from 8000 to 192000"),
        ((b"", 24000, 0), "channels"),
        (("hello", 24000, 1), "not str"),
        ((np.zeros(9, np.int32), 24000, 1), "not int32"),
        ((np.zeros((2, 900), np.int16), 24000, 1), r"not \(2, 900\)"),
    ],
)
def test_audio_that_cannot_be_used_is_refused(push, message):
    with pytest.raises(ValueError, match=message):
        convert_all(push)
