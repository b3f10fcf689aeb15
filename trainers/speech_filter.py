"""Data filtering by model agreement: drops speech clips whose labels are likely to be wrong.

Crowd-sourced speech includes clips with loud noise in place of a voice, or a voice too poor for the
teacher. An earlier predictor exposes both: its speech gate contradicts the gate's energy-based
label, or its lip gap does not follow the teacher's.
"""

import hashlib
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ..engine.arrays import Floats
from ..engine.drivers.blendshapes import GAP, GATE, PROPORTIONS
from ..engine.errors import InputError
from ..engine.weights import Weights
from ..engine.weights.folder import KEYPOINTS_FILE
from .data import audio_features, targets
from .data.av_sync import correlation
from .data.dataset import Clip, Dataset
from .data.pseudo_labels import PseudoLabels
from .data.storage import atomic_buffer, cached_array_path, save_array
from .presets import Preset, weights_folder

REPORT = "speech-filter.tsv"


@dataclass(frozen=True)
class ClipScore:
    clip: Clip
    missed_voice: float  # the share of the loud frames in which the predictor detects no voice
    teacher_correlation: float  # Pearson's r between the predictor's lip gap and the teacher's
    dropped: bool


def filter_speech(
    preset: Preset, dataset: Dataset, pseudo_labels: PseudoLabels | None, run: Path
) -> list[ClipScore]:
    """Scores the training speech of the preset's groups, and writes the report into `run`."""
    weights = Weights.load(weights_folder(preset.speech_filter))
    pattern, speech = preset.speech_filter_groups, dataset.select("speech")
    clips = [clip for clip in speech if fnmatchcase(clip.group, pattern)]
    if not clips:
        if pattern != "*":
            raise InputError(
                f"speech_filter_groups = {pattern!r}: matches the name of no folder of training "
                f"speech in {dataset.folder}"
            )
        return []
    if pseudo_labels is None:
        raise InputError(
            f"{run}: speech_filter needs the teacher's pseudo-labels; "
            "train the teacher stage in this folder first"
        )
    model_digest = hashlib.sha256((weights.folder / KEYPOINTS_FILE).read_bytes()).digest()
    scores = []
    for clip in tqdm(clips, "filtering", disable=None):
        pcm = dataset.array(clip, "sound")
        path = cached_array_path(dataset.folder / "cache", "speech-filter", model_digest, pcm)
        if not path.exists():
            save_array(path, _analyse(weights, dataset.audio(clip)))
        gap, voice_logit, loud = np.load(path).T
        missed = float(((voice_logit < 0) & (loud > 0)).sum() / max(loud.sum(), 1))
        agreement = correlation(gap, pseudo_labels.labels[clip.name][:, GAP])
        dropped = missed > preset.max_missed_voice or agreement < preset.min_teacher_correlation
        scores.append(ClipScore(clip, missed, agreement, dropped))
    _write_report(run / REPORT, scores)
    return scores


def _analyse(weights: Weights, audio: Floats) -> Floats:
    """(frames, 3): the predictor's raw lip gap and speech logit, and 1 where the audio is loud."""
    model, outputs = weights.keypoints, []
    state = np.zeros(model.inputs["state"], np.float32)
    pose, face = (np.zeros((1, 1, size), np.float32) for size in (6, PROPORTIONS))
    windows, features = audio_features.extract_features(audio_features.pad_look_ahead(audio))
    for window, row in zip(windows[:, None, None], features[:, None, None], strict=True):
        output, state = model(windows=window, cues=row, pose=pose, face=face, state=state)
        outputs.append(output[0, 0, [GAP, GATE]])
    loud = targets.voice_activity(audio)[:, targets.VOICE]
    return np.column_stack([outputs[audio_features.LOOK_AHEAD :], loud])


def _write_report(path: Path, scores: list[ClipScore]) -> None:
    """An up-to-date report is left alone, as every rank and spawned worker repeats the filter."""
    lines = ["clip\tmissed_voice\tteacher_correlation\tverdict\n"] + [
        f"{score.clip.name}\t{score.missed_voice:.3f}\t{score.teacher_correlation:.3f}\t"
        f"{'dropped' if score.dropped else 'kept'}\n"
        for score in scores
    ]
    report = "".join(lines).encode(errors="replace")
    if not path.exists() or path.read_bytes() != report:
        with atomic_buffer(path) as file:
            file.write(report)
