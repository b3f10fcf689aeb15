import pytest
import torch

from lipflap.engine import Animator
from lipflap.engine.outputs.video import write_video


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def talking_video(tmp_path_factory, avatar, speech):
    """Four seconds of the photo speaking, which stand in for real footage."""
    path = tmp_path_factory.mktemp("talking") / "ann & bo.mkv"
    sound, rate = speech
    write_video(path, Animator(avatar, seed=7).feed(sound[: 4 * rate], rate))
    return path
