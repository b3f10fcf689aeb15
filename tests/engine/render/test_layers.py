"""Avatars that are stacks of layers: how the layers are composited, and how each role moves."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from lipflap.engine import Animator, Avatar
from lipflap.engine.backend_selection import probe_avatar, probe_motion
from lipflap.engine.drivers.lip_shaper import LipShaper
from lipflap.engine.drivers.retargeting import RETARGETING_LIMITS
from lipflap.engine.face import layout
from lipflap.engine.face.landmarks import Landmarks
from lipflap.engine.media.alpha import opaque
from lipflap.engine.motion import LOCK_SPRINGS, ROLL, SHIFT_X, YAW, shut_lids
from lipflap.engine.render.warp import WarpGenerator
from lipflap.engine.rig.portrait import PortraitLayer, flatten
from lipflap.engine.settings import ViewSettings
from lipflap.kernels import cpu, reference
from lipflap.kernels.inputs import DrawParams

WHOLE = ViewSettings(None, "picture")


@pytest.fixture(scope="module")
def small():
    """Mio's layers at 128 pixels."""
    return Avatar.load(Path(__file__).parents[1] / "stored" / "layered-2.avatar")


def render(avatar, motion, view=WHOLE, kernels=cpu):
    generator = WarpGenerator(kernels)
    return generator.render([(generator.prepare(avatar, view), motion)])[0]


def posed(avatar, axis, angle):
    return replace(avatar.source, pose=angle * np.eye(6, dtype=np.float32)[axis])


def with_layers(avatar, layers):
    image = flatten(layers, avatar.picture.shape)
    changes = {"image": image, "matte": image[..., 3].copy(), "named_expressions": {}}
    return Avatar(replace(avatar.portrait, layers=tuple(layers), **changes))


def vertices(avatar, motion, name):
    """The positions of a layer's vertices under `motion`, in the upright frame's units."""
    layer = next(layer for layer in avatar.layers if layer.source.name == name)
    scene, params = WarpGenerator().prepare(avatar, WHOLE), DrawParams.zeros()
    scene.write_draw_params(motion, params)
    origin = avatar.face.head.origin[:2]
    return (cpu.flow(layer.skin, params.deformation) - origin) / avatar.face.eye_distance


def travel(avatar, motion, name, point):
    """How far the vertex of a layer that is nearest to `point` moves."""
    before, after = (vertices(avatar, each, name) for each in (avatar.source, motion))
    return (after - before)[np.linalg.norm(before - point, axis=1).argmin()]


def test_the_source_motion_returns_every_visible_pixel(small, layered_character):
    for avatar in (small, layered_character):
        frame, visible = render(avatar, avatar.source), avatar.picture[..., 3] > 0
        np.testing.assert_array_equal(frame[..., 3], avatar.picture[..., 3])
        np.testing.assert_array_equal(frame[visible], avatar.picture[visible])


@pytest.mark.parametrize(
    "view",
    [
        ViewSettings(200, mirror=True, background="#00b140"),
        ViewSettings(160, "bust", aspect=16 / 9),
        ViewSettings(200, zoom=3),
    ],
)
def test_layers_at_rest_look_like_the_flat_image_in_any_view(layered_character, view):
    flat = Avatar(replace(layered_character.portrait, layers=(), named_expressions={}))
    frames = [opaque(render(avatar, avatar.source, view)) for avatar in (layered_character, flat)]
    assert cv2.PSNR(*frames) > 30
    layered_detail, flat_detail = (cv2.Laplacian(frame, cv2.CV_32F).std() for frame in frames)
    assert layered_detail > 0.9 * flat_detail


def test_the_tuned_kernels_render_the_reference_frame(small):
    frames = [
        opaque(render(small, probe_motion(small, 1), ViewSettings(48), kernels))
        for kernels in (cpu, reference)
    ]
    assert cv2.absdiff(*frames).max() <= 3


def test_a_layer_in_front_stays_over_a_blink(small):
    x, y = small.portrait.landmarks[layout.LANDMARK_PUPILS[0]].astype(int)
    strand = PortraitLayer("strand", "front_hair", np.full((24, 3, 4), 255, np.uint8), (x, y - 12))
    avatar, keypoints = (
        with_layers(small, [*small.portrait.layers, strand]),
        small.neutral.keypoints.copy(),
    )
    shut_lids(keypoints, 1)
    frame = render(avatar, replace(avatar.neutral, keypoints=keypoints))
    assert (frame[strand.window] == 255).all()
    assert cv2.absdiff(frame, avatar.picture)[y - 3 : y + 3, x - 3 : x, :3].mean() > 30


def test_a_turn_has_parallax_and_leaves_the_neck_as_it_is(small):
    turned = posed(small, YAW, np.radians(25))
    places = {"fringe": (0, -0.4), "face": (0, 0.2), "body": (0, 0.8), "back hair": (0, 0.8)}
    fringe, face, neck, back = (travel(small, turned, *place)[0] for place in places.items())
    assert fringe < face < -0.15 and abs(neck) < 0.05 and back > 0.02
    body = next(layer for layer in small.layers if layer.role == "body")
    before, after = (
        vertices(small, each, "body")[body.triangles] for each in (small.source, turned)
    )
    lengths = [np.linalg.norm(each - np.roll(each, 1, axis=1), axis=-1) for each in (before, after)]
    assert abs(lengths[1] / lengths[0] - 1).max() < 0.15


@pytest.mark.parametrize("degrees", [-26, 26])
def test_no_layer_folds_in_the_widest_turn(layered_character, degrees):
    scene, params = WarpGenerator().prepare(layered_character, ViewSettings()), DrawParams.zeros()
    scene.write_draw_params(posed(layered_character, YAW, np.radians(degrees)), params)
    corners = cpu.flow(scene.assets.skin, params.deformation)[scene.assets.triangles]
    assert (np.linalg.det(corners[:, 1:] - corners[:, :1]) > 0).all()


def test_each_lock_swings_on_its_own_spring_and_from_its_root(small):
    tips = {"left lock": (-0.65, 1.1), "right lock": (0.65, 1.1), "cowlick": (0.4, -1.3)}
    for spring in range(len(tips)):
        locks = np.outer(np.eye(LOCK_SPRINGS)[spring], [0.1, 0]).astype(np.float32)
        motion = replace(small.source, locks=locks)
        swings = [travel(small, motion, *tip)[0] for tip in tips.items()]
        assert sorted(swings)[:2] == [0, 0] and max(swings) > 0.02
        assert abs(travel(small, motion, "left lock", (0, -1))).max() < 0.002


def test_the_head_turns_to_25_degrees_the_body_leans_and_locks_fall_out_of_step(small):
    shaper, limits = LipShaper(small), RETARGETING_LIMITS["drawing"]
    turned = replace(small.neutral, pose=limits.limit_pose(posed(small, YAW, 0.8).pose))
    motions = [shaper.step(turned) for _ in range(100)]
    assert 25 < np.degrees(motions[-1].pose[YAW]) < 26
    assert motions[10].locks[0, 0] * motions[10].locks[-1, 0] < 0
    assert abs(motions[-1].locks).max() < 2e-3
    tilted = shaper.step(posed(small, ROLL, 0.2))
    assert tilted.pose[SHIFT_X] > 0.1
    assert (
        travel(small, tilted, "body", (0, 0.8))[0] > travel(small, tilted, "body", (0, 2))[0] + 0.05
    )


def test_an_occluder_of_a_photo_stays_put_as_the_face_moves_behind_it():
    flat = probe_avatar().portrait
    x, y = flat.landmarks[layout.LANDMARK_MOUTH].mean(axis=0).astype(int)
    post = PortraitLayer("post", "occluder", np.full((30, 5, 4), 255, np.uint8), (x, y - 5))
    behind = np.dstack([flat.image, np.full_like(flat.matte, 255)])[post.window]
    image = flat.image.copy()
    image[post.window] = 255
    layers = replace(post, name="face", role="face", image=behind), post
    avatar, motion = (
        Avatar(replace(flat, image=image, layers=layers)),
        probe_motion(probe_avatar(), 1),
    )
    np.testing.assert_array_equal(render(avatar, avatar.source), image)
    expected = render(probe_avatar(), motion)
    expected[post.window] = 255
    assert cv2.absdiff(render(avatar, motion), expected).max() <= 2


@pytest.mark.parametrize("seed", range(6))
def test_layers_of_any_shape_role_and_order_are_animated(small, speech, seed):
    rng = np.random.default_rng(seed)
    roles = ["back_hair", "body", "face_overlay", "front_hair", "lock", "accessory"]
    roles += ["prop", "occluder"]
    layers = [layer for layer in small.portrait.layers if layer.role == "face"]
    for role in rng.choice(roles, 5):
        height, width = rng.choice([1, 2, 40, 128], 2)
        image = rng.integers(0, 256, (height, width, 4), np.uint8) * np.uint8(rng.random() > 0.2)
        offset = rng.integers(129 - width), rng.integers(129 - height)
        layers.insert(rng.integers(len(layers) + 1), PortraitLayer("", role, image, offset))
    avatar = with_layers(small, layers)
    visible = avatar.picture[..., 3] > 0
    np.testing.assert_array_equal(render(avatar, avatar.source)[visible], avatar.picture[visible])
    animator = Animator(avatar, size=64, zoom=0.5 + seed / 2)
    assert len(list(animator.feed(speech[0][8000:10560], 16000))) == 3


def test_layers_turn_with_an_image_that_new_landmarks_set_upright(small):
    right = small.picture.shape[1] - 1
    upside_down = [layer.rotated(2, small.picture.shape) for layer in small.portrait.layers]
    image = flatten(upside_down, small.picture.shape)
    avatar = Avatar(
        replace(small.portrait, image=image, layers=tuple(upside_down), named_expressions={})
    )
    fixed = avatar.with_landmarks(Landmarks("drawing", right - small.landmarks)).portrait
    for layer, original in zip(fixed.layers, small.portrait.layers, strict=True):
        assert layer.offset == original.offset
        np.testing.assert_array_equal(layer.image, original.image)


def test_a_drawn_expression_swapped_in_mid_word_keeps_the_pose(layered_character, speech):
    def last_frame(expression):
        animator = Animator(layered_character, size=256, seed=1, head=2)
        list(animator.drive(speech[0][:24000], 16000))
        animator.change(expression=expression)
        return next(animator.feed(speech[0][24000:25000], 16000)).image

    assert layered_character.expression_names == ("angry", "sad")
    differs = cv2.absdiff(last_frame("neutral"), last_frame("sad")) > 64
    assert not differs[..., 3].any() and differs[..., :3].any(axis=-1).sum() > 100
