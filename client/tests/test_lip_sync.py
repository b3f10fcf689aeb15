"""The offset of the video from the audio at the frameworks' outputs, on a virtual clock.

With `pytest -s`, each case prints its metrics. A positive offset is a late image.
"""

import asyncio
import time
from functools import partial
from types import SimpleNamespace

import aiohttp
import numpy as np
import pytest
import virtual_clock
from outputs import (
    FakePeerConnection,
    OutputLog,
    livekit,
    pipecat,
    pipecat_device,
    pipecat_webrtc,
    transport_params,
)
from pipecat.frames.frames import OutputAudioRawFrame, OutputImageRawFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.transports.smallwebrtc.transport import SmallWebRTCTransport
from simulated_server import BLOCK, RATE, SIZE, SimulatedServer, labelled_speech

from lipflap_client import FPS, Call

TOLERANCE = 45  # ms: a frame, and a little


class ImageCounter(FrameProcessor):
    count = 0

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        self.count += isinstance(frame, OutputImageRawFrame)
        await self.push_frame(frame, direction)


OUTPUTS = {
    "pipecat": pipecat_device,
    "pipecat-webrtc": pipecat_webrtc,
    "pipecat-deep-buffer": partial(pipecat_device, buffer=1.0),
    "livekit": livekit,
}


@pytest.fixture
def play(monkeypatch):
    """Runs a scenario against an output, and returns its state once the speech is over."""

    async def play(output, scenario, blocked, options):
        run = SimpleNamespace(server=SimulatedServer(), recording=OutputLog(), said=[], label=1)
        monkeypatch.setattr(aiohttp.ClientSession, "ws_connect", run.server.ws_connect)
        run.recording.blocked_until = time.monotonic() + blocked
        async with output(Call(**options), run.recording) as run.agent:
            await asyncio.sleep(0.3)
            await scenario(run)
            while run.said[-1][-1] not in run.recording.audio_starts():
                await asyncio.sleep(1)
            await asyncio.sleep(0.2)
        return run

    return lambda output, scenario, blocked=0, **options: virtual_clock.run(
        play(output, scenario, blocked, options)
    )


def next_speech(run, seconds):
    run.said.append(labelled_speech(run.label, seconds))
    run.label = int(run.said[-1][-1]) + 1
    return run.said[-1]


async def say(run, seconds):
    await run.agent.say(next_speech(run, seconds))
    await run.agent.end()


def assert_in_sync(run, *, except_for=0.0):
    """All but `except_for` seconds of speech have their images, and the end has no offset."""
    offsets = np.array(list(run.recording.offsets().values()))
    out_of_sync = (len(run.recording.audio_starts()) - np.sum(abs(offsets) <= TOLERANCE)) / FPS
    final = np.median(offsets[-FPS:])
    print(f" final offset {final:+.0f} ms, {out_of_sync:.2f} s out of sync")
    assert abs(final) <= TOLERANCE
    assert out_of_sync <= except_for


def assert_speech_is_whole(run):
    assert np.array_equal(run.recording.speech(), np.concatenate(run.said))


def silence_within_speech(run):
    """Seconds."""
    starts = list(run.recording.audio_starts().values())
    return starts[-1] - starts[0] - (len(starts) - 1) / FPS


def block_loop(run, seconds):
    asyncio.get_running_loop().block(seconds)


def block_output(run, seconds):
    run.recording.blocked_until = time.monotonic() + seconds


def stall_network(run, seconds):
    run.server.network_down_until = time.monotonic() + seconds


def stall_server(run, seconds):
    run.server.stalled_until = time.monotonic() + seconds


@pytest.fixture(params=OUTPUTS)
def output(request):
    return OUTPUTS[request.param]


def test_undisturbed_speech_has_every_image_and_no_gap(play, output):
    run = play(output, partial(say, seconds=3))
    assert_in_sync(run)
    assert_speech_is_whole(run)
    assert silence_within_speech(run) < 0.005


@pytest.mark.parametrize("seconds", [0.1, 0.6])
@pytest.mark.parametrize("stall", [block_loop, block_output, stall_network, stall_server])
def test_a_stall_during_speech_leaves_no_offset(play, output, stall, seconds):
    async def scenario(run):
        await say(run, 3)
        await asyncio.sleep(1)
        stall(run, seconds)
        await asyncio.sleep(3.5)
        await say(run, 1)

    run = play(output, scenario)
    assert_in_sync(run, except_for=seconds + 0.1)
    assert_speech_is_whole(run)


@pytest.mark.parametrize("stall", [stall_network, stall_server])
def test_the_lips_rejoin_speech_that_had_to_start_without_them(play, output, stall):
    async def scenario(run):
        stall(run, 1.2)
        await say(run, 4)

    run = play(output, scenario)
    assert_in_sync(run, except_for=1.4)
    assert_speech_is_whole(run)
    assert silence_within_speech(run) < 0.005


@pytest.mark.parametrize("latency", [0.005, 0.1])
def test_the_lips_rejoin_the_speech_after_a_reconnection(play, output, latency):
    async def scenario(run):
        run.server.latency = latency
        await say(run, 5)
        await asyncio.sleep(1)
        await run.server.sockets[0].close()

    run = play(output, scenario)
    assert_in_sync(run, except_for=0.6 + 15 * latency)
    assert len(run.server.sockets) == 2
    assert_speech_is_whole(run)
    assert silence_within_speech(run) < 0.005


def test_the_lips_follow_a_lasting_rise_in_latency(play, output):
    async def scenario(run):
        await say(run, 6)
        await asyncio.sleep(1)
        run.server.latency = 0.2

    run = play(output, scenario)
    assert_in_sync(run, except_for=2.5)
    assert silence_within_speech(run) < 0.005


def test_network_jitter_leaves_no_offset_and_no_gap(play, output):
    async def scenario(run):
        run.server.jitter = 0.05
        await say(run, 4)

    run = play(output, scenario)
    assert_in_sync(run, except_for=1.5)
    assert silence_within_speech(run) < 0.005


def test_a_busy_event_loop_adds_up_to_no_offset(play, output):
    async def scenario(run):
        await say(run, 10)
        for seconds in np.random.default_rng(0).uniform(0, 0.03, 150):
            block_loop(run, seconds)
            await asyncio.sleep(0.04)

    assert_in_sync(play(output, scenario), except_for=1.5)


@pytest.mark.parametrize("speed", [0.98, 1.02])
def test_a_server_whose_clock_drifts_leaves_no_offset(play, output, speed):
    async def scenario(run):
        run.server.period /= speed
        await asyncio.sleep(5)
        await say(run, 8)

    assert_in_sync(play(output, scenario), except_for=1.0)


def test_speech_after_an_interruption_has_no_offset(play, output):
    async def scenario(run):
        for pause in 0.001, 0.013, 0.3:
            await say(run, 5)
            await asyncio.sleep(0.7)
            await run.agent.interrupt()
            await asyncio.sleep(pause)
        await say(run, 2)

    assert_in_sync(play(output, scenario), except_for=0.25)


def test_utterances_that_end_within_a_frame_add_up_to_no_offset(play, output):
    async def scenario(run):
        for _ in range(10):
            await say(run, 0.41)

    run = play(output, scenario)
    assert_in_sync(run)
    assert_speech_is_whole(run)


def test_speech_that_is_pushed_in_real_time_and_with_a_pause_has_no_offset(play, output):
    async def scenario(run):
        for index, piece in enumerate(np.split(next_speech(run, 3), 150)):
            await run.agent.say(piece)
            await asyncio.sleep(0.4 if index == 75 else 0.02)
        await run.agent.end()

    run = play(output, scenario)
    assert_in_sync(run, except_for=0.1)
    assert_speech_is_whole(run)
    assert silence_within_speech(run) < 0.45


@pytest.mark.parametrize(("wait", "seconds"), [(0.8, 3), (15, 14)])
@pytest.mark.parametrize("own_runner", [False, True])
def test_a_greeting_that_waits_for_its_subscriber_has_no_offset(play, own_runner, wait, seconds):
    output = partial(livekit, own_runner=own_runner)
    run = play(output, partial(say, seconds=seconds), blocked=wait)
    assert_in_sync(run, except_for=0.05)
    assert max(run.recording.offsets().values()) < TOLERANCE / 2  # no image waits in a queue
    assert_speech_is_whole(run)
    assert silence_within_speech(run) < 0.005


@pytest.mark.parametrize("framerate", [25, 30])
def test_the_webrtc_tracks_timestamps_keep_real_time_through_a_stall(play, framerate):
    async def scenario(run):
        await say(run, 4)
        await asyncio.sleep(1)
        block_loop(run, 0.6)

    run = play(partial(pipecat_webrtc, framerate=framerate), scenario)
    drift = [1000 * (when - stamp) for when, stamp in run.recording.stamps]
    print(f" timestamps fall {drift[-1] - drift[0]:.0f} ms behind")
    assert abs(drift[-1] - drift[0]) < 2 * TOLERANCE


@pytest.mark.parametrize("video", [{"framerate": 10}, {"framerate": 60}, {"is_live": False}])
@pytest.mark.parametrize("output", [pipecat_device, pipecat_webrtc])
def test_the_transports_frame_rate_and_mode_do_not_matter(play, output, video):
    assert_in_sync(play(partial(output, **video), partial(say, seconds=2)))


def test_speech_behind_a_sound_effect_has_no_offset_and_the_avatar_idles_meanwhile(play):
    async def scenario(run):
        run.start = time.monotonic()
        effect = np.full(50 * BLOCK, -1, np.int16)
        await run.agent.queue_frame(OutputAudioRawFrame(effect.tobytes(), RATE, 1))
        await asyncio.sleep(1.2)
        await say(run, 2)

    run = play(pipecat_device, scenario)
    assert_in_sync(run)
    assert sum(0 < when - run.start < 1 for when, _ in run.recording.images) >= FPS - 1


@pytest.mark.parametrize("stall", [block_loop, block_output, stall_network])
def test_a_processor_before_the_transport_gets_the_images_and_a_stall_leaves_no_backlog(
    play, stall
):
    async def scenario(run):
        await say(run, 3)
        await asyncio.sleep(1)
        stall(run, 0.6)

    counter = ImageCounter()
    run = play(lambda call, recording: pipecat_device(call, recording, counter), scenario)
    assert_in_sync(run, except_for=0.7)
    assert counter.count >= len(run.recording.images) - 1


@pytest.mark.parametrize("between", [0, 1])
@pytest.mark.parametrize(
    ("output", "color_format", "alpha", "pixel"),
    [
        (pipecat_webrtc, "RGB", True, [0, 0, 0]),
        (pipecat_webrtc, "RGBA", True, [0, 0, 0]),
        (pipecat_device, "RGB", True, [0, 0, 0]),
        (pipecat_device, "RGBA", True, [0, 0, 0, 128]),
        (pipecat_device, "RGBA", False, [0, 0, 0, 255]),
    ],
)
def test_images_have_the_format_and_size_that_the_transport_takes(
    play, output, color_format, alpha, pixel, between
):
    def chosen(call, recording):
        processors = [ImageCounter() for _ in range(between)]
        return output(call, recording, *processors, color_format=color_format, width=2 * SIZE)

    run = play(chosen, partial(say, seconds=0.2), alpha=alpha)
    assert run.recording.images[0][1] == bytes(pixel) * 2 * SIZE * SIZE


def test_a_webrtc_transport_in_a_nested_pipeline_gets_rgb_in_step(play):
    def nested(call, recording):
        transport = SmallWebRTCTransport(FakePeerConnection(recording), transport_params())
        return pipecat(call, Pipeline([transport.output()]))

    assert_in_sync(play(nested, partial(say, seconds=1), alpha=True))
