"""The painter stages."""

from functools import lru_cache
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...engine.arrays import Floats, Ints
from ...engine.avatar import Avatar
from ...engine.drivers.retargeting import mean_eye_height, motion_from_keypoints
from ...engine.motion import JacobianFit
from ...engine.render.scene import Scene, build_scene
from ...engine.render.tiles import (
    EYES,
    INPUT_PLANES,
    LANDMARKS,
    LAYERED,
    MOUTH,
    SOURCE,
    WARPED,
    Tile,
)
from ...engine.render.warp import WarpGenerator, paint_strength
from ...engine.rig.lips import refine_lips
from ...engine.rig.portrait import Portrait
from ...engine.settings import ViewSettings
from ...networks.painter import LandmarkEstimator, Painter, PatchDiscriminator, retouch
from .. import losses
from ..data.augment import colour_jitter
from ..data.dataset import Clip, Dataset, WeightedClipSampler
from ..loader import Batch, Example, Examples, stacked
from ..logger import contact_sheet
from ..loop import TrainingStage
from ..presets import Preset
from .sync import trained_discriminator, window_reader

# MERGED:
# The painter's examples: a still of a take, moved to one of its frames, beside the real frame.


_SCENES_KEPT = 1000  # about 1.5 MB each


class PainterInputs(NamedTuple):
    planes: Floats  # (frames, PLANES, height, width)
    strengths: Floats  # (frames,)
    real: Floats  # (frames, 3, height, width)


class TileRenderer:
    """Draws with the generator itself, so the painter learns from what it will be given."""

    def __init__(self, dataset: Dataset, tile: Tile) -> None:
        self._dataset, self._tile = dataset, tile
        self._generator = WarpGenerator()
        self._scene = lru_cache(_SCENES_KEPT)(self._stage)

    def stills(self, take: Clip) -> int:
        return len(self._dataset.array(take, "still_frames"))

    def __call__(self, take: Clip, still: int, frames: Ints) -> PainterInputs:
        scene = self._scene(take, still)
        poses = self._dataset.array(take, "pose")
        poses = poses[frames] - poses[self._dataset.array(take, "still_frames")[still]]
        poses[:, 3:] = 0  # A tile follows the head, so only its turning shows.
        jacobians, planes, strengths = JacobianFit(scene.neutral.keypoints), [], []
        for pose, keypoints in zip(
            poses, self._dataset.array(take, "keypoints")[frames], strict=True
        ):
            motion = motion_from_keypoints(jacobians, pose, keypoints)
            planes.append(self._generator.draft(scene, motion, [self._tile])[1][0].planes)
            strengths.append(paint_strength(scene, motion, self._tile))
        real = self._dataset.array(take, self._tile.name)[frames].transpose(0, 3, 1, 2)
        return PainterInputs(
            np.stack(planes), np.array(strengths, np.float32), real * np.float32(1 / 255)
        )

    def _stage(self, take: Clip, still: int) -> Scene:
        picture = np.array(self._dataset.array(take, "stills")[still])
        mesh = refine_lips(picture, self._dataset.array(take, "still_meshes")[still])
        matte = np.full(picture.shape[:2], 255, np.uint8)
        return build_scene(Avatar(Portrait(picture, matte, mesh)), ViewSettings(None, "picture"))


# MERGED:
# The painter stages: one for the tile round the mouth, one for that round the eyes.


_JUDGE_WIDTH = 16


def build_painter(preset: Preset) -> Painter:
    return Painter(INPUT_PLANES, preset.width)


class MouthExamples(Examples):
    """An example is a run of frames, so that the sync and flicker losses see motion."""

    TILE: ClassVar[Tile] = MOUTH

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self._drawer = WeightedClipSampler(dataset.select("video"))
        self._sketcher = TileRenderer(dataset, self.TILE)
        self._windows = window_reader(dataset)

    def draw(self, rng: np.random.Generator) -> Example:
        take = self._drawer.draw(rng)
        frames, still = self.moment(take, rng), int(rng.integers(self._sketcher.stills(take)))
        example = _varied(self._sketcher(take, still, frames), rng)._asdict()
        if self.preset.losses.get("sync"):
            example["windows"] = self._windows(take)[frames].astype(np.float32)
        return example

    def held_out(self) -> list[Example]:
        rng, takes = np.random.default_rng(0), self.dataset.select("video", held_out=True)
        return [self._sketcher(take, 0, self.moment(take, rng))._asdict() for take in takes * 12]

    def moment(self, take: Clip, rng: np.random.Generator) -> Ints:
        """The frames of an example."""
        return rng.integers(take.frames - self.preset.frames + 1) + np.arange(self.preset.frames)


class LidExamples(MouthExamples):
    TILE = EYES

    def moment(self, take: Clip, rng: np.random.Generator) -> Ints:
        """Mostly blinks, which are few."""
        narrowest = np.argsort(mean_eye_height(self.dataset.array(take, "keypoints")))
        middle = narrowest[int(take.frames * rng.random() ** 5)]
        start = np.clip(middle - self.preset.frames // 2, 0, take.frames - self.preset.frames)
        return start + np.arange(self.preset.frames)


class PainterStage(TrainingStage):
    EXAMPLES: ClassVar[type[MouthExamples]] = MouthExamples
    FROZEN = ("discriminator",)
    TERMS = (
        *("pixel", "perceptual", "fooling", "sync", "landmarks", "flicker"),
        *("occlusion", "detail", "tint"),  # These keep the picture's own pixels and colours.
        *("critic", "estimator"),  # These train the judges, and not the painter.
    )

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self.examples = examples = self.EXAMPLES(preset, dataset, run)
        self._held_out = examples.held_out
        self._perception = losses.Perception(preset.backbone)
        self.painter = build_painter(preset)
        self.critic = PatchDiscriminator(_JUDGE_WIDTH)
        self.estimator = LandmarkEstimator(_JUDGE_WIDTH)
        self.discriminator = trained_discriminator(run) if preset.losses.get("sync") else None
        self.to(memory_format=torch.channels_last)  # pyright: ignore[reportCallIssue]

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        planes, strengths, real = self._frames(batch)
        layered, landmarks = planes[:, LAYERED], planes[:, LANDMARKS]
        # The costly judges see one frame of each run.
        few = slice(int(torch.randint(self.preset.frames, ())), None, self.preset.frames)
        with self.mixed_precision():
            maps, occlusion = self.painter(planes)
            made = retouch(layered, maps, strengths)
            scores = [self.critic(x[few], landmarks[few]) for x in (real, made.detach())]
            estimates = self.estimator(real[few]), losses.frozen(self.estimator, made[few])
            terms = {
                "perceptual": self._perception(made[few], real[few]),
                "fooling": losses.fooling_loss(
                    losses.frozen(self.critic, made[few], landmarks[few])
                ),
                "sync": self._sync_loss(made, batch),
            }
        changes = (made - layered).unflatten(0, (-1, self.preset.frames))
        return terms | {
            "pixel": _pixel_error(made, real),
            "landmarks": losses.landmark_estimation(
                estimates[1], landmarks[few], losses.outlines(landmarks[few])
            ),
            "occlusion": occlusion.mean(),
            "tint": (maps[:, :3] - maps[:, :3].mean(dim=1, keepdim=True)).abs().mean(),
            "detail": losses.lost_detail(made, layered),
            "flicker": changes.diff(dim=1).abs().mean(),
            "critic": losses.critic_loss(*scores),
            "estimator": (estimates[0] - landmarks[few]).square().mean(),
        }

    def validate(self) -> dict[str, float]:
        """The painter's errors over those of the plain layers."""
        if not (examples := self._held_out()):
            return {}
        layered, made, real, occlusion = self._painted(examples)

        def shaking(tiles: Tensor) -> Tensor:
            return tiles.unflatten(0, (len(examples), -1)).diff(2, dim=1).abs().mean()

        return {
            "pixel": float(_pixel_error(made, real) / _pixel_error(layered, real)),
            "perceptual": float(self._perception(made, real) / self._perception(layered, real)),
            "edges": float(made.diff(dim=2).abs().mean() / layered.diff(dim=2).abs().mean()),
            "flicker": float(shaking(made) / shaking(layered)),
            "occlusion": float(occlusion.mean()),
        }

    def sample(self) -> Tensor | None:
        """Rows of the plain layers, the painted tiles and the real ones."""
        if not (examples := self._held_out()[:16]):
            return None
        return contact_sheet(*(row[:: self.preset.frames] for row in self._painted(examples)[:3]))

    def _painted(self, examples: list[Example]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        planes, strengths, real = self._frames(stacked(examples))
        maps, occlusion = self.painter(planes)
        layered = planes[:, LAYERED]
        return layered, retouch(layered, maps, strengths).clamp(0, 1), real, occlusion

    def _frames(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The planes, strengths and real tiles of every frame of every run."""
        planes, strengths, real = (
            batch[name].flatten(0, 1).to(self.device) for name in PainterInputs._fields
        )
        planes, real = (x.contiguous(memory_format=torch.channels_last) for x in (planes, real))
        return planes, strengths[:, None, None, None], real

    def _sync_loss(self, made: Tensor, batch: Batch) -> Tensor:
        if not self.discriminator:
            return made.new_zeros(())
        runs = made.unflatten(0, (-1, self.preset.frames))
        seen, heard = self.discriminator(runs, batch["windows"])
        return losses.lip_sync(seen.float(), heard.float())


class LidStage(PainterStage):
    EXAMPLES = LidExamples


def _pixel_error(made: Tensor, real: Tensor) -> Tensor:
    return (made - real).abs().mean()


def _varied(example: PainterInputs, rng: np.random.Generator) -> PainterInputs:
    """In other colours, and half the time in a mirror."""
    colours = colour_jitter(rng)

    def recoloured(tiles: Floats) -> Floats:
        return (colours @ tiles.reshape(len(tiles), 3, -1)).reshape(tiles.shape).clip(0, 1)

    planes, way = example.planes, rng.choice([-1, 1])
    for picture in (WARPED, LAYERED, SOURCE):
        planes[:, picture] = recoloured(planes[:, picture])
    return PainterInputs(
        planes[..., ::way], example.strengths, recoloured(example.real)[..., ::way]
    )
