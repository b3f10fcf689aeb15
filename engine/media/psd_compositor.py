"""Compositing a PSD's layers, at any size and with any of them shown.

psd-tools' own compositor decodes every layer on each call, and holds whole canvases as floats.
This one caches cropped 8-bit layers. It draws no adjustments or effects, so `read_picture` checks
it against the flattened copy in the file.
"""

import logging
import math
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace

import cv2
import numpy as np
from PIL import Image

from ...kernels.reference import source_over
from ..arrays import Pixels
from .alpha import composite_over
from .psd_file import Box, PsdFile, PsdNode, walk

MIN_OPAQUE_ALPHA = 250  # Some editors leave an alpha just short of 255 all over an image.
_MAX_CACHED_PIXELS = 100_000_000
_BAND_ROWS = 128  # blended at a time, as floats
_COMPARED_SIDE = 512  # pixels
_MAX_MEAN_ERROR, _WRONG_LEVELS, _MAX_WRONG_SHARE = 1.5, 24, 0.001

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Patch:
    """Pixels on a part of the canvas."""

    image: Pixels  # (height, width, 4): straight alpha
    x: int = 0
    y: int = 0

    @property
    def box(self) -> Box:
        return self.x, self.y, self.x + self.image.shape[1], self.y + self.image.shape[0]

    def view(self, box: Box) -> Pixels:
        """The pixels in a box of the canvas that lies within the patch."""
        return self.image[box[1] - self.y : box[3] - self.y, box[0] - self.x : box[2] - self.x]

    def copy(self) -> "Patch":
        return replace(self, image=self.image.copy())

    @classmethod
    def blank(cls, boxes: Sequence[Box]) -> "Patch":
        """A transparent patch that spans the boxes."""
        (left, top), (right, bottom) = np.min(boxes, axis=0)[:2], np.max(boxes, axis=0)[2:]
        return cls(np.zeros((bottom - top, right - left, 4), np.uint8), int(left), int(top))


@dataclass(frozen=True, eq=False)
class Element:
    """A layer, or a group that is blended whole, with its mask, opacity and clipped layers."""

    path: tuple[PsdNode, ...]  # from the outermost group to the layer
    patch: Patch

    @property
    def blend_mode(self) -> str:
        mode = self.path[-1].blend_mode
        return "NORMAL" if mode == "PASS_THROUGH" else mode


class PsdCompositor:
    """Draws a PSD with `side` pixels at most along its longer side.

    `shown` holds the nodes that are switched on. A node inside a hidden group stays hidden.
    """

    def __init__(self, psd: PsdFile, side: float) -> None:
        self.psd, scale = psd, min(side / max(psd.size), 1)
        self.width, self.height = (max(round(length * scale), 1) for length in psd.size)
        self.saved_state = frozenset(node for node in walk(psd.nodes) if node.visible)
        self._cache: dict[PsdNode, Patch | None] = {}
        self._cached_pixels = 0

    @property
    def is_cache_full(self) -> bool:
        """Whether layers are now decoded again for each picture."""
        return self._cached_pixels > _MAX_CACHED_PIXELS

    def read_picture(self) -> tuple[Pixels, bool]:
        """The picture as saved, RGB or RGBA, and whether compositing the layers gives it."""
        merged, drawn = self.psd.decode_merged(), self.composite(self.saved_state)
        if merged is None:
            if not all(node.is_raster for node in self.saved_state):
                _log.warning(
                    "%s: holds no flattened copy, so its adjustments and effects are left out; "
                    "save it with Maximize Compatibility",
                    self.psd.name,
                )
            return without_opaque_alpha(drawn), True
        stored = np.asarray(merged.resize((self.width, self.height), Image.Resampling.BICUBIC))
        if self.psd.nodes and stored.shape[2] == 3 and _has_plain_backdrop(stored, drawn):
            # Some editors flatten onto white or black, which also tints the soft edges.
            is_solid = drawn[..., 3:] == 255
            stored = np.where(is_solid, np.dstack([stored, drawn[..., 3]]), drawn)
        is_exact = bool(self.psd.nodes) and looks_same(stored, drawn)
        return without_opaque_alpha(drawn if is_exact else stored), is_exact

    def composite(self, shown: Set[PsdNode]) -> Pixels:
        """RGBA, of the canvas's size."""
        canvas = Patch.blank([(0, 0, self.width, self.height)])
        for element in self._elements(self.psd.nodes, shown, (), ("PASS_THROUGH",)):
            blend(canvas, element.patch, element.blend_mode)
        return canvas.image

    def elements(self, shown: Set[PsdNode]) -> list[Element]:
        """What is visible, back to front, with every plain group opened."""
        return list(self._elements(self.psd.nodes, shown, (), ("PASS_THROUGH", "NORMAL")))

    def _elements(
        self,
        nodes: Sequence[PsdNode],
        shown: Set[PsdNode],
        path: tuple[PsdNode, ...],
        opened_modes: tuple[str, ...],
    ) -> Iterator[Element]:
        for base, *clipped in _clipping_groups(nodes):
            if base not in shown or not base.opacity:
                continue
            clipped = [node for node in clipped if node in shown]
            is_plain = base.opacity == 1 and not (base.mask_box or clipped)
            if base.children is not None and is_plain and base.blend_mode in opened_modes:
                yield from self._elements(base.children, shown, (*path, base), opened_modes)
            elif patch := self._draw(base, shown):
                patch = patch.copy() if clipped else patch
                for node in clipped:
                    if front := self._draw(node, shown):
                        blend_atop(patch, _faded(front, node.opacity), node.blend_mode)
                yield Element((*path, base), _faded(patch, base.opacity))

    def _draw(self, node: PsdNode, shown: Set[PsdNode]) -> Patch | None:
        """A node with its mask applied, or None if it is empty. The result must not be changed."""
        if node.children is not None:
            group = None
            for element in self._elements(node.children, shown, (), ("PASS_THROUGH",)):
                group = grown(group, element.patch.box)
                blend(group, element.patch, element.blend_mode)
            return group and self._masked(group, node)
        if node in self._cache:
            return self._cache[node]
        patch = self._resampled(self.psd.decode_layer(node), node.box)
        patch = patch and _trimmed(self._masked(patch, node))
        self._cached_pixels += patch.image.size // 4 if patch else 0
        if not self.is_cache_full:
            self._cache[node] = patch
        return patch

    def _masked(self, patch: Patch, node: PsdNode) -> Patch:
        if node.mask_box is None:
            return patch
        image, outside = self.psd.decode_mask(node)
        weights = Patch(np.full(patch.image.shape[:2], outside, np.uint8), patch.x, patch.y)
        mask = self._resampled(image, node.mask_box, outside)
        if mask and (box := intersection(mask.box, patch.box)):
            weights.view(box)[:] = mask.view(box)
        patch = patch.copy()
        patch.image[..., 3] = (patch.image[..., 3] * weights.image.astype(np.uint16) + 127) // 255
        return patch

    def _resampled(self, image: Image.Image | None, box: Box, outside: int = 0) -> Patch | None:
        """The part of a layer's or a mask's image that is on the canvas, at the canvas's scale."""
        if image is None or not (inside := intersection(box, (0, 0, *self.psd.size))):
            return None
        origin, limits = np.tile(box[:2], 2), np.tile(self.psd.size, 2)
        scale = np.tile([self.width, self.height], 2) / limits
        if (scale == 1).all():
            return Patch(np.asarray(image.crop((inside - origin).tolist())), *inside[:2])
        # Whole output pixels, with room for the filter's support, keep all layers on one grid.
        target = np.rint(inside * scale + [-3, -3, 3, 3]).clip(0, np.rint(limits * scale))
        source = (target / scale).clip(0, limits)
        left, top, right, bottom = *map(math.floor, source[:2]), *map(math.ceil, source[2:])
        padded = Image.new(image.mode, (right - left, bottom - top), outside)
        padded.paste(image, (box[0] - left, box[1] - top))
        x, y, x_end, y_end = map(int, target)
        window = tuple((source - [left, top, left, top]).tolist())
        resized = padded.resize((x_end - x, y_end - y), Image.Resampling.BICUBIC, window)
        return Patch(np.asarray(resized), x, y)


def blend(behind: Patch, front: Patch, mode: str) -> None:
    """Blend `front` over `behind` in place, as in W3C's Compositing and Blending."""
    for under, top in _overlapping_bands(behind, front):
        if mode != "NORMAL":
            top = top.copy()
            top[..., :3] = _mix(top, _blended_colours(under, top, mode), under[..., 3:])
        source_over(under, top)


def blend_atop(behind: Patch, front: Patch, mode: str) -> None:
    """As `blend`, but clipped to `behind`, whose alpha stays."""
    for under, top in _overlapping_bands(behind, front):
        under[..., :3] = _mix(under, _blended_colours(under, top, mode), top[..., 3:])


def grown(patch: Patch | None, box: Box) -> Patch:
    """`patch` itself if it spans `box`, or else a larger copy."""
    if patch and intersection(patch.box, box) == box:
        return patch
    larger = Patch.blank([box, patch.box] if patch else [box])
    if patch:
        larger.view(patch.box)[:] = patch.image
    return larger


def intersection(first: Box, second: Box) -> Box | None:
    left, top = max(first[0], second[0]), max(first[1], second[1])
    right, bottom = min(first[2], second[2]), min(first[3], second[3])
    return (left, top, right, bottom) if left < right and top < bottom else None


def looks_same(first: Pixels, second: Pixels) -> bool:
    """Whether two RGB or RGBA images differ by no more than rounding and resampling explain."""
    factor = math.ceil(max(first.shape[:2]) / _COMPARED_SIDE)
    pair = [np.asarray(Image.fromarray(each).reduce(factor)) for each in (first, second)]
    differences = [cv2.absdiff(*(composite_over(each, grey) for each in pair)) for grey in (0, 255)]
    error = np.max(differences, axis=(0, 3))
    area = max(np.count_nonzero(pair[0][..., 3:].all(axis=-1)), 1)
    is_close = error.sum() <= _MAX_MEAN_ERROR * area
    return bool(is_close and (error > _WRONG_LEVELS).sum() <= _MAX_WRONG_SHARE * area)


def without_opaque_alpha(image: Pixels) -> Pixels:
    is_opaque = image.shape[2] == 4 and image[..., 3].min() >= MIN_OPAQUE_ALPHA
    return np.ascontiguousarray(image[..., :3]) if is_opaque else image


def _has_plain_backdrop(stored: Pixels, drawn: Pixels) -> bool:
    """Whether the stored RGB image has one colour wherever the layers leave the canvas empty."""
    is_empty = cv2.erode((drawn[..., 3] == 0).view(np.uint8), np.ones((5, 5), np.uint8))
    _, deviation = cv2.meanStdDev(stored, mask=is_empty)
    return bool(drawn[..., 3].any() and np.max(deviation) < 1)


def _clipping_groups(nodes: Sequence[PsdNode]) -> list[list[PsdNode]]:
    """Each base, followed by the nodes that are clipped to it."""
    groups: list[list[PsdNode]] = []
    for node in nodes:
        if node.clipping and groups:
            groups[-1].append(node)
        else:
            groups.append([node])
    return groups


def _overlapping_bands(behind: Patch, front: Patch) -> Iterator[tuple[Pixels, Pixels]]:
    if box := intersection(behind.box, front.box):
        under, top = behind.view(box), front.view(box)
        for row in range(0, len(under), _BAND_ROWS):
            yield under[row : row + _BAND_ROWS], top[row : row + _BAND_ROWS]


def _blended_colours(under: Pixels, top: Pixels, mode: str) -> np.ndarray:
    if mode in ("NORMAL", "PASS_THROUGH"):
        return top[..., :3]
    from psd_tools.composite.blend import get_blend_func
    from psd_tools.constants import BlendMode

    backdrop, source = (each[..., :3] / np.float32(255) for each in (under, top))
    with np.errstate(all="ignore"):
        return 255 * np.nan_to_num(get_blend_func(BlendMode[mode])(backdrop, source)).clip(0, 1)


def _mix(image: Pixels, colours: np.ndarray, alpha: Pixels) -> np.ndarray:
    start = image[..., :3].astype(np.float32)
    return start + (colours - start) * (alpha / np.float32(255)) + 0.5


def _faded(patch: Patch, opacity: float) -> Patch:
    if opacity < 1:
        patch = patch.copy()
        patch.image[..., 3] = patch.image[..., 3] * np.float32(opacity) + 0.5
    return patch


def _trimmed(patch: Patch) -> Patch | None:
    x, y, width, height = cv2.boundingRect(patch.image[..., 3].copy())
    image = patch.image[y : y + height, x : x + width].copy()
    return Patch(image, patch.x + x, patch.y + y) if width else None
