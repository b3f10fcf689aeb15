"""The sender leans on aiortc's private names, so these watch what really goes over the wire."""

import asyncio
from fractions import Fraction

import aiohttp
import av
import numpy as np
import pytest
from aiortc import AudioStreamTrack, rtp
from aiortc.codecs.vpx import Vp8Decoder, vp8_is_keyframe

from lipflap.engine import Frame, InputError
from lipflap.testing.clients import packet_loss, peer_call
from lipflap.web_demo.transport.aiortc_patches import BitrateController
from lipflap.web_demo.transport.ice import IceSettings
from lipflap.web_demo.transport.tracks import AudioTrack, Vp8Track


class Whistle(AudioStreamTrack):
    async def recv(self):
        paced = await super().recv()
        times = (paced.pts + np.arange(paced.samples)) / paced.sample_rate
        samples = (8000 * np.sin(2 * np.pi * 1000 * times)).astype(np.int16)
        sound = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
        sound.pts, sound.sample_rate = paced.pts, paced.sample_rate
        sound.time_base = Fraction(1, paced.sample_rate)
        return sound


async def test_packets_ask_for_no_buffering_and_a_lost_picture_brings_a_key_frame(
    served, monkeypatch
):
    extensions, keys = [], []
    parse, decode = rtp.HeaderExtensionsMap.get, Vp8Decoder.decode

    def parsing(self, *packed):
        extensions.append([value for _, value in rtp.unpack_header_extensions(*packed)])
        return parse(self, *packed)

    def decoding(self, frame):
        keys.append(vp8_is_keyframe(frame.data))
        return decode(self, frame)

    monkeypatch.setattr(rtp.HeaderExtensionsMap, "get", parsing)
    monkeypatch.setattr(Vp8Decoder, "decode", decoding)
    async with served() as http, peer_call(http) as page:
        await page.video.track.recv()
        before = len(keys)
        await page.video._send_rtcp_pli(page.video.getSynchronizationSources()[0].source)
        while not any(keys[before:]):
            await page.video.track.recv()
    assert len(keys) < 250
    assert extensions
    assert all(bytes(3) in values for values in extensions)


async def test_the_data_channel_speaks_the_protocol_and_alpha_comes_below_the_picture(served):
    async with served() as http, peer_call(http, avatar="mio", alpha=True) as page:
        assert (await page.next("shape"))["stacked"] is False
        await page.say(np.ones(3000, np.int16), 16000)
        await page.tell("end", id="hello")
        assert (await page.next("played"))["id"] == "hello"
        await page.tell("settings", settings={"background": "transparent"})
        shape = await page.next("shape")
        while (picture := await page.video.track.recv()).height != shape["height"]:
            pass
    assert shape == {"type": "shape", "width": 64, "height": 128, "stacked": True}
    matte = picture.to_ndarray(format="rgb24")[64:]
    assert matte[1, 1].max() < 30 and matte[32, 32].min() > 225


async def test_a_call_outlives_loss_and_a_stall_and_keeps_acknowledging_meanwhile(served, until):
    acknowledgements = []
    with packet_loss() as path:
        async with served() as http, peer_call(http, live=True) as page:
            take = page.peer.sctp._receive_sack_chunk
            page.peer.sctp._receive_sack_chunk = lambda it: acknowledgements.append(it) or take(it)
            await page.say(np.ones(64, np.int16), 16000)
            await until(lambda: len(acknowledgements) > 3)
            page.note_frames(arrivals := {})
            path.loss = 1
            await asyncio.sleep(2)
            path.loss, before = 0.05, len(arrivals)
            await page.tell("ping")
            await page.until("pong")
            await until(lambda: len(arrivals) > before + 10)


async def test_a_client_that_vanishes_without_a_word_is_hung_up(served, emptied, monkeypatch):
    monkeypatch.setattr("aioice.ice.CONSENT_INTERVAL", 0.2)
    monkeypatch.setattr("aioice.ice.CONSENT_FAILURES", 2)
    with packet_loss() as path:
        async with served() as http, peer_call(http, live=True):
            path.loss = 1
            await emptied(http)


async def test_an_audio_track_is_heard_and_comes_back(served):
    async with served() as http, peer_call(http, microphone=Whistle()) as page:
        track = page.peer.getReceivers()[1].track
        while (await track.recv()).to_ndarray().max() < 4000:
            pass
        sound = np.concatenate([(await track.recv()).to_ndarray()[0, ::2] for _ in range(25)])
    pitch = abs(np.fft.rfft(sound)).argmax() * 48000 / len(sound)
    assert pitch == pytest.approx(1000, abs=20)


async def test_returned_sound_keeps_to_the_frames_times_through_skips_and_new_rates():
    track, times = AudioTrack(), []
    for index, frames, rate in [(0, 1, 48000), (3, 3, 48000), (9, 1, 48000), (12, 3, 22050)]:
        sound = np.zeros((frames * rate // 25, 1 + index % 2), np.float32)
        track.put(Frame(np.zeros((2, 2, 3), np.uint8), sound, rate, index))
    while not times or times[-1] < 22:
        times.append((await track.recv()).pts / 960)
    assert times == [*range(8), *range(18, 23)]


async def test_the_video_shrinks_on_a_bad_path_and_grows_back():
    control = BitrateController()
    stall_and_light_loss = [(0.05, 0.02), (0.9, 2), (0.5, 0.02), *[(0.05, 0.02)] * 20]
    assert {control.share(*report) for report in stall_and_light_loss} == {1}
    lossy = [control.share(0.2, 0.02) for _ in range(6)][-1]
    queued = [control.share(0, 0.6) for _ in range(6)][-1]
    assert queued < lossy < 0.5
    assert [control.share(0, 0.02) for _ in range(50)][-1] == 1

    async def size(share):
        track, total, noise = Vp8Track(), 0, np.random.default_rng(0)
        track.rate_share = share
        for index in range(50):
            image = np.kron(noise.integers(100, 130, (32, 32, 3)), np.ones((4, 4, 1)))
            await track.put(Frame(image.astype(np.uint8), np.zeros(640), 16000, index))
            total += (await track.recv()).size
        return total

    assert await size(lossy) < 0.7 * await size(1)


async def test_a_flood_ends_its_own_call(served, emptied, monkeypatch):
    monkeypatch.setattr("lipflap.web_demo.transport.webrtc._BYTE_RATE", 20_000)
    monkeypatch.setattr("lipflap.web_demo.transport.webrtc._MAX_BACKLOG", 100_000)
    async with served() as http, peer_call(http) as other, peer_call(http) as flooder:
        for _ in range(500):
            await flooder.tell("shown", index=0)
        await emptied(http, left=1)
        await other.tell("ping")
        await other.until("pong")


@pytest.mark.parametrize("sdp", ["", "rubbish", "v=0\r\nm=video x", 5])
async def test_a_bad_offer_is_refused(served, emptied, sdp):
    async with served() as http:
        assert (await http.post("/calls", json={"version": 1, "sdp": sdp})).status == 400
        await emptied(http)


async def test_a_call_listens_on_loopback_alone_and_one_too_many_is_refused(served):
    async with served(max_calls=1, ice=IceSettings()) as http, peer_call(http) as first:
        with pytest.raises(aiohttp.ClientResponseError, match="503"):
            async with peer_call(http):
                pass
        await first.video.track.recv()
    lines = first.started["sdp"].splitlines()
    candidates = [line.split() for line in lines if line.startswith("a=candidate")]
    assert {(words[4], words[7]) for words in candidates} == {("127.0.0.1", "host")}


def test_the_server_sends_first_only_to_public_addresses_and_only_with_stun():
    hosts = ["10.0.0.1", "127.0.0.1", "169.254.0.1", "x.local", "224.0.0.1", "::1", "93.184.215.14"]
    offer = "".join(f"a=candidate:1 1 udp 1 {host} 9 typ host\r\n" for host in hosts)
    assert IceSettings().vetted(offer) == ""
    assert IceSettings(("stun:127.0.0.1",)).vetted(offer).split()[4::8] == hosts[-1:]
    with pytest.raises(InputError, match="PASSWORD"):
        IceSettings(("turn:127.0.0.1",))
