import pytest
from PIL import Image
from skimage import data

from lipflap.benchmarks.speech import load_speech


@pytest.fixture(scope="session")
def speech():
    """Three sentences with silence before, between and after: (float32 mono, rate)."""
    samples = load_speech(16000)
    samples.flags.writeable = False
    return samples, 16000


@pytest.fixture(scope="session")
def photo(tmp_path_factory):
    path = tmp_path_factory.mktemp("photo") / "astronaut.png"
    Image.fromarray(data.astronaut()).save(path)
    return path


@pytest.fixture(scope="session")
def avatar(photo):
    from lipflap.engine.avatar import Avatar

    return Avatar.load(photo)
