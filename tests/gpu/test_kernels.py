"""The shipped generator's kernels, each against its reference, in batches of mixed sizes."""

import numpy as np
import pytest
from scipy.spatial import Delaunay

from lipflap.engine.media.affine import inverse
from lipflap.kernels import reference
from lipflap.kernels.cuda.batch import BatchContext, Output
from lipflap.kernels.cuda.device import Buffer, Stream
from lipflap.kernels.cuda.figure import DeviceAssets
from lipflap.kernels.inputs import BT601, BT709, DrawParams, OpeningAssets, RenderAssets, Skin

from ..kernels import cases
from ..kernels.cases import largest_difference, smooth_image


def held_at(points):
    """A skin whose vertices land on `points` under a `still` plan."""
    count, none = len(points), np.zeros((0, 3), np.float32)
    vertices = np.pad(np.float32(points), ((0, 0), (0, 1)))
    return Skin(vertices, np.zeros(count + 1, np.int32), none[:, 0], none, np.zeros((count, 4)))


def still():
    plan = DrawParams.blank()
    plan.moves.rest = plan.moves.posed = np.eye(2, 4)
    return plan


def random_frame(rng, gap=None):
    """A figure and its plan. With a gap it has two openings and two drawn parts, overlapping."""
    height, width = rng.integers(17, 70, 2)
    texels, points, triangles = cases.random_mesh(rng, height, width)
    images = smooth_image(rng, height + 3, width - 2), smooth_image(rng, height, width)
    plan, gaps, cels = still(), [], []
    for part in range(0 if gap is None else 2):
        edges = len(points) + np.arange(26).reshape(2, 13)
        points = np.concatenate([points, *cases.lips(rng, gap)])
        gaps.append(OpeningAssets(edges, cases.smooth_layers(rng, 1 + part)))
        cels.append(cases.random_cels(rng))
        plan.fills[part], plan.inks[part] = cases.random_fill(rng), cases.random_ink(rng, gap)
        plan.fills[part].gap = plan.inks[part].cels = 1 - part
        plan.counts[:] = rng.integers(0, 3, 2)
    texels, opaque = np.resize(texels, points.shape), bool(rng.integers(2))
    return RenderAssets(held_at(points), triangles, texels, *images, opaque, gaps, cels), plan


def warped(figure):
    mesh = figure.texels, figure.skin.vertices[:, :2], figure.triangles
    return reference.warp(figure.background, figure.texture, *mesh, figure.opaque)


def layered(figure, plan):
    frame = warped(figure)
    for fill in plan.fills[: plan.counts[0]]:
        edges, layers = figure.gaps[fill.gap]
        reference.opening(frame, figure.skin.vertices[edges, :2], layers, fill)
    for ink in plan.inks[: plan.counts[1]]:
        reference.redraw(frame, figure.cels[ink.cels], ink)
    return frame


def draw(gpu, frames, lane=None, matrices=None):
    lane = lane or BatchContext(gpu)
    for (_, plan), slot in zip(frames, lane.plans, strict=False):
        slot.counts[:], slot.fills[:], slot.inks[:] = plan.counts, plan.fills, plan.inks
        for name in plan.moves.dtype.names:
            slot.moves[name] = plan.moves[name]
    figures = [DeviceAssets(gpu, figure) for figure, _ in frames]
    return lane.draw(list(map(Output, figures, matrices or [None] * len(frames))))


def assert_near(image, frame, levels):
    assert largest_difference(image, frame[..., : image.shape[2]]) <= levels


def test_flow_agrees_with_the_reference(gpu):
    rng, lane, frames = np.random.default_rng(0), BatchContext(gpu), []
    for vertices in (41, 1, 2500, 129, 40):
        skin, texels = cases.random_skin(rng, vertices), np.zeros((vertices, 2))
        figure, plan = random_frame(rng)
        figure = figure._replace(skin=skin, texels=texels, triangles=figure.triangles % vertices)
        frames.append((figure, plan._replace(moves=cases.random_moves(rng))))
    draw(gpu, frames, lane)
    expected = np.concatenate([reference.flow(figure.skin, plan.moves) for figure, plan in frames])
    landed = gpu.download(lane.points, expected.shape, np.float32)
    np.testing.assert_allclose(landed, expected, atol=1e-4)


@pytest.mark.parametrize("gap", [None, *cases.GAPS])
def test_the_warp_and_the_parts_agree_with_the_reference(gpu, gap):
    rng = np.random.default_rng(1)
    frames = [random_frame(rng, gap) for _ in range(9)]
    for image, (figure, plan) in zip(draw(gpu, frames), frames, strict=True):
        assert image.shape[2] == (3 if figure.opaque else 4)
        # The reference rounds after each part, and the fused kernel only once.
        assert_near(image, layered(figure, plan), 1 if gap is None else 2)


def test_a_mesh_that_stays_put_copies_every_pixel_exactly(gpu):
    rng, frames = np.random.default_rng(0), []
    for _ in range(6):
        texture = rng.integers(0, 256, (42, 52, 4), dtype=np.uint8)
        corners = [[-1, -1], [51, -1], [-1, 41], [51, 41]]
        points = np.vstack([corners, rng.integers(0, 40, (15, 2)), rng.uniform(0, 40, (15, 2))])
        mesh = held_at(points), Delaunay(points).simplices, points
        frames.append(
            (RenderAssets(*mesh, texture, np.zeros((40, 50, 4), np.uint8), False), still())
        )
    for image, (figure, _) in zip(draw(gpu, frames), frames, strict=True):
        np.testing.assert_array_equal(image, figure.texture[:40, :50])


def test_wild_numbers_touch_nothing_outside_their_own_frame(gpu):
    rng, frames = np.random.default_rng(0), []
    for wild in (np.nan, np.inf, 1e30, -1e9):
        for field in ("posed", "to_layer", "shifts", "edges", "moves"):
            figure, plan = random_frame(rng, 14)
            plan.counts[:] = 2
            for part in (plan.moves, plan.fills, plan.inks):
                if field in part.dtype.names:
                    part[field][..., -1] = wild
            frames += [(figure, plan), random_frame(rng)]
    for image, (figure, _) in zip(draw(gpu, frames)[1::2], frames[1::2], strict=True):
        assert_near(image, warped(figure), 1)


def test_yuv_agrees_with_the_reference_beside_frames_that_stay_rgb(gpu):
    rng, lane = np.random.default_rng(2), BatchContext(gpu)
    frames, matrices = [random_frame(rng) for _ in range(12)], [BT601, None, BT709] * 4
    made = draw(gpu, frames, lane, matrices)
    for planes, image, matrix in zip(made, draw(gpu, frames, lane), matrices, strict=True):
        expected = reference.yuv(image, matrix) if matrix else image
        assert planes.shape == expected.shape
        assert largest_difference(planes, expected) <= 1


class Scripted:
    """A painter that gives these maps, and keeps what it was shown."""

    def __init__(self, gpu, maps):
        self._maps = gpu.pinned(maps.shape, np.float32)
        self._maps[:], self.shown = maps, gpu.pinned((len(maps), 12, *maps.shape[1:3]), np.float32)

    def bind(self, stream, count, inputs, outputs):
        def run():
            stream.copy_out(self.shown[:count], *inputs)
            stream.copy_in(*outputs, self._maps[:count])

        return run


def test_tiles_go_to_the_painter_and_back_as_in_the_reference(gpu):
    rng, scales = np.random.default_rng(3), [0.5, 1.1, 2.2, 4.4, 1.7, 3.0, 2.0]
    maps = rng.normal(0, 0.3, (16, 11, 17, 6)).astype(np.float32)
    painter, frames = Scripted(gpu, maps), [random_frame(rng, 14) for _ in scales]
    lane = BatchContext(gpu, [(painter, (11, 17))])
    (tiles,), before = lane.tiles, draw(gpu, frames)
    for slot, scale in enumerate(scales):
        to_frame = cases.random_affine(rng, scale)
        tiles.places[slot] = to_frame, inverse(to_frame), rng.uniform(0.5, 1) * (slot < 6)
        tiles.planes[slot, 6:] = slot
    *images, left_out = draw(gpu, frames, lane)
    np.testing.assert_array_equal(left_out, before[-1])
    for slot, image in enumerate(images):
        (to_frame, to_tile, strength), planes = tiles.places[slot], tiles.planes[slot].copy()
        reference.gather(warped(frames[slot][0]), to_frame, planes[:3])
        reference.gather(before[slot], to_frame, planes[3:6])
        np.testing.assert_allclose(painter.shown[slot], planes, atol=1 / 255)
        assert largest_difference(image, before[slot]) > 1
        reference.retouch(before[slot], to_tile, maps[slot], strength)
        assert_near(image, before[slot], 1)


def test_the_emulated_card_stops_at_a_read_out_of_bounds(emulated):
    stream, flow = Stream(emulated), emulated.kernel("flow.cu", "flow")
    jobs = Buffer(emulated, 4)
    flow(stream, 1, 1, jobs)
    with pytest.raises(AssertionError, match="sanitizer"):
        stream.wait()
