"""An avatar and its settings, and the bookings of all the sessions that show them."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from ..engine import Avatar, InputError, Settings
from ..engine.drivers.font import check_settings_suit
from ..engine.motion import FPS
from .capacity import WEBCAM, Capacity, Seat, weight
from .library import Library
from .part import Direction, Sight, Sound, Wanted, Wiring
from .protocol import Json
from .studio import Character

_MAX_WAITING = 256  # directions, past which a session's sound and sights are dropped
_SOUND_TO_DUE = 2 / FPS  # a frame's own sound, and its look-ahead


class Stage:
    """An ordinary call has one to itself. A user's stage calls share theirs with the overlays.

    Performers each move by their own voice and webcam. The others move by the newest performer's.
    """

    def __init__(
        self, library: Library, capacity: Capacity, avatar_id: str, settings: Settings
    ) -> None:
        self.avatar_id, self.settings, self.capacity = avatar_id, settings, capacity
        self.bookings: list[Booking] = []
        self._library = library
        self._changing = asyncio.Lock()

    @asynccontextmanager
    async def booked(
        self, seat: Seat, overrides: Json, *, performs: bool
    ) -> AsyncIterator["Booking"]:
        """`overrides` are where its settings differ. Raises `InputError` if there is no room."""
        async with self._changing:
            character = await self._character(self.avatar_id)
            booking = Booking(self, seat, overrides, performs, character)
            self.capacity.take({seat: booking.weight(self.settings)})
            booking.want(character, asked=False)
            self.bookings.append(booking)
        try:
            self.refresh()
            yield booking
        finally:
            self.bookings.remove(booking)
            self.capacity.release(seat)
            self.refresh()

    async def change(
        self, avatar_id: str | None, changes: Json, asker: "Booking | None" = None
    ) -> None:
        """Raises `InputError`, and changes nothing, if they are bad or there is no room."""
        async with self._changing:
            settings = changed(self.settings, changes)
            # Only these: any that were saved under other weights can then be put back one by one.
            check_settings_suit(self._library.studio.weights, changed(Settings(), changes))
            character = await self._character(avatar_id or self.avatar_id)
            self.capacity.take({each.seat: each.weight(settings) for each in self.bookings})
            self.avatar_id, self.settings = character.id, settings
            for booking in self.bookings:
                booking.want(character, asked=booking is asker)
        self.refresh()

    def refresh(self) -> None:
        """Tell the sessions what they need to know after any change."""

    def stats(self) -> Json:
        return {}

    async def _character(self, avatar_id: str) -> Character:
        if avatar_id == self.avatar_id and self.bookings:  # The user may have deleted it since.
            return self.bookings[0].character
        return await self._library.character(avatar_id)


class Booking:
    """The `Part` of one session, in the stage's own process."""

    def __init__(
        self, stage: Stage, seat: Seat, overrides: Json, performs: bool, character: Character
    ) -> None:
        self.seat, self.performs, self.character = seat, performs, character
        self.on_answer: Callable[[Json], None] = lambda _: None
        self.sound_to_screen: float | None = None  # seconds
        self._stage, self._overrides, self._on_camera = stage, overrides, False
        self._wiring = Wiring()
        self._directions: asyncio.Queue[Direction] = asyncio.Queue()

    def weight(self, settings: Settings) -> float:
        return weight(changed(settings, self._overrides)) + WEBCAM * self._on_camera

    def want(self, character: Character, *, asked: bool) -> None:
        self.character = character
        self.direct(Wanted(character.id, changed(self._stage.settings, self._overrides), asked))

    def wire(self, wiring: Wiring) -> None:
        if wiring != self._wiring:
            self._wiring = wiring
            self.direct(wiring)

    def direct(self, direction: Direction) -> None:
        if self._directions.qsize() < _MAX_WAITING or not isinstance(direction, Sound | Sight):
            self._directions.put_nowait(direction)

    async def direction(self) -> Direction:
        return await self._directions.get()

    async def avatar(self) -> Avatar:
        return self.character.avatar

    async def change(self, avatar_id: str | None, changes: Json) -> None:
        await self._stage.change(avatar_id, changes, self)

    async def admit_camera(self) -> None:
        if not self._on_camera:
            self._stage.capacity.take({self.seat: self.weight(self._stage.settings) + WEBCAM})
            self._on_camera = True

    async def answer(self, started: Json) -> None:
        self.on_answer(started)

    async def report(self, frames: int, late: int, shown_after: float | None) -> Json:
        self._stage.capacity.report(frames, late)
        self.sound_to_screen = shown_after and _SOUND_TO_DUE + shown_after
        return self._stage.stats()

    def pass_on(self, direction: Sound | Sight) -> None:
        for booking in self._stage.bookings:
            if not booking.performs:
                booking.direct(direction)


def changed(settings: Settings, changes: Json) -> Settings:
    if changes.get("size", 0) is None:  # The picture's own size would be a cost with no bound.
        raise InputError("a call's size must be a number of pixels")
    return settings.changed(**changes)
