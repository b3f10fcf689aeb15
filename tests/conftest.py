import pytest
from PIL import Image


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
def footage(avatar):
    """Two seconds of the photo speaking, as a webcam's pictures."""
    from lipflap.testing.samples import talking_footage

    return talking_footage(avatar, 50)
