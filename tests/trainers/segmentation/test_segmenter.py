"""The part segmenter's data, training, export and evaluation."""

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
from lipflap.engine.face import layout
from lipflap.engine.face.parts import GUIDE_PLANES, Part, face_coordinates, predict_parts
from lipflap.engine.weights import Weights
from lipflap.trainers.characters.cast import BUILT_IN
from lipflap.trainers.checkpoints import Checkpoint
from lipflap.trainers.data.dataset import Dataset
from lipflap.trainers.export.weights import export_run
from lipflap.trainers.loop import fit
from lipflap.trainers.segmentation import labels
from lipflap.trainers.segmentation.composites import CompositeSampler
from lipflap.trainers.segmentation.teacher import Sam, label_parts
from lipflap.trainers.stages import build_stage, train_stage
from lipflap.trainers.synthetic.drawer import draw_character, draw_character_layers


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    root = tmp_path_factory.mktemp("sources")
    for name in ("mio", "ren"):
        (root / "sprites" / name).mkdir(parents=True)
        sprite = Image.open(characters.paths(name)[0]).reduce(3)
        sprite.save(root / "sprites" / name / "calm.png")
    (root / "scenes").mkdir()
    Image.fromarray(data.coffee()).save(root / "scenes" / "coffee.png")
    shutil.copy(root / "scenes" / "coffee.png", root / "sprites")
    (root / "glasses.json").write_text(json.dumps({"glasses": ["ren/calm"]}))
    return root


def prepare(sources, folder, *options):
    folders = ["--characters", sources / "sprites", "--scenery", sources / "scenes"]
    arguments = ["prepare-parts", "-o", folder, *folders, "--synthetic", 4, *options]
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture(scope="module")
def dataset(sources):
    options = ["--labelled", 0, "--hold-out", "ren", "--glasses", sources / "glasses.json"]
    result = prepare(sources, sources / "dataset", *options)
    assert "coffee.png: an opaque image needs SAM" in result.output
    return Dataset.load(sources / "dataset")


def test_only_a_listed_character_may_wear_glasses(dataset):
    bare, worn = (
        dataset.array(dataset.select("cutout", held_out=held_out)[0], "parts")
        for held_out in (False, True)
    )
    assert not (bare & labels.WITH_GLASSES).any()
    assert (worn & labels.EITHER_GLASSES == labels.WITH_GLASSES).any()


def test_labels_and_guides_follow_the_view_through_every_augmentation(dataset):
    sampler = CompositeSampler(dataset)
    composites = [sampler.draw(np.random.default_rng(seed)) for seed in range(60)]
    on_features = np.concatenate(
        [each.parts[::2, ::2][each.guides[3] > 0.9] for each in composites]
    )
    assert (on_features & (labels.FACE | labels.OCCLUDER) > 0).mean() > 0.9
    assert any((each.parts & labels.OCCLUDER).any() for each in composites)
    assert np.mean([each.alpha.mean() for each in composites]) == pytest.approx(128, abs=80)


def test_a_label_that_allows_every_part_costs_nothing(dataset, tiny, tmp_path):
    stage = build_stage(*tiny("segmenter"), dataset.folder, tmp_path)
    batch = stage.examples.batch(0)
    batch["parts"][:] = labels.CHARACTER | labels.OCCLUDER | labels.EITHER_GLASSES
    terms = stage.losses(batch)
    assert (terms["parts"].item(), terms["glasses"].item()) == (0, 0)
    assert terms["cutout"] > 0


def test_training_lowers_the_loss_and_the_export_agrees_with_torch(dataset, tiny, tmp_path):
    (preset,) = tiny("segmenter", steps=30, learning_rate=1e-2)
    stage = build_stage(preset, dataset.folder, tmp_path)
    before = stage(batch := stage.examples.batch(0))[0].item()
    assert {"sprite_cutout_iou", "face_iou"} <= fit(stage).keys()
    export_run(tmp_path, tmp_path / "weights")
    rng = np.random.default_rng(0)
    views, guides = rng.uniform(0, 255, (2, 3, 64, 96)), rng.random((2, GUIDE_PLANES, 16, 24))
    inputs = {"views": views.astype(np.float32), "guides": guides.astype(np.float32)}
    (exported,) = Weights.load(tmp_path / "weights").segmenter(**inputs)
    reference = stage.segmenter(*map(torch.tensor, inputs.values())).detach().numpy()
    assert abs(exported - reference).max() < 0.02 * abs(reference).max()
    assert stage.train()(batch)[0].item() < 0.7 * before


def test_a_stopped_run_resumes(dataset, tiny, tmp_path):
    (preset,) = tiny("segmenter")
    for steps in (2, 3):
        train_stage(replace(preset, steps=steps), dataset.folder, tmp_path)
    assert Checkpoint.find(tmp_path, "segmenter").step == 3


def test_a_dataset_without_characters_is_refused(tiny, tmp_path):
    Dataset(tmp_path).save()
    with pytest.raises(InputError, match="prepare-parts"):
        build_stage(*tiny("segmenter"), tmp_path, tmp_path)


def test_a_teacher_that_is_no_sam_is_refused(sources):
    with pytest.raises(InputError, match="not a SAM 2 model"):
        Sam(str(sources / "scenes"))


class LayerOracle:
    """Stands in for SAM: every prompt gets the true masks of the face, the hair and the body."""

    def __init__(self, masks):
        self._masks = masks

    def encode(self, image, to_square):
        pass

    def masks(self, points, kinds):
        return [(mask, 0.9) for mask in self._masks]


def test_the_teacher_picks_each_part_from_sams_candidates():
    to_pixels = np.array([[50.0, 0, 128], [0, 50, 110]])
    layers, points = draw_character_layers(*BUILT_IN["mio"], (256, 256), to_pixels)
    front = np.full((256, 256), "", object)
    for _, role, layer in layers:
        front[layer[..., 3] > 160] = role if role in ("face", "body") else "hair"
    truth = {
        labels.FACE: front == "face",
        labels.HAIR: front == "hair",
        labels.BODY: front == "body",
    }
    image = draw_character(*BUILT_IN["mio"], (256, 256), to_pixels)[0][..., :3].copy()
    parts, _ = label_parts(LayerOracle(truth.values()), image, points, front != "")
    for bits, mask in truth.items():
        assert (parts[mask] | bits == bits).mean() > 0.9


def test_the_views_return_to_the_images_own_pixels(character):
    """A network that answers "face" within a face size of the midline gives just that band."""

    def network(views, guides):
        band = -np.repeat(np.repeat(abs(guides[:, 0]) - 0.25, 2, axis=1), 2, axis=2)
        logits = np.zeros((1, len(Part) + 1, *band.shape[1:]), np.float32)
        logits[:, Part.FACE] = 400 * band
        return [logits]

    image, points = np.zeros((700, 900, 3), np.uint8), character.landmarks * 0.6 + (200, 0)
    face = predict_parts(network, image, points).face > 127
    assert (face == (abs(face_coordinates(points, 900, 700)[0]) < 1)).mean() > 0.99
    assert face[tuple(points[layout.LANDMARK_NOSE, ::-1].astype(int))]


def test_eval_scores_the_cut_out_on_scenes(sources):
    folders = ["--characters", sources / "sprites" / "ren", "--scenes", sources / "scenes"]
    result = CliRunner().invoke(app, ["eval", *map(str, folders)])
    (row,) = (line for line in result.output.splitlines() if "Cut-out IoU" in line)
    assert "met" in row
