"""Image metrics: PSNR, SSIM and LPIPS on the four regions of Oshiba et al., and CPBD sharpness."""

import warnings
from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray
from skimage.metrics import structural_similarity

from ...engine.arrays import Floats, Pixels
from ...engine.errors import InputError
from ...engine.face import layout
from ...engine.fomm.landmark_image import face_mask

Mask = NDArray[np.bool_]
Lpips = Callable[[Pixels, Pixels], float]

REGIONS = ("All", "Face", "Mouth", "Eye")
METRICS = ("PSNR", "SSIM", "LPIPS")

_BOXES = {"Mouth": layout.LANDMARK_MOUTH, "Eye": np.concatenate(layout.LANDMARK_EYES)}
_MARGIN = 1 / 32  # of the image's longer side, round a box of landmarks
_SSIM_WINDOW = 7  # pixels: the side of SSIM's window
_QUANTISATION_MSE = 1 / 12  # of rounding to 8 bits; as a floor, it caps PSNR at 58.9 dB

_LPIPS_BACKBONE = "timm/vgg16.tv_in1k"  # torchvision's weights, on Hugging Face
_LPIPS_MIN_SIDE = 32  # pixels; VGG downsamples four times, so a smaller box is enlarged

_CPBD_BLOCK = 64
_CPBD_EDGE_FRACTION = 0.002  # a block counts if this fraction of its pixels are edges
_CPBD_BETA = 3.6
_JUST_NOTICEABLE = 1 - np.exp(-1)


def region_masks(shape: tuple[int, ...], points: Floats, *others: Floats) -> dict[str, Mask]:
    """A mask for each of `REGIONS`, from landmarks. Boxes also cover those of `others`."""
    height, width = shape[:2]
    masks = {"All": np.ones((height, width), bool), "Face": face_mask(points, height, width) > 0}
    margin = max(_MARGIN * max(height, width), _SSIM_WINDOW // 2)
    for name, part in _BOXES.items():
        coords = np.vstack([landmarks[part] for landmarks in (points, *others)])
        left, top = np.maximum(np.rint(coords.min(axis=0) - margin), 0).astype(int)
        right, bottom = np.maximum(np.rint(coords.max(axis=0) + margin) + 1, 0).astype(int)
        masks[name] = np.zeros((height, width), bool)
        masks[name][top:bottom, left:right] = True
    return masks


def score_region(generated: Pixels, real: Pixels, mask: Mask, lpips: Lpips | None = None) -> Floats:
    """The `METRICS` of one region; NaN for a metric that cannot be computed.

    PSNR is over the region's pixels. The others are over its bounding box, with the rest white.
    """
    if not mask.any():
        return np.full(len(METRICS), np.nan)
    error = np.square(generated[mask].astype(float) - real[mask]).mean()
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    box = np.s_[top : top + height, left : left + width]
    padding = (0, max(_SSIM_WINDOW - height, 0)), (0, max(_SSIM_WINDOW - width, 0)), (0, 0)
    generated, real = (
        np.pad(np.where(mask[box][..., None], x[box], np.uint8(255)), padding, constant_values=255)
        for x in (generated, real)
    )
    psnr = 10 * np.log10(255**2 / max(error, _QUANTISATION_MSE))
    ssim = structural_similarity(generated, real, channel_axis=2)
    return np.array([psnr, ssim, lpips(generated, real) if lpips else np.nan])


def score_regions(generated: Pixels, real: Pixels, points: Floats, lpips: Lpips | None) -> Floats:
    """(REGIONS, METRICS), where `points` are the real image's landmarks."""
    masks = region_masks(real.shape, points)
    return np.array([score_region(generated, real, masks[region], lpips) for region in REGIONS])


def finite_mean(values: Floats | list[Floats] | list[float]) -> Floats:
    """The mean of the finite values along the first axis; NaN where there are none."""
    values = np.asarray(values, float)
    finite = np.isfinite(values)
    totals, counts = np.where(finite, values, 0).sum(axis=0), finite.sum(axis=0)
    return np.where(counts > 0, totals / np.maximum(counts, 1), np.nan)


def table_cells(scores: Floats) -> list[str]:
    """A text cell for each region of `scores` (REGIONS, METRICS)."""
    return [
        f"{psnr:5.2f} {ssim:.3f}" + (f" {lpips:.3f}" if np.isfinite(lpips) else "")
        for psnr, ssim, lpips in scores
    ]


def table_headings(with_lpips: bool) -> list[list[str]]:
    return [list(REGIONS), ["PSNR  SSIM" + "  LPIPS" * with_lpips] * len(REGIONS)]


def load_lpips() -> Lpips:
    """LPIPS (Zhang et al., 2018) from its own package, on the VGG-16 that it was calibrated for.

    Raises `InputError` if the package or the backbone is unavailable.
    """
    try:
        import lpips  # pyright: ignore[reportMissingImports]
    except ModuleNotFoundError as error:
        raise InputError('it needs pip install ".[lpips]" in lipflap\'s folder') from error
    except RuntimeError as error:
        raise InputError("the installed torchvision is not built for this torch") from error
    import torch

    from ..pretrained import load_pretrained

    try:
        published = load_pretrained(_LPIPS_BACKBONE, "a VGG")
    except InputError as error:
        raise InputError(f"{_LPIPS_BACKBONE} cannot be downloaded from Hugging Face") from error
    with warnings.catch_warnings(action="ignore"):  # lpips uses deprecated torchvision arguments.
        model = lpips.LPIPS(net="vgg", pnet_rand=True, verbose=False)
    # The package calls torchvision's "features.5.weight" "slice2.5.weight".
    names = model.net.state_dict()
    model.net.load_state_dict({n: published[f"features.{n.partition('.')[2]}"] for n in names})

    @torch.no_grad()
    def distance(generated: Pixels, real: Pixels) -> float:
        scale = max(_LPIPS_MIN_SIDE / min(generated.shape[:2]), 1)
        images = (
            torch.tensor(cv2.resize(image, None, fx=scale, fy=scale)).permute(2, 0, 1)[None] / 255
            for image in (generated, real)
        )
        return float(model(*images, normalize=True))

    return distance


def cpbd(grey: Pixels) -> float:
    """Cumulative probability of blur detection (Narvekar and Karam, 2011).

    The fraction of vertical edges that are too narrow to be seen as blurred.
    """
    widths = _edge_widths(grey)
    probabilities: list[np.ndarray] = [np.empty(0)]
    for top in range(0, grey.shape[0] - _CPBD_BLOCK + 1, _CPBD_BLOCK):
        for left in range(0, grey.shape[1] - _CPBD_BLOCK + 1, _CPBD_BLOCK):
            block = np.s_[top : top + _CPBD_BLOCK, left : left + _CPBD_BLOCK]
            found = widths[block][widths[block] > 0]
            if len(found) > _CPBD_EDGE_FRACTION * _CPBD_BLOCK**2:
                just_noticeable_width = 5 if np.ptp(grey[block]) <= 50 else 3
                probabilities.append(1 - np.exp(-((found / just_noticeable_width) ** _CPBD_BETA)))
    blurred = np.concatenate(probabilities)
    return float((blurred <= _JUST_NOTICEABLE).mean()) if len(blurred) else 0.0


def _edge_widths(grey: Pixels) -> Floats:
    """At each edge pixel, the distance between the extremes on either side of it along its row."""
    gradient_x, gradient_y = (cv2.Sobel(grey, cv2.CV_32F, *order) for order in ((1, 0), (0, 1)))
    power = gradient_x**2
    peak = (power >= np.roll(power, 1, axis=1)) & (power > np.roll(power, -1, axis=1))
    edges = peak & (power > 4 * power.mean()) & (abs(gradient_y) < 0.4 * abs(gradient_x))
    slopes = np.sign(np.diff(grey.astype(int), axis=1, append=grey[:, -1:]))
    slopes[:, -1] = 2  # A run ends with its row.
    runs = np.cumsum(np.diff(slopes.ravel(), prepend=2) != 0)
    lengths = np.bincount(runs)[runs].reshape(grey.shape)
    rising = np.sign(gradient_x)
    behind = np.where(np.roll(slopes, 1, axis=1) == rising, np.roll(lengths, 1, axis=1), 0)
    return np.where(edges, np.where(slopes == rising, lengths, behind), 0).astype(float)
