"""Torch baselines for the mesh generator's kernels. Images are uint8 (B, H, W, channels)."""

import torch
from torch import Tensor
from torch.nn import functional

from ..kernels.inputs import BACKDROP, YuvMatrix


def flow(
    vertices: Tensor,
    weights: Tensor,
    rigid_weights: Tensor,
    motions: Tensor,
    projections: Tensor,
    body: Tensor,
) -> Tensor:
    """`weights` (V, keypoints, 3) are dense. `projections` (B, 2, 2, 4) are rest and posed."""
    moved = functional.pad(torch.einsum("bkij,vkj->bvi", motions, weights), (0, 2))
    rest, posed = torch.einsum(
        "bsij,bvj->sbvi", projections, functional.pad(vertices, (0, 1), value=1) + moved
    )
    return torch.lerp(rest, posed, rigid_weights[:, :1]) + rigid_weights[:, 1:] @ body


def rasterise(points: Tensor, texels: Tensor, triangles: Tensor, side: int) -> Tensor:
    """Each pixel's texture coordinates (B, side, side, 2), or NaN where no triangle lies."""
    corners = points[:, triangles].flatten(0, 1)
    first = corners.amin(dim=1).ceil().clamp(0, side).long()
    sizes = (corners.amax(dim=1).floor().clamp(-1, side - 1).long() + 1 - first).clamp(min=0)
    # Each pixel of each triangle's bounding box is tested.
    counts = sizes.prod(dim=1)
    triangle = torch.repeat_interleave(counts)
    index = (
        torch.arange(len(triangle), device=points.device) - (counts.cumsum(0) - counts)[triangle]
    )
    across = sizes[:, 0][triangle]
    x, y = first[:, 0][triangle] + index % across, first[:, 1][triangle] + index // across
    inside = (_barycentric(corners[triangle], x, y) >= -1e-5).all(dim=-1)
    triangle_ids = torch.full((len(points), side, side), -1, device=points.device)
    pixel = (triangle // len(triangles) * side + y) * side + x
    triangle_ids.view(-1).scatter_reduce_(0, pixel, torch.where(inside, triangle, -1), "amax")

    along = torch.arange(side, device=points.device)
    barycentric = _barycentric(corners[triangle_ids], along, along[:, None])
    uv = (barycentric[..., None] * texels[triangles][triangle_ids % len(triangles)]).sum(dim=-2)
    return torch.where(triangle_ids[..., None] < 0, torch.nan, uv)


def composite(background: Tensor, texture: Tensor, uv: Tensor) -> Tensor:
    """The texture, sampled at `uv`, over the background. Both are floats (1, C, H, W)."""
    person = _sample(texture.expand(len(uv), -1, -1, -1), uv)
    return _to_uint8(torch.lerp(background, person[:, :3], person[:, 3:] / 255))


def warp(
    background: Tensor, texture: Tensor, texels: Tensor, points: Tensor, triangles: Tensor
) -> Tensor:
    """`texels` run from -1 to 1, and the frames are square."""
    uv = rasterise(points, texels, triangles, background.shape[-1])
    frames = composite(background, texture, uv.nan_to_num())
    return torch.where(uv[..., :1].isnan(), _to_uint8(background), frames)


def gather(frames: Tensor, to_frame: Tensor, height: int, width: int) -> Tensor:
    """One sample for each texel, as for a frame of 256 pixels."""
    grid = _grid(to_frame, (height, width), frames.shape[1:3])
    return _sample(frames[..., :3].permute(0, 3, 1, 2) / 255, grid)


def retouch(frames: Tensor, to_tile: Tensor, maps: Tensor, strength: float) -> Tensor:
    grid = _grid(to_tile, frames.shape[1:3], maps.shape[1:3])
    inside = (grid.abs() < 1).all(dim=-1)[:, None]
    gain, bias = (_sample(maps.permute(0, 3, 1, 2), grid) * inside).chunk(2, dim=1)
    colours = frames.permute(0, 3, 1, 2).float()
    return _to_uint8((colours + strength * (gain * colours + 255 * bias)).clamp(0, 255))


def yuv(frames: Tensor, matrix: YuvMatrix) -> Tensor:
    colours = frames[..., :3] / 255
    if frames.shape[3] == 4:
        colours = (colours - BACKDROP / 255) * (frames[..., 3:] / 255) + BACKDROP / 255
    red, green, blue = colours.unbind(dim=-1)
    luma = matrix.red * red + (1 - matrix.red - matrix.blue) * green + matrix.blue * blue
    planes = [16 + 219 * luma]
    for channel, weight in ((blue, matrix.blue), (red, matrix.red)):
        planes.append(128 + functional.avg_pool2d(channel - luma, 2) * (112 / (1 - weight)))
    joined = torch.cat([plane.flatten(1) for plane in planes], dim=1)
    return joined.round().byte().unflatten(1, (-1, frames.shape[2]))


def _barycentric(corners: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Barycentric coordinates, which are NaN for a back-facing triangle."""
    (ax, ay), (bx, by), (cx, cy) = (corner.unbind(dim=-1) for corner in corners.unbind(dim=-2))
    area = (bx - ax) * (cy - ay) - (cx - ax) * (by - ay)
    area = torch.where(area > 1e-6, area, torch.nan)
    weight_b = ((x - ax) * (cy - ay) - (cx - ax) * (y - ay)) / area
    weight_c = ((bx - ax) * (y - ay) - (x - ax) * (by - ay)) / area
    return torch.stack([1 - weight_b - weight_c, weight_b, weight_c], dim=-1)


def _grid(affine: Tensor, shape: tuple[int, ...], sampled: tuple[int, ...]) -> Tensor:
    rows, columns = (torch.arange(side, device=affine.device)[:, None] for side in shape)
    along, down, start = affine[:, None, None].unbind(dim=-1)
    x, y = (along * columns + down * rows[:, None] + start).unbind(dim=-1)
    return torch.stack([x * (2 / (sampled[1] - 1)), y * (2 / (sampled[0] - 1))], dim=-1) - 1


def _sample(images: Tensor, grid: Tensor) -> Tensor:
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=True)


def _to_uint8(images: Tensor) -> Tensor:
    return images.round().byte().permute(0, 2, 3, 1).contiguous()
