"""The mesh generator on a GPU, against itself on the CPU."""

import gc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product

import cv2
import numpy as np
import pytest

from lipflap.engine import Avatar
from lipflap.engine.backend_selection import probe_avatar, probe_motion
from lipflap.engine.media.alpha import opaque
from lipflap.engine.motion import LOCK_SPRINGS
from lipflap.engine.render.generator import for_encoder
from lipflap.engine.render.gpu_warp import GpuWarpGenerator
from lipflap.engine.render.warp import WarpGenerator
from lipflap.engine.settings import ViewSettings
from lipflap.kernels import reference
from lipflap.kernels.inputs import BT709

from ..kernels.cases import largest_difference

VIEWS = [
    ViewSettings(),
    ViewSettings(101, "picture"),
    ViewSettings(160, "bust", aspect=16 / 9, mirror=True),
    ViewSettings(129, zoom=2),
]


@pytest.fixture
def avatars(character):
    return probe_avatar(), character


def render(generator, jobs):
    return generator.render(
        [(generator.prepare(avatar, view), motion) for avatar, view, motion in jobs]
    )


def assert_alike(images, expected):
    for image, other in zip(images, expected, strict=True):
        assert image.shape == other.shape
        assert cv2.PSNR(image, other) > 50
        assert (abs(image.astype(int) - other) > 8).mean() < 1e-4  # No small part is amiss.


def test_a_batch_of_photos_and_drawings_in_any_views_matches_the_cpu(gpu, avatars):
    portrait, green = probe_avatar().portrait, ViewSettings(90, background="#00b140")
    cutout = Avatar(replace(portrait, image=np.dstack([portrait.image, portrait.matte])))
    scenes = [*product([*avatars, cutout], VIEWS), (avatars[1], green)]
    jobs = [
        (avatar, view, probe_motion(avatar, amount))
        for avatar, view in scenes
        for amount in (0, 0.4, 1)
    ]
    assert_alike(render(GpuWarpGenerator(gpu), jobs), render(WarpGenerator(), jobs))


def test_layered_avatars_beside_sheets_match_the_cpu(gpu, avatars, layered_character):
    scenes = [*product([layered_character], VIEWS[1:]), (avatars[0], VIEWS[1])]
    scenes += [(layered_character, ViewSettings(90, background="#00b140"))]
    locks = np.full((LOCK_SPRINGS, 2), 0.05, np.float32)
    jobs = [
        (avatar, view, replace(probe_motion(avatar, 1), locks=locks)) for avatar, view in scenes
    ]
    frames = render(GpuWarpGenerator(gpu), jobs), render(WarpGenerator(), jobs)
    assert_alike(*([opaque(frame) for frame in each] for each in frames))


def test_the_source_motion_returns_the_source_image(gpu):
    avatar = probe_avatar()
    (image,) = render(
        GpuWarpGenerator(gpu), [(avatar, ViewSettings(None, "picture"), avatar.source)]
    )
    np.testing.assert_array_equal(image, avatar.picture)


def test_more_frames_than_a_batch_holds_come_back_in_order_on_any_thread(gpu, avatars, monkeypatch):
    monkeypatch.setattr("lipflap.kernels.cuda.batch.MAX_PIXELS", 2**16)
    generator, sizes = GpuWarpGenerator(gpu), [16] * 70 + [128] * 6
    jobs = [(avatars[i % 2], ViewSettings(size)) for i, size in enumerate(sizes)]
    jobs = [(avatar, view, probe_motion(avatar, i / 80)) for i, (avatar, view) in enumerate(jobs)]
    with ThreadPoolExecutor(4) as threads:
        whole = threads.submit(render, generator, jobs)
        alone = list(threads.map(lambda one: render(generator, [one])[0], jobs))
    for image, other in zip(whole.result(), alone, strict=True):
        np.testing.assert_array_equal(image, other)


def test_frames_that_are_kept_never_change_and_those_released_free_the_pool(gpu, monkeypatch):
    monkeypatch.setattr("lipflap.kernels.cuda.device._POOL_PAGES", 2)
    generator, avatar = GpuWarpGenerator(gpu), probe_avatar()

    def last_of_a_batch(amount):
        return render(generator, [(avatar, ViewSettings(24), probe_motion(avatar, amount))] * 9)[-1]

    amounts = np.linspace(0, 1, 8)
    kept = [last_of_a_batch(amount)[::2] for amount in amounts]
    for amount, rows in zip(amounts, kept, strict=True):
        image = last_of_a_batch(amount)
        assert image.flags.owndata  # The pinned pool is exhausted.
        np.testing.assert_array_equal(rows, image[::2])
    kept.clear()
    assert not last_of_a_batch(0).flags.owndata


def test_the_largest_frames_match_the_cpu(real, avatars):
    jobs = [(avatar, ViewSettings(2048), probe_motion(avatar, 0.6)) for avatar in avatars]
    assert_alike(render(GpuWarpGenerator(real), jobs), render(WarpGenerator(), jobs))


def test_an_encoder_gets_planes_from_the_gpu_and_pixels_from_the_cpu(gpu, avatars):
    for generator in (GpuWarpGenerator(gpu), WarpGenerator()):
        for avatar in avatars:
            scene, motion = generator.prepare(avatar, ViewSettings(99)), probe_motion(avatar, 0.5)
            scenes = scene, for_encoder(generator, scene, BT709)
            image, encoded = generator.render([(each, motion) for each in scenes])
            expected = image if generator.max_batch == 1 else reference.yuv(image, BT709)
            assert largest_difference(encoded, expected) <= 1


def test_a_batch_is_one_graph_and_one_copy_back_with_nothing_allocated(emulated, avatars):
    generator = GpuWarpGenerator(emulated)
    batch = [
        (generator.prepare(avatar, ViewSettings(32)), probe_motion(avatar, 0.5))
        for avatar in avatars
    ]
    emulated.driver.calls.clear()
    generator.render(batch)
    assert emulated.driver.calls == ["graph", "copy back"]


def test_an_avatars_device_memory_is_freed_with_the_avatar(emulated):
    generator, avatar = GpuWarpGenerator(emulated), Avatar(probe_avatar().portrait)
    before = dict(emulated.driver.allocated)
    render(generator, [(avatar, ViewSettings(size), avatar.neutral) for size in range(32, 40)])
    assert emulated.driver.allocated != before
    del avatar
    gc.collect()
    assert emulated.driver.allocated == before


def test_a_faulty_motion_is_refused_and_leaks_no_context(emulated):
    generator, avatar = GpuWarpGenerator(emulated), probe_avatar()
    short = replace(avatar.neutral, keypoints=avatar.neutral.keypoints[:60])
    for _ in range(3):
        with pytest.raises(ValueError, match="keypoints"):
            render(generator, [(avatar, ViewSettings(32), short)])
    assert render(generator, [(avatar, ViewSettings(32), avatar.neutral)])[0].shape == (32, 32, 3)
