"""A LiveKit agent that greets the room with a face: python livekit_agent.py dev

The agent needs LIVEKIT_URL, LIVEKIT_API_KEY and LIVEKIT_API_SECRET, and takes LIPFLAP_URL.
"""

import os
from collections.abc import AsyncIterator

from espeak import speak
from livekit import rtc
from livekit.agents import Agent, AgentServer, AgentSession, JobContext, cli

from lipflap_client import Call
from lipflap_client.livekit import LipflapAvatar

server = AgentServer()


async def voice(text: str) -> AsyncIterator[rtc.AudioFrame]:
    pcm, rate = await speak(text)
    yield rtc.AudioFrame(pcm, rate, 1, len(pcm) // 2)


@server.rtc_session()
async def greet(job: JobContext) -> None:
    # This agent only speaks. A real agent has its stt, llm and tts here.
    session = AgentSession(vad=None, turn_handling={"turn_detection": "manual"})
    call = Call(os.environ.get("LIPFLAP_URL", "http://127.0.0.1:8080"), size=512)
    await LipflapAvatar(call).start(session, job.room)
    await session.start(Agent(instructions=""), room=job.room, record=False)
    greeting = "Hello! I am your avatar."
    await session.say(greeting, audio=voice(greeting))


if __name__ == "__main__":
    cli.run_app(server)
