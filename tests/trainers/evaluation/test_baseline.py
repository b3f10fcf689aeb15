from itertools import islice

import cv2
import numpy as np
import pytest

from lipflap.engine.errors import InputError
from lipflap.engine.footage import read_pictures
from lipflap.engine.frame import Frame
from lipflap.engine.outputs.video import write_video
from lipflap.engine.weights import Weights
from lipflap.trainers.evaluation.baseline import evaluate_baseline, match_videos


@pytest.fixture
def scored(talking_video, tmp_path):
    """Scores a silent baseline whose frames are `change(index, real)`, for 2 of the 4 s."""

    def score(change):
        images = (
            change(*indexed) for indexed in enumerate(islice(read_pictures(talking_video), 50))
        )
        frames = (Frame(image, np.zeros(640, np.int16), 16000, i) for i, image in enumerate(images))
        write_video(tmp_path / f"{talking_video.stem}.mp4", frames)
        rows = evaluate_baseline(
            match_videos([talking_video], tmp_path), Weights.load(), None, None
        )
        return {row.name: row.value for row in rows}

    return score


def test_a_copy_at_another_size_scores_as_one_despite_frames_with_no_face(scored):
    values = scored(lambda i, real: cv2.resize(real, (384, 384)) * (not 21 <= i < 26))
    assert values["Lip sync"] > 0.95 and abs(values["Lag, ms"]) < 10
    assert values["Mouth PSNR"] > 28 and values["LMD, px"] < 1
    assert values["Frames with a face"] == pytest.approx(0.9, abs=0.03)
    assert values["Fraction of the real frames compared"] == pytest.approx(0.5, abs=0.02)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_video_with_no_face_at_all_is_scored_on_its_pixels_alone(scored):
    values = scored(lambda _, real: np.full_like(real, 128))
    assert values["Frames with a face"] == values["Lip sync"] == 0
    assert np.isnan([values["LMD, px"], values["Lag, ms"]]).all() and 0 < values["SSIM"] < 0.6


def test_lmd_sees_a_head_that_is_out_of_place(scored):
    values = scored(lambda _, real: np.roll(real, 10, axis=1))
    assert values["LMD, px"] == pytest.approx(10, abs=1)
    assert values["LMD of the lips, px"] < 1


def test_a_video_that_ends_before_the_real_face_appears_is_refused(talking_video, tmp_path):
    face = next(read_pictures(talking_video))
    for name, count in (("real.mp4", 32), ("generated.mp4", 26)):
        frames = (Frame(face * (i > 28), np.zeros(640, np.int16), 16000, i) for i in range(count))
        write_video(tmp_path / name, frames)
    with pytest.raises(InputError, match="ends before"):
        evaluate_baseline(
            [(tmp_path / "real.mp4", tmp_path / "generated.mp4")], Weights.load(), None, None
        )


def test_another_framing_is_refused(scored):
    with pytest.raises(InputError, match="256x128 is not the shape"):
        scored(lambda _, real: real[:128])


def test_a_missing_video_is_named_and_not_left_out(talking_video, tmp_path):
    (tmp_path / "other.mp4").touch()
    with pytest.raises(InputError, match="needs one video named ann & bo"):
        match_videos([talking_video], tmp_path)
