import pytest

from lipflap.engine.pipeline import Pipeline


@pytest.fixture
def motions(monkeypatch):
    """All that any puppet makes."""
    made, move = [], Pipeline.step

    def noted(*given):
        made.append(move(*given))
        return made[-1]

    monkeypatch.setattr(Pipeline, "step", noted)
    return made
