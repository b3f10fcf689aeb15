"""The bite stage: a speech recogniser's "f" and "v" are read off the keypoint predictor's state.

The face tracker cannot teach this: it hardly tells a lip on the teeth from lips that are shut.
"""

import hashlib
import zlib
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from tqdm import tqdm

from ...engine.arrays import Floats
from ...engine.audio.features import BLOCK_SIZE
from ...engine.drivers.blendshapes import PROPORTIONS
from ...engine.drivers.lips import LABIODENTAL_LOGITS
from ...engine.errors import InputError
from ...engine.media import FPS
from ..checkpoints import Checkpoint
from ..data import audio_features
from ..data.dataset import Clip, Dataset
from ..data.storage import save_array
from ..loader import Batch, Example, Examples
from ..loop import TrainingStage
from ..presets import Preset
from .keypoints import build_predictor

_LETTERS = ("F", "V")
_PIECE = 12 * FPS  # frames of each take that are used
_MOST_TAKES = 220
_EMPHASIS = 5.0  # on the frames of the letters, which are one in fifty


class LabiodentalExamples(Examples):
    """The stage holds every frame's state, so an example only says where among them to look."""

    def draw(self, rng: np.random.Generator) -> Example:
        return {"place": rng.integers(2**62)}

    def batch(self, step: int, rank: int = 0) -> Batch:
        """From one generator: seeding a thousand would cost more than the step."""
        rng = np.random.default_rng([self.preset.seed, step, rank])
        return {"place": torch.from_numpy(rng.integers(2**62, size=self.preset.batch))}


class LabiodentalStage(TrainingStage):
    TERMS = ("bite",)
    predictor_step: Tensor  # `_mark` of the one predictor that the read-out suits
    _states: Tensor
    _spikes: Tensor
    _emphasis: Tensor

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self._saved = saved = Checkpoint.needed(run, "keypoints", "the bite stage")
        self.register_buffer("predictor_step", torch.tensor(_mark(saved)))
        takes = sorted(dataset.select("video", "speech"), key=lambda take: take.frames < _PIECE)
        states, spikes = self._heard(takes[:_MOST_TAKES])
        if not spikes.any():
            raise InputError(f'{dataset.folder}: {preset.backbone} hears no "f" or "v" in it')
        # A letter's spike marks one moment of a sound that lasts two or three frames.
        certain = spikes | ~_near(spikes, 2)
        self.examples = LabiodentalExamples(preset, dataset, run)
        self.constant("_states", states[certain])
        self.constant("_spikes", torch.tensor(spikes[certain]).float())
        self.constant("_emphasis", torch.tensor(_EMPHASIS))
        self.register_buffer("mean", states.mean(dim=0))
        self.register_buffer("deviation", states.std(dim=0) + 1e-3)
        self.read_out = nn.Linear(states.shape[1], 1)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        rows = batch["place"] % len(self._spikes)
        made, real = self._logits(self._states[rows]), self._spikes[rows]
        weight = self._emphasis
        return {"bite": functional.binary_cross_entropy_with_logits(made, real, pos_weight=weight)}

    def validate(self) -> dict[str, float]:
        """The share of letters heard within a frame, and of frames heard that lie near a letter."""
        if not (takes := self.dataset.select("video", held_out=True)):
            return {}
        states, spikes = self._heard(takes)
        heard = self._logits(states.to(self.device)).cpu().numpy() > np.mean(LABIODENTAL_LOGITS)
        return {
            "recall": float(_near(heard, 1)[spikes].sum() / max(spikes.sum(), 1)),
            "precision": float(_near(spikes, 2)[heard].sum() / max(heard.sum(), 1)),
        }

    def _logits(self, states: Tensor) -> Tensor:
        mean, deviation = self.get_buffer("mean"), self.get_buffer("deviation")
        return self.read_out((states - mean) / deviation)[:, 0]

    @torch.no_grad()
    def _heard(self, takes: list[Clip]) -> tuple[Tensor, np.ndarray]:
        """Each frame's state, as the driver has it, and whether it holds one of the letters."""
        sounds = [self._piece(take) for take in takes]
        spikes = [self._spikes_in(sound) for sound in tqdm(sounds, "letters", disable=None)]
        padded = (
            np.pad(x, (0, (_PIECE + audio_features.LOOK_AHEAD) * BLOCK_SIZE - len(x)))
            for x in sounds
        )
        windows, cues = (
            torch.tensor(np.stack(x))
            for x in zip(*map(audio_features.extract_features, padded), strict=True)
        )
        predictor = build_predictor(self._saved.preset).eval()
        predictor.load_state_dict(self._saved.part("predictor"))
        pose, face = (torch.zeros(len(takes), 1, size) for size in (6, PROPORTIONS))
        state, states = predictor.blank_state(len(takes)), []
        for window, cue in zip(windows.split(1, dim=1), cues.split(1, dim=1), strict=True):
            _, state = predictor(window, cue, pose, face, state)
            states.append(state[0].transpose(0, 1).flatten(1))
        by_take = torch.stack(states[audio_features.LOOK_AHEAD :], dim=1)
        kept = [frames[: len(own)] for frames, own in zip(by_take, spikes, strict=True)]
        return torch.cat(kept), np.concatenate(spikes)

    def _piece(self, take: Clip) -> Floats:
        return self.dataset.audio(take, 0, _PIECE * BLOCK_SIZE)

    def _spikes_in(self, sound: Floats) -> np.ndarray:
        """The frames in which the recogniser writes one of the letters."""
        key = hashlib.sha256(self.preset.backbone.encode() + sound.tobytes()).hexdigest()[:24]
        path = self.dataset.folder / "cache" / f"letters-{key}.npy"
        if not path.exists():
            model, letters = self._recogniser
            with torch.no_grad(), self.mixed_precision():
                even = torch.tensor((sound - sound.mean()) / (sound.std() + 1e-6))
                written = model(even[None]).logits[0].argmax(dim=-1).numpy()
            spikes = np.zeros(len(sound) // BLOCK_SIZE, bool)
            times = np.flatnonzero(np.isin(written, letters)) * model.config.inputs_to_logits_ratio
            spikes[times // BLOCK_SIZE] = True
            save_array(path, spikes)
        return np.load(path)

    @cached_property
    def _recogniser(self) -> tuple[Any, list[int]]:
        from transformers import Wav2Vec2CTCTokenizer, Wav2Vec2ForCTC, logging

        logging.set_verbosity_error()  # It would report a weight that only pre-training uses.
        logging.disable_progress_bar()
        try:
            vocabulary = Wav2Vec2CTCTokenizer.from_pretrained(self.preset.backbone).get_vocab()
            model = Wav2Vec2ForCTC.from_pretrained(self.preset.backbone).eval()
            return model, [vocabulary[letter] for letter in _LETTERS]
        except (OSError, ValueError, KeyError) as error:
            raise InputError(f"{self.preset.backbone}: not a wav2vec2 model that spells") from error


def suits(bite: Checkpoint, predictor: Checkpoint) -> bool:
    """Older checkpoints hold the predictor's step alone."""
    return int(bite.model["predictor_step"]) in (_mark(predictor), predictor.step)


def _mark(predictor: Checkpoint) -> int:
    """Its step, and above that a checksum, which tells two runs of one length apart."""
    checksum = zlib.crc32(predictor.model["predictor.read.weight"].numpy().tobytes())
    return checksum << 30 | predictor.step


def _near(marks: np.ndarray, frames: int) -> np.ndarray:
    return np.convolve(marks, np.ones(2 * frames + 1), "same") > 0
