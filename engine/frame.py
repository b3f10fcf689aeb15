"""What the engine gives back."""

from dataclasses import dataclass

from .arrays import Pixels
from .audio.pcm import Samples


@dataclass(frozen=True, slots=True)
class Frame:
    """One picture and its sound. The arrays are the caller's to keep and to change.

    The picture belongs to the sound from 40 * index to 40 * (index + 1) ms, and `audio` ends there.
    It is those 40 ms, preceded by the sound of any pictures that a session has just skipped.
    """

    image: Pixels  # (height, width, 3) RGB, or 4 with RGBA if the picture has transparency
    audio: Samples  # (samples,) or (samples, channels), int16 or float32: as it was given
    sample_rate: int
    index: int
    ends_utterance: bool = False
    spoken: int = 0  # how many of the samples are the caller's; the rest is silence that we added
    due: float = 0.0  # when a session could first have drawn it, on the event loop's clock
