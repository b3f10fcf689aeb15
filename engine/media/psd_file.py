"""Reading a Photoshop document's tree of layers. Limits are checked before any pixel is decoded."""

import io
import logging
import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from PIL import Image

from ..errors import InputError

MAX_PSD_BYTES = 200_000_000
MAX_PSD_LAYERS = 500  # groups included
MAX_MEGAPIXELS = 100  # of any picture, and of any one layer
_MAX_TOTAL_MEGAPIXELS = 2000  # in all layers and masks, which bounds the time that decoding takes
_MAX_DECODED_BYTES = 8 * MAX_MEGAPIXELS * 10**6  # of one image: RGBA at 16 bits
_MAX_NESTING = 24
_SIGNATURE = b"8BPS"
_HEADER = struct.Struct(">4sH6xHIIHH")
_RLE = 1
_MAX_RATIOS = (1, 64, 1032, 1032)  # by compression method: raw, PackBits, and deflate twice

Box = tuple[int, int, int, int]  # left, top, right, bottom


@dataclass(frozen=True, eq=False)
class PsdNode:
    """A layer or a group."""

    name: str
    visible: bool
    opacity: float  # from 0 to 1, the fill's included
    blend_mode: str  # the name of a member of psd-tools' `BlendMode`
    clipping: bool
    box: Box
    mask_box: Box | None
    children: "tuple[PsdNode, ...] | None"  # back to front, or None for a layer
    is_raster: bool  # False if an adjustment, a fill, an effect or a vector mask adds to its pixels
    source: Any  # psd-tools' layer


class PsdFile:
    """A parsed PSD or PSB, whose pixels are decoded on request. Failures raise `InputError`."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        from psd_tools import ParseLimits, PSDImage  # lazy, as few pictures need it

        logging.getLogger("psd_tools").setLevel(logging.CRITICAL)  # It logs every unknown block.
        self.name = name
        with self._reporting_damage():
            _check_header(file, name)
            limits = ParseLimits(MAX_PSD_BYTES, max_nesting_depth=_MAX_NESTING)
            self._psd = PSDImage.open(file, parse_limits=limits)
            _check_layers(self._psd, name)
            _check_merged_image(self._psd)
            self.size: tuple[int, int] = self._psd.size
            self.nodes = tuple(_read_node(layer) for layer in self._psd)

    def decode_merged(self) -> Image.Image | None:
        """The flattened copy that the editor stored, or None if it is missing or a placeholder."""
        with self._reporting_damage():
            if (image := self._psd.topil()) is None:
                return None
            image = image if image.mode in ("RGB", "RGBA") else image.convert("RGBA")
            is_blank = all(low == high for low, high in np.array(image.getextrema()))
            return None if is_blank and self.nodes else image

    def decode_layer(self, node: PsdNode) -> Image.Image | None:
        """The RGBA pixels of `node.box`, or None for an empty layer."""
        with self._reporting_damage():
            if (image := node.source.topil()) is None or image.mode == "RGBA":
                return image
            image = image.convert("RGBA")
            if self._psd.color_mode.name == "CMYK" and (alpha := node.source.topil(-1)):
                image.putalpha(alpha)
            return image

    def decode_mask(self, node: PsdNode) -> tuple[Image.Image | None, int]:
        """The grey pixels of `node.mask_box`, and the mask's level outside that box."""
        with self._reporting_damage():
            return node.source.mask.topil(), node.source.mask.background_color

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        from psd_tools import PSDDecompressionWarning

        try:
            with warnings.catch_warnings(action="ignore"):
                # psd-tools would paint a damaged channel black.
                warnings.simplefilter("error", PSDDecompressionWarning)
                yield
        except (InputError, MemoryError):
            raise
        except Exception as error:  # The parser's errors share no narrower base.
            cause = " ".join(str(error.args[0] if error.args else "it cannot be parsed").split())
            if isinstance(error, struct.error | EOFError):
                cause = "it was cut short"
            elif isinstance(error, PSDDecompressionWarning):
                cause = "its pixels cannot be decompressed"
            raise InputError(
                f"{self.name}: the PSD is damaged ({cause:.100}); save it again, or export a PNG"
            ) from None


def is_psd(file: IO[bytes]) -> bool:
    start = file.read(len(_SIGNATURE))
    file.seek(0)
    return start == _SIGNATURE


def walk(nodes: Sequence[PsdNode]) -> Iterator[PsdNode]:
    for node in nodes:
        yield node
        yield from walk(node.children or ())


def _read_node(layer: Any) -> PsdNode:  # noqa: ANN401
    from psd_tools.api.layers import AdjustmentLayer, FillLayer

    record, mask, is_group = layer.low_level, layer.mask, layer.is_group()
    is_procedural = isinstance(layer, AdjustmentLayer | FillLayer)
    return PsdNode(
        # A Unicode name may end in a NUL, or hold half of a surrogate pair.
        name=" ".join("".join(c if c.isprintable() else " " for c in layer.name).split()),
        visible=layer.visible,
        opacity=layer.opacity * layer.fill_opacity / 255**2,
        blend_mode=layer.blend_mode.name,
        clipping=bool(record.clipping),
        box=(record.left, record.top, record.right, record.bottom),
        mask_box=mask.bbox if mask and not mask.disabled else None,
        children=tuple(_read_node(child) for child in layer) if is_group else None,
        is_raster=not (is_procedural or layer.has_effects() or layer.has_vector_mask()),
        source=layer,
    )


def _check_header(file: IO[bytes], name: str) -> None:
    """The checks that need only the first bytes of each section."""
    if file.seek(0, io.SEEK_END) > MAX_PSD_BYTES:
        raise InputError(f"{name}: the PSD is over the limit of {MAX_PSD_BYTES // 10**6} MB")
    file.seek(0)
    _, version, channels, height, width, depth, _ = _HEADER.unpack(file.read(_HEADER.size))
    if depth not in (1, 8, 16, 32):
        raise ValueError(f"it claims {depth} bits a channel")
    _check_size(width, height, channels * depth, "the picture", name)
    for _ in ("colour mode data", "image resources"):
        file.seek(*struct.unpack(">I", file.read(4)), io.SEEK_CUR)
    lengths = struct.Struct(">QQh" if version == 2 else ">IIh")
    section, layer_info, records = lengths.unpack(file.read(lengths.size).ljust(lengths.size))
    if section and layer_info and abs(records) > 2 * MAX_PSD_LAYERS:  # A group takes two records.
        raise _too_many_layers(name)
    file.seek(0)


def _check_layers(psd: Any, name: str) -> None:  # noqa: ANN401
    layers, total = list(psd.descendants()), 0
    if len(layers) > MAX_PSD_LAYERS:
        raise _too_many_layers(name)
    for layer in layers:
        record = layer.low_level
        sizes = [(record.width, record.height), *record.channel_sizes]
        for width, height in sizes:
            _check_size(width, height, len(record.channel_info) * psd.depth, "a layer", name)
        for channel, (width, height) in zip(record.channel_info, sizes[1:], strict=True):
            stored = channel.length - 2  # after the compression method
            if 0 < stored < width * height * psd.depth // 8 // max(_MAX_RATIOS):
                raise ValueError("a layer is larger than its pixels can fill")
        total += max(width * height for width, height in sizes)
    if total > _MAX_TOTAL_MEGAPIXELS * 10**6:
        raise InputError(
            f"{name}: the layers have over {_MAX_TOTAL_MEGAPIXELS} megapixels in all; merge some, "
            "or scale the picture down"
        )


def _check_merged_image(psd: Any) -> None:  # noqa: ANN401
    """The merged image ends the file, so its length tells whether the file is whole."""
    merged, rows = psd.low_level.image_data, psd.height * psd.channels
    needed = rows * (psd.width * psd.depth // 8) // _MAX_RATIOS[merged.compression]
    if merged.compression == _RLE:
        row_length = np.dtype(">u4" if psd.version == 2 else ">u2")
        table = rows * row_length.itemsize
        if len(merged.data) < table:
            raise EOFError
        needed = max(needed, table + int(np.frombuffer(merged.data, row_length, rows).sum()))
    if len(merged.data) < needed:
        raise EOFError


def _check_size(width: int, height: int, pixel_bits: int, subject: str, name: str) -> None:
    if width * height > MAX_MEGAPIXELS * 10**6:
        raise InputError(f"{name}: {subject} has over {MAX_MEGAPIXELS} megapixels; scale it down")
    if width * height * pixel_bits > 8 * _MAX_DECODED_BYTES:
        raise InputError(
            f"{name}: {subject} takes over {_MAX_DECODED_BYTES // 10**6} MB once decoded; save it "
            "with 8 bits a channel and no extra channels"
        )


def _too_many_layers(name: str) -> InputError:
    return InputError(f"{name}: the PSD has over {MAX_PSD_LAYERS} layers; merge or delete some")
