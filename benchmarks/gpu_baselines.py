"""The shipped generator's kernels in torch, over a batch. Images are uint8 (B, H, W, channels)."""

import torch
from torch import Tensor
from torch.nn import functional

from ..kernels.inputs import BACKDROP, YuvMatrix


def flow(
    vertices: Tensor, masks: Tensor, follows: Tensor, motions: Tensor, views: Tensor, body: Tensor
) -> Tensor:
    """`masks` (V, keypoints, 3) are dense, and `views` (B, 2, 2, 4) hold the rest and the posed."""
    moved = functional.pad(torch.einsum("bkij,vkj->bvi", motions, masks), (0, 2))
    rest, posed = torch.einsum(
        "bsij,bvj->sbvi", views, functional.pad(vertices, (0, 1), value=1) + moved
    )
    return torch.lerp(rest, posed, follows[:, :1]) + follows[:, 1:] @ body


def rasterised(points: Tensor, texels: Tensor, triangles: Tensor, side: int) -> Tensor:
    """Each pixel's place in the texture (B, side, side, 2), or NaN where no triangle lies."""
    corners = points[:, triangles].flatten(0, 1)
    first = corners.amin(dim=1).ceil().clamp(0, side).long()
    sizes = (corners.amax(dim=1).floor().clamp(-1, side - 1).long() + 1 - first).clamp(min=0)
    # Each pixel of each triangle's box is tried.
    counts = sizes.prod(dim=1)
    owner = torch.repeat_interleave(counts)
    index = torch.arange(len(owner), device=points.device) - (counts.cumsum(0) - counts)[owner]
    across = sizes[:, 0][owner]
    x, y = first[:, 0][owner] + index % across, first[:, 1][owner] + index // across
    inside = (_shares(corners[owner], x, y) >= -1e-5).all(dim=-1)
    owners = torch.full((len(points), side, side), -1, device=points.device)
    pixel = (owner // len(triangles) * side + y) * side + x
    owners.view(-1).scatter_reduce_(0, pixel, torch.where(inside, owner, -1), "amax")

    along = torch.arange(side, device=points.device)
    shares = _shares(corners[owners], along, along[:, None])
    places = (shares[..., None] * texels[triangles][owners % len(triangles)]).sum(dim=-2)
    return torch.where(owners[..., None] < 0, torch.nan, places)


def composite(background: Tensor, texture: Tensor, places: Tensor) -> Tensor:
    """The texture, sampled at `places`, over the background. Both are floats (1, C, H, W)."""
    person = _sampled(texture.expand(len(places), -1, -1, -1), places)
    return _bytes(torch.lerp(background, person[:, :3], person[:, 3:] / 255))


def warp(
    background: Tensor, texture: Tensor, texels: Tensor, points: Tensor, triangles: Tensor
) -> Tensor:
    """`texels` run from -1 to 1, and the frames are square."""
    places = rasterised(points, texels, triangles, background.shape[-1])
    frames = composite(background, texture, places.nan_to_num())
    return torch.where(places[..., :1].isnan(), _bytes(background), frames)


def gather(frames: Tensor, to_frame: Tensor, height: int, width: int) -> Tensor:
    """With one sample to a texel, as at 256 pixels."""
    grid = _grid(to_frame, (height, width), frames.shape[1:3])
    return _sampled(frames[..., :3].permute(0, 3, 1, 2) / 255, grid)


def retouch(frames: Tensor, to_tile: Tensor, maps: Tensor, strength: float) -> Tensor:
    grid = _grid(to_tile, frames.shape[1:3], maps.shape[1:3])
    inside = (grid.abs() < 1).all(dim=-1)[:, None]
    gain, bias = (_sampled(maps.permute(0, 3, 1, 2), grid) * inside).chunk(2, dim=1)
    colours = frames.permute(0, 3, 1, 2).float()
    return _bytes((colours + strength * (gain * colours + 255 * bias)).clamp(0, 255))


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


def _shares(corners: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Barycentric coordinates. Those of a triangle that is folded over are NaN."""
    (ax, ay), (bx, by), (cx, cy) = (corner.unbind(dim=-1) for corner in corners.unbind(dim=-2))
    area = (bx - ax) * (cy - ay) - (cx - ax) * (by - ay)
    area = torch.where(area > 1e-6, area, torch.nan)
    of_b = ((x - ax) * (cy - ay) - (cx - ax) * (y - ay)) / area
    of_c = ((bx - ax) * (y - ay) - (x - ax) * (by - ay)) / area
    return torch.stack([1 - of_b - of_c, of_b, of_c], dim=-1)


def _grid(affine: Tensor, shape: tuple[int, ...], sampled: tuple[int, ...]) -> Tensor:
    rows, columns = (torch.arange(side, device=affine.device)[:, None] for side in shape)
    along, down, start = affine[:, None, None].unbind(dim=-1)
    x, y = (along * columns + down * rows[:, None] + start).unbind(dim=-1)
    return torch.stack([x * (2 / (sampled[1] - 1)), y * (2 / (sampled[0] - 1))], dim=-1) - 1


def _sampled(images: Tensor, grid: Tensor) -> Tensor:
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=True)


def _bytes(images: Tensor) -> Tensor:
    return images.round().byte().permute(0, 2, 3, 1).contiguous()
