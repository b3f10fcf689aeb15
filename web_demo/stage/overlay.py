"""A stage's overlays."""

import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, fields, replace
from urllib.parse import parse_qsl

import numpy as np

from ...engine import Avatar, InputError, Settings
from ...engine.arrays import Floats
from ...engine.framing import frame_transform
from ...engine.media.affine import inverse, transform
from ...engine.settings import MAX_SIZE, ViewSettings
from ..avatar_service import AvatarEntry
from ..capacity import Slot, call_cost
from ..protocol import Json, StartMessage
from .stage import Stage, Subscription, changed

# MERGED:
# The query string of an overlay's address, as people write it, turned into settings.


_SWITCHES: dict[str, bool] = dict.fromkeys(("", "1", "true", "yes", "on"), True)
_SWITCHES |= dict.fromkeys(("0", "false", "no", "off"), False)


def parse_query(query: str) -> tuple[Json, list[str]]:
    """The usable settings, and why each of the others is not.

    An unknown name is ignored, as `v=2` is often added to defeat a cache.
    """
    settings, problems = {}, {}
    for name, text in parse_qsl(query.lower(), keep_blank_values=True):
        if (parse := _PARSERS.get(name)) is None:
            continue
        try:
            value = parse(text.strip())
        except (ValueError, ArithmeticError):
            value = text  # `ViewSettings` words the refusal.
        try:
            ViewSettings(**{name: value})  # pyright: ignore[reportArgumentType]
        except InputError as error:
            problems[name] = f"An overlay ignores {name} in its address: {error}."
        else:
            settings[name] = value
    return settings, list(problems.values())


def _number(text: str) -> float:
    return float(text.replace(",", "."))


def _aspect(text: str) -> float | None:
    if text == "auto":
        return None
    width, *height = re.split("[:/x]", text, maxsplit=1)
    return _number(width) / _number(height[0] if height else "1")


def _background(text: str) -> str:
    return f"#{text}" if re.fullmatch("[0-9a-f]{6}", text) else text


_PARSERS: dict[str, Callable[[str], object]] = {
    "size": lambda text: int(text.removesuffix("px")),
    "framing": lambda text: "picture" if text == "whole" else text,  # the studio's name for it
    "aspect": _aspect,
    "zoom": _number,
    "mirror": lambda text: _SWITCHES.get(text, text),
    "background": _background,
}


# MERGED:
# What an overlay shows: the shot that its address asks for, less what the stage hides.


_DEFAULTS = {
    "size": 1024,
    "framing": "picture",
    "aspect": None,
    "zoom": 1.0,
    "background": "transparent",
}
_ROUNDING = 1.5  # pixels of the picture by which two crops of one edge can differ


@dataclass(frozen=True, slots=True)
class OverlayShot:
    """A `View`. With `has_key`, the viewer has no other way to the user's pictures."""

    overrides: Json
    has_key: bool
    problems: tuple[str, ...] = ()  # with the parts of its address that are ignored

    @classmethod
    def of(cls, start: StartMessage, *, has_key: bool) -> "OverlayShot":
        if start.avatar or start.settings.keys() - {field.name for field in fields(ViewSettings)}:
            raise InputError("an overlay may choose its size and framing, and no more")
        settings, problems = parse_query(start.query)
        return cls(_DEFAULTS | settings | start.settings, has_key, tuple(problems))

    def __call__(self, stage: Settings, character: AvatarEntry) -> Settings:
        shown = changed(stage, self.overrides)
        if shown.background == "picture":
            shown = replace(shown, background=stage.background)
        if self.has_key and not character.built_in and _shows_more(character.avatar, shown, stage):
            shown = replace(shown, framing=stage.framing, aspect=stage.aspect, zoom=stage.zoom)
        return shown


def _shows_more(avatar: Avatar, shot: ViewSettings, limit: ViewSettings) -> bool:
    (low, high), (least, most) = _crop(avatar, shot), _crop(avatar, limit)
    return bool((low < least - _ROUNDING).any() or (high > most + _ROUNDING).any())


def _crop(avatar: Avatar, shot: ViewSettings) -> Floats:
    """The top left and the bottom right (2, 2) of the part of the picture that is in the frame."""
    view, width, height = frame_transform(avatar, replace(shot, size=MAX_SIZE, mirror=False))
    corners = transform(inverse(view), np.array([[0, 0], [width, height]]) - 0.5)
    return corners.clip(0, avatar.picture.shape[1::-1])


# MERGED:
# A stage's overlays: each at a size that fits the capacity, and what the studio is told of them.
#
# An overlay is on air and shows no message, so its problems are part of the stage's state.


_LEAST_SIZE = 256  # pixels; a smaller call weighs no less
_REFUSAL_SECONDS = 3  # A refused overlay calls again each second.


@dataclass(eq=False, slots=True)
class _FittedShot:
    """A `View`: the shot at a size for which there is room."""

    shot: OverlayShot
    size: int

    def __call__(self, stage: Settings, character: AvatarEntry) -> Settings:
        return replace(self.shot(stage, character), size=self.size)

    @property
    def problems(self) -> list[str]:
        if self.size == (asked := self.shot.overrides["size"]):
            return list(self.shot.problems)
        reduced = f"An overlay is at {self.size} pixels until the server has room for {asked}."
        return [*self.shot.problems, reduced]


class Overlays:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._views: dict[Subscription, _FittedShot] = {}
        self._refusal, self._refused_at = "", 0.0

    @asynccontextmanager
    async def booked(self, seat: Slot, shot: OverlayShot) -> AsyncIterator[Subscription]:
        view = _FittedShot(shot, self._size_that_fits(seat, shot, await self._stage.current()))
        async with self._stage.booked(seat, view, performs=False) as booking:
            self._views[booking] = view
            self._stage.refresh()
            try:
                yield booking
            finally:
                del self._views[booking]

    def note_refusal(self, error: InputError) -> None:
        before, self._refusal = self._refusal, f"An overlay cannot connect: {error}"
        self._refused_at = time.monotonic()
        if self._refusal != before:
            self._stage.refresh()

    def review(self) -> None:
        """Forget a refusal that has stopped recurring, and enlarge overlays that now have room."""
        if self._refusal and time.monotonic() > self._refused_at + _REFUSAL_SECONDS:
            self._refusal = ""
            self._stage.refresh()
        for booking, view in self._views.items():
            size = self._size_that_fits(booking.seat, view.shot, booking.character)
            if size > view.size:
                larger = call_cost(replace(booking.wanted.settings, size=size))
                self._stage.capacity.reserve({booking.seat: larger})
                view.size = size
                booking.want(booking.character, asked=False)
                self._stage.refresh()

    def state(self) -> Json:
        problems = [problem for view in self._views.values() for problem in view.problems]
        problems += [self._refusal] if self._refusal else []
        return {"overlays": len(self._views), "overlayProblems": list(dict.fromkeys(problems))}

    def delay_ms(self) -> int | None:
        """From sound to picture in the newest overlay that has reported one."""
        delays = [each.sound_to_screen for each in self._views if each.sound_to_screen]
        return round(1000 * delays[-1]) if delays else None

    def _size_that_fits(self, seat: Slot, shot: OverlayShot, character: AvatarEntry) -> int:
        """The size asked for, halved as often as needed. Room is left for the studio's call."""
        stage, size = self._stage, shot.overrides["size"]
        shown = shot(stage.settings, character)  # A key may be held to the stage's own shape.
        room = stage.capacity.free + stage.capacity.load([seat])
        if not any(booking.performs for booking in stage.bookings):
            room -= call_cost(stage.settings)
        while (
            not seat.reserved and size > _LEAST_SIZE and call_cost(replace(shown, size=size)) > room
        ):
            size = max(size // 2, _LEAST_SIZE)
        return size
