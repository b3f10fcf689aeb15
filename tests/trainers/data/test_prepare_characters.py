"""`prepare --driver landmark`, and its review sheet in Chromium."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from lipflap.cli.main import app
from lipflap.engine.errors import InputError
from lipflap.engine.fomm.landmark_image import align_face
from lipflap.engine.frame import Frame
from lipflap.engine.media.alpha import over_analysis_grey
from lipflap.engine.outputs.video import write_video
from lipflap.trainers.characters.cast import BUILT_IN
from lipflap.trainers.data import face_tracks
from lipflap.trainers.data.dataset import Dataset
from lipflap.trainers.data.prepare_characters import CharacterSources, prepare_characters
from lipflap.trainers.data.samplers import PairSampler
from lipflap.trainers.data.sources import Split
from lipflap.trainers.synthetic.design import CharacterExpression
from lipflap.trainers.synthetic.drawer import draw_character

FACES = [
    CharacterExpression(),
    CharacterExpression(mouth_open=0.2),
    CharacterExpression(eyes_open=(0, 0)),
]
FACES.append(CharacterExpression(eyes_open=(0, 0), mouth_open=0.2))
MARKUP_NAME = '<!--<script>&"DATA#?%41<img src=x onerror=alert(1)>'


def drawn(name, face):
    to_pixels = np.array([[60.0, 0, 160], [0, 60, 130]])
    return draw_character(BUILT_IN[name][0], FACES[face], (320, 256), to_pixels)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """An episode, in which Mio flaps her lips under a pan and then Ren blinks; and sprites."""
    root = tmp_path_factory.mktemp("anime")
    mio, ren = (
        [over_analysis_grey(drawn(name, face)[0]) for face in range(3)] for name in ("mio", "ren")
    )
    images = [np.roll(mio[i // 3 % 2], i, axis=1) for i in range(12)]
    images += [np.full_like(mio[0], 30)] * 3 + [ren[0]] * 6 + [ren[2]] * 3 + [ren[1]] * 3
    (root / "show").mkdir()
    frames = (Frame(image, np.zeros(640, np.int16), 16000, i) for i, image in enumerate(images))
    write_video(root / "show" / "episode.mp4", frames)
    (sprites := root / MARKUP_NAME).mkdir()
    for face in range(4):
        Image.fromarray(drawn("nika", face)[0]).save(sprites / f"{face}{MARKUP_NAME}.png")
    Image.fromarray(drawn("nika", 0)[0]).save(sprites / "copy.webp", quality=85)
    Image.new("RGB", (64, 64), "teal").save(sprites / "wall.png")
    Image.new("RGB", (64, 64), "teal").save(sprites / "floor.bmp")
    (sprites / "notes.doc").write_text("not a picture")
    (sprites / "broken.png").write_text("not a picture")
    return root


@pytest.fixture(scope="module")
def first_run(tmp_path_factory, sources):
    folder = tmp_path_factory.mktemp("faces")
    return folder, "\n".join(
        prepare_characters(CharacterSources(sources, size=96), folder, workers=2)
    )


@pytest.fixture
def folder(first_run, tmp_path, monkeypatch):
    """A copy of the dataset, with the detector removed so that a second detection fails."""
    monkeypatch.delattr(face_tracks, "find_character")
    return shutil.copytree(first_run[0], tmp_path / "faces")


def tracks_in(folder):
    return [(clip.group, clip.frames) for clip in Dataset.load(folder).clips]


def test_tracks_are_split_at_cuts_and_held_or_repeated_faces_are_dropped(first_run):
    assert tracks_in(first_run[0]) == [(MARKUP_NAME, 4), ("show", 2), ("show", 3)]
    assert "pairs: 20 of 2 characters to train on" in first_run[1]


def test_the_faces_are_normalised_and_their_landmarks_lie_on_them(first_run):
    dataset = Dataset.load(first_run[0])
    pairs = PairSampler(dataset, 96).load([(dataset.clips[0], 0, 1)])
    aligned, points = align_face(*drawn("nika", 1), 96)
    assert np.linalg.norm(pairs.driving_points[0] - points, axis=1).mean() < 3
    assert abs(pairs.driving[0].astype(int) - aligned).mean() < 25


def test_a_broken_or_faceless_picture_is_skipped_with_its_reason(first_run):
    assert "broken.png: not a picture" in first_run[1]
    assert "wall.png: no face found" in first_run[1]
    assert "floor.bmp: no face found" in first_run[1]
    assert "notes.doc: not a picture or video" in first_run[1]


def test_a_rerun_applies_a_new_split_without_detecting_faces_again(sources, folder):
    prepare_characters(CharacterSources(sources, Split(hold_out=["show"]), size=96), folder, 1)
    clips = Dataset.load(folder).clips
    assert [(clip.held_out, clip.fold > 0) for clip in clips] == [(0, 1), (1, 0), (1, 0)]


def test_the_sheet_shows_names_as_text_and_prepare_applies_its_choices(sources, folder, tmp_path):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((folder / "review.html").as_uri())
        assert page.locator("h2").all_text_contents() == [MARKUP_NAME, "show/episode.mp4"]
        assert page.locator(".keep").first.text_content() == f"0{MARKUP_NAME}.png"
        page.wait_for_function("[...document.images].every((image) => image.naturalWidth)")
        assert page.locator("img").count() == 9
        tracks = page.locator(".track")
        tracks.nth(2).get_by_text("Join to the shot above").click()
        tracks.nth(1).locator(".keep").nth(3).click()
        tracks.nth(0).locator(".split").nth(2).click()
        tracks.nth(1).get_by_label("Character").fill("twin")
        with page.expect_download() as download:
            page.get_by_text("Save choices").click()
        download.value.save_as(tmp_path / "choices.json")
        assert page.locator("#totals").text_content().endswith("3 shots, 16 pairs, 3 characters")
    command = ["prepare", str(sources), "--driver", "landmark", "--size", "96", "-o", str(folder)]
    for more in (["--choices", str(tmp_path / "choices.json")], []):  # the choices persist
        app([*command, *more], standalone_mode=False)
        assert tracks_in(folder) == [(MARKUP_NAME, 2), ("twin", 2), ("show", 4)]


@pytest.mark.parametrize(
    ("faces", "version", "cause"),
    [
        ({"other/0.png": {"keep": False, "starts": True, "character": "a"}}, 1, "none of the"),
        ({"a": {"keep": "no", "starts": True, "character": "a"}}, 1, "not a file that"),
        ({}, 9, "format 9"),
    ],
)
def test_choices_that_do_not_fit_are_refused(sources, folder, tmp_path, faces, version, cause):
    (tmp_path / "c.json").write_text(json.dumps({"format": version, "faces": faces}))
    with pytest.raises(InputError, match=cause):
        prepare_characters(
            CharacterSources(sources, choices=tmp_path / "c.json", size=96), folder, 1
        )
    assert len(tracks_in(folder)) == 3


def test_a_landmark_file_beside_a_sprite_stands_in_for_the_detector(tmp_path, monkeypatch):
    monkeypatch.delattr(face_tracks, "find_character")
    for face in range(2):
        image, points = drawn("ren", face)
        Image.fromarray(image).save(tmp_path / f"{face}.png")
        landmark_file = {"kind": "drawing", "points": points.tolist()}
        (tmp_path / f"{face}.json").write_text(json.dumps(landmark_file))
    for _ in range(2):  # The dataset lies among its sources, and its thumbnails are not sprites.
        prepare_characters(CharacterSources(tmp_path, size=64), tmp_path / "faces", 1)
    dataset = Dataset.load(tmp_path / "faces")
    (track,) = dataset.clips
    stored = PairSampler(dataset, 64).load([(track, 0, 1)]).driving_points[0]
    assert stored == pytest.approx(align_face(image, points, 64)[1], abs=1e-3)


def test_two_colourings_with_the_same_landmarks_keep_their_own_images(tmp_path):
    for face in range(2):
        image, points = drawn("ren", face)
        landmark_file = json.dumps({"kind": "drawing", "points": points.tolist()})
        for name, colours in (("day", image[..., :3]), ("night", image[..., :3] // 3)):
            Image.fromarray(colours).save(tmp_path / f"{name}{face}.png")
            (tmp_path / f"{name}{face}.json").write_text(landmark_file)
    prepare_characters(CharacterSources(tmp_path, size=64), tmp_path / "faces", 1)
    dataset = Dataset.load(tmp_path / "faces")
    day, night = PairSampler(dataset, 64).load([(track, 0, 1) for track in dataset.clips]).source
    assert day.mean() > 2 * night.mean()


def test_synthetic_characters_need_no_sources_and_follow_the_seed(tmp_path):
    landmarks = []
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        prepare_characters(CharacterSources(None, drawn=1, size=32, seed=seed), tmp_path / name)
        dataset = Dataset.load(tmp_path / name)
        landmarks.append(dataset.array(dataset.clips[0], "landmarks"))
    assert (landmarks[0] == landmarks[1]).all() and (landmarks[0] != landmarks[2]).any()
    assert len(np.unique(landmarks[0], axis=0)) == 8


def test_a_talking_dataset_is_not_replaced(sources, prepared):
    with pytest.raises(InputError, match="a dataset of another kind"):
        prepare_characters(CharacterSources(sources), prepared)


def test_an_option_of_the_other_driver_is_refused(sources, tmp_path):
    with pytest.raises(InputError, match="--drawn needs --driver landmark"):
        app(["prepare", str(sources), "-o", str(tmp_path), "--drawn", "2"], standalone_mode=False)
