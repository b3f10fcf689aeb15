import numpy as np
import pytest
from av.video.reformatter import ColorTrc

from lipflap.engine.media.tone_mapping import tone_map


# BT.2408's signal levels, in percent, for black, an 18% grey card, white paper and the peak.
@pytest.mark.parametrize(
    ("transfer", "levels"),
    [(ColorTrc.ARIB_STD_B67, [0, 38, 75, 100]), (ColorTrc.SMPTE2084, [0, 38, 58, 100])],
)
def test_hdr_greys_land_on_those_of_sdr_video(transfer, levels):
    greys = np.rint(np.repeat([levels], 3, axis=0).T[None] * 2.55).astype(np.uint8)
    shown = tone_map(np.ascontiguousarray(greys), transfer)[0]
    assert shown == pytest.approx(np.repeat([[0], [108], [250], [255]], 3, axis=1), abs=2)


def test_sdr_video_is_left_as_it_is():
    picture = np.full((2, 2, 3), (200, 90, 30), np.uint8)
    assert np.array_equal(tone_map(picture, ColorTrc.BT709), picture)
