import cv2
import numpy as np
import pytest
from scipy.spatial import Delaunay

from lipflap.kernels import cpu, reference
from lipflap.kernels.inputs import Cels, Pen, Shading, Skin

SEEDS = range(6)


def smooth_image(rng, height, width):
    coarse = rng.integers(0, 256, (height // 6 + 2, width // 6 + 2, 4), dtype=np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_LINEAR)


def random_mesh(rng, height, width):
    """It reaches past the frame and the texture, and some of its triangles are folded over."""
    texels = rng.uniform(-8, [width + 8, height + 8], (40, 2))
    points = texels + rng.normal(0, 3, texels.shape)
    return np.float32(texels), np.float32(points), np.int32(Delaunay(texels).simplices)


def random_affine(rng, scale):
    angle = rng.uniform(-0.6, 0.6)
    turn = scale * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return np.float32(np.column_stack([turn, rng.uniform(-6, 6, 2)]))


def largest_difference(one, other):
    return abs(one.astype(int) - other).max()


@pytest.mark.parametrize("seed", SEEDS)
def test_flow_agrees_with_the_reference(seed):
    rng = np.random.default_rng(seed)
    starts = np.int32(np.cumsum([0, *rng.integers(0, 5, 30)]))

    def normal(*shape):
        return rng.standard_normal(shape, np.float32)

    keypoints = rng.integers(0, 7, starts[-1], np.int32)
    skin = Skin(normal(30, 3), starts, keypoints, normal(starts[-1], 3), normal(30, 4))
    inputs = skin, normal(7, 2, 3), normal(2, 4), normal(2, 4), normal(3, 2)
    np.testing.assert_allclose(cpu.flow(*inputs), reference.flow(*inputs), atol=1e-4)


@pytest.mark.parametrize("kernels", [cpu, reference])
def test_flow_moves_a_vertex_by_its_keypoints_first_order_motion(kernels):
    skin = Skin(
        np.float32([[3, 1, 0]]),
        np.int32([0, 1]),
        np.int32([0]),
        np.float32([[1, 2, 0]]),  # 2 to the right of its keypoint
        np.float32([[1, 0, 0, 0]]),
    )
    motions = np.float32([[[10, 0.5, 0], [20, 0.25, 0]]])
    flat = np.eye(2, 4, dtype=np.float32)
    landed = kernels.flow(skin, motions, flat, flat, np.zeros((3, 2), np.float32))
    assert landed.tolist() == [[3 + 10 + 1, 1 + 20 + 0.5]]


@pytest.mark.parametrize("blend", [True, False])
@pytest.mark.parametrize("seed", SEEDS)
def test_warp_agrees_with_the_reference(seed, blend, monkeypatch):
    monkeypatch.setattr("lipflap.kernels.cpu.mesh._BAND", 500 * (1 + seed) ** 2)
    rng = np.random.default_rng(seed)
    height, width = rng.integers(17, 70, 2)
    background, texture = smooth_image(rng, height, width), smooth_image(rng, height + 3, width - 2)
    inputs = background, texture, *random_mesh(rng, height, width), blend
    assert largest_difference(cpu.warp(*inputs), reference.warp(*inputs)) <= 2


@pytest.mark.parametrize("seed", SEEDS)
def test_a_mesh_that_stays_put_copies_every_pixel_exactly(seed):
    rng = np.random.default_rng(seed)
    texture = rng.integers(0, 256, (42, 52, 4), dtype=np.uint8)
    corners = [[-1, -1], [51, -1], [-1, 41], [51, 41]]
    points = np.float32([*corners, *rng.integers(0, 40, (15, 2)), *rng.uniform(0, 40, (15, 2))])
    triangles = np.int32(Delaunay(points).simplices)
    frame = cpu.warp(np.zeros((40, 50, 4), np.uint8), texture, points, points, triangles, False)
    np.testing.assert_array_equal(frame, texture[:40, :50])


@pytest.mark.parametrize("wild", [np.nan, np.inf, 1e30, -1e9])
def test_wild_points_write_nothing_outside_the_frame(wild):
    rng = np.random.default_rng(0)
    background = smooth_image(rng, 30, 30)
    texels, points, triangles = random_mesh(rng, 30, 30)
    points[:] = wild
    frame = cpu.warp(background, background[::-1].copy(), texels, points, triangles, True)
    np.testing.assert_array_equal(frame, background)


def lips(rng, gap):
    x = np.linspace(-1, 1, 13)
    bend = rng.uniform(-4, 4) * x**2
    edges = [np.column_stack([22 * x, bend + side * gap * (1 - x**2)]) for side in (-0.3, 0.7)]
    return np.float32(np.add(edges, rng.uniform(10, 30, 2)))


@pytest.mark.parametrize("gap", [0, 0.6, 14])
@pytest.mark.parametrize("seed", SEEDS)
def test_opening_agrees_with_the_reference(seed, gap):
    rng = np.random.default_rng(seed)
    ours = smooth_image(rng, 41, 47)
    theirs = ours.copy()
    inputs = (
        lips(rng, gap),
        random_affine(rng, rng.uniform(0.7, 1.5)),
        np.stack([smooth_image(rng, 40, 60) for _ in range(3)]),
        rng.normal(0, 3, (3, 2)).astype(np.float32),
        Shading(1.5, 2.0, 0.4, 0.8, 3.0, 0.5, 0.5, 5.0, 2.0, (40.0, 9.0, 9.0), (150.0, 70.0, 70.0)),
        rng.uniform(0.5, 1),
    )
    cpu.opening(ours, *inputs)
    reference.opening(theirs, *inputs)
    assert largest_difference(ours, theirs) <= 3


def test_edges_that_touch_show_nothing_of_the_layers():
    rng = np.random.default_rng(0)
    before = smooth_image(rng, 41, 47)
    frame, layers = before.copy(), np.full((1, 40, 60, 4), 255, np.uint8)
    shading = Shading(1.5, 2.0, 0.0, 0.0, 3.0, 0.5, 0.5, 5.0, 2.0, (0.0,) * 3, (0.0,) * 3)
    still = np.zeros((1, 2), np.float32)
    cpu.opening(frame, lips(rng, 0), random_affine(rng, 1), layers, still, shading, 1.0)
    np.testing.assert_array_equal(frame, before)


@pytest.mark.parametrize("gap", [0, 0.6, 14])
@pytest.mark.parametrize("seed", SEEDS)
def test_redraw_agrees_with_the_reference(seed, gap):
    rng = np.random.default_rng(seed)
    ours = smooth_image(rng, 41, 47)
    theirs = ours.copy()
    layers = np.stack([smooth_image(rng, 40, 60) for _ in range(4)])
    inputs = (
        lips(rng, gap),
        random_affine(rng, rng.uniform(0.7, 1.5)),
        Cels(layers, np.int32([0, 1, 2, 0]), np.array([False, True, False, False])),
        rng.normal(0, 0.3, (3, 60, 2)).cumsum(axis=1).astype(np.float32),
        rng.random(4, np.float32),
        Pen(rng.uniform(0, 4), rng.uniform(0, 1), 0.5, 1.2, (40.0, 9.0, 90.0)),
    )
    cpu.redraw(ours, *inputs)
    reference.redraw(theirs, *inputs)
    assert largest_difference(ours, theirs) <= 3


@pytest.mark.parametrize("scale", [0.5, 1.1, 2.2, 4.4])
def test_gather_agrees_with_the_reference(scale):
    rng = np.random.default_rng(0)
    frame, to_frame = smooth_image(rng, 61, 75), random_affine(rng, scale)
    ours, theirs = np.empty((2, 3, 12, 16), np.float32)
    cpu.gather(frame, to_frame, ours)
    reference.gather(frame, to_frame, theirs)
    np.testing.assert_allclose(ours, theirs, atol=1.5 / 255)


@pytest.mark.parametrize("seed", SEEDS)
def test_retouch_agrees_with_the_reference(seed):
    rng = np.random.default_rng(seed)
    ours = smooth_image(rng, 61, 75)
    before, theirs = ours.copy(), ours.copy()
    maps = rng.normal(0, 0.3, (12, 16, 6)).astype(np.float32)
    inputs = random_affine(rng, rng.uniform(0.2, 0.6)), maps, rng.uniform(0.5, 1)
    cpu.retouch(ours, *inputs)
    reference.retouch(theirs, *inputs)
    assert largest_difference(ours, theirs) <= 1 < largest_difference(ours, before)
