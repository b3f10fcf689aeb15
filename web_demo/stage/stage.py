"""An avatar and its settings, and the bookings of all the sessions that show them."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from ...engine import Avatar, InputError, Settings
from ...engine.fomm import check_settings_supported
from ..avatar_service import AvatarEntry
from ..capacity import WEBCAM, Capacity, Slot, call_cost
from ..library import AvatarLibrary
from ..protocol import Json
from .session import Direction, Sight, Sound, Tracked, Wanted, Wiring
from .webcam import NeutralPose

_MAX_WAITING = 256  # directions, past which a session's sound and sights are dropped
_MAX_WEBCAMS = 8  # whose neutral poses are kept

# A session's own settings, from the stage's settings and avatar.
View = Callable[[Settings, AvatarEntry], Settings]


class Stage:
    """An ordinary call has one to itself. A user's stage calls share theirs with the overlays.

    Performers each move by their own voice and webcam. The others move by the `leader`'s.
    """

    def __init__(
        self, library: AvatarLibrary, capacity: Capacity, avatar_id: str, settings: Settings
    ) -> None:
        self.avatar_id, self.settings, self.capacity = avatar_id, settings, capacity
        self.bookings: list[Subscription] = []
        self._library = library
        self._changing = asyncio.Lock()
        self._poses: dict[str, NeutralPose] = {}  # by webcam, the least recently used first

    @property
    def performers(self) -> "list[Subscription]":
        return [each for each in self.bookings if each.performs and each.is_connected]

    @property
    def leader(self) -> "Subscription | None":
        """The newest performer."""
        return next(reversed(self.performers), None)

    @property
    def audience(self) -> "list[Subscription]":
        return [each for each in self.bookings if not each.performs]

    @asynccontextmanager
    async def booked(
        self, seat: Slot, view: View | None = None, *, performs: bool
    ) -> AsyncIterator["Subscription"]:
        """With no `view` it has the stage's settings. Raises `InputError` if there is no room."""
        async with self._changing:
            booking = Subscription(self, seat, view, performs, await self.current())
            self.capacity.reserve({seat: booking.weight(self.settings, booking.character)})
            booking.direct(booking.wanted)
            self.bookings.append(booking)
        try:
            self.refresh()
            yield booking
        finally:
            self.bookings.remove(booking)
            self.capacity.release(seat)
            self.refresh()

    async def change(
        self, avatar_id: str | None, changes: Json, asker: "Subscription | None" = None
    ) -> None:
        """Raises `InputError`, and changes nothing, if they are bad or there is no room."""
        async with self._changing:
            settings = changed(self.settings, changes)
            # Only these: any that were saved under other weights can then be put back one by one.
            check_settings_supported(self._library.service.weights, changed(Settings(), changes))
            if avatar_id and avatar_id != self.avatar_id:
                character = await self._character(avatar_id)
            else:
                character = await self.current()
            self.capacity.reserve(
                {each.seat: each.weight(settings, character) for each in self.bookings}
            )
            self._show(character, settings, asker)

    async def current(self) -> AvatarEntry:
        if self.bookings:  # The user may have deleted it since.
            return self.bookings[0].character
        return await self._character(self.avatar_id)

    def see(self, performer: "Subscription", tracked: Tracked) -> None:
        self._poses[tracked.source] = pose = self._poses.pop(tracked.source, None) or NeutralPose()
        if len(self._poses) > _MAX_WEBCAMS:
            del self._poses[next(iter(self._poses))]
        sight = pose.sight(tracked)
        for booking in [performer, *(self.audience if performer is self.leader else [])]:
            booking.direct(sight)

    def recentre(self) -> None:
        """Make each webcam's next pose the neutral one, in every view."""
        for pose in self._poses.values():
            pose.recentre()

    def refresh(self) -> None:
        """Tell the sessions what they need to know after any change."""

    def stats(self) -> Json:
        return {}

    def _show(
        self, character: AvatarEntry, settings: Settings, asker: "Subscription | None" = None
    ) -> None:
        self.avatar_id, self.settings = character.id, settings
        for booking in self.bookings:
            booking.want(character, asked=booking is asker)
        self.refresh()

    async def _character(self, avatar_id: str) -> AvatarEntry:
        return await self._library.load(avatar_id)


class Subscription:
    """The `Part` of one session, in the stage's own process."""

    def __init__(
        self, stage: Stage, seat: Slot, view: View | None, performs: bool, character: AvatarEntry
    ) -> None:
        self.seat, self.performs, self.character = seat, performs, character
        self.on_answer: Callable[[Json], None] = lambda _: None
        self.sound_to_screen: float | None = None  # seconds
        self._stage, self._on_camera, self.is_connected = stage, False, False
        self._view: View = view or (lambda settings, _: settings)
        self.wanted = Wanted(character.id, self._view(stage.settings, character))
        self._wiring = Wiring()
        self._directions: asyncio.Queue[Direction] = asyncio.Queue()

    def weight(self, settings: Settings, character: AvatarEntry) -> float:
        return call_cost(self._view(settings, character)) + WEBCAM * self._on_camera

    def want(self, character: AvatarEntry, *, asked: bool) -> None:
        self.character = character
        self.wanted = Wanted(character.id, self._view(self._stage.settings, character), asked)
        self.direct(self.wanted)

    def wire(self, wiring: Wiring) -> None:
        if wiring != self._wiring:
            self._wiring = wiring
            self.direct(wiring)

    def direct(self, direction: Direction) -> None:
        if self._directions.qsize() < _MAX_WAITING or not isinstance(direction, Sound | Sight):
            self._directions.put_nowait(direction)

    async def direction(self) -> Direction:
        return await self._directions.get()

    async def current(self) -> tuple[Avatar, Wanted]:
        return self.character.avatar, self.wanted

    async def change(self, avatar_id: str | None, changes: Json) -> None:
        await self._stage.change(avatar_id, changes, self)

    async def admit_camera(self) -> None:
        if not self._on_camera:
            load = call_cost(self.wanted.settings) + WEBCAM
            self._stage.capacity.reserve(
                {self.seat: load}, advice="It has no room to follow a webcam."
            )
            self._on_camera = True

    async def answer(self, started: Json) -> None:
        self.on_answer(started)

    async def note_connected(self) -> None:
        self.is_connected = True
        self._stage.refresh()

    async def report(self, frames: int, late: int, sound_to_screen: float | None) -> Json:
        self._stage.capacity.report(frames, late)
        self.sound_to_screen = sound_to_screen
        return self._stage.stats()

    def pass_on(self, sound: Sound) -> None:
        for booking in self._stage.audience:
            booking.direct(sound)

    def see(self, tracked: Tracked) -> None:
        self._stage.see(self, tracked)


def changed(settings: Settings, changes: Json) -> Settings:
    if changes.get("size", 0) is None:  # The picture's own size would be a cost with no bound.
        raise InputError("a call's size must be a number of pixels")
    return settings.changed(**changes)
