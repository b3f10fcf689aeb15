import numpy as np
import pytest

from lipflap.engine import Settings
from lipflap.engine.face.layout import lip_gap
from lipflap.engine.pipeline import Pipeline
from lipflap.engine.playout import LivePlayout, PacedPlayout


@pytest.mark.parametrize("kind", [PacedPlayout, LivePlayout])
def test_ending_an_utterance_gives_the_index_of_its_last_frame(kind):
    playout = kind()
    assert playout.end_utterance() == -1
    playout.push(np.ones(2 * 640 + 5, np.int16), 16000)
    assert playout.end_utterance() == playout.end_utterance() == 2
    cues = [playout.poll(index / 25) for index in range(3)]
    assert [cue.sound[-1].ends_utterance for cue in cues] == [False, False, True]


def test_an_interrupted_mouth_is_silent_at_once_and_shuts_by_way_of_half_open(avatar, speech):
    def gaps(frames, interrupted_at=None):
        puppet = Pipeline(avatar, Settings(32), seed=0, weights=None, backend="cpu", yuv=None)
        playout = PacedPlayout()
        playout.push(*speech)
        for index in range(frames):
            if index == interrupted_at:
                playout.interrupt()
            cue = playout.poll(index / 25)
            assert (
                interrupted_at is None or index < interrupted_at or not cue.sound[0].input_samples
            )
            yield lip_gap(puppet.step(cue.sound, cue.ahead).keypoints)

    spoken = np.array(list(gaps(125)))
    widest = spoken.argmax()
    wide, halfway, *shut = list(gaps(widest + 5, widest + 1))[widest:]
    assert 0.2 * wide < halfway < 0.8 * wide
    assert max(shut) < 0.01
