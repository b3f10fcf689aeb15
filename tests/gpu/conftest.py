"""Each test that takes `gpu` runs on the emulated GPU, and again on a real one if there is one."""

import pytest

from lipflap.kernels.cuda import GpuError
from lipflap.kernels.cuda.device import open_gpu

from .emulator import EmulatedGpu


def pytest_itemcollected(item):
    """So that `-k real` selects all that need a GPU."""
    if "real" in item.fixturenames:
        item.extra_keyword_matches.add("real")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LIPFLAP_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def build_folder(tmp_path_factory):
    """The folder of what is compiled for the host."""
    return tmp_path_factory.mktemp("emulator")


@pytest.fixture
def emulated(build_folder):
    gpu = EmulatedGpu(build_folder)
    yield gpu
    gpu.driver.close()


@pytest.fixture
def real():
    try:
        return open_gpu()
    except GpuError as error:
        pytest.skip(str(error))


@pytest.fixture(params=["emulated", "real"])
def gpu(request):
    return request.getfixturevalue(request.param)
