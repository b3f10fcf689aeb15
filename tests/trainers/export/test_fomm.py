import asyncio
import json
import shutil

import cv2
import numpy as np
import pytest
import torch

from lipflap.engine import Animator, Session
from lipflap.engine.drivers.blendshapes import POSE_UNITS
from lipflap.engine.errors import InputError
from lipflap.engine.fomm.font import FontDriver
from lipflap.engine.fomm.generator import head_crop
from lipflap.engine.fomm.models import load_models, to_nchw
from lipflap.engine.motion import Motion
from lipflap.engine.weights import Weights
from lipflap.engine.weights.folder import fomm_file_name
from lipflap.trainers.data.samplers import Pairs
from lipflap.trainers.export.weights import export_run
from lipflap.trainers.stages.fomm import Reenactor

from ..fomm_runs import save_run


@pytest.fixture(scope="module")
def font(tmp_path_factory, character):
    run = tmp_path_factory.mktemp("font")
    networks = save_run(run, "font", character)
    assert "font" in export_run(run, run / "weights")["generator"]
    return run, networks, Weights.load(run / "weights")


@pytest.fixture(scope="module", params=["landmark-base", "landmark-ll-le", "landmark-ii"])
def landmark(request, tmp_path_factory, character):
    run = tmp_path_factory.mktemp(request.param)
    save_run(run, request.param, character)
    export_run(run, run / "weights")
    return request.param, run, Weights.load(run / "weights")


def test_exported_networks_reenact_a_pair_as_the_trained_ones_do(landmark):
    name, run, weights = landmark
    coarse = np.random.default_rng(0).integers(0, 256, (4, 4, 4, 3), np.uint8)
    names = ["source", "source_landmark_image", "driving", "driving_landmark_image"]
    images = {n: cv2.resize(image, (32, 32)) for n, image in zip(names, coarse, strict=True)}
    pairs = Pairs(**{n: images.get(n, np.zeros(1))[None] for n in Pairs._fields})
    assert weights.fomm.name == name
    assert (
        cv2.PSNR(load_models(weights).reenact(*images.values()), Reenactor.load(run)(pairs)[0]) > 50
    )


def test_only_weights_that_see_landmarks_on_both_sides_animate(landmark, character, speech):
    name, _, weights = landmark
    if name != "landmark-ll-le":
        with pytest.raises(InputError, match=f"{name} is for `lipflap eval` only"):
            Animator(character, weights=weights)
        return
    animator = Animator(character, weights=weights, size=48, head=0, blinks=0)
    frames = [frame.image for frame in animator.feed(speech[0][:32000], speech[1])]
    assert np.array_equal(frames[0], frames[1])
    assert any(not np.array_equal(frames[0], frame) for frame in frames)


def test_fonts_driver_gives_the_trained_predictors_keypoints(font, character):
    (_, networks, weights), rng = font, np.random.default_rng(0)
    windows, poses = (rng.standard_normal((5, *shape), np.float32) for shape in ((28, 12), (6,)))
    driver, rest = FontDriver(load_models(weights), character), character.neutral
    motions = [Motion(pose * POSE_UNITS, rest.keypoints, rest.jacobians) for pose in poses]
    changes = [
        driver.step(20 * w, motion).fomm_offsets for w, motion in zip(windows, motions, strict=True)
    ]

    image, predictor = (
        torch.tensor(to_nchw(head_crop(character, 32))),
        networks.predictor,
    )
    source = networks.detector(image)
    inputs = 20 * torch.tensor(windows[None]), torch.tensor(poses[None])
    expected = predictor(
        *inputs, predictor.face(image, source), source, predictor.initial_state(1)
    )[0]
    np.testing.assert_allclose(changes, expected[0] - source, atol=1e-3)
    assert np.ptp(changes, axis=0).max() > 0.05


def test_fonts_frames_follow_the_voice_whatever_the_chunks(font, character, speech):
    def frames(*chunks):
        animator = Animator(character, weights=font[2], size=32, head=0)
        return np.array([frame.image for chunk in chunks for frame in animator.feed(chunk, 16000)])

    audio = speech[0][16000:24000]
    whole = frames(audio)
    assert np.array_equal(whole, frames(audio[:1234], audio[1234:]))
    assert not np.array_equal(whole, frames(0 * audio))


@pytest.mark.parametrize(
    "change", [{"lips": "camera"}, {"mouth": 1.5}, {"blinks": 0}, {"expression": "smile"}]
)
def test_font_refuses_settings_that_move_named_points(font, character, change):
    refusal = pytest.raises(InputError, match=f"font weights cannot be used with {min(change)}=")
    with refusal:
        Animator(character, weights=font[2], **change)
    animator = Animator(character, weights=font[2], size=32)
    with refusal:
        animator.change(**change)
    assert animator.settings == Animator(character, weights=font[2], size=32).settings


def test_font_refuses_a_face_to_follow(font, character):
    with pytest.raises(InputError, match="font weights cannot be used with a face"):
        Animator(character, weights=font[2], size=32).watch(None)


def test_a_folder_keeps_format_1_unless_it_has_a_fomm_generator(font, tmp_path):
    folder = shutil.copytree(font[2].folder, tmp_path / "weights")
    assert json.loads((folder / "manifest.json").read_bytes())["format"] == 2
    export_run(None, folder)
    assert json.loads((folder / "manifest.json").read_bytes())["format"] == 1
    assert Weights.load(folder).fomm is None


def test_a_missing_or_misplaced_part_of_the_generator_is_named(font, tmp_path):
    folder = shutil.copytree(font[2].folder, tmp_path / "weights")
    (folder / fomm_file_name("decoder")).replace(folder / fomm_file_name("masks"))
    with pytest.raises(InputError, match="not the masks of font"):
        Weights.load(folder)
    (folder / fomm_file_name("masks")).unlink()
    with pytest.raises(InputError, match=fomm_file_name("masks")):
        Weights.load(folder)


@pytest.mark.parametrize(
    ("stages", "reason"),
    [
        (["font", "landmark"], "font and landmark belong to different generators"),
        (["font", "painter"], "font and painter belong to different generators"),
        (["fomm", "predictor"], "only the first stages of font"),
    ],
)
def test_a_run_with_no_one_generator_is_refused_by_name(font, tmp_path, stages, reason):
    for stage in stages:
        shutil.copy(font[0] / "font.pt", tmp_path / f"{stage}.pt")
    with pytest.raises(InputError, match=reason):
        export_run(tmp_path, tmp_path / "weights")
    assert not (tmp_path / "weights").exists()


def test_a_session_runs_font_and_changes_its_avatar(font, character, avatar, speech):
    async def frames():
        async with Session(character, weights=font[2], size=32) as session:
            await session.push(*speech)
            first = await anext(session)
            await session.change(avatar, size=40)
            await anext(session)  # which may have been drawn before the change
            return first, await anext(session)

    assert [frame.image.shape for frame in asyncio.run(frames())] == [(32, 32, 4), (40, 40, 3)]
