"""The keypoint stage's examples: a few seconds of voice and noise, with what the face should do."""

from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
import soxr

from ...engine.arrays import Floats
from ...engine.audio.features import BLOCK_SIZE, MEL_FILTERBANK, SAMPLE_RATE, FeatureExtractor
from ...engine.drivers.blendshapes import (
    BLENDSHAPES,
    BROWS,
    CLOSURE,
    POSE_UNITS,
    PROPORTIONS,
    face_proportions,
)
from . import audio_features, augment, targets
from .dataset import Clip, ClipKind, Dataset, WeightedClipSampler
from .pseudo_labels import HINTS, PseudoLabels

_SPOKEN, _SUNG, _NOISY = 0.87, 0.01, 0.12  # shares of the scenes
# Video and speech divide theirs by this power of their lengths. More video is learnt by heart.
_BY_LENGTH = 0.85
_EVENNESS: dict[ClipKind, float] = {"video": 0.25, "speech": 0.3, "singing": 0, "noise": 0.5}
_TRACKER_SHARE = 0.6  # of a video's labels; the teacher's have less noise, and more bias

# The columns of a take's labels: the shapes and the closure, then these.
_HINTS = slice(BLENDSHAPES + 1, BLENDSHAPES + 1 + HINTS)
_POSE = slice(_HINTS.stop, _HINTS.stop + 6)
_ACTIVITY = slice(_POSE.stop, _POSE.stop + 2)
_AUDIBLE = _ACTIVITY.start + targets.VOICE


@dataclass(frozen=True)
class Mixture:
    """All but the face have a row for each frame."""

    windows: Floats
    cues: Floats
    face: Floats  # (PROPORTIONS,)
    pose: Floats  # in POSE_UNITS
    shapes: Floats
    closure: Floats
    hints: Floats
    audible: Floats
    gate: Floats


class MixtureSampler:
    def __init__(
        self, dataset: Dataset, frames: int, lessons: PseudoLabels | None, seed: int
    ) -> None:
        self._dataset, self._frames = dataset, frames
        self._taught = lessons.labels if lessons else {}
        videos = dataset.select("video")
        tracks = [dataset.array(take, "keypoints") for take in videos]
        self.basis = lessons.basis if lessons else targets.fit_basis(tracks)
        resting = [targets.resting_face(track) for track in tracks]
        self.mean_face = np.mean(resting, axis=0)
        self._faces = dict(zip(videos, map(face_proportions, resting), strict=True))
        self._drawers: dict[ClipKind, WeightedClipSampler] = {}
        for kind in _EVENNESS:
            labelled = kind in ("video", "noise")
            if takes := [t for t in dataset.select(kind) if labelled or t.name in self._taught]:
                self._drawers[kind] = WeightedClipSampler(takes, _EVENNESS[kind])
        self._shares = _kind_probabilities(self._drawers)
        self._rooms = augment.ImpulseResponses(frames * BLOCK_SIZE, np.random.default_rng(seed))
        self._labels = lru_cache(512)(self._read_labels)
        self._own_labels = cache(self._listen)  # slow to make, and small

    def draw(self, rng: np.random.Generator) -> Mixture:
        kind = list(self._drawers)[rng.choice(len(self._shares), p=self._shares)]
        sound = np.zeros(self._frames * BLOCK_SIZE, np.float32)
        labels = np.zeros((self._frames, _ACTIVITY.stop), np.float32)
        face = rng.normal(0, 0.45, PROPORTIONS)
        if kind == "noise":
            sound = self._noise(rng)
        else:
            take = self._speak(kind, sound, labels, rng)
            # So few faces would each be known by heart, if they were seen sharply.
            face = 0.2 * self._faces[take] + face if take in self._faces else face
        sound = self._record(sound, labels[:, _AUDIBLE], rng)
        filterbank = augment.vtlp_filterbank(rng) if rng.random() < 0.8 else MEL_FILTERBANK
        windows, cues = audio_features.extract_features(sound, filterbank)
        gate = targets.speech_gate(labels[:, _ACTIVITY])
        pose = 0.5 * labels[:, _POSE] + rng.normal(0, 0.7, 6)
        pose += np.cumsum(rng.normal(0, 0.1, pose.shape), axis=0)
        return Mixture(
            windows=windows,
            cues=cues,
            face=face.astype(np.float32),
            pose=pose.astype(np.float32),
            shapes=labels[:, :BLENDSHAPES] * gate[:, None],
            closure=np.clip(labels[:, CLOSURE], 0, 1),
            hints=labels[:, _HINTS],
            audible=(labels[:, _AUDIBLE] > 0.5).astype(np.float32),
            gate=gate,
        )

    def _speak(
        self, kind: ClipKind, sound: Floats, labels: Floats, rng: np.random.Generator
    ) -> Clip:
        """Fill a scene with one take after another, sometimes starting late or broken off."""
        labels[:, CLOSURE] = 1
        start = int(rng.integers(self._frames // 2 + 1)) if rng.random() < 0.15 else 0
        stop = self._frames - (int(rng.integers(self._frames // 2 + 1)) * (rng.random() < 0.12))
        while True:
            take = self._drawers[kind].draw(rng)
            speed = rng.choice(
                [1, rng.uniform(0.86, 1.16), rng.uniform(0.8, 1.4)], p=[0.2, 0.6, 0.2]
            )
            count = min(take.frames, int((stop - start) * speed) + 3)
            first = int(rng.integers(take.frames - count + 1))
            voice = self._dataset.audio(take, first * BLOCK_SIZE, (first + count) * BLOCK_SIZE)
            voice, marks = augment.perturb_speed(
                voice, self._labels(take)[first : first + count], speed
            )
            if kind == "speech" and rng.random() < 0.07:
                voice, marks = augment.sustain_vowels(voice, marks, rng)
            count = min(len(marks), stop - start)
            sound[start * BLOCK_SIZE :][: count * BLOCK_SIZE] = voice[: count * BLOCK_SIZE]
            labels[start : start + count] = marks[:count]
            start += count
            if stop - start < 15:
                return take

    def _noise(self, rng: np.random.Generator) -> Floats:
        """A scene's length of noise or music, at any speed, with a deviation of one."""
        samples = self._frames * BLOCK_SIZE
        if "noise" not in self._drawers:
            return rng.standard_normal(samples, np.float32)
        take = self._drawers["noise"].draw(rng)
        speed = rng.uniform(0.65, 1.5) if rng.random() < 0.7 else 1
        needed = int(samples * speed) + 1
        first = int(rng.integers(max(take.frames * BLOCK_SIZE - needed, 1)))
        noise = self._dataset.audio(take, first, first + needed)
        noise = (
            noise if speed == 1 else soxr.resample(noise, SAMPLE_RATE * speed, SAMPLE_RATE, "LQ")
        )
        return np.resize(noise, samples) / (noise.std() + np.float32(1e-4))

    def _record(self, sound: Floats, audible: Floats, rng: np.random.Generator) -> Floats:
        """A room, a microphone, a background and a level."""
        if rng.random() < 0.6:
            sound = self._rooms(sound, rng)
        heard = sound.reshape(-1, BLOCK_SIZE)[audible > 0.5]
        sound = sound / ((heard.std() if heard.size else sound.std()) + np.float32(1e-4))
        if rng.random() < (0.65 if heard.size else 0.25):
            noise = self._noise(rng)
            if rng.random() < 0.4:  # There are few real recordings, so each is heard many ways.
                noise = self._rooms(noise, rng)
            decibels_under = rng.triangular(4, 9, 30)
            sound += noise * np.float32(10 ** (-decibels_under / 20) / (noise.std() + 1e-2))
        elif rng.random() < 0.3:  # a faint hiss, which is all that is left if the voice breaks off
            sound += rng.standard_normal(len(sound), np.float32) * 10 ** (-rng.uniform(35, 70) / 20)
        if rng.random() < 0.12:
            sound = augment.narrowband(sound, int(rng.choice([8000, 8000, 11025])))
        decibels = rng.triangular(-75, -22, -8) if rng.random() < 0.96 else rng.uniform(-8, 5)
        sound *= np.float32(10 ** (decibels / 20))
        if rng.random() < 0.06 and not heard.size:  # a noise that starts or stops
            sound[slice(*sorted(rng.integers(len(sound), size=2)))] = 0
        return np.round(np.clip(sound, -1, 1) * 32768) / np.float32(32768)

    def _read_labels(self, take: Clip) -> Floats:
        labels = np.zeros((take.frames, _ACTIVITY.stop), np.float32)
        labels[:, _ACTIVITY], emphasis = self._own_labels(take)
        taught = self._taught.get(take.name)
        if taught is not None:
            labels[:, : _HINTS.stop] = taught
        if take.kind == "video":
            tracked = targets.shape_labels(self._dataset.array(take, "keypoints"), self.basis)
            share = 1 if taught is None else _TRACKER_SHARE
            labels[:, : _HINTS.start] += share * (tracked - labels[:, : _HINTS.start])
            pose = targets.smooth_pose(self._dataset.array(take, "pose"))
            labels[:, _POSE] = (pose - pose.mean(axis=0)) / POSE_UNITS
        labels[:, BROWS] = emphasis
        return labels

    def _listen(self, take: Clip) -> tuple[Floats, Floats]:
        sound = self._dataset.audio(take)
        return targets.voice_activity(sound), targets.emphasis(FeatureExtractor()(sound)[1])


def _kind_probabilities(drawers: dict[ClipKind, WeightedClipSampler]) -> Floats:
    spoken = {
        kind: sum(take.frames for take in drawer.clips) ** _BY_LENGTH
        for kind, drawer in drawers.items()
        if kind in ("video", "speech")
    }
    shares = {kind: _SPOKEN * weight / sum(spoken.values()) for kind, weight in spoken.items()}
    shares |= {"singing": _SUNG, "noise": _NOISY}
    present = np.array([shares[kind] for kind in drawers])
    return present / present.sum()
