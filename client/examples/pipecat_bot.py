"""A Pipecat bot that greets a browser with a face: python pipecat_bot.py -t webrtc

LIPFLAP_URL gives the server's address.
"""

import os
from collections.abc import AsyncGenerator

from espeak import speak
from pipecat.frames.frames import Frame, TTSAudioRawFrame, TTSSpeakFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.runner.types import RunnerArguments
from pipecat.runner.utils import create_transport
from pipecat.services.settings import TTSSettings
from pipecat.services.tts_service import TTSService
from pipecat.transports.base_transport import TransportParams
from pipecat.workers.runner import WorkerRunner

from lipflap_client import FPS, Call
from lipflap_client.pipecat import LipflapProcessor

SIZE = 512
OUTPUT = TransportParams(
    audio_out_enabled=True,
    video_out_enabled=True,
    video_out_is_live=True,
    video_out_framerate=FPS,
    video_out_width=SIZE,
    video_out_height=SIZE,
)


class Espeak(TTSService):
    def __init__(self) -> None:
        settings = TTSSettings(model=None, voice=None, language=None)
        super().__init__(push_start_frame=True, push_stop_frames=True, settings=settings)

    async def run_tts(self, text: str, context_id: str) -> AsyncGenerator[Frame, None]:
        yield TTSAudioRawFrame(*await speak(text), num_channels=1, context_id=context_id)


async def bot(arguments: RunnerArguments) -> None:
    transport = await create_transport(arguments, {"webrtc": lambda: OUTPUT})
    call = Call(os.environ.get("LIPFLAP_URL", "http://127.0.0.1:8080"), size=SIZE)
    # This bot only speaks. A real bot has its stt and llm before the text to speech.
    steps = [transport.input(), Espeak(), LipflapProcessor(call), transport.output()]
    worker = PipelineWorker(Pipeline(steps))

    @transport.event_handler("on_client_connected")
    async def greet(*_: object) -> None:
        await worker.queue_frame(TTSSpeakFrame("Hello! I am your avatar."))

    @transport.event_handler("on_client_disconnected")
    async def leave(*_: object) -> None:
        await worker.cancel()

    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    await runner.run()


if __name__ == "__main__":
    from pipecat.runner.run import main

    main()
