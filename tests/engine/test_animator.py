import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soxr

from lipflap.engine import Animator, Avatar, InputError
from lipflap.engine.drivers.retargeting import mean_eye_height

BLOCK = 640  # samples in one frame at 16 kHz


@pytest.fixture(scope="module")
def sentence(speech):
    return speech[0][: 50 * BLOCK + 123]


def animate(avatar, chunks, rate=16000, **settings):
    animator = Animator(avatar, size=128, **settings)
    return [frame for chunk in chunks for frame in animator.feed(chunk, rate)] + animator.flush()


def images(frames):
    return np.stack([frame.image for frame in frames])


def audio(frames):
    return np.concatenate([frame.audio for frame in frames])


@pytest.mark.parametrize("rate", [16000, 44100, 22051])
def test_any_chunking_gives_the_same_frames(avatar, sentence, rate):
    voice = soxr.resample(sentence, 16000, rate)
    cuts = np.sort([0, 1, 1, *np.random.default_rng(0).integers(0, len(voice), 90)])
    whole, pieces = animate(avatar, [voice], rate), animate(avatar, np.split(voice, cuts), rate)
    assert [frame.index for frame in pieces] == list(range(51))
    assert np.array_equal(images(whole), images(pieces))
    assert np.array_equal(audio(pieces)[: len(voice)], voice)
    assert len(audio(pieces)) == 51 * rate // 25


def test_no_frame_depends_on_audio_past_its_look_ahead(avatar, sentence):
    changed = sentence.copy()
    changed[22 * BLOCK :] = sentence[: -22 * BLOCK][::-1]
    before, after = images(animate(avatar, [sentence])), images(animate(avatar, [changed]))
    assert np.array_equal(before[:21], after[:21])
    assert not np.array_equal(before[21:24], after[21:24])


def test_a_frame_comes_as_soon_as_its_look_ahead_is_in(avatar, sentence):
    animator = Animator(avatar)
    assert not list(animator.feed(sentence[: 2 * BLOCK - 1], 16000))
    [frame] = animator.feed(sentence[2 * BLOCK - 1 : 2 * BLOCK], 16000)
    assert (frame.index, frame.image.shape, frame.image.dtype) == (0, (256, 256, 3), np.uint8)


def test_one_seed_gives_one_video(avatar, sentence):
    first, again, other = (images(animate(avatar, [sentence], seed=seed)) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_audio_is_taken_in_at_once_and_the_callers_buffer_is_free(avatar, sentence):
    animator, buffer = Animator(avatar, size=128), sentence.copy()
    animator.feed(buffer, 16000)
    buffer[:] = 0
    assert np.array_equal(images(animator.flush()), images(animate(avatar, [sentence])))


def test_a_caller_may_change_the_frames_that_it_gets(avatar, sentence):
    animator, kept = Animator(avatar, size=128), []
    for frame in animator.feed(sentence, 16000):
        kept.append(frame.image.copy())
        frame.image[:], frame.audio[:] = 0, 1
    assert np.array_equal(kept, images(animate(avatar, [sentence]))[: len(kept)])


def test_int16_stereo_moves_the_face_as_mono_floats_do_and_comes_back_untouched(avatar, sentence):
    pcm = (sentence * 32768).astype(np.int16)
    stereo = np.column_stack([pcm, pcm])
    frames = animate(avatar, [stereo])
    assert np.array_equal(images(frames), images(animate(avatar, [pcm / np.float32(32768)])))
    assert audio(frames).dtype == np.int16
    assert np.array_equal(audio(frames)[: len(pcm)], stereo)


def test_a_change_of_rate_and_format_keeps_the_time(avatar, sentence):
    animator = Animator(avatar, size=128)
    frames = list(animator.feed(sentence[:16320], 16000))
    frames += animator.feed(np.zeros((48000 - 960, 2), np.int16), 48000)
    frames += animator.flush()
    assert [frame.sample_rate for frame in frames] == [16000] * 25 + [48000] * 25
    assert all(len(frame.audio) == frame.sample_rate // 25 for frame in frames)
    assert frames[25].audio[:960].any()


def test_samples_that_are_not_finite_count_as_silence(avatar, sentence):
    broken, repaired = sentence.copy(), sentence.copy()
    broken[9000:9003], repaired[9000:9003] = [np.nan, np.inf, -np.inf], 0
    frames = animate(avatar, [broken])
    assert np.array_equal(images(frames), images(animate(avatar, [repaired])))
    assert np.isfinite(audio(frames)).all()


def test_flush_gives_a_frame_for_any_audio_at_all_and_the_stream_goes_on(avatar):
    animator = Animator(avatar, size=128)
    assert animator.flush() == []
    for index in range(2):
        animator.feed(np.ones(1, np.int16), 16000)
        assert [(frame.index, frame.ends_utterance) for frame in animator.flush()] == [
            (index, True)
        ]


@pytest.mark.parametrize(
    ("pcm", "rate", "cause"),
    [
        (np.zeros(BLOCK, np.int32), 16000, "int32"),
        (bytes(BLOCK), 16000, "bytes"),
        (np.zeros((2, BLOCK), np.float32), 16000, r"\(samples, channels\)"),
        (np.zeros(BLOCK, np.float32), 4000, "sample rate"),
        (np.zeros(BLOCK, np.float32), float("nan"), "sample rate"),
    ],
    ids=["int32", "bytes", "channels first", "low rate", "no rate"],
)
def test_unusable_audio_is_refused_by_feed_itself(avatar, pcm, rate, cause):
    with pytest.raises(InputError, match=cause):
        Animator(avatar, size=128).feed(pcm, rate)


@pytest.mark.parametrize("setting", [{"size": 2049}, {"size": 0}, {"seed": -1}, {"head": np.nan}])
def test_unusable_settings_are_refused(avatar, setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        Animator(avatar, **setting)


def test_importing_the_engine_loads_no_heavy_library():
    code = "import sys; from lipflap.engine import *; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "lipflap.engine.session" in loaded.split()
    assert not {"torch", "mediapipe", "av"} & set(loaded.split())


def test_the_default_seed_follows_the_image_and_a_given_one_does_not(avatar, character):
    def blinks(avatar, **seed):
        pending = Animator(avatar, size=64, **seed).drive(np.zeros(12 * 16000, np.int16), 16000)
        heights = np.array([mean_eye_height(each.motion.keypoints) for each in pending])
        return np.flatnonzero(heights < 0.05 * heights.max()).tolist()

    assert blinks(avatar) == blinks(Avatar(avatar.portrait)) != blinks(character)
    assert blinks(avatar, seed=0) == blinks(character, seed=0) != []


COUNT_KERNELS = """
import gc, sys
from numba.core.dispatcher import Dispatcher
from lipflap.engine import Animator, Avatar
from lipflap.testing.samples import load_speech

def loaded():
    kernels = [each for each in gc.get_objects() if issubclass(type(each), Dispatcher)]
    return sum(len(kernel.signatures) for kernel in kernels)

for path in sys.argv[1:]:
    animator = Animator(Avatar.load(path), size=64, backend="cpu", blinks=4)
    before = loaded()
    assert before and list(animator.feed(load_speech(16000)[:48000], 16000))
    assert loaded() == before, path
"""


def test_no_kernel_is_left_to_compile_during_the_first_utterance():
    stored = Path(__file__).with_name("stored")
    paths = [stored / f"{name}.avatar" for name in ("layered-2", "drawing-1", "photo-1")]
    subprocess.run([sys.executable, "-P", "-c", COUNT_KERNELS, *paths], check=True)
