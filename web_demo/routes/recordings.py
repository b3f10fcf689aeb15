"""`POST /recordings`: remuxes a browser's recording, which has no duration or index.

The video stream is copied without re-encoding, and the server keeps nothing.
"""

import asyncio
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from typing import IO

import av
from aiohttp import web
from av.container import InputContainer, OutputContainer
from av.error import FFmpegError
from av.filter import Graph

from ...engine import InputError
from ...engine.outputs.video import SYNTHETIC_TAG
from ..app_state import AppState

MAX_HOSTED_BYTES = 2_000_000_000  # A personal (single-user, loopback) server has no limit.
_FORMATS = {"video/mp4": "mp4", "video/webm": "webm"}
_CHUNK_BYTES = 2**20
_READ_TIMEOUT = 120  # seconds for which an upload may send nothing
_AAC_BIT_RATE = 192_000


def recording_routes(app_state: AppState) -> list[web.RouteDef]:
    async def remux_upload(request: web.Request) -> web.StreamResponse:
        user = app_state.user(request)
        if not (container_format := _FORMATS.get(request.content_type)):
            raise web.HTTPUnsupportedMediaType(text=f"A recording is {' or '.join(_FORMATS)}.")
        async with user.uploads:
            with tempfile.TemporaryFile() as input_file, tempfile.TemporaryFile() as output_file:
                await _receive_file(
                    request, input_file, is_limited=not app_state.config.is_personal
                )
                if not await asyncio.to_thread(_remux, input_file, output_file, container_format):
                    raise web.HTTPUnprocessableEntity(text="The recording has no picture.")
                return await _send_file(request, output_file)

    return [web.post("/recordings", remux_upload)]


async def _receive_file(request: web.Request, file: IO[bytes], *, is_limited: bool) -> None:
    try:
        while chunk := await asyncio.wait_for(request.content.read(_CHUNK_BYTES), _READ_TIMEOUT):
            if is_limited and max(request.content_length or 0, file.tell()) > MAX_HOSTED_BYTES:
                text = f"The recording is over this server's {MAX_HOSTED_BYTES / 1e9:g} GB."
                raise web.HTTPRequestEntityTooLarge(MAX_HOSTED_BYTES, 0, text=text)
            await asyncio.to_thread(file.write, chunk)
    except (TimeoutError, ConnectionError):
        raise web.HTTPRequestTimeout(text="The recording's upload did not finish.") from None
    except OSError as error:
        text = f"The server cannot hold the recording: {error.strerror}."
        raise web.HTTPInsufficientStorage(text=text) from None


async def _send_file(request: web.Request, file: IO[bytes]) -> web.StreamResponse:
    response = web.StreamResponse()
    response.content_type, response.content_length = request.content_type, file.seek(0, 2)
    file.seek(0)
    with suppress(ConnectionError):
        await response.prepare(request)
        while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
            await response.write(chunk)
    return response


def _remux(input_file: IO[bytes], output_file: IO[bytes], container_format: str) -> int:
    """Returns the number of video frames. MP4 audio becomes AAC, which all players support."""
    input_file.seek(0)
    try:
        with (
            av.open(input_file, "r", container_format) as source,
            av.open(output_file, "w", container_format) as target,
        ):
            target.metadata["comment"] = SYNTHETIC_TAG
            return _copy_streams(source, target, needs_aac=container_format == "mp4")
    except (FFmpegError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(
            f"the recording cannot be remuxed as {container_format}: {cause}"
        ) from None


def _copy_streams(source: InputContainer, target: OutputContainer, *, needs_aac: bool) -> int:
    copied_streams, transcoders, frame_count = {}, {}, 0
    for stream in (*source.streams.video[:1], *source.streams.audio[:1]):
        if needs_aac and isinstance(stream, av.AudioStream) and stream.name != "aac":
            transcoders[stream] = _AacTranscoder(stream, target)
        else:
            copied_streams[stream] = target.add_stream_from_template(stream, opaque=True)
            copied_streams[stream].metadata.update(stream.metadata)  # WebM's alpha_mode tag
    for packet in source.demux(*copied_streams, *transcoders):
        if transcoder := transcoders.get(packet.stream):
            transcoder.write(packet.decode())
        elif packet.size:
            frame_count += packet.stream.type == "video"
            packet.stream = copied_streams[packet.stream]
            target.mux(packet)
    for transcoder in transcoders.values():
        transcoder.write([None])
    return frame_count


class _AacTranscoder:
    def __init__(self, stream: av.AudioStream, target: OutputContainer) -> None:
        self._target, self._graph = target, Graph()
        self._encoder = target.add_stream("aac", stream.rate, layout=stream.layout.name)
        self._encoder.bit_rate, self._encoder.options = _AAC_BIT_RATE, {"aac_coder": "fast"}
        # A browser timestamps audio by the wall clock. `async=1` removes the jitter and fills gaps.
        self._graph.link_nodes(
            self._graph.add_abuffer(template=stream),
            self._graph.add("aresample", "async=1:first_pts=0"),
            self._graph.add("abuffersink"),
        ).configure()

    def write(self, frames: Iterable[av.AudioFrame | None]) -> None:
        """A None frame flushes the encoder."""
        for frame in frames:
            self._graph.push(frame)
            with suppress(BlockingIOError, EOFError):
                while isinstance(resampled := self._graph.pull(), av.AudioFrame):
                    self._target.mux(self._encoder.encode(resampled))
            if frame is None:
                self._target.mux(self._encoder.encode(None))
