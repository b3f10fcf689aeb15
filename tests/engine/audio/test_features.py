import numpy as np
import pytest
import python_speech_features
import soxr

from lipflap.engine.audio import features
from lipflap.engine.audio.features import BLOCK, PROSODY, RATE, ROWS, Analyser
from lipflap.engine.audio.listener import Listener, resampled
from lipflap.trainers import hearing


@pytest.fixture(scope="module")
def sound(speech):
    hiss = np.random.default_rng(0).normal(0, 0.05, 50 * BLOCK)
    return (speech[0][: 50 * BLOCK] + hiss).astype(np.float32)


def test_mfccs_are_those_of_python_speech_features(sound):
    overlap = len(features.TAPER) - BLOCK // ROWS  # rows end with their 10 ms, not start with it
    expected = python_speech_features.mfcc(
        np.pad(sound, (overlap, 0)), nfilt=features.BANDS, winfunc=lambda _: features.TAPER
    )
    np.testing.assert_allclose(Analyser()(sound)[0], expected[:, 1:], atol=0.2)


def test_a_stream_gives_the_features_that_training_gets_from_the_whole(sound):
    listener = Listener()
    windows, cues = zip(*map(listener.hear, sound.reshape(-1, BLOCK)), strict=True)
    whole_windows, whole_cues = hearing.features(sound)
    assert whole_windows.shape == (50, 28, 12)
    np.testing.assert_allclose(windows, whole_windows, atol=1e-3)
    np.testing.assert_allclose(cues, whole_cues, atol=1e-3)


@pytest.mark.parametrize("hertz", [90, 160, 320])
def test_the_pitch_cue_counts_octaves(hertz):
    time = np.arange(10 * BLOCK) / RATE
    buzz = sum(np.sin(2 * np.pi * hertz * k * time) / k for k in range(1, 4000 // hertz)) / 10
    voicing, pitch = Analyser()(buzz)[1][-1, ROWS:PROSODY]
    assert voicing > 1
    assert pitch == pytest.approx(np.log2(hertz / 160), abs=0.05)


@pytest.mark.parametrize("rate", [8000, 22050, 44100, 48000, 192000])
def test_resampling_block_by_block_matches_an_offline_resampler(sound, rate):
    sound = soxr.resample(soxr.resample(sound, RATE, 7000), 7000, RATE)[: 49 * BLOCK]
    blocks = soxr.resample(sound, RATE, rate).reshape(49, -1)
    ours = np.concatenate([resampled(blocks[i - 1], blocks[i]) for i in range(1, 49)])
    assert np.std(ours - sound[BLOCK:]) < 0.03 * sound.std()


def test_resampling_drops_what_16_khz_cannot_hold():
    whistle = np.sin(2 * np.pi * 11_000 * np.arange(3840) / 48_000).astype(np.float32)
    assert np.abs(resampled(whistle[:1920], whistle[1920:])[:-8]).max() < 0.03
