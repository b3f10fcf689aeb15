"""The training loop: workers, processes, kills, logs and what earlier releases stored."""

import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

from lipflap.cli.main import app
from lipflap.engine.errors import InputError
from lipflap.trainers.checkpoints import Checkpoint
from lipflap.trainers.hardware import Hardware, open_hardware
from lipflap.trainers.loader import load_batches
from lipflap.trainers.loop import TrainingStage, fit
from lipflap.trainers.presets import load_preset
from lipflap.trainers.stages import build_stage, train_stage

HERE = Path(__file__).parent


def test_two_processes_give_the_gradients_of_one_with_the_doubled_batch(prepared, tiny, tmp_path):
    (preset,) = tiny("landmark-ll-le", steps=3, learning_rate=1e-6)
    torchrun = "-m torch.distributed.run --nproc-per-node 2 --local-addr 127.0.0.1"
    rendezvous = "--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    program = [HERE / "torchrun_program.py", json.dumps(asdict(preset)), prepared, tmp_path / "two"]
    command = [sys.executable, *torchrun.split(), *rendezvous.split(), *program]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=600)
    for run, batch in (("doubled", 4), ("single", 2)):
        stage = build_stage(replace(preset, batch=batch), prepared, tmp_path / run)
        stage.train = lambda mode=True, stage=stage: TrainingStage.train(stage, False)
        fit(stage)

    def gradients(run):
        """Adam's first moments."""
        (adam,) = Checkpoint.find(tmp_path / run, "landmark").optimisers
        return torch.cat([state["exp_avg"].flatten() for state in adam["state"].values()])

    two, doubled, single = map(gradients, ("two", "doubled", "single"))
    assert (two - doubled).norm() < 1e-3 * doubled.norm()
    assert (two - single).norm() > 1e-2 * doubled.norm()


def test_a_run_with_a_worker_that_is_killed_resumes_to_the_same_weights(prepared, tiny, tmp_path):
    (preset,) = tiny("landmark-ll", steps=30, checkpoint_every=3)
    settings = asdict(preset)
    settings |= {f"{t}.{k}": v for t in ("sizes", "losses") for k, v in settings.pop(t).items()}
    changes = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    changes.append(f"--set=backbone={preset.backbone}")
    command = [sys.executable, "-m", "lipflap.cli.main", "train", "landmark-ll", *changes]
    command += ["--data", prepared, "-o", tmp_path, "--device", "cpu", "--workers", "1"]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"OMP_NUM_THREADS": "1"}) as run:
        while not (tmp_path / "landmark.pt").exists() and run.poll() is None:
            time.sleep(0.01)
        run.kill()
    assert Checkpoint.find(tmp_path, "landmark").step < 30
    for folder in (tmp_path, tmp_path / "whole"):
        train_stage(preset, prepared, folder)
    resumed, whole = (Checkpoint.find(f, "landmark").model for f in (tmp_path, tmp_path / "whole"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


@pytest.fixture
def spawning():
    before = multiprocessing.get_start_method()
    multiprocessing.set_start_method("spawn", force=True)
    yield
    multiprocessing.set_start_method(before, force=True)


def test_a_spawned_worker_draws_the_same_batches(prepared, tiny, tmp_path, spawning):
    examples = build_stage(*tiny("keypoints"), prepared, tmp_path).examples
    drawn = list(load_batches(examples, range(5, 7), Hardware(workers=1)))
    # The worker may sum on fewer threads than this process, and so round differently.
    torch.testing.assert_close(drawn, [examples.batch(5), examples.batch(6)], rtol=0, atol=1e-4)


def test_a_damaged_file_met_by_a_worker_is_named_with_no_traceback(prepared, tiny, tmp_path):
    data = shutil.copytree(prepared, tmp_path / "data")
    for path in data.glob("takes/*.mjpeg"):
        path.write_bytes(b"")
    with pytest.raises(InputError, match=r"\A[^\n]*missing or damaged[^\n]*\Z"):
        train_stage(*tiny("fomm"), data, tmp_path, Hardware(workers=1))


@pytest.mark.parametrize("fault", ["loss", "gradient"])
def test_what_is_not_finite_stops_the_run_and_spares_its_checkpoint(
    fault, prepared, tiny, tmp_path
):
    stage = build_stage(*tiny("sync", steps=9, checkpoint_every=3), prepared, tmp_path)
    losses, steps = stage.losses, iter(range(9))

    def faulty_losses(batch):
        term = losses(batch)["contrastive"]
        if next(steps) != 5:
            return {"contrastive": term}
        return {"contrastive": term / 0 if fault == "loss" else (term - term.detach()).sqrt()}

    stage.losses = faulty_losses
    what = "the contrastive loss" if fault == "loss" else "a weight"
    with pytest.raises(InputError, match=f"{what} is not finite at step 5"):
        fit(stage)
    assert Checkpoint.find(tmp_path, "sync").step == 3


def test_tensorboard_gets_curves_metrics_and_images(prepared, tiny, tmp_path):
    metrics = train_stage(*tiny("fomm", steps=4, checkpoint_every=2), prepared, tmp_path)
    events = EventAccumulator(str(tmp_path / "tensorboard" / "fomm")).Reload()
    for name in ("perceptual_loss", "psnr", "data_share"):
        first, last = events.Scalars(f"fomm/{name}")
        assert (first.step, last.step, last.value) == (2, 4, pytest.approx(metrics[name]))
    assert events.Images("fomm")[-1].width == 320


def test_asking_for_a_gpu_that_is_not_there_is_an_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="finds no GPU"), open_hardware("cuda"):
        pass


def test_only_runs_one_stage_and_names_them_when_there_is_no_such(prepared, tmp_path):
    command = ["train", "font-small", "--data", str(prepared), "-o", str(tmp_path), "--steps", "1"]
    assert "ssim_loss: " in CliRunner().invoke(app, [*command, "--only", "pose"]).output
    assert [path.name for path in tmp_path.glob("*.pt")] == ["pose.pt"]
    assert "fomm, sync, pose" in str(CliRunner().invoke(app, [*command, "--only", "x"]).exception)


def test_a_dataset_and_checkpoints_of_format_1_still_open_and_resume(tmp_path):
    data, run = (
        HERE / "stored" / "dataset-1",
        shutil.copytree(HERE / "stored" / "run-1", tmp_path / "r"),
    )
    pose = Checkpoint.find(run, "pose").preset
    logged = json.loads((run / "pose.jsonl").read_text())
    assert train_stage(pose, data, run)["speed"] == pytest.approx(logged["speed"], abs=1e-3)
    for stage in ("pose", "keypoints"):
        train_stage(replace(Checkpoint.find(run, stage).preset, steps=22), data, run)
        states = [
            s for o in Checkpoint.find(run, stage).optimisers[:1] for s in o["state"].values()
        ]
        assert {int(state["step"]) for state in states} == {22}
    old, new = map(json.loads, (run / "pose.jsonl").read_text().splitlines())
    assert old == logged
    assert {"g_loss", "d_loss"} < new.keys()


def test_a_checkpoint_with_the_earlier_loss_names_resumes_under_todays_preset(tmp_path):
    run = shutil.copytree(HERE / "stored" / "run-1", tmp_path / "run")
    assert "hints" in torch.load(run / "keypoints.pt")["preset"]["losses"]
    saved = Checkpoint.find(run, "keypoints").preset
    preset = replace(saved, steps=21, losses=load_preset("keypoints").losses)
    assert "distillation_loss" in train_stage(preset, HERE / "stored" / "dataset-1", run)
