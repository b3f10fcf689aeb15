"""The `bite` stage: a linear probe finds the labiodental viseme (f, v) in the predictor's state.

Its labels are a speech recogniser's CTC spikes. The face tracker cannot supply them, as it hardly
tells a lip on the teeth from shut lips.
"""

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
from ..data.storage import cached_array_path, save_array
from ..loader import Batch, Example, Examples
from ..loop import TrainingStage
from ..presets import Preset
from .keypoints import build_predictor

_LETTERS = ("F", "V")
_MAX_FRAMES = 12 * FPS  # used from each clip
_MAX_CLIPS = 220
_POSITIVE_WEIGHT = 5.0  # The letters' frames are only one in fifty.


class LabiodentalExamples(Examples):
    """The stage holds every frame's state, so an example is only a random index."""

    def draw(self, rng: np.random.Generator) -> Example:
        return {"index": rng.integers(2**62)}

    def batch(self, step: int, rank: int = 0) -> Batch:
        """Uses one generator, as seeding a thousand would cost more than the step."""
        rng = np.random.default_rng([self.preset.seed, step, rank])
        return {"index": torch.from_numpy(rng.integers(2**62, size=self.preset.batch))}


class LabiodentalStage(TrainingStage):
    LOSS_TERMS = ("labiodental",)
    predictor_step: Tensor  # `_fingerprint` of the predictor that the probe was trained on
    _states: Tensor
    _spikes: Tensor
    _positive_weight: Tensor

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self._saved = saved = Checkpoint.require(run, "keypoints", "the bite stage")
        self.register_buffer("predictor_step", torch.tensor(_fingerprint(saved)))
        clips = sorted(
            dataset.select("video", "speech"), key=lambda clip: clip.frames < _MAX_FRAMES
        )
        states, spikes = self._states_and_spikes(clips[:_MAX_CLIPS])
        if not spikes.any():
            raise InputError(f'{dataset.folder}: {preset.backbone} hears no "f" or "v" in it')
        # A CTC spike marks one frame of a longer phoneme, so the neighbouring frames are ignored.
        unambiguous = spikes | ~_dilate(spikes, 2)
        self.examples = LabiodentalExamples(preset, dataset, run)
        self.register_constant("_states", states[unambiguous])
        self.register_constant("_spikes", torch.tensor(spikes[unambiguous]).float())
        self.register_constant("_positive_weight", torch.tensor(_POSITIVE_WEIGHT))
        self.register_buffer("mean", states.mean(dim=0))
        self.register_buffer("deviation", states.std(dim=0) + 1e-3)
        self.read_out = nn.Linear(states.shape[1], 1)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        rows = batch["index"] % len(self._spikes)
        predicted, real = self._logits(self._states[rows]), self._spikes[rows]
        weight = self._positive_weight
        return {
            "labiodental": functional.binary_cross_entropy_with_logits(
                predicted, real, pos_weight=weight
            )
        }

    def validate(self) -> dict[str, float]:
        """Recall of the letters to within one frame, and precision to within two."""
        if not (clips := self.dataset.select("video", held_out=True)):
            return {}
        states, spikes = self._states_and_spikes(clips)
        detected = self._logits(states.to(self.device)).cpu().numpy() > np.mean(LABIODENTAL_LOGITS)
        return {
            "recall": float(_dilate(detected, 1)[spikes].sum() / max(spikes.sum(), 1)),
            "precision": float(_dilate(spikes, 2)[detected].sum() / max(detected.sum(), 1)),
        }

    def _logits(self, states: Tensor) -> Tensor:
        mean, deviation = self.get_buffer("mean"), self.get_buffer("deviation")
        return self.read_out((states - mean) / deviation)[:, 0]

    @torch.no_grad()
    def _states_and_spikes(self, clips: list[Clip]) -> tuple[Tensor, np.ndarray]:
        """Each frame's recurrent state, as in the driver, and whether the frame is an f or v."""
        recordings = [self._audio(clip) for clip in clips]
        spikes = [self._letter_spikes(audio) for audio in tqdm(recordings, "letters", disable=None)]
        padded = (
            np.pad(x, (0, (_MAX_FRAMES + audio_features.LOOK_AHEAD) * BLOCK_SIZE - len(x)))
            for x in recordings
        )
        windows, features = (
            torch.tensor(np.stack(x))
            for x in zip(*map(audio_features.extract_features, padded), strict=True)
        )
        predictor = build_predictor(self._saved.preset).eval()
        predictor.load_state_dict(self._saved.module_state("predictor"))
        pose, face = (torch.zeros(len(clips), 1, size) for size in (6, PROPORTIONS))
        state, states = predictor.initial_state(len(clips)), []
        for window, frame_features in zip(
            windows.split(1, dim=1), features.split(1, dim=1), strict=True
        ):
            _, state = predictor(window, frame_features, pose, face, state)
            states.append(state[0].transpose(0, 1).flatten(1))
        by_clip = torch.stack(states[audio_features.LOOK_AHEAD :], dim=1)
        kept = [
            frames[: len(clip_spikes)] for frames, clip_spikes in zip(by_clip, spikes, strict=True)
        ]
        return torch.cat(kept), np.concatenate(spikes)

    def _audio(self, clip: Clip) -> Floats:
        return self.dataset.audio(clip, 0, _MAX_FRAMES * BLOCK_SIZE)

    def _letter_spikes(self, audio: Floats) -> np.ndarray:
        """A mask of the frames in which the recogniser emits F or V, cached with the dataset."""
        cache = self.dataset.folder / "cache"
        path = cached_array_path(cache, "letters", self.preset.backbone.encode(), audio)
        if not path.exists():
            # wav2vec2 draws random numbers, which must not make training depend on the cache.
            with torch.random.fork_rng([]), torch.no_grad(), self.mixed_precision():
                model, letters = self._recogniser
                normalised = torch.tensor((audio - audio.mean()) / (audio.std() + 1e-6))
                tokens = model(normalised[None]).logits[0].argmax(dim=-1).numpy()
            spikes = np.zeros(len(audio) // BLOCK_SIZE, bool)
            times = np.flatnonzero(np.isin(tokens, letters)) * model.config.inputs_to_logits_ratio
            spikes[times // BLOCK_SIZE] = True
            save_array(path, spikes)
        return np.load(path)

    @cached_property
    def _recogniser(self) -> tuple[Any, list[int]]:
        from transformers import Wav2Vec2CTCTokenizer, Wav2Vec2ForCTC, logging

        logging.set_verbosity_error()  # Hides a warning about a pre-training weight.
        logging.disable_progress_bar()
        try:
            vocabulary = Wav2Vec2CTCTokenizer.from_pretrained(self.preset.backbone).get_vocab()
            model = Wav2Vec2ForCTC.from_pretrained(self.preset.backbone).eval()
            return model, [vocabulary[letter] for letter in _LETTERS]
        except (OSError, ValueError, KeyError) as error:
            raise InputError(f"{self.preset.backbone}: not a wav2vec2 model that spells") from error


def matches_predictor(probe: Checkpoint, predictor: Checkpoint) -> bool:
    """Whether the probe was trained on this predictor. Older probes stored only its step."""
    return int(probe.model["predictor_step"]) in (_fingerprint(predictor), predictor.step)


def _fingerprint(predictor: Checkpoint) -> int:
    """The step in the low 30 bits, under a checksum that tells equally long runs apart."""
    checksum = zlib.crc32(predictor.weights["predictor.read.weight"].numpy().tobytes())
    return checksum << 30 | predictor.step


def _dilate(mask: np.ndarray, frames: int) -> np.ndarray:
    return np.convolve(mask, np.ones(2 * frames + 1), "same") > 0
