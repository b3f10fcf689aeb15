import io
import struct
import tracemalloc

import numpy as np
import pytest
from psd_tools import PSDImage
from psd_tools.composite import composite

from lipflap.engine import InputError
from lipflap.engine.media import psd_file
from lipflap.engine.media.alpha import composite_over
from lipflap.engine.media.image_file import read_image, read_reduced_image
from lipflap.testing.psd_files import LayerSpec, write_psd

SIZE = (48, 40)


def noise(seed, width=24, height=20):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 4), np.uint8)


def read(data):
    return read_image(io.BytesIO(data), "a.psd")


@pytest.fixture(scope="module")
def document():
    clipped = [
        LayerSpec("肌", noise(1), (4, 4)),
        LayerSpec("影", noise(2), (10, 8), clipping=True, blend_mode="MULTIPLY", opacity=200),
    ]
    return write_psd(
        SIZE,
        [
            LayerSpec("off the edge", noise(0), (-6, 26)),
            LayerSpec("顔", clipped, blend_mode="NORMAL", opacity=180),
            LayerSpec("masked", noise(3), (20, 14), mask=noise(4)[..., 0].copy()),
            LayerSpec("hidden", [LayerSpec("inside", noise(5))], visible=False),
            LayerSpec("light", [LayerSpec("glow", noise(6), (14, 2), blend_mode="SCREEN")]),
        ],
    )


def test_groups_clipping_masks_and_blend_modes_match_psd_tools(document):
    colour, _, alpha = composite(PSDImage.open(io.BytesIO(document)), force=True)
    expected = np.rint(255 * np.dstack([colour, alpha])).astype(np.uint8)
    for backdrop in (0, 255):
        ours, theirs = (composite_over(each, backdrop) for each in (read(document), expected))
        assert abs(ours.astype(int) - theirs).max() <= 4


def test_a_reduced_psd_keeps_its_layers_in_place():
    square = np.full((16, 16, 4), 255, np.uint8)
    data = write_psd(SIZE, [LayerSpec("square", square, (12, 8))])
    image, side = read_reduced_image(io.BytesIO(data), "a.psd", 24)
    rows, columns = np.nonzero(image[..., 3] > 127)
    assert (side, image.shape) == (48, (20, 24, 4))
    assert (columns.min(), columns.max(), rows.min(), rows.max()) == (6, 13, 4, 11)


def test_a_flat_psd_is_its_picture():
    picture = noise(0, *SIZE)[..., :3].copy()
    assert np.array_equal(read(write_psd(SIZE, [], picture)), picture)


def test_the_flattened_copy_wins_where_the_layers_do_not_give_it():
    layer = noise(0, *SIZE) | np.uint8([0, 0, 0, 255])
    adjusted = 255 - layer[..., :3]
    assert np.array_equal(read(write_psd(SIZE, [LayerSpec("a", layer)], adjusted)), adjusted)


def test_a_copy_that_was_flattened_onto_white_keeps_its_transparency():
    picture = np.zeros((40, 48, 4), np.uint8)
    picture[10:30, 10:30] = [200, 30, 30, 255]
    data = write_psd(SIZE, [LayerSpec("a", picture)], composite_over(picture, 255))
    assert np.array_equal(read(data), picture)


def test_limits_are_refused_before_any_pixel_is_decoded(document, monkeypatch):
    def refusal(data):
        with pytest.raises(InputError) as error:
            read(data)
        return str(error.value)

    def patched(old, new):
        assert old in document
        return document.replace(old, new, 1)

    many = write_psd(SIZE, [LayerSpec("dot", noise(0, 1, 1))] * 501)
    monkeypatch.setattr(psd_file.PsdFile, "decode_merged", None)
    canvas, layer = struct.pack(">II", 40, 48), struct.pack(">4i", 4, 4, 24, 28)
    assert "picture has over 100 mega" in refusal(patched(canvas, struct.pack(">II", 10001, 10000)))
    assert "layer has over 100 mega" in refusal(
        patched(layer, struct.pack(">4i", 0, 0, 20000, 9000))
    )
    assert "cut short" in refusal(patched(canvas, struct.pack(">II", 9000, 9000)))
    assert "can fill" in refusal(patched(layer, struct.pack(">4i", 0, 0, 9000, 9000)))
    assert "cut short" in refusal(document[:-5])
    assert "over 500 layers" in refusal(many)
    monkeypatch.setattr(psd_file, "MAX_PSD_BYTES", len(document) - 1)
    assert "over the limit" in refusal(document)


def test_a_mutated_psd_is_read_or_refused_in_one_line_with_little_memory(document):
    random, refused = np.random.default_rng(15), 0
    read(document)  # Imports are not traced.
    tracemalloc.start()
    try:
        for _ in range(100):
            data = np.frombuffer(document, np.uint8).copy()
            places = random.integers(4, random.choice([40, 1200, len(data)]), random.integers(1, 4))
            data[places] = random.choice([0, 1, 127, 255, random.integers(256)], len(places))
            try:
                assert read(data.tobytes()).dtype == np.uint8
            except InputError as error:
                assert str(error).startswith("a.psd: ") and "\n" not in str(error)
                refused += 1
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 10 < refused < 100 and peak < 100e6
