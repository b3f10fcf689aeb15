"""Loss terms."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from ..engine.arrays import Floats
from ..engine.errors import InputError
from ..kernels.fomm import matmul_inverse, pixel_grid
from ..networks.fomm import Sizes
from .presets import Preset
from .pretrained import IMAGENET, Vgg, standardised

# MERGED:
# Loss terms. Sequences are (batch, frames, channels).


_C1, _C2 = 0.1**2, 0.3**2  # SSIM's usual constants, for values that span about ten deviations


def sequence_ssim(made: Tensor, real: Tensor) -> Tensor:
    """FONT's pose loss: one minus SSIM over each channel's means, variances and covariance."""
    mean_made, mean_real = made.mean(dim=1), real.mean(dim=1)
    level = (2 * mean_made * mean_real + _C1) / (mean_made**2 + mean_real**2 + _C1)
    # Poses have a sign, unlike pixels: two negative factors must not make a good score.
    return 1 - ((1 + level) / 2 * likeness(made, real, torch.ones_like(made[..., :1]))).mean()


def likeness(made: Tensor, real: Tensor, weight: Tensor) -> Tensor:
    """SSIM's contrast and structure (batch, channels), over frames of the given weights.

    Unlike a squared error, it is not improved by moving less when unsure.
    """
    share = weight / (weight.sum(dim=1, keepdim=True) + 1e-6)
    made, real = (x - (x * share).sum(dim=1, keepdim=True) for x in (made, real))
    covariance = (made * real * share).sum(dim=1)
    variances = ((made**2 + real**2) * share).sum(dim=1)
    return (2 * covariance + _C2) / (variances + _C2)


def unit_gaussian_kl(mean: Tensor, log_variance: Tensor) -> Tensor:
    """KL divergence from a unit Gaussian, in nats an example."""
    return 0.5 * (mean**2 + log_variance.exp() - 1 - log_variance).sum(dim=-1).mean()


def critic_loss(real_scores: Tensor, made_scores: Tensor) -> Tensor:
    return functional.softplus(-real_scores).mean() + functional.softplus(made_scores).mean()


def frozen(judge: nn.Module, *inputs: Tensor) -> Tensor:
    """A judge's output, with gradients for its inputs and none for its weights."""
    weights = {name: weight.detach() for name, weight in judge.named_parameters()}
    return functional_call(judge, weights, inputs)


def fooling_loss(made_scores: Tensor) -> Tensor:
    return functional.softplus(-made_scores).mean()


def weighted_mean(values: Tensor, weight: Tensor) -> Tensor:
    weight = weight.expand_as(values)
    return (values * weight).sum() / (weight.sum() + 1e-6)


# MERGED:
# Loss terms on pictures (batch, 3, height, width), whose colours run from 0 to 1.


class Pyramid(nn.Module):
    """FOMM's perceptual loss: L1 at the start of each of a VGG's blocks, summed over scales."""

    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.vgg, side = Vgg(preset.backbone), Sizes(**preset.sizes).side
        if preset.taps > (blocks := len(self.vgg.firsts)):
            raise InputError(f"taps = {preset.taps}: {preset.backbone} has {blocks} blocks")
        if preset.scales > side.bit_length():
            raise InputError(f"scales = {preset.scales}: {side} pixels cannot be halved so often")
        self._taps, self._scales = self.vgg.firsts[: preset.taps], preset.scales

    def forward(self, made: Tensor, real: Tensor) -> Tensor:
        distances = []
        for scale in range(self._scales):
            if scale:
                made, real = _half_size(made), _half_size(real)
            pairs = zip(self.vgg(made, self._taps), self.vgg(real, self._taps), strict=True)
            distances += [(ours - theirs).abs().mean(dtype=torch.float32) for ours, theirs in pairs]
        return torch.stack(distances).sum()


def _half_size(pictures: Tensor) -> Tensor:
    """The window is twice the stride, against aliasing."""
    # With the channels last, torch 2.11 gets this pool's gradient wrong on a GPU.
    return functional.avg_pool2d(pictures.contiguous(), 4, 2, 1, count_include_pad=False)


class Perception:
    """L1 between the early features of a frozen ResNet, for the painter's small tiles."""

    def __init__(self, backbone: str) -> None:
        from transformers import ResNetModel, logging

        logging.set_verbosity_error()  # It would report the unused classifier.
        logging.disable_progress_bar()
        try:
            resnet = ResNetModel.from_pretrained(backbone).eval().requires_grad_(False)
        except (OSError, ValueError) as error:
            raise InputError(f"backbone {backbone!r}: not a ResNet that can be loaded") from error
        self._layers = [resnet.embedder.embedder, resnet.embedder.pooler, resnet.encoder.stages[0]]
        self._statistics = IMAGENET

    def __call__(self, made: Tensor, real: Tensor) -> Tensor:
        if self._statistics.device != made.device:
            self._statistics = IMAGENET.to(made.device)
            self._layers = [layer.to(made.device) for layer in self._layers]
        made, real = (standardised(pictures, self._statistics) for pictures in (made, real))
        distances = []
        for layer in self._layers:
            made, real = layer(made), layer(real)
            distances.append((made - real).abs().mean() / real.abs().mean())
        return torch.stack(distances).float().mean()


def landmark_estimation(estimated: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """Oshiba et al.'s loss: the squared error summed over R, G and B, over each mask's area."""
    errors = ((estimated - target).square().sum(dim=1) * mask).sum(dim=(1, 2))
    return (errors / mask.sum(dim=(1, 2)).clamp(min=1)).mean()


def outlines(marks: Tensor) -> Tensor:
    """A mask (batch, height, width) of thick lines along the outlines in landmark images."""
    spread = functional.max_pool2d(marks, 5, 1, 2) + functional.max_pool2d(-marks, 5, 1, 2)
    return spread.amax(dim=1) > 0.5


def lip_sync(seen: Tensor, heard: Tensor) -> Tensor:
    """FONT's sync loss on unit embeddings: minus the logarithm of their cosine, clamped."""
    return -(seen * heard).sum(dim=-1).clamp(min=0.05).log().mean()


def lost_detail(made: Tensor, layered: Tensor) -> Tensor:
    """How much weaker the edges of `made` are than those of the layers that it was painted on."""
    lost = [
        functional.relu(layered.diff(dim=axis).abs() - made.diff(dim=axis).abs()).mean()
        for axis in (2, 3)
    ]
    return torch.stack(lost).mean()


# MERGED:
# FOMM's equivariance: the keypoints of a warped picture must be the picture's own, warped.
#
# Places and keypoints are as in `kernels/fomm.py`.


_KNOTS = 5  # along each side
_AFFINE, _BEND = 0.05, 0.005  # the deviations of a spline's two kinds of weight


def random_spline(rng: np.random.Generator) -> Floats:
    """The weights (3 + knots, 2) of 1, x, y and each knot's r^2 log r in a place's shift."""
    deviations = np.array([_AFFINE] * 3 + [_BEND] * _KNOTS**2)
    return (deviations[:, None] * rng.standard_normal((len(deviations), 2))).astype(np.float32)


def moved(places: Tensor, splines: Tensor) -> Tensor:
    """Where each of a batch of splines takes places (batch or 1, n, 2)."""
    _, squares, logs = _from_knots(places)
    terms = torch.cat([torch.ones_like(places[..., :1]), places, squares * logs / 2], dim=-1)
    return places + terms @ splines


def slopes(places: Tensor, splines: Tensor) -> Tensor:
    """The Jacobians (batch, n, 2, 2) of `moved`."""
    offsets, _, logs = _from_knots(places)
    bends = torch.einsum("bnkj,bki->bnij", offsets * (logs + 1)[..., None], splines[:, 3:])
    return torch.eye(2, device=places.device) + splines[:, None, 1:3].mT + bends


def warped(images: Tensor, splines: Tensor) -> Tensor:
    """Each pixel shows what lay where its spline takes it."""
    places = torch.stack(torch.broadcast_tensors(*pixel_grid(images)), dim=-1)
    grid = moved(places.flatten(0, 1)[None], splines).unflatten(1, places.shape[:2])
    return functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def equivariance(plain: Tensor, in_warped: Tensor, splines: Tensor) -> tuple[Tensor, Tensor]:
    """L1 of the places, and of the Jacobians as inv(J) dT J' from the identity.

    `plain` are the keypoints of some images, and `in_warped` those of `warped(images, splines)`.
    """
    places, jacobians = in_warped[..., :2], in_warped[..., 2:].unflatten(-1, (2, 2))
    carried = (slopes(places, splines)[..., None] * jacobians[..., None, :, :]).sum(dim=-2)
    # `matmul_inverse` inverts on the right, so it is given the transposes.
    ratio = matmul_inverse(
        carried.mT.flatten(-2), plain[..., 2:].unflatten(-1, (2, 2)).mT.flatten(-2)
    )
    identity = torch.eye(2, device=plain.device).flatten()
    return (plain[..., :2] - moved(places, splines)).abs().mean(), (ratio - identity).abs().mean()


def _from_knots(places: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Offsets (..., knots, 2) from each knot, their squared lengths, and their logarithms."""
    along = torch.linspace(-1, 1, _KNOTS, device=places.device)
    offsets = places[..., None, :] - torch.cartesian_prod(along, along)
    squares = offsets.square().sum(dim=-1)
    return offsets, squares, (squares + 1e-12).log()
