import numpy as np
import pytest

from lipflap.engine.audio.features import BLOCK_SIZE, SAMPLE_RATE, FeatureExtractor
from lipflap.engine.drivers.blendshapes import CLOSURE, GAP, GAP_UNIT
from lipflap.engine.face import layout
from lipflap.engine.weights import Weights
from lipflap.trainers.data import augment, av_sync, targets
from lipflap.trainers.data.av_sync import correlation
from lipflap.trainers.synthetic import noises


def buzz(hertz):
    """A voice-like tone with a pitch for each frame."""
    phase = 2 * np.pi * np.cumsum(np.repeat(hertz, BLOCK_SIZE)) / SAMPLE_RATE
    return np.float32(sum(np.sin(k * phase) / k for k in range(1, 15)) / 10)


def syllables(seed, frames=500):
    return 0.05 * np.convolve(
        np.random.default_rng(seed).standard_normal(frames), [0.6, 0.8], "same"
    )


def test_targets_keep_the_gap_and_lose_the_trackers_noise():
    face, rng = Weights.load().mean_face, np.random.default_rng(0)
    gap = 0.08 - 0.08 * np.cos(np.arange(300) / 2)
    track = face + rng.normal(0, 0.002, (300, *face.shape))
    track[:, layout.lower(layout.INNER_LIPS)[1:-1], 1] += gap[:, None]
    basis = targets.fit_basis([track])
    labels = targets.shape_labels(track, basis)
    np.testing.assert_allclose(labels[:, GAP] * GAP_UNIT, gap, atol=0.015)
    assert labels[gap < 0.005, CLOSURE].all()
    assert not labels[gap > 0.04, CLOSURE].any()
    assert not basis[:, np.concatenate([*layout.EYES, layout.NOSE])].round(7).any()
    lip = basis[:, layout.upper(layout.OUTER_LIPS)]
    np.testing.assert_allclose(lip, lip[:, ::-1] * [-1, 1], atol=1e-6)


def test_the_gate_label_outlasts_a_breath_but_not_room_tone():
    rng = np.random.default_rng(0)
    audio = rng.normal(0, 1e-4, 150 * BLOCK_SIZE)
    for start in (20, 90):
        audio[start * BLOCK_SIZE : (start + 20) * BLOCK_SIZE] += buzz([120] * 20)
    audio[110 * BLOCK_SIZE : 128 * BLOCK_SIZE] *= 4
    gate = targets.speech_gate(targets.voice_activity(audio))
    assert not gate[:20].any()
    assert (gate[20:48] == 1).all()
    assert not gate[55:90].any()
    assert (gate[90:130] == 1).all()


def test_emphasis_follows_a_rise_in_pitch():
    stress = targets.emphasis(FeatureExtractor()(buzz([120] * 30 + [170] * 6 + [120] * 30))[1])
    assert stress[32:40].min() > 0.8
    assert stress[:22].max() == stress[52:].max() == 0


@pytest.mark.parametrize("speed", [0.8, 1.3])
def test_labels_stay_aligned_under_speed_perturbation(speed):
    level = 1.2 + np.sin(np.arange(100) / 2)
    audio = buzz([200] * 100) * np.repeat(level, BLOCK_SIZE).astype(np.float32)
    faster, labels = augment.perturb_speed(audio, level[:, None], speed)
    assert len(labels) == int(100 / speed)
    assert correlation(faster.reshape(-1, BLOCK_SIZE).std(axis=1), labels[:, 0]) > 0.98


def test_a_held_vowel_keeps_its_label_and_its_loudness():
    audio, labels = buzz([150] * 20), np.full((20, 1), 2.0)
    audio[10 * BLOCK_SIZE :] = labels[10:] = 0
    song, held = augment.sustain_vowels(audio, labels, np.random.default_rng(0))
    assert len(held) > 30
    assert np.array_equal(song.reshape(-1, BLOCK_SIZE).std(axis=1) > 0.05, held[:, 0] == 2)


@pytest.mark.parametrize("kind", noises.KINDS)
def test_synthetic_noises_are_finite_and_repeatable(kind):
    for seed in range(3):
        noise, again = (
            noises.random_noise(kind, 3 * SAMPLE_RATE, np.random.default_rng(seed))
            for _ in range(2)
        )
        assert np.array_equal(noise, again)
        assert 0 < np.abs(noise).max() <= 0.5


def test_an_offset_is_not_guessed_from_lips_that_do_not_follow_the_audio():
    assert av_sync.audio_delay(np.roll(syllables(0), 3), syllables(0)) == pytest.approx(0.12, 0.05)
    assert av_sync.audio_delay(syllables(0), syllables(1)) == 0


def test_speech_over_still_lips_is_another_voice_and_a_pause_is_not():
    predicted, tracked = syllables(0, 900), syllables(0, 900)
    tracked[200:400] = syllables(1, 200) / 20
    predicted[600:800] = tracked[600:800] = 0
    other = av_sync.dubbed_frames(predicted, tracked)
    assert other[230:370].all()
    assert not other[:150].any()
    assert not other[450:].any()


def test_a_click_that_ends_a_recording_is_not_a_voice(speech):
    audio = np.pad(speech[0][: 50 * BLOCK_SIZE], (0, 25 * BLOCK_SIZE))
    audio[68 * BLOCK_SIZE - 200 : 68 * BLOCK_SIZE + 200] = np.random.default_rng(0).normal(
        0, 0.3, 400
    )
    voice = targets.voice_activity(audio)[:, targets.VOICE]
    assert voice[:50].mean() > 0.6
    assert not voice[55:].any()
