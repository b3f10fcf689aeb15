"""The settings that can change while an avatar runs: the view, and how the avatar moves."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Literal, Self, get_args

from .errors import InputError, require_choice, require_number, require_type

Framing = Literal["head", "bust", "picture"]
LipSource = Literal["voice", "camera"]
Expression = Literal["neutral", "smile", "surprised", "angry", "sad", "wink"]
EXPRESSIONS: tuple[Expression, ...] = get_args(Expression)
MIN_SIZE, MAX_SIZE = 16, 2048


@dataclass(frozen=True)
class ViewSettings:
    """What a frame shows of an avatar, and at what size. A generator builds a scene for each."""

    size: int | None = 256  # of the longer side; None keeps the source image's scale
    framing: Framing = "head"
    aspect: float | None = None  # width over height; None takes the framing's own
    zoom: float = 1.0
    mirror: bool = False
    background: str = "picture"  # or "transparent", or a colour as "#rrggbb"

    def __post_init__(self) -> None:
        if self.size is not None:
            require_number("the size", self.size, MIN_SIZE, MAX_SIZE, " pixels")
            if not isinstance(self.size, Integral):
                raise InputError(f"the size must be a whole number of pixels, not {self.size}")
        require_choice("framing", self.framing, get_args(Framing))
        if self.aspect is not None:
            require_number("the aspect ratio", self.aspect, 0.25, 4)
        require_number("the zoom", self.zoom, 0.5, 3)
        require_choice("mirror", self.mirror, (True, False))
        background = self.background if isinstance(self.background, str) else ""
        if not re.fullmatch("picture|transparent|#[0-9a-fA-F]{6}", background):
            raise InputError(
                "the background must be 'picture', 'transparent' or a colour such as '#00b140', "
                f"not {self.background!r:.40}"
            )

    @property
    def colour(self) -> tuple[int, ...] | None:
        """The background as RGB, or None if the background is not a colour."""
        return tuple(bytes.fromhex(self.background[1:])) if self.background[0] == "#" else None


@dataclass(frozen=True)
class Settings(ViewSettings):
    """The view, and how the avatar moves. Every value can be serialised as JSON."""

    mouth: float = 1.0  # scales how far the lips move
    head: float = 1.0  # scales the motion of head and body; 0 holds them still
    blinks: float = 1.0  # scales how often the eyes blink by themselves
    mute: bool = False  # the lips stay shut, and the frames' audio is silence
    lips: LipSource = "voice"
    expression: Expression = "neutral"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("the scale of mouth motion", self.mouth, 0, 2)
        require_number("the scale of head motion", self.head, 0)
        require_number("the rate of blinks", self.blinks, 0, 4)
        require_choice("mute", self.mute, (True, False))
        require_choice("lips", self.lips, get_args(LipSource))
        require_choice("the expression", self.expression, EXPRESSIONS)

    def changed(self, /, **changes: object) -> Self:
        """A copy with these values. Raises `InputError` for any bad name or value."""
        names = tuple(field.name for field in fields(self))
        if unknown := changes.keys() - names:
            raise InputError(f"there is no setting {min(unknown)!r:.40}; use {', '.join(names)}")
        return replace(self, **changes)

    @property
    def view(self) -> ViewSettings:
        return ViewSettings(*(getattr(self, field.name) for field in fields(ViewSettings)))


def settings_from(settings: Settings | None, changes: Mapping[str, object]) -> Settings:
    """`settings`, or the defaults, overridden by the keywords in `changes`."""
    require_type("settings", settings, Settings | None, "Settings(**fields) converts a dict")
    return (settings or Settings()).changed(**changes)


def check_seed(seed: int | None) -> None:
    if not (seed is None or (isinstance(seed, Integral) and seed >= 0)):
        raise InputError(f"the seed must be 0 or more, and whole, not {seed!r:.40}")
