"""The painter stages: one for the tile round the mouth, one for that round the eyes."""

from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..engine.arrays import Floats, Ints
from ..engine.drivers.tracked import eye_height
from ..engine.errors import InputError
from ..engine.generators.tiles import EYES, LANDMARKS, LAYERED, MOUTH, PICTURE, PLANES, WARPED, Tile
from ..networks.painter import LandmarkEstimator, Painter, PatchCritic, retouched
from . import hearing, losses, picture_losses
from .checkpoints import Checkpoint
from .data.dataset import Dataset, Take
from .data.drawing import TakeDrawer
from .data.sketches import Sketcher, Sketches
from .loop import Stage
from .presets import Preset
from .storage import replacing
from .sync import build_discriminator

_JUDGE_WIDTH = 16


def build_painter(preset: Preset) -> Painter:
    return Painter(PLANES, preset.width)


class PainterStage(Stage):
    """An example is a run of frames, so that the sync and flicker losses see motion."""

    TILE: ClassVar[Tile] = MOUTH
    TERMS = (
        *("pixel", "perceptual", "fooling", "sync", "landmarks", "flicker"),
        *("occlusion", "detail", "tint"),  # These keep the picture's own pixels and colours.
        *("critic", "estimator"),  # These train the judges, and not the painter.
    )

    def __init__(self, preset: Preset, dataset: Dataset, run: Path) -> None:
        super().__init__(preset, dataset, run)
        self._drawer = TakeDrawer(dataset.select("video"))
        self._sketcher = Sketcher(dataset, self.TILE)
        self._perception = picture_losses.Perception(preset.backbone)
        self._windows: dict[Take, Floats] = {}
        self.painter = build_painter(preset)
        self.critic = PatchCritic(_JUDGE_WIDTH)
        self.estimator = LandmarkEstimator(_JUDGE_WIDTH)
        if preset.losses.get("sync"):
            if not (saved := Checkpoint.find(run, "sync")):
                raise InputError(f"{run}: the sync loss needs `lipflap train sync` in this folder")
            self.discriminator = build_discriminator(saved.preset).requires_grad_(False)
            self.discriminator.load_state_dict(saved.part("discriminator"))
        self.to(memory_format=torch.channels_last)  # pyright: ignore[reportCallIssue]

    def losses(self, rng: np.random.Generator) -> dict[str, Tensor]:
        takes = [self._drawer.draw(rng) for _ in range(self.preset.batch)]
        runs = [(take, self.moment(take, rng)) for take in takes]
        examples = [
            _varied(
                self._sketcher(take, int(rng.integers(self._sketcher.stills(take))), frames), rng
            )
            for take, frames in runs
        ]
        planes, strengths, real = _batched(examples)
        layered, landmarks = planes[:, LAYERED], planes[:, LANDMARKS]
        # The costly judges see one frame of each run.
        few = slice(int(rng.integers(self.preset.frames)), None, self.preset.frames)
        with self.mixed_precision():
            maps, occlusion = self.painter(planes)
            made = retouched(layered, maps, strengths)
            scores = [self.critic(x[few], landmarks[few]) for x in (real, made.detach())]
            estimates = self.estimator(real[few]), losses.frozen(self.estimator, made[few])
            terms = {
                "perceptual": self._perception(made[few], real[few]),
                "fooling": losses.fooling_loss(
                    losses.frozen(self.critic, made[few], landmarks[few])
                ),
                "sync": self._sync_loss(made, runs),
            }
        changes = (made - layered).unflatten(0, (len(runs), -1))
        return terms | {
            "pixel": _pixel_error(made, real),
            "landmarks": picture_losses.landmark_estimation(estimates[1], landmarks[few]),
            "occlusion": occlusion.mean(),
            "tint": (maps[:, :3] - maps[:, :3].mean(dim=1, keepdim=True)).abs().mean(),
            "detail": picture_losses.lost_detail(made, layered),
            "flicker": changes.diff(dim=1).abs().mean(),
            "critic": losses.critic_loss(*scores),
            "estimator": (estimates[0] - landmarks[few]).square().mean(),
        }

    def moment(self, take: Take, rng: np.random.Generator) -> Ints:
        """The frames of an example."""
        return rng.integers(take.frames - self.preset.frames + 1) + np.arange(self.preset.frames)

    def validate(self) -> dict[str, float]:
        """The painter's errors over those of the plain layers, and a sheet of both to look at."""
        rng = np.random.default_rng(0)
        takes = self.dataset.select("video", held_out=True)
        examples = [self._sketcher(take, 0, self.moment(take, rng)) for take in takes * 12]
        if not examples:
            return {}
        planes, strengths, real = _batched(examples)
        layered = planes[:, LAYERED]
        maps, occlusion = self.painter(planes)
        made = retouched(layered, maps, strengths).clamp(0, 1)
        shown = torch.cat([layered, made, real], dim=2)[:: self.preset.frames][:16]
        sheet = (255 * torch.cat(list(shown), dim=2)).round().byte().permute(1, 2, 0)
        with replacing(self.run / f"{self.preset.stage}.png") as draft:
            Image.fromarray(sheet.numpy()).save(draft, "PNG")

        def shaking(tiles: Tensor) -> Tensor:
            return tiles.unflatten(0, (len(examples), -1)).diff(2, dim=1).abs().mean()

        return {
            "pixel": float(_pixel_error(made, real) / _pixel_error(layered, real)),
            "perceptual": float(self._perception(made, real) / self._perception(layered, real)),
            "edges": float(made.diff(dim=2).abs().mean() / layered.diff(dim=2).abs().mean()),
            "flicker": float(shaking(made) / shaking(layered)),
            "occlusion": float(occlusion.mean()),
        }

    def _sync_loss(self, made: Tensor, runs: list[tuple[Take, Ints]]) -> Tensor:
        if not self.preset.losses.get("sync"):
            return torch.zeros(())
        for take in {take for take, _ in runs} - self._windows.keys():
            self._windows[take] = hearing.frame_windows(self.dataset.sound(take))
        windows = torch.from_numpy(np.stack([self._windows[take][frames] for take, frames in runs]))
        seen, heard = self.discriminator.eval()(made.unflatten(0, (len(runs), -1)), windows)
        return picture_losses.lip_sync(seen.float(), heard.float())


class LidStage(PainterStage):
    TILE = EYES

    def moment(self, take: Take, rng: np.random.Generator) -> Ints:
        """Mostly blinks, which are few."""
        narrowest = np.argsort(eye_height(self.dataset.array(take, "keypoints")))
        middle = narrowest[int(take.frames * rng.random() ** 5)]
        start = np.clip(middle - self.preset.frames // 2, 0, take.frames - self.preset.frames)
        return start + np.arange(self.preset.frames)


def _pixel_error(made: Tensor, real: Tensor) -> Tensor:
    return (made - real).abs().mean()


def _batched(examples: list[Sketches]) -> tuple[Tensor, Tensor, Tensor]:
    planes, strengths, real = (
        torch.from_numpy(np.concatenate(part)) for part in zip(*examples, strict=True)
    )
    planes, real = (x.contiguous(memory_format=torch.channels_last) for x in (planes, real))
    return planes, strengths[:, None, None, None], real


def _varied(example: Sketches, rng: np.random.Generator) -> Sketches:
    """Another skin, light and camera, and half the time a mirror."""
    saturation = 0.0 if rng.random() < 0.08 else rng.uniform(0.7, 1.3)
    tint = rng.uniform(0.6, 1.2) * np.exp(rng.normal(0, 0.06 * saturation, (3, 1)))
    colours = (tint * (saturation * np.eye(3) + (1 - saturation) / 3)).astype(np.float32)

    def recoloured(tiles: Floats) -> Floats:
        return (colours @ tiles.reshape(len(tiles), 3, -1)).reshape(tiles.shape).clip(0, 1)

    planes, way = example.planes, rng.choice([-1, 1])
    for picture in (WARPED, LAYERED, PICTURE):
        planes[:, picture] = recoloured(planes[:, picture])
    return Sketches(planes[..., ::way], example.strengths, recoloured(example.real)[..., ::way])
