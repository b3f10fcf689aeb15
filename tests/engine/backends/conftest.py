import pytest

from lipflap.engine.weights import Weights
from lipflap.trainers.export.weights import export_run

from ...networks.painters import write_painter
from ...trainers.fomm_runs import save_run


@pytest.fixture(scope="package")
def fomm_weights(tmp_path_factory, character):
    run = tmp_path_factory.mktemp("run")
    save_run(run, "landmark-ll", character)
    export_run(run, run / "weights")
    return Weights.load(run / "weights")


@pytest.fixture(scope="package")
def painter(tmp_path_factory):
    return write_painter(tmp_path_factory.mktemp("painter"))
