"""Runs of the FOMM and FONT presets with untrained networks, as `train` would leave them."""

from dataclasses import asdict, replace

from lipflap.networks.fomm import TINY
from lipflap.testing.untrained import UntrainedFomm
from lipflap.trainers.checkpoints import Checkpoint
from lipflap.trainers.presets import load_presets


def save_run(run, name, avatar):
    networks, preset = UntrainedFomm(TINY, avatar), load_presets(name)[-1]
    Checkpoint(replace(preset, sizes=asdict(TINY)), 7, networks.state_dict(), []).save(run)
    return networks
