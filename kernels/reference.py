"""The kernels in plain numpy: the definition that tuned versions are tested against."""

import numpy as np
from numpy.typing import NDArray

from .inputs import BACKDROP, Cels, Float32, Int32, Record, Rgba, Skin, YuvMatrix


def flow(skin: Skin, moves: Record) -> Float32:
    """Where each vertex lands in the frame, (V, 2). The skin's masks blend the keypoints' moves."""
    motions, rest, posed, body = moves.motions, moves.rest, moves.posed, moves.body
    count = len(skin.vertices)
    owner = np.repeat(np.arange(count), np.diff(skin.starts))
    points = np.column_stack([skin.vertices, np.ones(count)])
    np.add.at(points[:, :2], owner, np.einsum("eij,ej->ei", motions[skin.keypoints], skin.masks))
    head, carried = skin.follows[:, :1], skin.follows[:, 1:]
    landed = (1 - head) * (points @ rest.T) + head * (points @ posed.T) + carried @ body
    return landed.astype(np.float32)


def warp(
    background: Rgba, texture: Rgba, texels: Float32, points: Float32, triangles: Int32, blend: bool
) -> Rgba:
    """A new frame: `texture`, with its `texels` (V, 2) moved to `points` (V, 2), on `background`.

    Later triangles hide earlier ones, and those that are folded over are left out. With `blend` the
    texture's alpha mixes it with an opaque background; without, it becomes the frame's alpha.
    """
    frame = background.copy()
    rows, columns = np.indices(frame.shape[:2])
    pixels = np.stack([columns, rows, np.ones_like(rows)], axis=-1)
    for corners in triangles:
        basis = np.column_stack([points[corners], np.ones(3)])
        if not np.linalg.det(basis) > 1e-6:
            continue
        shares = pixels @ np.linalg.inv(basis)
        inside = (shares >= -1e-9).all(axis=-1)
        colour = _bilinear(texture, *(shares[inside] @ texels[corners]).T)
        if blend:
            alpha = colour[:, 3:] / 255
            colour = colour * alpha + background[inside] * (1 - alpha)
            colour[:, 3] = 255
        frame[inside] = np.rint(colour)
    return frame


def opening(frame: Rgba, edges: Float32, layers: NDArray[np.uint8], fill: Record) -> None:
    """Paint what shows between two lips or lids into `frame`, leaving its alpha alone.

    `edges` (2, n, 2) holds the upper and the lower edge, from corner to corner, in the frame.
    `layers` (L, height, width, 4) are stacked from back to front.
    """
    to_layer, shading, opacity = fill.to_layer, fill.shading, fill.opacity
    rows, columns = np.indices(frame.shape[:2])
    x, y = np.einsum("ij,jhw->ihw", to_layer, [columns, rows, np.ones_like(rows)])
    upper, lower = edges @ to_layer[:, :2].T + to_layer[:, 2]
    top, top_slant = _edge(upper, x)
    bottom, bottom_slant = _edge(lower, x)
    below, above = (y - top) * top_slant, (bottom - y) * bottom_slant
    left, right = upper[0, 0], upper[-1, 0]
    across = np.clip((2 * x - left - right) / max(right - left, 1e-3), -1, 1)

    # A box filter over the gap, so that edges that touch cover nothing.
    cover = _ramp(below / shading.softness + 0.5) + _ramp(above / shading.softness + 0.5) - 1
    cover = _ramp(cover) * (abs(across) < 1)
    rim = _ramp(1 + np.minimum(below, above) / shading.rim_width) ** 2
    narrow = _ramp(1 - (bottom - top) / shading.full_gap)
    rim *= (shading.rim + (shading.seam - shading.rim) * narrow) * _ramp(6 * (1 - abs(across)))

    light = 1 - shading.corners * across**2
    light *= 1 - shading.shadow * _ramp(1 - below / shading.shadow_depth) ** 2
    light *= 1 - narrow**2

    inside = np.zeros((*x.shape, 3))
    for layer, (shift_x, shift_y) in zip(layers, fill.shifts, strict=False):
        colour = _bilinear(layer, x - shift_x, y - shift_y)
        inside += (colour[..., :3] - inside) * colour[..., 3:] / 255
    dark, lining = np.array(shading.dark), np.array(shading.lining)
    lined = _ramp(1 - np.maximum(above, 0) / shading.lining_depth) * (1 - narrow)
    inside += (lining - inside) * lined[..., None]
    inside = dark + (inside - dark) * light[..., None]

    painted = frame[..., :3].astype(float)
    edge = dark + (lining - dark) * (lined * light)[..., None]
    painted += (edge - painted) * (opacity * rim)[..., None]
    painted += (inside - painted) * (opacity * cover)[..., None]
    frame[..., :3] = np.rint(painted)


def redraw(frame: Rgba, cels: Cels, ink: Record) -> None:
    """Draw a mouth or an eye of a drawing into `frame`, leaving its alpha alone."""
    edges, moves, to_layer = ink.edges[:, : ink.points], ink.moves[:, : ink.points], ink.to_layer
    height, width = cels.layers.shape[1:3]
    rows, columns = np.indices(frame.shape[:2])
    x, y = np.einsum("ij,jhw->ihw", to_layer, [columns, rows, np.ones_like(rows)])
    covered = (x >= 0) & (x < width - 1) & (y >= 0) & (y < height - 1)
    x, y = x[covered], y[covered]

    left, right = edges[0, 0, 0], edges[0, -1, 0]
    across = np.clip((2 * x - left - right) / max(right - left, 1e-3), -1, 1)
    top, bottom = (_edge(edge, x)[0] for edge in edges)
    distances = [_distance(edge, x, y) for edge in edges]
    between = (y > top) & (y < bottom) & (abs(across) < 1)
    cover = _ramp(0.5 + np.where(between, 1, -1) * np.minimum(*distances) / ink.softness)
    cover *= _ramp((bottom - top) / ink.softness)
    line = np.zeros_like(x)
    for distance, weight in zip(distances, ink.weights, strict=True):
        half = weight * (1 - ink.taper * across**2) / 2 / ink.softness
        line = np.maximum(line, np.minimum(_ramp(0.5 + half - distance / ink.softness), 2 * half))

    # Strokes follow an edge, and sideways only near it. The iris moves, and the corners do not.
    inward = np.minimum(x - left, edges[0, :, 0].max() - x)
    sideways = np.column_stack([_ramp(1 + inward / ink.reach), np.ones_like(x)])
    shifts = [np.zeros((len(x), 2))]
    shifts += [_carried(edge, move, x) * sideways for edge, move in zip(edges, moves, strict=True)]
    shifts += [_ramp(4 * inward / max(edges[0, :, 0].max() - left, 1e-3))[:, None] * ink.gaze]

    painted = frame[covered, :3].astype(float)
    for index, (layer, ride, inside) in enumerate(zip(*cels, strict=True)):
        if index == len(cels.layers) - 1:
            painted += (ink.colour - painted) * line[:, None]
        shift_x, shift_y = shifts[ride].T
        colour = _bilinear(layer, x - shift_x, y - shift_y)
        alpha = colour[:, 3] / 255 * ink.opacities[index] * (cover if inside else 1)
        painted += (colour[:, :3] - painted) * alpha[:, None]
    frame[covered, :3] = np.rint(painted)


def _carried(points: NDArray, moves: NDArray, x: NDArray) -> NDArray:
    """The move of an edge at `x`. Beyond a corner, it is the corner's."""
    along = np.maximum.accumulate(points[:, 0])
    segment = np.clip(np.searchsorted(along, x) - 1, 0, len(along) - 2)
    share = _ramp((x - along[segment]) / np.maximum(np.diff(along), 1e-3)[segment])
    return moves[segment] + np.diff(moves, axis=0)[segment] * share[:, None]


def _distance(points: NDArray, x: NDArray, y: NDArray) -> NDArray:
    """From a line through `points`."""
    offsets, steps = np.column_stack([x, y])[:, None] - points[:-1], np.diff(points, axis=0)
    along = _ramp((offsets * steps).sum(axis=-1) / np.maximum((steps**2).sum(axis=-1), 1e-6))
    return np.linalg.norm(offsets - along[..., None] * steps, axis=-1).min(axis=1)


def gather(frame: Rgba, to_frame: Float32, tile: Float32) -> None:
    """Fill `tile` (3, height, width) with the frame's colours, from 0 to 1.

    `to_frame` (2, 3) maps the tile to the frame. A texel averages samples about a pixel apart.
    """
    count = max(round(float(np.hypot(*to_frame[:, 0]))), 1)
    rows, columns = (np.indices([count * side for side in tile.shape[1:]]) + 0.5) / count - 0.5
    x, y = np.einsum("ij,jhw->ihw", to_frame, [columns, rows, np.ones_like(rows)])
    samples = _bilinear(frame, x, y).reshape(tile.shape[1], count, tile.shape[2], count, -1)
    tile[:] = samples.mean(axis=(1, 3))[..., :3].transpose(2, 0, 1) / 255


def retouch(frame: Rgba, to_tile: Float32, maps: Float32, strength: float) -> None:
    """Add to each colour c of the frame, from 0 to 1, `strength` times gain * c + bias.

    `maps` (height, width, 6) holds three gains and three biases, and `to_tile` (2, 3) maps the
    frame to it. They are smooth and the frame's pixels keep their detail, at any size.
    """
    rows, columns = np.indices(frame.shape[:2])
    x, y = np.einsum("ij,jhw->ihw", to_tile, [columns, rows, np.ones_like(rows)])
    inside = (x >= 0) & (x < maps.shape[1] - 1) & (y >= 0) & (y < maps.shape[0] - 1)
    gain, bias = np.split(_bilinear(maps, x[inside], y[inside]), 2, axis=1)
    colours = frame[inside, :3]
    frame[inside, :3] = np.rint(colours + strength * (gain * colours + 255 * bias)).clip(0, 255)


def yuv(image: NDArray[np.uint8], matrix: YuvMatrix) -> NDArray[np.uint8]:
    """Limited-range 4:2:0 planes (height * 3 / 2, width) of RGB, or of RGBA over the backdrop.

    An odd side gains a copy of its last line.
    """
    image = np.pad(image, ((0, len(image) % 2), (0, image.shape[1] % 2), (0, 0)), mode="edge")
    height, width, channels = image.shape
    alpha = image[..., 3:] / 255 if channels == 4 else 1.0
    colours = (image[..., :3] * alpha + BACKDROP * (1 - alpha)) / 255
    luma = colours @ [matrix.red, 1 - matrix.red - matrix.blue, matrix.blue]
    planes = [16 + 219 * luma]
    for channel, weight in ((2, matrix.blue), (0, matrix.red)):
        chroma = 128 + 112 * (colours[..., channel] - luma) / (1 - weight)
        planes.append(chroma.reshape(height // 2, 2, width // 2, 2).mean(axis=(1, 3)))
    return np.rint(np.concatenate(planes, axis=None)).astype(np.uint8).reshape(-1, width)


def _edge(points: NDArray, x: NDArray) -> tuple[NDArray, NDArray]:
    """An edge's height at `x`, and the cosine of its slope there."""
    along = np.maximum.accumulate(points[:, 0])
    slopes = np.diff(points[:, 1]) / np.maximum(np.diff(along), 1e-3)
    segment = np.clip(np.searchsorted(along, x) - 1, 0, len(slopes) - 1)
    height = points[segment, 1] + slopes[segment] * (x - along[segment])
    return height, 1 / np.sqrt(1 + slopes[segment] ** 2)


def _ramp(values: NDArray) -> NDArray:
    return np.clip(values, 0, 1)


def _bilinear(texture: NDArray, x: NDArray, y: NDArray) -> NDArray:
    height, width = texture.shape[:2]
    x, y = np.clip(x, 0, width - 1), np.clip(y, 0, height - 1)
    column, row = np.minimum(x.astype(int), width - 2), np.minimum(y.astype(int), height - 2)
    right, down = (x - column)[..., None], (y - row)[..., None]
    top = texture[row, column] * (1 - right) + texture[row, column + 1] * right
    bottom = texture[row + 1, column] * (1 - right) + texture[row + 1, column + 1] * right
    return top * (1 - down) + bottom * down
