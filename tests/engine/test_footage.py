from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from lipflap.engine import InputError
from lipflap.engine.footage import has_audio, read_pictures
from lipflap.testing.samples import SPEECH_FILE


def write(path, milliseconds, turn=0, mirror=False):
    """Silent frames at these times. Frame i has the grey 4i, and a white corner at its top left."""
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", 30, width=64, height=32, options={"qp": "0"})
        video.codec_context.time_base = Fraction(1, 1000)
        video.set_display_rotation(turn, hflip=mirror)
        for index, time in enumerate(milliseconds):
            image = np.full((32, 64, 3), 4 * index, np.uint8)
            image[:8, :8] = 255
            frame = av.VideoFrame.from_ndarray(image)
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            container.mux(video.encode(frame))
        container.mux(video.encode(None))
    return path


def shown(path):
    return [round(image[16, 16, 1] / 4) for image in read_pictures(path)]


def test_each_image_is_the_one_on_screen_in_the_middle_of_its_40_ms(tmp_path):
    times = [0, 10, 30, 50, 210, 230, 270, 310]
    path = write(tmp_path / "uneven.mkv", times)
    assert shown(path)[:8] == [1, 3, 3, 3, 3, 4, 5, 6]
    assert not has_audio(path)


def test_a_second_at_50_fps_that_starts_late_gives_25_images(tmp_path):
    assert len(shown(write(tmp_path / "late.mp4", range(5000, 6000, 20)))) == 25


@pytest.mark.parametrize("turn", [0, 90, 180, -90])
@pytest.mark.parametrize("mirror", [False, True])
def test_a_video_turned_by_its_metadata_comes_upright(tmp_path, turn, mirror):
    stored = np.rot90(next(read_pictures(write(tmp_path / "plain.mp4", [0, 40]))), turn // 90)
    image = next(read_pictures(write(tmp_path / "phone.mp4", [0, 40], turn, mirror)))
    assert np.array_equal(image, stored[:, ::-1] if mirror else stored)


def test_wide_pixels_are_made_square(tmp_path):
    with av.open(str(tmp_path / "tape.mp4"), "w") as container:
        video = container.add_stream("libx264", 25, width=48, height=32)
        video.codec_context.sample_aspect_ratio = Fraction(4, 3)
        container.mux(video.encode(av.VideoFrame(48, 32)) + video.encode(None))
    assert next(read_pictures(tmp_path / "tape.mp4")).shape == (32, 64, 3)


def test_a_file_with_no_video_is_refused_by_name():
    with pytest.raises(InputError, match=r"speech\.opus: the file has no video"):
        next(read_pictures(SPEECH_FILE))


def write_animation(path, delays):
    first, *rest = (Image.new("RGB", (64, 32), (40 * index,) * 3) for index in range(len(delays)))
    first.save(path, save_all=True, append_images=rest, duration=delays, lossless=True)
    return path


@pytest.mark.parametrize("suffix", ["webp", "avif", "gif", "png"])
def test_an_animated_image_plays_with_its_own_delays(tmp_path, suffix):
    path = write_animation(tmp_path / f"animation.{suffix}", [80, 40, 120, 80])
    assert shown(path) == [0, 0, 10, 20, 20, 20, 30, 30]
    assert not has_audio(path)


def test_a_webp_with_no_delays_plays_at_a_browsers_10_fps(tmp_path):
    assert len(shown(write_animation(tmp_path / "fast.webp", [0] * 4))) == 10


def test_a_damaged_webp_is_refused_by_name(tmp_path):
    path = write_animation(tmp_path / "cut.webp", [40] * 4)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match=r"cut\.webp: not a video"):
        shown(path)
