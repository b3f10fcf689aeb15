"""The dense-motion arithmetic of the First Order Motion Model (FOMM), in torch.

The networks train through these functions, the CPU runs them as ONNX, and they are the reference
for `cuda/fomm.cu`. Coordinates are (x, y), normalised from -1 at an image's left or top edge to 1
at the opposite edge. All arithmetic is FP32, under autocast too.

Keypoints are (batch, n, 6): x, y, and the 2x2 Jacobian row by row.
"""

import torch
from torch import Tensor
from torch.nn import functional

HEATMAP_VARIANCE = 0.01
MIN_DETERMINANT = 1e-4  # A Jacobian's determinant is clamped to this magnitude for inversion.


def pixel_grid(like: Tensor) -> tuple[Tensor, Tensor]:
    """The centres of the pixels of (..., height, width): x as (1, width), y as (height, 1)."""
    y, x = (
        (2 * torch.arange(int(length), device=like.device, dtype=torch.float32) + 1) / int(length)
        - 1
        for length in like.shape[-2:]
    )
    return x[None], y[:, None]


def matmul_inverse(left: Tensor, right: Tensor) -> Tensor:
    """`above @ inverse(below)`, for 2x2 matrices stored row by row as (..., 4)."""
    a, b, c, d = left.float().unbind(-1)
    e, f, g, h = right.float().unbind(-1)
    determinant = e * h - f * g
    size = determinant.abs().clamp(min=MIN_DETERMINANT)
    product = torch.stack([a * h - b * g, b * e - a * f, c * h - d * g, d * e - c * f], dim=-1)
    return product / torch.where(determinant < 0, -size, size)[..., None]


def sample(images: Tensor, grid: Tensor) -> Tensor:
    """Bilinear sampling with zero padding. `grid` is (batch, height, width, 2)."""
    return functional.grid_sample(images.float(), grid, align_corners=False)


def _sparse_motions(source: Tensor, driving: Tensor, like: Tensor) -> Tensor:
    """Backward flows (batch, n + 1, height, width, 2): the identity, then each keypoint's.

    Near a keypoint, z comes from K_src + J_src inv(J_drv) (z - K_drv).
    """
    x, y = pixel_grid(like)
    source, driving = source.float(), driving.float()
    a, b, c, d = matmul_inverse(source[..., 2:], driving[..., 2:])[:, :, None, None].unbind(-1)
    dx, dy = x - driving[:, :, None, None, 0], y - driving[:, :, None, None, 1]
    moved = torch.stack([a * dx + b * dy, c * dx + d * dy], dim=-1)
    moved = moved + source[:, :, None, None, :2]
    identity = torch.stack(torch.broadcast_tensors(x, y), dim=-1)
    return torch.cat([identity.expand_as(moved[:, :1]), moved], dim=1)


def _heatmaps(keypoints: Tensor, like: Tensor) -> Tensor:
    x, y = pixel_grid(like)
    dx, dy = x - keypoints[:, :, None, None, 0], y - keypoints[:, :, None, None, 1]
    return torch.exp((dx * dx + dy * dy) * (-0.5 / HEATMAP_VARIANCE))


def motion_planes(guide: Tensor, source: Tensor, driving: Tensor) -> Tensor:
    """The dense motion network's input (batch, 4 (n + 1), height, width), from an RGB `guide`.

    Each sparse motion has four planes: the difference of its heatmaps, and the warped guide.
    """
    heatmaps = _heatmaps(driving.float(), guide) - _heatmaps(source.float(), guide)
    heatmaps = torch.cat([torch.zeros_like(heatmaps[:, :1]), heatmaps], dim=1)
    motions = _sparse_motions(source, driving, guide)
    # The flows are stacked vertically, as TensorRT's GridSample supports only rank 4.
    warped = sample(guide, motions.flatten(1, 2)).unflatten(2, motions.shape[1:3])
    return torch.cat([heatmaps[:, :, None], warped.transpose(1, 2)], dim=2).flatten(1, 2)


def masked_flow(logits: Tensor, source: Tensor, driving: Tensor) -> tuple[Tensor, Tensor]:
    """The flow (batch, height, width, 2) and the occlusion map (batch, 1, height, width).

    `logits` is (batch, n + 2, height, width): a mask for each motion, then the occlusion, which
    is 1 where the source shows and 0 where the decoder must inpaint.
    """
    masks = logits[:, :-1].float().softmax(dim=1)
    flow = (masks[..., None] * _sparse_motions(source, driving, logits)).sum(dim=1)
    return flow, logits[:, -1:].float().sigmoid()


def occluded_warp(features: Tensor, logits: Tensor, source: Tensor, driving: Tensor) -> Tensor:
    """The source's features, warped by the masked flow and gated by the occlusion map."""
    flow, occlusion = masked_flow(logits, source, driving)
    return sample(features, flow) * occlusion
