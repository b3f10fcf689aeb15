from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw


@pytest.fixture(scope="session")
def speech():
    """Three sentences with silence before, between and after: (float32 mono, rate)."""
    from lipflap.testing.samples import load_speech

    samples = load_speech(16000)
    samples.flags.writeable = False
    return samples, 16000


@pytest.fixture(scope="session")
def photo(tmp_path_factory):
    from skimage import data

    path = tmp_path_factory.mktemp("photo") / "astronaut.png"
    Image.fromarray(data.astronaut()).save(path)
    return path


@pytest.fixture(scope="session")
def avatar(photo):
    from lipflap.engine.avatar import Avatar

    return Avatar.load(photo)


@pytest.fixture(scope="session")
def two_faces(photo):
    """A picture with a larger face on the left and a smaller one on the right."""
    head = Image.open(photo).crop((100, 0, 356, 256))
    pair = Image.new("RGB", (448, 256), "grey")
    pair.paste(head)
    pair.paste(head.resize((192, 192)), (256, 32))
    pair.save(photo.with_name("pair.png"))
    return photo.with_name("pair.png")


@pytest.fixture(scope="session")
def character():
    """Our first drawn character, which has transparency."""
    from lipflap.engine import Avatar, characters
    from lipflap.engine.face.landmark_file import read_landmarks

    picture, points = characters.paths(characters.NAMES[0])
    return Avatar.load(picture, landmarks=read_landmarks(points))


@pytest.fixture(scope="session")
def sprites(tmp_path_factory):
    """The paths of an artist's pictures of one character, by the names of their faces."""
    from lipflap.trainers.characters.cast import BUILT_IN
    from lipflap.trainers.synthetic.drawer import draw_character

    folder, (design, calm) = tmp_path_factory.mktemp("sprites"), BUILT_IN["mio"][:2]
    faces = {
        "normal": {},
        "open": {"mouth_open": 0.18, "mouth_round": 0.3},
        "blink": {"eyes_open": (0.0, 0.0)},
        "angry": {"frown": 1.0},
        "laugh": {"eyes_open": (0.0, 0.0), "mouth_open": 0.2},
    }
    to_image = np.array([[100.0, 0, 180], [0, 100, 190]])
    for name, changes in faces.items():
        pixels, points = draw_character(design, replace(calm, **changes), (360, 380), to_image)
        image = Image.fromarray(pixels)
        for x, y in points[[47, 48]] + (0, 34) if name == "angry" else ():  # blush
            ImageDraw.Draw(image).ellipse((x - 14, y - 6, x + 14, y + 6), (240, 90, 110, 255))
        image.save(folder / f"{name}.png")
    return {name: folder / f"{name}.png" for name in faces}


@pytest.fixture(scope="session")
def expressive(sprites):
    """An avatar with the artist's expressions "angry", which is also built in, and "大 笑い"."""
    from lipflap.engine import Avatar

    named = {"angry": sprites["angry"], "大 笑い": sprites["laugh"]}
    return Avatar.load(sprites["normal"], named_expressions=named)


@pytest.fixture(scope="session")
def layered_character():
    """The same character as layers."""
    from lipflap.engine import Avatar, characters

    return Avatar.load(characters.avatar_path(characters.NAMES[0]))


@pytest.fixture(scope="session")
def footage(avatar):
    """Two seconds of the photo speaking, as a webcam's pictures."""
    from lipflap.testing.samples import talking_footage

    return talking_footage(avatar, 50)
