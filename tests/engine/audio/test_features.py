import numpy as np
import pytest
import python_speech_features
import soxr

from lipflap.engine.audio import features
from lipflap.engine.audio.features import (
    BLOCK_SIZE,
    PROSODY_SIZE,
    ROWS_PER_BLOCK,
    SAMPLE_RATE,
    FeatureExtractor,
    FeatureStream,
    resample_block,
)
from lipflap.trainers.data import audio_features


@pytest.fixture(scope="module")
def audio(speech):
    hiss = np.random.default_rng(0).normal(0, 0.05, 50 * BLOCK_SIZE)
    return (speech[0][: 50 * BLOCK_SIZE] + hiss).astype(np.float32)


def test_mfccs_are_those_of_python_speech_features(audio):
    # Our rows end with their 10 ms hop, where the library's start with it.
    overlap = len(features.TAPER) - BLOCK_SIZE // ROWS_PER_BLOCK
    expected = python_speech_features.mfcc(
        np.pad(audio, (overlap, 0)), nfilt=features.MEL_BANDS, winfunc=lambda _: features.TAPER
    )
    np.testing.assert_allclose(FeatureExtractor()(audio)[0], expected[:, 1:], atol=0.2)


def test_a_stream_gives_the_features_that_training_gets_from_the_whole(audio):
    stream = FeatureStream()
    windows, vectors = zip(*map(stream.push, audio.reshape(-1, BLOCK_SIZE)), strict=True)
    whole_windows, whole_vectors = audio_features.extract_features(audio)
    assert whole_windows.shape == (50, 28, 12)
    np.testing.assert_allclose(windows, whole_windows, atol=1e-3)
    np.testing.assert_allclose(vectors, whole_vectors, atol=1e-3)


@pytest.mark.parametrize("hertz", [90, 160, 320])
def test_the_pitch_feature_counts_octaves(hertz):
    time = np.arange(10 * BLOCK_SIZE) / SAMPLE_RATE
    buzz = sum(np.sin(2 * np.pi * hertz * k * time) / k for k in range(1, 4000 // hertz)) / 10
    voicing, pitch = FeatureExtractor()(buzz)[1][-1, ROWS_PER_BLOCK:PROSODY_SIZE]
    assert voicing > 1
    assert pitch == pytest.approx(np.log2(hertz / 160), abs=0.05)


@pytest.mark.parametrize("rate", [8000, 22050, 44100, 48000, 192000])
def test_resampling_block_by_block_matches_an_offline_resampler(audio, rate):
    audio = soxr.resample(soxr.resample(audio, SAMPLE_RATE, 7000), 7000, SAMPLE_RATE)[
        : 49 * BLOCK_SIZE
    ]
    blocks = soxr.resample(audio, SAMPLE_RATE, rate).reshape(49, -1)
    ours = np.concatenate([resample_block(blocks[i - 1], blocks[i]) for i in range(1, 49)])
    assert np.std(ours - audio[BLOCK_SIZE:]) < 0.03 * audio.std()


def test_resampling_drops_what_16_khz_cannot_hold():
    whistle = np.sin(2 * np.pi * 11_000 * np.arange(3840) / 48_000).astype(np.float32)
    assert np.abs(resample_block(whistle[:1920], whistle[1920:])[:-8]).max() < 0.03
