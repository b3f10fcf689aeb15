"""The table of looks: every figure is measured on rendered video."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ...engine.arrays import Floats
from ...engine.audio.features import RATE
from ...engine.backends.onnx import OnnxModel
from ...engine.face import layout
from ...engine.motion import FPS
from ...engine.weights import Weights
from ...engine.weights.folder import JUDGE, SHIPPED
from ...engine.weights.papers import FONT
from .. import hearing, lip_figures, sync_figures
from ..data.sources import whole_sound
from . import figures
from .regions import known_mean
from .report import Report, Row
from .tracked import Footage
from .trial import Trial

_UNDER_THE_VOICE = 10  # dB
_QUIET_SECONDS = 3  # of silence for each clip
_NOISE_SECONDS = 20  # of each noise alone
_NOISE_LEVEL = 0.05  # RMS: as loud as a voice


def evaluate(
    videos: Sequence[Path],
    noises: Sequence[Path],
    weights: Weights,
    report: Report | None,
    seed: int,
) -> list[Row]:
    names = Counter(path.name for path in noises)
    sounds = {str(p) if names[p.name] > 1 else p.name: whole_sound(p) for p in noises}
    tally = Tally(weights)
    for index, path in enumerate(tqdm(videos, "clips", disable=None)):
        trial = Trial.load(path, weights, seed + index)
        spoken = trial.spoken(trial.sound)
        tally.speech(trial, spoken)
        if not (weights.papers and weights.papers.sees == FONT):  # Only a voice drives FONT.
            tally.reenactment(trial)
        silence = trial.spoken(np.zeros(_QUIET_SECONDS * RATE, np.float32))
        tally.add(silence=figures.open_share(silence))
        if sounds:
            noise = list(sounds.values())[index % len(sounds)]
            noisy = trial.spoken(trial.in_noise(noise, _UNDER_THE_VOICE))
            tally.add(in_noise=lip_figures.correlation(noisy.gap, trial.real.gap))
        for name, noise in list(sounds.items())[index :: len(videos)]:
            alone = np.resize(noise, _NOISE_SECONDS * RATE) * (
                _NOISE_LEVEL / max(noise.std(), 1e-6)
            )
            tally.quiet[name] = figures.open_share(trial.spoken(alone.astype(np.float32)))
        if report:
            report.add(trial, spoken)
    rows = tally.rows()
    if report:
        report.finish(rows)
    return rows


@contextmanager
def _quiet_about_nan() -> Iterator[None]:
    """With no face in a clip, a figure is a mean of nothing, and NaN is the right answer."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        yield


class Tally:
    """Each clip's figures. A frame with no face that can be tracked counts for its pixels only."""

    def __init__(self, weights: Weights) -> None:
        self.judge = OnnxModel(
            (weights.folder if (weights.folder / JUDGE).exists() else SHIPPED) / JUDGE
        )
        self.quiet: dict[str, float] = {}
        self._gaps: list[tuple[Floats, Floats]] = []
        self._values: defaultdict[str, list[float]] = defaultdict(list)

    def add(self, **values: float) -> None:
        for name, value in values.items():
            self._values[name].append(value)

    @_quiet_about_nan()
    def speech(self, trial: Trial, made: Footage) -> None:
        real = trial.real
        self._gaps.append((made.gap, real.gap))
        self.add(
            faces=float(made.has_face.mean()),
            minutes=len(real.gap) / FPS / 60,
            ssim=figures.ssim(made.images, real.images),
            unchanged=figures.ssim([real.images[0]] * len(real.images), real.images),
            lmd=figures.distance(made, real, layout.LANDMARKS, centred=False),
            lip_lmd=figures.distance(made, real, layout.LIPS, centred=True),
        )
        windows = hearing.frame_windows(trial.sound)[None]
        for kind, footage in (("made", made), ("real", real)):
            tiles = figures.mouth_tiles(footage, real)
            mouths = tiles.transpose(0, 3, 1, 2)[None] * np.float32(1 / 255)
            seen, heard = self.judge(mouths=mouths, windows=windows)
            starts, depths = figures.blinks(footage)
            self._values[f"{kind}_waits"] += np.diff(starts).tolist()
            self._values[f"{kind}_depths"] += depths.tolist()
            measured = sync_figures.summary([(seen[0], heard[0])]) | {
                "detail": figures.mouth_detail(footage),
                "flicker": figures.flicker(tiles),
                "sway": figures.sway(footage),
                "jitter": figures.sway(footage, 2),
                "cpbd": figures.sharpness(footage),
            }
            self.add(**{f"{kind}_{name}": value for name, value in measured.items()})

    @_quiet_about_nan()
    def reenactment(self, trial: Trial) -> None:
        made, real = trial.reenacted(), trial.real
        self.add(
            driven_ssim=figures.ssim(made.images, real.images),
            driven_lips=figures.distance(made, real, layout.INNER_LIPS, centred=False),
            driven_sync=lip_figures.correlation(made.gap, real.gap),
        )

    @_quiet_about_nan()
    def rows(self) -> list[Row]:
        def mean(name: str) -> float:
            return _known_mean(self._values[name])

        def ratio(name: str) -> float:
            return _known_mean(
                np.divide(self._values[f"made_{name}"], self._values[f"real_{name}"])
            )

        def beside_real(title: str, name: str) -> Row:
            return Row(title, mean(f"made_{name}"), note=f"real video {mean(f'real_{name}'):.3f}")

        lips = lip_figures.summary(self._gaps)
        # A clip with no face has failed to sync, but it has neither a lag nor a range.
        seen = [(made, real) for made, real in self._gaps if np.isfinite(made + real).sum() > 1]
        known = lip_figures.summary(seen) if seen else dict.fromkeys(lips, np.nan)
        waits = np.array(self._values["made_waits"])
        blinks = len(self._values["made_depths"]) / sum(self._values["minutes"])
        unchanged = f"the unchanged picture {mean('unchanged'):.3f}"
        noisy = [Row(f"Quiet in {name}", share, high=0.02) for name, share in self.quiet.items()]
        if noisy:
            loss = lips["lip_sync"] - mean("in_noise")
            noisy.append(Row("Lip sync lost in noise", loss, high=0.05))
        elif self._values["silence"]:
            titles = ("Quiet in noise", "Lip sync lost in noise")
            noisy = [Row(title, np.nan, note="not measured: give --noise") for title in titles]
        driven = [
            Row("Reenactment: SSIM", mean("driven_ssim"), low=0.84, note=unchanged),
            Row("Reenactment: inner lips, px", mean("driven_lips"), high=1.3),
            Row("Reenactment: lip sync", mean("driven_sync"), low=0.95),
        ]
        lost = Row("Frames with a face", mean("faces"), low=1, note="the rest have no landmarks")
        return [
            *([lost] if lost.value < 1 else []),
            Row("Lip sync", lips["lip_sync"], low=0.72),
            Row("Lag, ms", known["lag_ms"], -30, 30),
            Row("Closures", lips["closures"], low=0.8),
            Row("Range", known["range"], 0.8, 1.3),
            Row("Mouth detail", ratio("detail"), 0.85, 1.4),
            Row("Mouth flicker", ratio("flicker"), high=1.0),
            *(
                [Row("Quiet in silence", mean("silence"), high=0)]
                if self._values["silence"]
                else []
            ),
            *noisy,
            Row("Sway", ratio("sway"), 0.5, 1.5),
            Row("Jitter", ratio("jitter"), high=1.1),
            Row("Blinks a minute", blinks, 10, 45),
            beside_real("Eye height in a blink", "depths"),
            Row(
                "Spread of the waits between blinks",
                _known_mean(abs(waits / _known_mean(waits) - 1)),
            ),
            *(driven if self._values["driven_ssim"] else []),
            Row("SSIM", mean("ssim"), note=unchanged),
            beside_real("CPBD", "cpbd"),
            Row("LMD, px", mean("lmd")),
            Row("LMD of the lips, px", mean("lip_lmd"), note="about their centre"),
            beside_real("Sync confidence", "confidence"),
            beside_real("The judge's accuracy", "accuracy"),
        ]


def _known_mean(values: Sequence[float] | Floats) -> float:
    return float(known_mean(np.asarray(values, float)))
