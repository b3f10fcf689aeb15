"""The pose stage: FONT's conditional VAE, with its SSIM, KL and adversarial losses."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ...engine.arrays import Floats
from ...engine.audio.features import COEFFICIENTS, PROSODY_SIZE, WINDOW_ROWS
from ...engine.drivers.blendshapes import POSE_UNITS, PROPORTIONS, face_proportions
from ...engine.drivers.nonverbal import pose_features
from ...engine.motion import PITCH, ROLL, SHIFT_X, YAW
from ...engine.weights.folder import POSE
from ...networks.pose import PoseDecoder, PoseDiscriminator, PoseEncoder
from .. import losses
from ..data import audio_features, targets
from ..data.av_sync import correlation
from ..data.dataset import Clip, Dataset, WeightedClipSampler
from ..loader import Batch, Example, Examples, stacked
from ..loop import TrainingStage
from ..presets import Preset, starting_folder
from ..pretrained import load_exported

_ANGLES = [PITCH, YAW, ROLL]
_SIDEWAYS = [YAW, ROLL, SHIFT_X]  # these change sign in a mirror
_TRACKS_KEPT = 2000


def build_decoder(preset: Preset) -> PoseDecoder:
    window = WINDOW_ROWS * COEFFICIENTS
    return PoseDecoder(window, PROSODY_SIZE, PROPORTIONS, max(preset.latent, 1), preset.width)


class PoseExamples(Examples):
    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        takes = dataset.select("video")
        self._drawer = WeightedClipSampler(
            [take for take in takes if take.frames >= preset.frames] or takes
        )

    def draw(self, rng: np.random.Generator) -> Example:
        take = self._drawer.draw(rng)
        # A take shorter than a clip runs to its end and back.
        missing = max(self.preset.frames - take.frames, 0)
        frames = np.pad(np.arange(take.frames), (0, missing), "reflect")
        span = frames[rng.integers(len(frames) - self.preset.frames + 1) :][: self.preset.frames]
        pose, audio, face = (part[span] for part in self.track(take))
        pose = pose - pose[0]
        pose[:, _SIDEWAYS] *= rng.choice([-1, 1])
        return {"pose": pose, "audio": audio, "face": 0.6 * face + rng.normal(0, 0.36, PROPORTIONS)}

    def held_out(self) -> list[Example]:
        clips: list[Example] = []
        frames = self.preset.frames
        for take in self.dataset.select("video", held_out=True):
            pose, audio, face = self.track(take)
            for start in range(0, take.frames - frames + 1, frames // 4 + 1):
                span = slice(start, start + frames)
                moves = pose[span] - pose[start]
                clips.append({"pose": moves, "audio": audio[span], "face": face[span]})
        return clips

    @cached_property
    def track(self) -> Callable[[Clip], tuple[Floats, Floats, Floats]]:
        return lru_cache(_TRACKS_KEPT)(self._track)

    def _track(self, take: Clip) -> tuple[Floats, Floats, Floats]:
        """Each frame's pose, audio and face."""
        sound = self.dataset.audio(take)
        windows, cues = audio_features.extract_features(audio_features.pad_look_ahead(sound))
        gate = targets.speech_gate(targets.voice_activity(sound))[:, None]
        audio = pose_features(
            windows[audio_features.LOOK_AHEAD :], cues[audio_features.LOOK_AHEAD :], gate
        )
        face = face_proportions(targets.resting_face(self.dataset.array(take, "keypoints")))
        pose = targets.smooth_pose(self.dataset.array(take, "pose")) / POSE_UNITS
        return pose, audio, np.broadcast_to(face, (take.frames, PROPORTIONS))


class PoseStage(TrainingStage):
    """With `latent = 0` nothing is sampled: the decoder regresses the pose from the audio."""

    TERMS = ("ssim", "l1", "kl", "fooling", "critic")

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self.examples = examples = PoseExamples(preset, dataset, run)
        self._held_out = examples.held_out
        self.decoder = build_decoder(preset)
        self.encoder = PoseEncoder(preset.frames, max(preset.latent, 1), preset.width)
        self.critic = PoseDiscriminator(preset.width // 2 + 1)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        real, audio, face = batch["pose"], batch["audio"], batch["face"]
        mean, log_variance = self.encoder(real, self.decoder.conditions(audio, face))
        posterior = mean + torch.randn_like(mean) * (log_variance / 2).exp()
        # The critic sees clips decoded from the prior, as they are at run time.
        samples = torch.cat([posterior, torch.randn_like(mean)])
        both = self._decode(audio.repeat(2, 1, 1), face.repeat(2, 1, 1), samples)
        rebuilt, made = both.chunk(2)
        # The steps hold the nods, which hardly show in a clip's own variance.
        ssim = losses.sequence_ssim(rebuilt, real) + losses.sequence_ssim(
            *map(_steps, (rebuilt, real))
        )
        l1 = (rebuilt - real).abs().mean() + _steps(rebuilt - real).abs().mean()
        return {
            "ssim": ssim / 2,
            "l1": l1 / 2,
            "kl": losses.unit_gaussian_kl(mean, log_variance),
            "fooling": losses.fooling_loss(losses.frozen(self.critic, made)),
            "critic": losses.critic_loss(self.critic(real), self.critic(made.detach())),
        }

    def validate(self) -> dict[str, float]:
        """Clips decoded from the prior against real ones, smoothed as the training targets are."""
        if not (clips := self._held_out()):
            return {}
        real, audio, face = (part.to(self.device) for part in stacked(clips).values())
        size = (2, len(real), max(self.preset.latent, 1))
        samples = torch.randn(size, generator=torch.Generator().manual_seed(0)).to(self.device)
        made, other = (self._decode(audio, face, sample) for sample in samples)

        def size_of(clip: Tensor, order: int) -> Tensor:
            return clip.diff(order, dim=1)[..., _ANGLES].std(dim=1).mean()

        nods = (_steps(clip)[..., PITCH].flatten().cpu().numpy() for clip in (made, real))
        return {
            "sway": float(size_of(made, 0) / size_of(real, 0)),
            "speed": float(size_of(made, 1) / size_of(real, 1)),
            "jitter": float(size_of(made, 2) / size_of(real, 2)),
            "variety": float(size_of(made - other, 0) / size_of(real, 0) / 2**0.5),
            "nod_correlation": correlation(*nods),
        }

    def _decode(self, audio: Tensor, face: Tensor, sample: Tensor) -> Tensor:
        batch, frames = audio.shape[:2]
        phase = (torch.arange(frames, device=self.device) / frames)[None, :, None].expand(
            batch, -1, -1
        )
        sample = sample * bool(self.preset.latent)
        steps, _ = self.decoder(
            audio, face, sample, phase, audio.new_zeros(1, batch, self.preset.width)
        )
        return steps.cumsum(dim=1) - steps[:, :1]


def _steps(clip: Tensor) -> Tensor:
    """Differences between frames, scaled to deviate by about one."""
    return 5 * clip.diff(dim=1)


class PoseTuning(PoseStage):
    """Only the decoder is exported. It waits while a new encoder and critic learn to suit it."""

    SETTINGS = (*PoseStage.SETTINGS, "start")

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        load_exported(self.decoder, starting_folder(preset.start) / POSE)

    def withhold(self, step: int) -> None:
        if step < self.preset.steps // 2:
            self.decoder.zero_grad()
