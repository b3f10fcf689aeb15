"""Local text to speech, for the examples. Needs the program espeak-ng."""

import asyncio
import io
import wave


async def speak(text: str) -> tuple[bytes, int]:
    """Return 16-bit mono PCM and its sample rate."""
    pipe = asyncio.subprocess.PIPE
    espeak = await asyncio.create_subprocess_exec("espeak-ng", "--stdout", stdin=pipe, stdout=pipe)
    wav, _ = await espeak.communicate(text.encode())
    with wave.open(io.BytesIO(wav)) as reader:
        return reader.readframes(len(wav)), reader.getframerate()
