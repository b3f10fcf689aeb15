"""Animators and sessions on a GPU. They need the audio libraries, which a GPU machine may lack."""

import asyncio
from dataclasses import replace

import cv2
import numpy as np
import pytest

from lipflap import engine
from lipflap.engine import backend_selection
from lipflap.engine.weights import Weights
from lipflap.kernels import reference
from lipflap.kernels.inputs import BT709


@pytest.fixture
def weights(emulated, monkeypatch):
    """A copy, whose GPU is the emulated GPU."""
    monkeypatch.setattr(backend_selection, "open_gpu", lambda: emulated)
    return replace(Weights.load())


def test_a_recording_is_rendered_in_batches_as_the_cpus_frames(
    emulated, weights, character, speech
):
    from lipflap.engine.performances import spoken

    audio = [(speech[0][16000:28800], speech[1])]
    cpu, gpu = (
        engine.Animator(character, size=64, weights=weights, backend=backend, yuv=BT709)
        for backend in ("cpu", "cuda")
    )
    emulated.driver.calls.clear()
    pairs = list(zip(spoken(gpu, audio), spoken(cpu, audio), strict=True))
    assert (len(pairs), emulated.driver.calls.count("graph")) == (20, 3)
    for ours, theirs in pairs:
        assert ours.index == theirs.index
        assert cv2.PSNR(ours.image, reference.yuv(theirs.image, BT709)) > 50
        np.testing.assert_array_equal(ours.audio, theirs.audio)
    assert gpu.still().shape == (64, 64, 4)


def test_sessions_share_the_gpu_and_can_change_their_views(weights, character):
    async def call(size):
        async with engine.Session(character, size=size, weights=weights, backend="cuda") as session:
            first = await anext(session)
            await session.change(size=size + 1, background="#000000")
            return session.backend, first.image.shape, (await anext(session)).image.shape

    async def calls():
        return await asyncio.gather(*map(call, sizes))

    sizes = 32, 48, 64
    assert asyncio.run(calls()) == [("cuda", (n, n, 4), (n + 1, n + 1, 3)) for n in sizes]
