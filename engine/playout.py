"""Which sound goes into a session's next frame, and when. No waiting happens here."""

import math
import time
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass

from .audio.pcm import AudioBlock, BlockCutter, Samples
from .errors import InputError
from .media import FPS

MAX_WAITING = 600  # seconds of pushed speech
STALL = 0.5  # seconds that an unfinished utterance may hold up the picture
ABSENCE = 10  # seconds after which a consumer has paused, and is not merely slow
_LIVE_BURST = 3  # frames that may arrive together and all be drawn
_LIVE_BACKLOG = 6  # blocks of a microphone's sound that are kept


@dataclass(frozen=True, slots=True)
class Tick:
    """All that one frame is made from."""

    index: int
    sound: list[AudioBlock]  # the frame's own block comes last, after those of skipped pictures
    ahead: AudioBlock
    due: float  # when the first of `sound` could have been drawn, on the event loop's clock


class Playout(ABC):
    """A queue of sound. Its two kinds differ in what sets the pace."""

    def __init__(self) -> None:
        self._cutter = BlockCutter()
        self._waiting: deque[AudioBlock] = deque()
        self._index = 0  # of the first waiting block
        self._speaking = False  # an utterance has begun and has not been ended
        self._played = 0.0  # seconds of the current utterance
        self._last_end = -1  # the index of the last frame of the latest utterance

    @abstractmethod
    def poll(self, now: float) -> Tick | float:
        """The next frame if it is due; otherwise the time to ask again, unless sound comes."""

    def push(self, samples: Samples, rate: int) -> None:
        self._waiting.extend(self._cutter.cut(samples, rate))
        self._speaking |= len(samples) > 0

    def end_utterance(self) -> int:
        """Returns the index of the frame with which all the sound so far will have been played."""
        if self._speaking:
            self._finish()
        return self._last_end

    def _finish(self) -> None:
        if self._cutter.seconds or not self._waiting:
            self._waiting.append(self._cutter.pad())
        self._waiting[-1].ends_utterance = True
        self._speaking, self._last_end = False, self._index + len(self._waiting) - 1

    def interrupt(self) -> float:
        played, self._played, self._speaking = self._played, 0.0, False
        self._last_end = self._index - 1
        self._waiting.clear()
        self._cutter.clear()
        return played

    def _take(self, count: int, due: float) -> Tick:
        """Up to `count` blocks: one frame's sound has one form and stops at an utterance's end."""
        sound = [self._waiting.popleft()]
        while len(sound) < count and not sound[-1].ends_utterance:
            if self._waiting[0].pcm_format != sound[0].pcm_format:
                break
            sound.append(self._waiting.popleft())
        self._index += len(sound)
        self._played += sum(block.input_samples / block.rate for block in sound)
        if sound[-1].ends_utterance:
            self._played = 0.0
        return Tick(self._index - 1, sound, self._waiting[0], due)


class PacedPlayout(Playout):
    """Speech that arrives at any speed, played at 25 fps by absolute deadlines."""

    def __init__(self) -> None:
        super().__init__()
        self._origin = -math.inf  # the time at which frame 0 was due
        self._stalled_since: float | None = None
        self._gave_up = False  # the stall lasted too long: idle until more sound comes

    def push(self, samples: Samples, rate: int) -> None:
        waiting = len(self._waiting) / FPS + self._cutter.seconds + len(samples) / rate
        if waiting > MAX_WAITING + 1 / FPS:  # an idle session holds one block of silence
            raise InputError(
                f"this push would leave {waiting:.0f} s of sound waiting, and the limit is "
                f"{MAX_WAITING // 60} minutes: let some of it play first"
            )
        super().push(samples, rate)
        self._gave_up &= len(samples) == 0

    def poll(self, now: float) -> Tick | float:
        due = self._origin + self._index / FPS
        if now < due:
            return due
        expecting = self._speaking and not self._gave_up
        if expecting and len(self._waiting) < 2:
            if self._stalled_since is None:
                self._stalled_since = now
            if now < self._stalled_since + STALL:
                return self._stalled_since + STALL
            self._gave_up, expecting = True, False
        if self._stalled_since is not None or now - due > ABSENCE:
            self._origin, self._stalled_since, due = now - self._index / FPS, None, now
        count = int((now - due) * FPS) + 1
        while not expecting and len(self._waiting) <= count:
            self._waiting.append(self._cutter.pad())
        return self._take(min(count, len(self._waiting) - 1), due)


class LivePlayout(Playout):
    """A microphone: a frame is due as soon as its sound is here, and a backlog is dropped."""

    def __init__(self) -> None:
        super().__init__()
        self._ready_since = math.inf

    def push(self, samples: Samples, rate: int) -> None:
        super().push(samples, rate)
        if len(self._waiting) > 1:
            self._ready_since = min(self._ready_since, time.monotonic())
        while len(self._waiting) > _LIVE_BACKLOG:
            self._waiting[1].ends_utterance |= self._waiting[0].ends_utterance
            self._waiting.popleft()
            self._index += 1

    def _finish(self) -> None:
        super()._finish()
        self._waiting.append(self._cutter.pad())  # the last frame's look-ahead

    def poll(self, now: float) -> Tick | float:
        ready = len(self._waiting) - 1
        if ready < 1:
            return math.inf
        cue = self._take(ready if ready > _LIVE_BURST else 1, min(self._ready_since, now))
        self._ready_since = now if len(self._waiting) > 1 else math.inf
        return cue
