import pytest

from lipflap.engine.pipeline import Pipeline


@pytest.fixture
def motions(monkeypatch):
    """The result of every step of any `Pipeline`."""
    recorded, step = [], Pipeline.step

    def recording_step(*arguments):
        recorded.append(step(*arguments))
        return recorded[-1]

    monkeypatch.setattr(Pipeline, "step", recording_step)
    return recorded
