"""The transport patches aiortc's private names, so these tests observe the packets themselves."""

import asyncio
import inspect
import time
from fractions import Fraction

import aiohttp
import av
import numpy as np
import pytest
from aiortc import AudioStreamTrack, rtp
from aiortc.codecs.vpx import Vp8Decoder, vp8_is_keyframe

from lipflap.engine import InputError
from lipflap.testing.clients import packet_loss, webrtc_call
from lipflap.web_demo.transport import tracks
from lipflap.web_demo.transport.ice import IceSettings


async def eventually(condition, seconds=30):
    """Poll an async or plain function, and return whether it became true in time."""
    deadline = time.monotonic() + seconds
    while not (met := await got if inspect.isawaitable(got := condition()) else got):
        if time.monotonic() > deadline:
            break
        await asyncio.sleep(0.05)
    return bool(met)


class SineTrack(AudioStreamTrack):
    async def recv(self):
        paced = await super().recv()
        times = (paced.pts + np.arange(paced.samples)) / paced.sample_rate
        samples = (8000 * np.sin(2 * np.pi * 1000 * times)).astype(np.int16)
        audio = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
        audio.pts, audio.sample_rate = paced.pts, paced.sample_rate
        audio.time_base = Fraction(1, paced.sample_rate)
        return audio


async def test_packets_ask_for_zero_playout_delay_and_a_pli_brings_a_key_frame(
    start_server, monkeypatch
):
    extensions, keys = [], []
    parse, decode = rtp.HeaderExtensionsMap.get, Vp8Decoder.decode

    def record_extensions(self, *packed):
        extensions.append([value for _, value in rtp.unpack_header_extensions(*packed)])
        return parse(self, *packed)

    def record_key_frames(self, frame):
        keys.append(vp8_is_keyframe(frame.data))
        return decode(self, frame)

    monkeypatch.setattr(rtp.HeaderExtensionsMap, "get", record_extensions)
    monkeypatch.setattr(Vp8Decoder, "decode", record_key_frames)
    async with start_server() as http, webrtc_call(http) as page:
        await page.video.track.recv()
        before = len(keys)
        await page.video._send_rtcp_pli(page.video.getSynchronizationSources()[0].source)
        while not any(keys[before:]):
            await page.video.track.recv()
    assert len(keys) < 250
    assert extensions
    assert all(bytes(3) in values for values in extensions)


async def test_the_data_channel_speaks_the_protocol_and_alpha_is_stacked_below_the_colour(
    start_server,
):
    async with start_server() as http, webrtc_call(http, avatar="mio", alpha=True) as page:
        assert (await page.wait_for("shape"))["stacked"] is False
        await page.send_audio(np.ones(3000, np.int16), 16000)
        await page.send_json("end", id="hello")
        assert (await page.wait_for("played"))["id"] == "hello"
        await page.send_json("settings", settings={"background": "transparent"})
        shape = await page.wait_for("shape")
        while (video_frame := await page.video.track.recv()).height != shape["height"]:
            pass
    assert shape == {"type": "shape", "width": 64, "height": 128, "stacked": True}
    matte = video_frame.to_ndarray(format="rgb24")[64:]
    assert matte[1, 1].max() < 30 and matte[32, 32].min() > 225


@pytest.mark.parametrize("live", [True, False])
async def test_only_a_live_call_repeats_its_last_sack_while_no_audio_arrives(start_server, live):
    sacks = []
    async with start_server() as http, webrtc_call(http, live=live) as page:
        handle = page.peer.sctp._receive_sack_chunk

        def record(chunk):
            sacks.append(chunk.cumulative_tsn)
            return handle(chunk)

        page.peer.sctp._receive_sack_chunk = record
        await page.send_audio(np.ones(64, np.int16), 16000)
        assert await eventually(lambda: sacks)
        repeats = await eventually(lambda: sacks.count(sacks[-1]) > 5, 8 if live else 1.5)
    assert repeats == live


async def test_video_and_messages_resume_after_a_stall_on_a_lossy_path(start_server, count_calls):
    with packet_loss() as path:
        async with start_server() as http, webrtc_call(http, live=True) as page:
            page.record_arrivals(arrivals := {})
            assert await eventually(lambda: arrivals)
            path.loss = 1
            await asyncio.sleep(0.2)
            before = max(arrivals)
            await page.send_json("ping", id="sent in the stall")
            await asyncio.sleep(2)
            assert max(arrivals) == before
            path.loss = 0.05
            assert await eventually(lambda: sum(index > before for index in arrivals) > 10)
            assert (await asyncio.wait_for(page.wait_for("pong"), 60))["id"] == "sent in the stall"
            assert await count_calls(http) == 1


async def test_a_call_ends_when_its_ice_consent_expires_and_not_before(
    start_server, count_calls, monkeypatch
):
    async def has_ended():
        return await count_calls(http) == 0

    monkeypatch.setattr("aioice.ice.CONSENT_INTERVAL", 0.2)
    monkeypatch.setattr("aioice.ice.CONSENT_FAILURES", 3)
    with packet_loss() as path:
        async with start_server() as http, webrtc_call(http, live=True):
            assert not await eventually(has_ended, 3)
            path.loss = 1
            assert await eventually(has_ended)


async def test_an_audio_track_drives_the_call_and_comes_back(start_server):
    async with start_server() as http, webrtc_call(http, microphone=SineTrack()) as page:
        track = page.peer.getReceivers()[1].track
        while (await track.recv()).to_ndarray().max() < 4000:
            pass
        audio = np.concatenate([(await track.recv()).to_ndarray()[0, ::2] for _ in range(25)])
    pitch = abs(np.fft.rfft(audio)).argmax() * 48000 / len(audio)
    assert pitch == pytest.approx(1000, abs=20)


async def test_a_flood_gets_a_fatal_flood_error_and_ends_only_its_own_call(
    start_server, count_calls, monkeypatch
):
    async def one_is_left():
        return await count_calls(http) == 1

    monkeypatch.setattr("lipflap.web_demo.transport.webrtc._BYTE_RATE", 20_000)
    monkeypatch.setattr("lipflap.web_demo.transport.webrtc._MAX_INBOX_BYTES", 100_000)
    async with start_server() as http, webrtc_call(http) as other, webrtc_call(http) as flooder:
        for _ in range(500):
            await flooder.send_json("shown", index=0)
        error = await asyncio.wait_for(flooder.wait_for("error"), 30)
        assert (error["code"], error["fatal"]) == ("flood", True)
        assert await eventually(one_is_left)
        await other.send_json("ping", id="alive")
        assert (await asyncio.wait_for(other.wait_for("pong"), 30))["id"] == "alive"


async def test_packet_loss_in_the_receiver_reports_lowers_the_bit_rate(start_server, monkeypatch):
    losses, scales = [], []

    def update(self, loss, rtt):
        losses.append(loss)
        return 0.5

    def open_encoder(width, height, scale, real=tracks._open_encoder):
        scales.append(scale)
        return real(width, height, scale)

    monkeypatch.setattr(tracks.BitrateController, "update", update)
    monkeypatch.setattr(tracks, "_open_encoder", open_encoder)
    with packet_loss() as path:
        async with start_server() as http, webrtc_call(http):
            path.loss = 0.1
            assert await eventually(lambda: any(losses) and len(scales) > 1)
    assert 0 < max(losses) <= 1  # a fraction, and not RTCP's count in 256ths
    assert scales == [1, 0.5]


@pytest.mark.parametrize("sdp", ["", "rubbish", "v=0\r\nm=video x", 5])
async def test_a_bad_offer_is_refused(start_server, wait_for_call_count, sdp):
    async with start_server() as http:
        assert (await http.post("/calls", json={"version": 1, "sdp": sdp})).status == 400
        await wait_for_call_count(http, 0)


async def test_a_call_listens_on_loopback_alone_and_one_too_many_is_refused(start_server):
    async with start_server(max_calls=1, ice=IceSettings()) as http, webrtc_call(http) as first:
        with pytest.raises(aiohttp.ClientResponseError, match="503"):
            async with webrtc_call(http):
                pass
        await first.video.track.recv()
    lines = first.started["sdp"].splitlines()
    candidates = [line.split() for line in lines if line.startswith("a=candidate")]
    assert {(words[4], words[7]) for words in candidates} == {("127.0.0.1", "host")}


def test_the_server_sends_first_only_to_public_addresses_and_only_with_stun():
    hosts = ["10.0.0.1", "127.0.0.1", "169.254.0.1", "x.local", "224.0.0.1", "::1", "93.184.215.14"]
    offer = "".join(f"a=candidate:1 1 udp 1 {host} 9 typ host\r\n" for host in hosts)
    assert IceSettings().filter_candidates(offer) == ""
    assert IceSettings(("stun:127.0.0.1",)).filter_candidates(offer).split()[4::8] == hosts[-1:]
    with pytest.raises(InputError, match="PASSWORD"):
        IceSettings(("turn:127.0.0.1",))
