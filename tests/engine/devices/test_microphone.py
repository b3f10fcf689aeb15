import asyncio
import signal

import numpy as np
import pytest

from lipflap.engine import InputError
from lipflap.engine.audio.pcm import Downmix
from lipflap.engine.devices.microphone import Microphone, microphones

TONE = 0.5 * np.sin(2 * np.pi * 440 * np.arange(30 * 16000) / 16000)


def record(microphone, seconds, *, until_loud=False):
    """That many seconds of downmixed audio, from the first loud chunk if `until_loud`."""

    async def run():
        recorded, mixdown = [], Downmix()
        async for samples, rate in microphone:
            pcm = mixdown(samples)
            if recorded or not until_loud or abs(pcm).max() > 0.1:
                recorded.append(pcm)
            if sum(map(len, recorded)) >= seconds * rate:
                return np.concatenate(recorded), rate

    return asyncio.run(asyncio.wait_for(run(), 30))


def pitch(pcm, rate):
    return abs(np.fft.rfft(pcm)).argmax() * rate / len(pcm)


def test_a_listed_microphone_records_what_is_played_at_its_pitch_and_level(sound):
    (number,) = [device.number for device in microphones() if device.name == "pulse"]
    with Microphone(str(number)) as microphone:
        sound.play(TONE, 16000)
        pcm, rate = record(microphone, 0.5, until_loud=True)
    assert microphone.name == "pulse" and pcm.dtype == np.float32
    assert pitch(pcm, rate) == pytest.approx(440, abs=15)
    assert abs(pcm).max() == pytest.approx(0.5, abs=0.1)


def test_silence_stands_in_while_the_microphone_stalls(sound):
    with Microphone("pulse") as microphone:
        sound.play(TONE, 16000)
        record(microphone, 0.1, until_loud=True)
        sound.process.send_signal(signal.SIGSTOP)
        pcm, rate = record(microphone, 1)
        sound.process.send_signal(signal.SIGCONT)
        assert not pcm[-rate // 4 :].any()
        assert pitch(*record(microphone, 0.5, until_loud=True)) == pytest.approx(440, abs=15)


def test_a_microphone_that_vanishes_is_taken_up_when_it_comes_back(sound):
    with Microphone("pulse") as microphone:
        record(microphone, 0.1)
        sound.stop()
        for _ in range(40):
            if microphone.lost:
                break
            record(microphone, 0.25)
        assert microphone.lost
        sound.start()
        sound.play(TONE, 16000)
        assert pitch(*record(microphone, 0.5, until_loud=True)) == pytest.approx(440, abs=15)
        assert not microphone.lost


def test_an_unknown_microphone_is_refused_with_those_that_there_are(sound):
    with pytest.raises(InputError, match=r"no microphone is called 'Yeti'.*pulse"):
        Microphone("Yeti")


@pytest.mark.parametrize("gains", [(1, -1), (0, 1)], ids=["out of phase", "one-sided"])
def test_a_stereo_microphone_reaches_the_lips_at_the_voices_level(sound, gains):
    with Microphone("pulse") as microphone:
        sound.play(np.outer(TONE, gains), 16000)
        pcm, _ = record(microphone, 0.5, until_loud=True)
    assert abs(pcm).max() == pytest.approx(0.5, abs=0.1)


def test_a_sound_system_that_cannot_start_is_explained_and_is_tried_again(sound, monkeypatch):
    import sounddevice

    def fail():
        raise sounddevice.PortAudioError("no sound server")

    with monkeypatch.context() as broken:
        broken.setattr(sounddevice, "_initialize", fail)
        for _ in range(2):
            with pytest.raises(InputError, match="no sound server"):
                Microphone()
    assert "pulse" in [device.name for device in microphones()]


def test_a_microphone_that_opens_but_cannot_start_is_released(sound, monkeypatch):
    import sounddevice

    streams = []

    def fail(stream):
        streams.append(stream)
        raise sounddevice.PortAudioError("device unavailable")

    monkeypatch.setattr(sounddevice.InputStream, "start", fail)
    with pytest.raises(InputError, match="device unavailable"):
        Microphone("pulse")
    assert [stream.closed for stream in streams] == [True]
