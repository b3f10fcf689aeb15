"""A program for torchrun: PRESET DATA RUN, with no dropout and fixed batch normalisation.

Those two see each process's own examples, so they would differ from one process's in any trainer.
"""

import json
import sys
from pathlib import Path

from lipflap.trainers.hardware import open_hardware
from lipflap.trainers.loop import TrainingStage, fit
from lipflap.trainers.presets import Preset
from lipflap.trainers.stages import build_stage

if __name__ == "__main__":
    preset, data, run = sys.argv[1:]
    stage = build_stage(Preset(**json.loads(preset)), Path(data), Path(run))
    stage.train = lambda mode=True: TrainingStage.train(stage, False)
    with open_hardware("cpu", workers=0) as hardware:
        fit(stage, hardware)
