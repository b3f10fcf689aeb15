"""Times a call to a running server: python latency.py [URL]. Needs espeak-ng."""

import asyncio
import random
import sys
import time
from collections import defaultdict

import numpy as np

from examples.espeak import speak
from lipflap_client import FPS, Call, Frame
from lipflap_client.call import DEFAULT_URL

_TRIALS = 30
_MOUTH = np.s_[285:345, 220:292]  # of the character mio, at 512 pixels
_OPEN_THRESHOLD = 60  # grey levels of difference from the mouth at rest


async def trial(call: Call, voice: tuple[bytes, int], rest: Frame) -> dict[str, float]:
    """Time each step, in seconds, of a sentence that is interrupted with the mouth open."""

    def is_open(frame: Frame) -> bool:
        return abs(frame.image[_MOUTH].astype(int) - rest.image[_MOUTH]).max() > _OPEN_THRESHOLD

    async def begin() -> float:
        await asyncio.sleep(random.random() / FPS)  # at any moment between two frames
        return time.perf_counter()

    times = {}
    start = await begin()
    await call.push(*voice)
    call.end_utterance()
    while not len((await anext(call)).speech):
        pass
    times["push to the first frame of speech"] = time.perf_counter() - start
    count = 0
    while not is_open(await anext(call)) or count < FPS // 2:
        count += 1

    start = await begin()
    call.interrupt()
    while len((frame := await anext(call)).speech):
        pass
    times["interrupt to a silent frame"] = time.perf_counter() - start
    while is_open(frame):
        frame = await anext(call)
    times["interrupt to a shut mouth"] = time.perf_counter() - start
    for _ in range(FPS // 2):
        await anext(call)
    return times


async def main(url: str = DEFAULT_URL) -> None:
    random.seed(0)
    voice = await speak("How far are we from the harbour, and how are all of you after that?")
    times = defaultdict(list)
    async with Call(url, avatar="mio", size=512, head=0, blinks=0) as call:
        rest = await anext(call)
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        for _ in range(_TRIALS):
            for name, seconds in (await trial(call, voice, rest)).items():
                times[name].append(1000 * seconds)
        share = (time.process_time() - cpu_start) / (time.perf_counter() - wall_start)
    for name, values in times.items():
        print(f"{name}: median {np.median(values):.0f} ms, worst {max(values):.0f} ms")
    print(f"this process used {share:.0%} of a core")


asyncio.run(main(*sys.argv[1:]))
