"""Loss terms.

Sequences are (batch, frames, channels). Images are (batch, 3, height, width), from 0 to 1.
Points and FOMM's keypoints follow `kernels/fomm.py`.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from ..engine.arrays import Floats
from ..engine.errors import InputError
from ..kernels.fomm import matmul_inverse, pixel_grid
from ..networks.fomm import Sizes
from ..networks.layers import downsample_antialiased
from .presets import Preset
from .pretrained import IMAGENET_STATISTICS, Vgg, imagenet_normalise

# SSIM's usual constants, for values that span about ten standard deviations.
_C1, _C2 = 0.1**2, 0.3**2
_TPS_GRID = 5  # control points (knots) of the thin-plate spline (TPS), along each side
_AFFINE_STD, _RADIAL_STD = 0.05, 0.005  # standard deviations of its affine and radial weights


def sequence_ssim(generated: Tensor, real: Tensor) -> Tensor:
    """FONT's pose loss: one minus the SSIM of each channel over time."""
    mean_generated, mean_real = generated.mean(dim=1), real.mean(dim=1)
    luminance = (2 * mean_generated * mean_real + _C1) / (mean_generated**2 + mean_real**2 + _C1)
    structure = contrast_structure(generated, real, torch.ones_like(generated[..., :1]))
    # Poses have a sign, unlike pixels: two negative factors must not make a good score.
    return 1 - ((1 + luminance) / 2 * structure).mean()


def contrast_structure(generated: Tensor, real: Tensor, weight: Tensor) -> Tensor:
    """SSIM's contrast and structure factors (batch, channels), with frames weighted.

    Unlike a squared error, the score does not reward regression to the mean.
    """
    share = weight / (weight.sum(dim=1, keepdim=True) + 1e-6)
    generated, real = (x - (x * share).sum(dim=1, keepdim=True) for x in (generated, real))
    covariance = (generated * real * share).sum(dim=1)
    variances = ((generated**2 + real**2) * share).sum(dim=1)
    return (2 * covariance + _C2) / (variances + _C2)


def kl_loss(mean: Tensor, log_variance: Tensor) -> Tensor:
    """KL divergence from a unit Gaussian, in nats per example."""
    return 0.5 * (mean**2 + log_variance.exp() - 1 - log_variance).sum(dim=-1).mean()


def g_loss(fake_logits: Tensor) -> Tensor:
    """The generator's non-saturating GAN loss."""
    return functional.softplus(-fake_logits).mean()


def d_loss(real_logits: Tensor, fake_logits: Tensor) -> Tensor:
    """The discriminator's logistic GAN loss."""
    return functional.softplus(-real_logits).mean() + functional.softplus(fake_logits).mean()


def call_frozen(network: nn.Module, *inputs: Tensor) -> Tensor:
    """The network's output, with gradients for its inputs and none for its weights."""
    weights = {name: weight.detach() for name, weight in network.named_parameters()}
    return functional_call(network, weights, inputs)


def weighted_mean(values: Tensor, weight: Tensor) -> Tensor:
    weight = weight.expand_as(values)
    return (values * weight).sum() / (weight.sum() + 1e-6)


class PyramidPerceptualLoss(nn.Module):
    """FOMM's perceptual loss: L1 at the start of each VGG block, summed over an image pyramid."""

    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.vgg, side = Vgg(preset.backbone), Sizes(**preset.sizes).side
        if preset.taps > (blocks := len(self.vgg.block_starts)):
            raise InputError(f"taps = {preset.taps}: {preset.backbone} has {blocks} blocks")
        if preset.scales > side.bit_length():
            raise InputError(f"scales = {preset.scales}: {side} pixels cannot be halved so often")
        self._taps, self._scales = self.vgg.block_starts[: preset.taps], preset.scales

    def forward(self, generated: Tensor, real: Tensor) -> Tensor:
        distances = []
        for scale in range(self._scales):
            if scale:
                generated, real = _downsample(generated), _downsample(real)
            pairs = zip(self.vgg(generated, self._taps), self.vgg(real, self._taps), strict=True)
            distances += [(a - b).abs().mean(dtype=torch.float32) for a, b in pairs]
        return torch.stack(distances).sum()


def _downsample(images: Tensor) -> Tensor:
    # In channels-last layout, torch 2.11 gets this pool's gradient wrong on a GPU.
    return downsample_antialiased(images.contiguous(), 2)


class ResNetPerceptualLoss:
    """Relative L1 between a frozen ResNet's early features, for the painter's small tiles."""

    def __init__(self, backbone: str) -> None:
        from transformers import ResNetModel, logging

        logging.set_verbosity_error()  # Hides a warning about the unused classifier.
        logging.disable_progress_bar()
        try:
            resnet = ResNetModel.from_pretrained(backbone).eval().requires_grad_(False)
        except (OSError, ValueError) as error:
            raise InputError(f"backbone {backbone!r}: not a ResNet that can be loaded") from error
        self._layers = [resnet.embedder.embedder, resnet.embedder.pooler, resnet.encoder.stages[0]]
        self._statistics = IMAGENET_STATISTICS

    def __call__(self, generated: Tensor, real: Tensor) -> Tensor:
        if self._statistics.device != generated.device:
            self._statistics = IMAGENET_STATISTICS.to(generated.device)
            self._layers = [layer.to(generated.device) for layer in self._layers]
        generated, real = (
            imagenet_normalise(images, self._statistics) for images in (generated, real)
        )
        distances = []
        for layer in self._layers:
            generated, real = layer(generated), layer(real)
            distances.append((generated - real).abs().mean() / real.abs().mean())
        return torch.stack(distances).float().mean()


def landmark_loss(estimated: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """Oshiba et al.'s landmark estimation loss: squared RGB error, averaged under each mask."""
    errors = ((estimated - target).square().sum(dim=1) * mask).sum(dim=(1, 2))
    return (errors / mask.sum(dim=(1, 2)).clamp(min=1)).mean()


def outline_mask(landmark_images: Tensor) -> Tensor:
    """A mask (batch, height, width) of thick lines along the outlines in landmark images."""
    dilated = functional.max_pool2d(landmark_images, 5, 1, 2)
    eroded = -functional.max_pool2d(-landmark_images, 5, 1, 2)
    return (dilated - eroded).amax(dim=1) > 0.5  # the morphological gradient


def sync_loss(video: Tensor, audio: Tensor) -> Tensor:
    """FONT's sync loss on unit embeddings: the negative log of their clamped cosine."""
    return -(video * audio).sum(dim=-1).clamp(min=0.05).log().mean()


def detail_loss(generated: Tensor, layered: Tensor) -> Tensor:
    """The edge strength that `generated` has lost, relative to the `layered` frame under it."""
    lost = [
        functional.relu(layered.diff(dim=axis).abs() - generated.diff(dim=axis).abs()).mean()
        for axis in (2, 3)
    ]
    return torch.stack(lost).mean()


def random_tps(rng: np.random.Generator) -> Floats:
    """A random spline: the weights (3 + knots, 2) of 1, x, y and each knot's r^2 log r."""
    deviations = np.array([_AFFINE_STD] * 3 + [_RADIAL_STD] * _TPS_GRID**2)
    return (deviations[:, None] * rng.standard_normal((len(deviations), 2))).astype(np.float32)


def tps_transform(points: Tensor, splines: Tensor) -> Tensor:
    """Points (batch or 1, n, 2), moved by each of a batch of splines."""
    _, squares, logs = _knot_offsets(points)
    terms = torch.cat([torch.ones_like(points[..., :1]), points, squares * logs / 2], dim=-1)
    return points + terms @ splines


def tps_jacobians(points: Tensor, splines: Tensor) -> Tensor:
    """The Jacobians (batch, n, 2, 2) of `tps_transform`."""
    offsets, _, logs = _knot_offsets(points)
    radial = torch.einsum("bnkj,bki->bnij", offsets * (logs + 1)[..., None], splines[:, 3:])
    return torch.eye(2, device=points.device) + splines[:, None, 1:3].mT + radial


def tps_warp(images: Tensor, splines: Tensor) -> Tensor:
    """Backward warp: each pixel samples the image at its transformed position."""
    points = torch.stack(torch.broadcast_tensors(*pixel_grid(images)), dim=-1)
    grid = tps_transform(points.flatten(0, 1)[None], splines).unflatten(1, points.shape[:2])
    return functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def equivariance_losses(original: Tensor, warped: Tensor, splines: Tensor) -> tuple[Tensor, Tensor]:
    """FOMM's equivariance: L1 of the positions, and of inv(J) dT J' from the identity.

    `original` are the keypoints of some images, and `warped` those of `tps_warp(images, splines)`.
    """
    points, jacobians = warped[..., :2], warped[..., 2:].unflatten(-1, (2, 2))
    products = tps_jacobians(points, splines)[..., None] * jacobians[..., None, :, :]
    transformed = products.sum(dim=-2)
    # `matmul_inverse` inverts on the right, hence the transposes.
    ratio = matmul_inverse(
        transformed.mT.flatten(-2), original[..., 2:].unflatten(-1, (2, 2)).mT.flatten(-2)
    )
    identity = torch.eye(2, device=original.device).flatten()
    position_errors = original[..., :2] - tps_transform(points, splines)
    return position_errors.abs().mean(), (ratio - identity).abs().mean()


def _knot_offsets(points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Offsets (..., knots, 2) from each knot, their squared lengths, and the logs of those."""
    along = torch.linspace(-1, 1, _TPS_GRID, device=points.device)
    offsets = points[..., None, :] - torch.cartesian_prod(along, along)
    squares = offsets.square().sum(dim=-1)
    return offsets, squares, (squares + 1e-12).log()
