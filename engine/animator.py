"""Sound in, frames out, with no clock."""

from collections import deque
from collections.abc import Iterator

from .arrays import Pixels
from .audio.blocks import Block, BlockCutter, Samples, checked
from .avatar import Avatar
from .frame import Frame
from .generators.generator import Framing
from .puppet import Puppet, framed
from .weights import Weights


class Animator:
    """Turns a stream of sound into frames, as fast as they are asked for.

    Frame i belongs to the sound from 40i to 40(i+1) ms, and can be made once the 40 ms after that
    have been fed too. `size` is the longer side in pixels, and None keeps the picture's own scale.
    `head` scales the motion of the head, and 0 holds it still.
    """

    def __init__(
        self,
        avatar: Avatar,
        *,
        size: int | None = 256,
        framing: Framing = "head",
        seed: int = 0,
        head: float = 1.0,
        weights: Weights | None = None,
    ) -> None:
        self._puppet = Puppet(
            avatar, size=size, framing=framing, seed=seed, head=head, weights=weights
        )
        self._cutter = BlockCutter()
        self._waiting: deque[Block] = deque()
        self._index = 0

    def feed(self, pcm: Samples, sample_rate: int) -> Iterator[Frame]:
        """Take in sound now, and render the frames that it completes as they are iterated.

        Frames that are not taken from this iterator come first from the next.
        """
        self._waiting.extend(self._cutter.cut(*checked(pcm, sample_rate)))
        return self._frames()

    def flush(self) -> list[Frame]:
        """All remaining frames, the last filled up with silence. More sound may be fed after."""
        if self._cutter.seconds:
            self._waiting.append(self._cutter.pad())
        if not self._waiting:
            return []
        self._waiting[-1].ends_utterance = True
        self._waiting.append(self._cutter.pad())
        frames = list(self._frames())
        self._waiting.clear()
        return frames

    def still(self) -> Pixels:
        """The face at rest, in this animator's size and framing."""
        return self._puppet.draw()

    def _frames(self) -> Iterator[Frame]:
        while len(self._waiting) > 1:
            sound = [self._waiting.popleft()]
            image = self._puppet.draw(self._puppet.move(sound, self._waiting[0]))
            self._index += 1
            yield framed(image, sound, self._index - 1)
