"""A write that fails names its file and its cause, and damages nothing that was there.

A limit on file sizes stands in for the full disk. The kernel refuses the same writes, as EFBIG.
"""

import errno
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch

from lipflap.engine.errors import InputError
from lipflap.engine.weights.folder import SHIPPED
from lipflap.trainers.checkpoints import Checkpoint
from lipflap.trainers.data.dataset import Dataset
from lipflap.trainers.data.prepare import TalkingSources, _add_synthetic
from lipflap.trainers.data.storage import save_array
from lipflap.trainers.export.weights import export_run
from lipflap.trainers.hardware import Hardware
from lipflap.trainers.logger import RunLogger
from lipflap.trainers.stages import train_stage
from lipflap.trainers.synthetic import synthesisers

resource = pytest.importorskip("resource")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@contextmanager
def failing_past(size, name):
    """Writes past `size` fail, and the block must blame a file whose name begins with `name`."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError) as raised:
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert raised.value.errno == errno.EFBIG
    assert Path(raised.value.filename).name.startswith(name)


@pytest.mark.parametrize(("room", "name"), [(20_000, "pose.pt"), (10, "events.out")])
def test_training_keeps_its_earlier_checkpoint_and_resumes(prepared, tiny, tmp_path, room, name):
    train_stage(*tiny("pose"), prepared, tmp_path)
    before, longer = contents(tmp_path), tiny("pose", steps=4)
    with failing_past(room, name):
        train_stage(*longer, prepared, tmp_path)
    assert contents(tmp_path) == before
    train_stage(*longer, prepared, tmp_path)
    assert Checkpoint.find(tmp_path, "pose").step == 4


def test_a_log_keeps_no_part_of_a_line(tmp_path):
    logger = RunLogger(tmp_path, "pose", 0)
    logger.add_json_line(1, {"loss": 1})
    before = contents(tmp_path)
    with failing_past(len(before["pose.jsonl"]) + 5, "pose.jsonl"):
        logger.add_json_line(2, {"loss": 2})
    assert contents(tmp_path) == before


def test_an_export_replaces_all_of_a_folders_models_or_none(tmp_path):
    export_run(None, tmp_path)
    for path in tmp_path.iterdir():
        path.write_bytes(b"earlier")
    before = contents(tmp_path)
    largest = max((SHIPPED / name for name in before), key=lambda path: path.stat().st_size)
    with failing_past(largest.stat().st_size - 1, largest.name):
        export_run(None, tmp_path)
    assert contents(tmp_path) == before


def test_an_array_is_not_cut_short(tmp_path):
    with failing_past(4096, "clip.npy"):
        save_array(tmp_path / "clip.npy", np.ones(5000))
    assert not contents(tmp_path)


def test_synthetic_speech_that_is_cut_short_is_an_error_and_no_endless_loop(tmp_path, monkeypatch):
    monkeypatch.setattr(synthesisers, "write_speech", lambda path, _: path.write_bytes(bytes(4096)))
    with pytest.raises(InputError, match="temporary files may be full"):
        _add_synthetic(Dataset(tmp_path), TalkingSources(tmp_path, synthetic_speech=1))


def test_a_worker_with_no_shared_memory_left_says_so(prepared, tiny, tmp_path, monkeypatch):
    def refuse(_):
        raise RuntimeError("unable to allocate shared memory(shm): No space left on device (28)")

    if torch.multiprocessing.get_start_method() != "fork":
        pytest.skip("only a forked worker inherits the patch")
    monkeypatch.setattr(torch.Tensor, "share_memory_", refuse)
    with pytest.raises(InputError, match=r"\A[^\n]*No space left[^\n]*--workers 0\Z"):
        train_stage(*tiny("pose"), prepared, tmp_path, Hardware(workers=1))
