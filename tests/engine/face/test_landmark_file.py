import json

import numpy as np
import pytest

from lipflap.engine import InputError
from lipflap.engine.face.landmark_file import parse_landmarks

POINTS = np.arange(120.0).reshape(60, 2)


def parse(encoding="utf-8", **fields):
    text = json.dumps(
        {"kind": "drawing", **fields}, default=np.ndarray.tolist, ensure_ascii=False, indent=1
    )
    return parse_landmarks(text.replace("\n", "\r\n").encode(encoding), "marks.json")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_any_encoding_that_an_editor_saves_is_read(encoding):
    assert np.array_equal(parse(encoding, points=POINTS, note="Zoë").points, POINTS)


def test_a_sequence_is_interpolated_to_25_fps():
    sequence = parse(fps=10, frames=[POINTS, POINTS + 10])
    assert [each.points[0, 0] for each in sequence] == pytest.approx([0, 4, 8, 10, 10])


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"points": POINTS, "kind": "statue"},
        {"points": POINTS[:59]},
        {"points": POINTS * np.nan},
        {"points": [[1, "x"]] * 60},
        {"frames": [POINTS]},
        {"frames": [POINTS], "fps": 0},
        {"frames": [], "fps": 25},
        {"frames": [POINTS, POINTS[1:]], "fps": 25},
    ],
)
def test_a_bad_file_is_refused_by_name(fields):
    with pytest.raises(InputError, match=r"^marks\.json: "):
        parse(**fields)
