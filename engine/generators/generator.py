"""The contract that every generator keeps."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Protocol, TypeVar

from ..arrays import Pixels
from ..motion import Motion

if TYPE_CHECKING:
    from ..avatar import Avatar

Framing = Literal["head", "picture"]
Scene = TypeVar("Scene")


class Generator(Protocol[Scene]):
    def stage(self, avatar: "Avatar", size: int | None, framing: Framing) -> Scene:
        """Do the work that one avatar needs once at one size. The result is shared and immutable.

        "head" is a square of head and shoulders; "picture" is the whole picture. `size` is the
        longer side, and None keeps the picture's own scale.
        """
        ...

    def render(self, batch: Sequence[tuple[Scene, Motion]]) -> list[Pixels]:
        """One new RGB or RGBA image for each pair. Several threads may call this at once."""
        ...
