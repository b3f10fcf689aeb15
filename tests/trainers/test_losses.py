import math

import pytest
import torch
from torch.distributions import Normal, kl_divergence

from lipflap.trainers import losses


def sequence(*values):
    return torch.tensor(values, dtype=torch.float32)[None, :, None]


def test_sequence_ssim_agrees_with_a_worked_case():
    # Means 1 and 2, variances 2/3 and 8/3, covariance 4/3.
    level, structure = 4.01 / 5.01, (8 / 3 + 0.09) / (10 / 3 + 0.09)
    loss = losses.sequence_ssim(sequence(0, 1, 2), sequence(0, 2, 4))
    assert loss.item() == pytest.approx(1 - (1 + level) / 2 * structure, abs=1e-5)


def test_sequence_ssim_is_zero_for_the_same_motion_and_high_for_its_opposite():
    motion = sequence(0, 1, 3, 2)
    assert losses.sequence_ssim(motion, motion).item() == pytest.approx(0, abs=1e-5)
    assert losses.sequence_ssim(-motion, motion).item() >= 1


def test_contrast_structure_ignores_frames_of_no_weight():
    score = losses.contrast_structure(sequence(0, 2, 9), sequence(5, 7, -9), sequence(1, 1, 0))
    assert score.item() == pytest.approx(1, abs=1e-4)


def test_kl_agrees_with_torch_distributions():
    mean, deviation = torch.tensor([[0.5, -2.0]]), torch.tensor([[1.5, 0.1]])
    expected = kl_divergence(Normal(mean, deviation), Normal(0, 1)).sum().item()
    assert losses.kl_loss(mean, 2 * deviation.log()).item() == pytest.approx(expected)


def test_adversarial_losses_are_cross_entropies():
    likely = torch.tensor([math.log(3)])  # a probability of 3/4
    assert losses.g_loss(likely).item() == pytest.approx(-math.log(3 / 4))
    assert losses.d_loss(likely, likely).item() == pytest.approx(-math.log(3 / 4 * 1 / 4))
