"""Loss terms. Sequences are (batch, frames, channels)."""

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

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
