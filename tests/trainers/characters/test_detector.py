"""The detector's labels, data, training, export and metrics."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data
from typer.testing import CliRunner

from lipflap.cli.main import app
from lipflap.engine import characters
from lipflap.engine.errors import InputError
from lipflap.engine.face import crops, layout
from lipflap.engine.weights import Weights
from lipflap.trainers.characters.detector_dataset import DetectorSources, prepare_detector_dataset
from lipflap.trainers.characters.labels import (
    interpolate_landmarks,
    is_within_tolerance,
    load_labels,
    pupils_and_mouth,
)
from lipflap.trainers.characters.view_sampler import ViewSampler
from lipflap.trainers.data.dataset import Clip, Dataset
from lipflap.trainers.evaluation.characters import evaluate_characters
from lipflap.trainers.export.weights import export_run
from lipflap.trainers.loop import fit
from lipflap.trainers.presets import load_preset
from lipflap.trainers.stages import build_stage


def true_landmarks(name):
    return np.array(json.loads(characters.paths(name)[1].read_text())["points"])


def annotation_of(points):
    mouth = points[layout.LANDMARK_MOUTH]
    annotation = {
        "contour": points[layout.LANDMARK_CONTOUR[::4]],
        "pupils": points[layout.LANDMARK_PUPILS],
        "nose": points[layout.LANDMARK_NOSE],
        "mouth": np.array([mouth[0], pupils_and_mouth(points)[2], mouth[5]]),
    }
    parts = zip(("left", "right"), layout.LANDMARK_BROWS, layout.LANDMARK_EYES, strict=True)
    for side, brow, eye in parts:
        annotation |= {f"{side}_brow": points[brow[::2]], f"{side}_eye": points[eye[[0, 2, 4, 7]]]}
    return {part: coords.ravel().tolist() for part, coords in annotation.items()}


def write_labels(folder, annotation):
    for name in annotation:
        (folder / name).mkdir()
        shutil.copy(characters.paths(name)[0], folder / name / "a.png")
    pictures = {f"{name}/a.png": each for name, each in annotation.items()}
    (folder / "labels.json").write_text(json.dumps({"pictures": pictures}))
    return folder / "labels.json"


def small_preset(**changes):
    return replace(load_preset("detector"), **{"width": 8, "batch": 4, "backbone": ""} | changes)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory, photo):
    folder = tmp_path_factory.mktemp("faces")
    labels = write_labels(
        folder, {name: annotation_of(true_landmarks(name)) for name in ("mio", "ren")}
    )
    Image.fromarray(data.brick()).save(folder / "wall.png")
    sources = DetectorSources(folder, labels, [photo], [folder / "wall.png"], ["ren"], synthetic=4)
    prepare_detector_dataset(sources, folder / "data")
    return Dataset.load(folder / "data")


def test_an_annotation_gives_back_all_sixty_landmarks(tmp_path):
    points = true_landmarks("ren")
    (annotation,) = load_labels(
        tmp_path, write_labels(tmp_path, {"ren": annotation_of(points)})
    ).values()
    errors = np.linalg.norm(interpolate_landmarks(annotation)[:, :2] - points, axis=1)
    assert errors.max() < 0.05 * crops.face_box(points)[1]


@pytest.mark.parametrize(
    ("change", "message"), [({"nose": []}, "nose of a.png"), ({"mouth": "x"}, "not a label file")]
)
def test_a_bad_annotation_is_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        load_labels(
            tmp_path, write_labels(tmp_path, {"ren": annotation_of(true_landmarks("ren")) | change})
        )


def test_a_folder_with_none_of_the_labelled_pictures_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds none"):
        load_labels(tmp_path)


def test_the_dataset_holds_each_kind_and_keeps_some_out(dataset):
    counts = [len(dataset.select(kind)) for kind in ("drawing", "photo", "scenery")]
    assert counts == [5, 1, 1]
    assert [clip.group for clip in dataset.select("drawing", held_out=True)] == ["ren"]


def test_labels_may_begin_with_a_byte_order_mark(tmp_path):
    labels = write_labels(tmp_path, {"ren": annotation_of(true_landmarks("ren"))})
    labels.write_text(labels.read_text(), encoding="utf-8-sig")
    assert len(load_labels(tmp_path, labels)) == 1


def test_a_dataset_of_another_kind_is_not_replaced(photo, tmp_path):
    tracks = [Clip("mio", "shot", "mio", 2, False)]
    Dataset(tmp_path, tracks).save()
    with pytest.raises(InputError, match="a dataset of another kind"):
        prepare_detector_dataset(DetectorSources(photos=[photo], synthetic=1), tmp_path)
    assert Dataset.load(tmp_path).clips == tracks


def test_a_pattern_does_not_see_the_folders_above_a_source(photo, tmp_path):
    (photos := tmp_path / "sam" / "photos").mkdir(parents=True)
    for name in ("ann.png", "sue.png"):
        Image.open(photo).save(photos / name)
    prepare_detector_dataset(
        DetectorSources(photos=[photos], hold_out=["s*"], synthetic=1), tmp_path / "data"
    )
    assert [clip.held_out for clip in Dataset.load(tmp_path / "data").clips] == [0, 1, 0]


def test_listed_lips_are_learnt_as_a_photo_and_a_faceless_photo_is_named(photo, tmp_path):
    labels = write_labels(
        tmp_path, {name: annotation_of(true_landmarks(name)) for name in ("mio", "ren")}
    )
    labels.write_text(json.dumps(json.loads(labels.read_text()) | {"lips": ["ren/a.png"]}))
    Image.fromarray(data.coffee()).save(cup := tmp_path / "cup.png")
    summary = prepare_detector_dataset(DetectorSources(tmp_path, labels, [cup]), tmp_path / "data")
    assert summary == [
        f"skipped {cup}: no faces found, and one is needed",
        "drawing, mio: 1",
        "photo, ren: 1",
    ]


def test_a_photo_that_has_changed_is_processed_again(photo, tmp_path):
    means = []
    for light in (1, 0.6):
        Image.open(photo).convert("RGB").point(lambda x, k=light: x * k).save(tmp_path / "a.png")
        prepare_detector_dataset(
            DetectorSources(photos=[tmp_path / "a.png"], synthetic=1), tmp_path / "data"
        )
        dataset = Dataset.load(tmp_path / "data")
        means.append(dataset.array(*dataset.select("photo"), "picture")[..., :3].mean())
    assert means[1] == pytest.approx(0.6 * means[0], rel=0.05)


def test_landmarks_follow_the_image_through_every_augmentation(tmp_path):
    points, image = true_landmarks("mio") / 2, np.full((512, 512, 4), 255, np.uint8)
    x, y = points[layout.LANDMARK_NOSE].round().astype(int)
    image[y - 7 : y + 8, x - 7 : x + 8, :3] = 0
    dataset, weighted = Dataset(tmp_path), np.column_stack([points, np.ones(60)])
    for kind in ("drawing", "photo"):
        dataset.add_arrays(Clip(kind, kind, "", 1, False), picture=image, points=weighted)
    examples = ViewSampler(dataset).draw(np.random.default_rng(0), 80)
    darker = [
        example.view[y, x].mean() < np.median(example.view[y - 15 : y + 15, x - 15 : x + 15]) - 25
        for example in examples
        for x, y in [example.points[layout.LANDMARK_NOSE].round().astype(int)]
        if example.loss_weights[layout.LANDMARK_NOSE]
        and 15 < min(x, y) <= max(x, y) < crops.SIDE - 15
    ]
    assert len(darker) > 40
    assert np.mean(darker) > 0.9


def test_training_lowers_the_loss_and_the_export_agrees_with_torch(dataset, tmp_path):
    stage = build_stage(small_preset(steps=60, learning_rate=1e-2), dataset.folder, tmp_path)

    def heat():
        return stage.train().losses(stage.examples.batch(0))["heat"].item()

    before = heat()
    assert "drawings_found" in fit(stage)
    export_run(tmp_path, tmp_path / "weights")
    batch = np.random.default_rng(0).uniform(0, 255, (2, 3, 64, 96)).astype(np.float32)
    exported = Weights.load(tmp_path / "weights").detector(views=batch)
    for output, reference in zip(exported, stage.detector(torch.tensor(batch)), strict=True):
        assert np.abs(output - reference.detach().numpy()).max() < 0.02 * reference.abs().max()
    assert heat() < before - 1


def test_a_backbone_that_is_no_resnet_is_refused(dataset, photo, tmp_path):
    with pytest.raises(InputError, match="not a ResNet-18"):
        build_stage(small_preset(backbone=str(photo)), dataset.folder, tmp_path)


def test_a_dataset_without_pictures_is_refused(tmp_path):
    Dataset(tmp_path).save()
    with pytest.raises(InputError, match="prepare-faces"):
        build_stage(small_preset(), tmp_path, tmp_path)


def test_the_mouth_has_a_tighter_tolerance_than_the_pupils():
    truth = np.array([[0.0, 0], [100, 0], [50, 60]])
    assert is_within_tolerance(truth + np.array([[11, 0], [0, 11], [7, 0]]), truth)
    assert not is_within_tolerance(truth + np.array([[0, 0], [0, 0], [9, 0]]), truth)
    assert not is_within_tolerance(truth + np.array([[0, 0], [13, 0], [0, 0]]), truth)


def test_eval_counts_the_drawings_whose_labels_are_met(tmp_path):
    truths = {
        "mio": pupils_and_mouth(true_landmarks("mio")),
        "ren": pupils_and_mouth(true_landmarks("ren")) + 40,
    }
    write_labels(
        tmp_path, {n: {"pupils": t[:2].tolist(), "mouth": t[2].tolist()} for n, t in truths.items()}
    )
    result = CliRunner().invoke(app, ["eval", "--characters", str(tmp_path)])
    assert result.output.splitlines()[1].split()[:6] == [
        "Drawings",
        "found",
        "0.500",
        ">=",
        "0.9",
        "missed",
    ]
    with pytest.raises(InputError, match="not a cascade"):
        evaluate_characters(tmp_path, Weights.load(), tmp_path / "labels.json")
