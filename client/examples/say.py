"""Writes say.mp4, in which the avatar says a sentence: python say.py [TEXT] [URL]"""

import asyncio
import sys

import av
from espeak import speak

from lipflap_client import FPS, Call


async def main(text: str = "Hello! I am your avatar.", url: str = "http://127.0.0.1:8080") -> None:
    async with Call(url, size=512) as call:
        await call.push(*await speak(text))
        call.end_utterance()
        with av.open("say.mp4", "w") as file:
            video = file.add_stream("libx264", FPS, {"preset": "veryfast"})
            video.width, video.height = call.width, call.height
            audio = file.add_stream("aac", call.sample_rate, layout="mono")
            async for frame in call:
                samples = av.AudioFrame.from_ndarray(frame.audio[None], "s16", "mono")
                samples.sample_rate = frame.sample_rate
                file.mux(audio.encode(samples))
                file.mux(video.encode(av.VideoFrame.from_ndarray(frame.image, "rgb24")))
                if frame.ends_utterance:
                    break
            file.mux(audio.encode() + video.encode())
    print("Wrote say.mp4")


asyncio.run(main(*sys.argv[1:]))
