"""The sender leans on aiortc's private names, so these watch what really goes over the wire."""

import asyncio

from aiortc import RTCSessionDescription, rtp
from aiortc.codecs.vpx import Vp8Decoder, vp8_is_keyframe

from lipflap.engine import Session
from lipflap.web_demo import ice
from lipflap.web_demo.sender import send_video
from lipflap.web_demo.track import SessionTrack


def test_packets_ask_for_no_buffering_and_a_lost_picture_brings_a_key_frame(avatar, monkeypatch):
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

    async def call(client, server, session):
        receiver = client.addTransceiver("video", "recvonly").receiver
        with ice.listening_on(["127.0.0.1"]):
            await client.setLocalDescription()
        send_video(server, SessionTrack(session))
        answer = await ice.answer_offer(server, client.localDescription.sdp, ["127.0.0.1"])
        await client.setRemoteDescription(RTCSessionDescription(answer, "answer"))
        await receiver.track.recv()
        await receiver._send_rtcp_pli(receiver.getSynchronizationSources()[0].source)
        for _ in range(25):
            await receiver.track.recv()

    async def run():
        client, server = ice.new_peer(), ice.new_peer()
        try:
            async with asyncio.timeout(60), Session(avatar) as session:
                await call(client, server, session)
        finally:
            await client.close()
            await server.close()

    asyncio.run(run())
    assert sum(keys) == 2
    assert extensions
    assert all(bytes(3) in values for values in extensions)
