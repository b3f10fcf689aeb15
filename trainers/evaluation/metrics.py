"""One clip's figures, other than those of the lip gap."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from skimage.metrics import structural_similarity
from tqdm import tqdm

from ...engine.arrays import Floats, Pixels
from ...engine.audio.features import SAMPLE_RATE
from ...engine.backends.onnx import OnnxModel
from ...engine.drivers.retargeting import eye_height
from ...engine.face import layout
from ...engine.face.geometry import Face
from ...engine.media import FPS
from ...engine.render.tiles import MOUTH
from ...engine.weights import Weights
from ...engine.weights.folder import EVAL_SYNC_NET, FONT, SHIPPED
from .. import lip_metrics
from ..data import audio_features
from ..data.av_sync import correlation
from ..data.sources import load_audio
from .image_metrics import cpbd, finite_mean
from .report import MetricRow, Report
from .videos import ReferenceClip, TrackedVideo

_WIDE = 0.08  # the lip gap over which the inside of the mouth is measured
_BLINKING = 0.6  # of the eyes' usual height
_FRAME_STRIDE = 5  # frames, for the figures that are slow


def mouth_detail(footage: TrackedVideo) -> float:
    """The mean grey gradient between wide-open lips. NaN if they never open that far."""
    gradients = []
    for frame in np.flatnonzero(footage.gap > _WIDE):
        lips = np.rint(footage.points(layout.INNER_LIPS)[frame]).astype(np.int32)
        grey = _grey(footage.images[frame])
        inside = cv2.fillPoly(np.zeros_like(grey), [lips], (1,)) > 0
        gradients.append(np.hypot(*np.gradient(grey.astype(np.float32)))[inside].mean())
    return float(np.mean(gradients)) if gradients else np.nan


def mouth_tiles(footage: TrackedVideo, real: TrackedVideo) -> Pixels:
    """(frames, height, width, 3). A frame with no face is cut where the last face was.

    Footage with no face at all is cut where the `real` one is.
    """
    guide = footage if footage.has_face.any() else real
    frames = np.arange(len(footage.images))
    last = np.maximum.accumulate(np.where(guide.has_face, frames, guide.has_face.argmax()))
    cuts = zip(footage.images, guide.meshes[last], strict=True)
    return np.stack([MOUTH.crop(image, Face.of(mesh)) for image, mesh in cuts])


def open_mouth_fraction(footage: TrackedVideo) -> float:
    """Of the frames with a face. NaN if there are too few to tell."""
    gap = footage.gap[footage.has_face]
    return lip_metrics.open_share(gap) if len(gap) >= FPS else np.nan


def flicker(tiles: Pixels) -> float:
    """The mean second difference over time."""
    return float(abs(np.diff(tiles.astype(np.int16), 2, axis=0)).mean())


def sway(footage: TrackedVideo, order: int = 0) -> float:
    """The mean deviation of the head's angles, or of their differences of some order."""
    return float(np.nanstd(np.diff(footage.angles, order, axis=0), axis=0).mean())


def blinks(footage: TrackedVideo) -> tuple[Floats, Floats]:
    """The frame on which each blink starts, and the eyes' least height in it over the usual."""
    heights = eye_height(footage.keypoints)
    heights = heights / np.nanmedian(heights)
    edges = np.flatnonzero(np.diff(heights < _BLINKING, prepend=False, append=False))
    depths = [heights[start:stop].min() for start, stop in edges.reshape(-1, 2)]
    return edges[::2].astype(float), np.array(depths)


def ssim(made: list[Pixels], real: list[Pixels]) -> float:
    pairs = zip(made[::_FRAME_STRIDE], real[::_FRAME_STRIDE], strict=False)
    return float(np.mean([structural_similarity(a, b, channel_axis=2) for a, b in pairs]))


def sharpness(footage: TrackedVideo) -> float:
    return float(np.mean([cpbd(_grey(image)) for image in footage.images[::_FRAME_STRIDE]]))


def landmark_distance(
    made: TrackedVideo, real: TrackedVideo, keypoints: np.ndarray, *, centred: bool
) -> float:
    """The mean distance in pixels between matching points, or between their places in the set."""
    apart = made.points(keypoints) - real.points(keypoints)
    if centred:
        apart = apart - apart.mean(axis=1, keepdims=True)
    return float(np.nanmean(np.linalg.norm(apart, axis=-1)))


def _grey(image: Pixels) -> Pixels:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.uint8, copy=False)


# MERGED:
# The table of looks: every figure is measured on rendered video.


_SNR_DB = 10  # dB
_QUIET_SECONDS = 3  # of silence for each clip
_NOISE_SECONDS = 20  # of each noise alone
_NOISE_LEVEL = 0.05  # RMS: as loud as a voice


def evaluate(
    videos: Sequence[Path],
    noises: Sequence[Path],
    weights: Weights,
    report: Report | None,
    seed: int,
) -> list[MetricRow]:
    names = Counter(path.name for path in noises)
    sounds = {str(p) if names[p.name] > 1 else p.name: load_audio(p) for p in noises}
    tally = MetricsAccumulator(weights)
    for index, path in enumerate(tqdm(videos, "clips", disable=None)):
        trial = ReferenceClip.load(path, weights, seed + index)
        spoken = trial.spoken(trial.sound)
        tally.speech(trial, spoken)
        if not (weights.fomm and weights.fomm.sees == FONT):  # Only a voice drives FONT.
            tally.reenactment(trial)
        silence = trial.spoken(np.zeros(_QUIET_SECONDS * SAMPLE_RATE, np.float32))
        tally.add(silence=open_mouth_fraction(silence))
        if sounds:
            noise = list(sounds.values())[index % len(sounds)]
            noisy = trial.spoken(trial.in_noise(noise, _SNR_DB))
            tally.add(in_noise=correlation(noisy.gap, trial.real.gap))
        for name, noise in list(sounds.items())[index :: len(videos)]:
            alone = np.resize(noise, _NOISE_SECONDS * SAMPLE_RATE) * (
                _NOISE_LEVEL / max(noise.std(), 1e-6)
            )
            tally.quiet[name] = open_mouth_fraction(trial.spoken(alone.astype(np.float32)))
        if report:
            report.add(trial, spoken)
    rows = tally.rows()
    if report:
        report.finish(rows)
    return rows


@contextmanager
def _ignore_nan_warnings() -> Iterator[None]:
    """With no face in a clip, a figure is a mean of nothing, and NaN is the right answer."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        yield


class MetricsAccumulator:
    """Each clip's figures. A frame with no face that can be tracked counts for its pixels only."""

    def __init__(self, weights: Weights) -> None:
        self.judge = OnnxModel(
            (weights.folder if (weights.folder / EVAL_SYNC_NET).exists() else SHIPPED)
            / EVAL_SYNC_NET
        )
        self.quiet: dict[str, float] = {}
        self._gaps: list[tuple[Floats, Floats]] = []
        self._values: defaultdict[str, list[float]] = defaultdict(list)

    def add(self, **values: float) -> None:
        for name, value in values.items():
            self._values[name].append(value)

    @_ignore_nan_warnings()
    def speech(self, trial: ReferenceClip, made: TrackedVideo) -> None:
        real = trial.real
        self._gaps.append((made.gap, real.gap))
        self.add(
            faces=float(made.has_face.mean()),
            minutes=len(real.gap) / FPS / 60,
            ssim=ssim(made.images, real.images),
            unchanged=ssim([real.images[0]] * len(real.images), real.images),
            lmd=landmark_distance(made, real, layout.LANDMARKS, centred=False),
            lip_lmd=landmark_distance(made, real, layout.LIPS, centred=True),
        )
        windows = audio_features.frame_windows(trial.sound)[None]
        for kind, footage in (("made", made), ("real", real)):
            tiles = mouth_tiles(footage, real)
            mouths = tiles.transpose(0, 3, 1, 2)[None] * np.float32(1 / 255)
            seen, heard = self.judge(mouths=mouths, windows=windows)
            starts, depths = blinks(footage)
            self._values[f"{kind}_waits"] += np.diff(starts).tolist()
            self._values[f"{kind}_depths"] += depths.tolist()
            measured = lip_metrics.sync_metrics([(seen[0], heard[0])]) | {
                "detail": mouth_detail(footage),
                "flicker": flicker(tiles),
                "sway": sway(footage),
                "jitter": sway(footage, 2),
                "cpbd": sharpness(footage),
            }
            self.add(**{f"{kind}_{name}": value for name, value in measured.items()})

    @_ignore_nan_warnings()
    def reenactment(self, trial: ReferenceClip) -> None:
        made, real = trial.reenacted(), trial.real
        self.add(
            driven_ssim=ssim(made.images, real.images),
            driven_lips=landmark_distance(made, real, layout.INNER_LIPS, centred=False),
            driven_sync=correlation(made.gap, real.gap),
        )

    @_ignore_nan_warnings()
    def rows(self) -> list[MetricRow]:
        def mean(name: str) -> float:
            return _scalar_mean(self._values[name])

        def ratio(name: str) -> float:
            return _scalar_mean(
                np.divide(self._values[f"made_{name}"], self._values[f"real_{name}"])
            )

        def beside_real(title: str, name: str) -> MetricRow:
            return MetricRow(
                title, mean(f"made_{name}"), note=f"real video {mean(f'real_{name}'):.3f}"
            )

        lips = lip_metrics.gap_metrics(self._gaps)
        # A clip with no face has failed to sync, but it has neither a lag nor a range.
        seen = [(made, real) for made, real in self._gaps if np.isfinite(made + real).sum() > 1]
        known = lip_metrics.gap_metrics(seen) if seen else dict.fromkeys(lips, np.nan)
        waits = np.array(self._values["made_waits"])
        blinks = len(self._values["made_depths"]) / sum(self._values["minutes"])
        unchanged = f"the unchanged picture {mean('unchanged'):.3f}"
        noisy = [
            MetricRow(f"Quiet in {name}", share, high=0.02) for name, share in self.quiet.items()
        ]
        if noisy:
            loss = lips["lip_sync"] - mean("in_noise")
            noisy.append(MetricRow("Lip sync lost in noise", loss, high=0.05))
        elif self._values["silence"]:
            titles = ("Quiet in noise", "Lip sync lost in noise")
            noisy = [
                MetricRow(title, np.nan, note="not measured: give --noise") for title in titles
            ]
        driven = [
            MetricRow("Reenactment: SSIM", mean("driven_ssim"), low=0.84, note=unchanged),
            MetricRow("Reenactment: inner lips, px", mean("driven_lips"), high=1.3),
            MetricRow("Reenactment: lip sync", mean("driven_sync"), low=0.95),
        ]
        lost = MetricRow(
            "Frames with a face", mean("faces"), low=1, note="the rest have no landmarks"
        )
        return [
            *([lost] if lost.value < 1 else []),
            MetricRow("Lip sync", lips["lip_sync"], low=0.72),
            MetricRow("Lag, ms", known["lag_ms"], -30, 30),
            MetricRow("Closures", lips["closures"], low=0.8),
            MetricRow("Range", known["range"], 0.8, 1.3),
            MetricRow("Mouth detail", ratio("detail"), 0.85, 1.4),
            MetricRow("Mouth flicker", ratio("flicker"), high=1.0),
            *(
                [MetricRow("Quiet in silence", mean("silence"), high=0)]
                if self._values["silence"]
                else []
            ),
            *noisy,
            MetricRow("Sway", ratio("sway"), 0.5, 1.5),
            MetricRow("Jitter", ratio("jitter"), high=1.1),
            MetricRow("Blinks a minute", blinks, 10, 45),
            beside_real("Eye height in a blink", "depths"),
            MetricRow(
                "Spread of the waits between blinks",
                _scalar_mean(abs(waits / _scalar_mean(waits) - 1)),
            ),
            *(driven if self._values["driven_ssim"] else []),
            MetricRow("SSIM", mean("ssim"), note=unchanged),
            beside_real("CPBD", "cpbd"),
            MetricRow("LMD, px", mean("lmd")),
            MetricRow("LMD of the lips, px", mean("lip_lmd"), note="about their centre"),
            beside_real("Sync confidence", "confidence"),
            beside_real("The judge's accuracy", "accuracy"),
        ]


def _scalar_mean(values: Sequence[float] | Floats) -> float:
    return float(finite_mean(np.asarray(values, float)))
