from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from lipflap.cli.main import app
from lipflap.engine.errors import InputError
from lipflap.engine.weights import Weights
from lipflap.trainers.data.dataset import Dataset
from lipflap.trainers.data.prepare_characters import CharacterSources, prepare_characters
from lipflap.trainers.data.samplers import PairSampler
from lipflap.trainers.evaluation.pairs import SHIPPED, UNCHANGED, LandmarkModel, score_pairs
from lipflap.trainers.stages import train_stage


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drawn")
    prepare_characters(CharacterSources(None, drawn=5, size=64), folder, 1)
    return folder


def off_by(levels, name, fold, asked=None):
    def reenact(pairs):
        (asked if asked is not None else []).append(pairs.source)
        return np.where(pairs.driving < 128, pairs.driving + levels, pairs.driving - levels)

    return LandmarkModel(Path(f"{name}{levels}"), name, 64, fold, reenact)


def test_runs_of_one_preset_are_pooled_and_each_sees_only_its_own_fold(drawn):
    asked = []
    table = score_pairs(
        drawn, [off_by(1, "a", 2, asked), off_by(10, "a", 4)], Weights.load(), None, 2
    )
    assert [line[:3] for line in table.results] == [
        (n, (2, 4), 4) for n in ("a", UNCHANGED, SHIPPED)
    ]
    assert (asked[0] == PairSampler(Dataset.load(drawn), 64, 2, True).fixed(2).source).all()
    pooled, deviation = str(table).splitlines()[2:4]
    assert pooled.split()[3] == "38.13"  # the mean of 48.13 and 28.13 dB
    assert deviation.split()[1] == "14.14"


def test_with_no_model_the_shipped_generator_beats_the_unchanged_picture_on_all_folds(drawn):
    unchanged, shipped = score_pairs(drawn, [], Weights.load(), None, 3).results
    assert unchanged.folds == (1, 2, 3, 4, 5)
    assert (shipped.scores.mean(axis=0)[2:, 1] > unchanged.scores.mean(axis=0)[2:, 1]).all()


def test_two_runs_of_one_fold_get_a_row_each(drawn):
    table = score_pairs(drawn, [off_by(1, "a", 1), off_by(2, "a", 1)], Weights.load(), None, 1)
    assert [line.name for line in table.results[:2]] == ["a (a1)", "a (a2)"]


def test_a_model_is_never_scored_on_characters_that_it_may_have_trained_on(drawn):
    with pytest.raises(InputError, match="holds out no character from a1"):
        score_pairs(drawn, [off_by(1, "a", 0)], Weights.load(), None, 1)


@pytest.mark.parametrize("name", ["landmark-base", "landmark-ii"])
def test_a_run_and_its_exported_weights_score_alike(drawn, tiny, tmp_path, capsys, name):
    run, weights, report = (str(tmp_path / part) for part in ("run", "weights", "report"))
    (preset,) = tiny(name)
    train_stage(replace(preset, fold=3), drawn, Path(run))
    app(["export", run, "-o", weights], standalone_mode=False)
    capsys.readouterr()
    options = [
        "--weights",
        weights,
        "--model",
        run,
        "--most",
        "2",
        "--no-lpips",
        "--report",
        report,
    ]
    app(["eval", "--pairs", str(drawn), *options], standalone_mode=False)
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line.startswith(name)]
    exported, trained = (np.array(row[2:], float) for row in rows)
    assert exported[:2].tolist() == [3, 2]
    assert exported == pytest.approx(trained, abs=0.02)
    assert Path(report, "lipflap-report-pairs.png").exists()
