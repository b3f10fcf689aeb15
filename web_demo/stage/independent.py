"""An independent call: a stage of its own, which may run in a worker process."""

import asyncio
from collections.abc import Mapping

from ...engine import Settings
from ...engine.rig.portrait import Portrait
from ..avatar_service import AvatarEntry, SessionFactory
from ..capacity import Capacity, Slot
from ..library import AvatarLibrary
from ..protocol import Json
from .stage import Stage


class CallHost:
    """All that a call needs from the main process. A worker calls these methods by RPC."""

    def __init__(self, library: AvatarLibrary, capacity: Capacity, slot: Slot) -> None:
        self.slot = slot
        self.answered: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._library, self._capacity = library, capacity
        self._entry: AvatarEntry | None = None  # keeps the library's weak cache entry alive

    async def load_avatar(self, avatar_id: str) -> AvatarEntry:
        self._entry = await self._library.load(avatar_id)
        return self._entry

    async def avatar_key(self, avatar_id: str) -> str:
        """For a look-up in a worker's cache."""
        return (await self.load_avatar(avatar_id)).cache_key

    async def portrait(self, avatar_id: str) -> tuple[str, Portrait]:
        """The avatar's cache key, and the data from which a worker builds its own copy."""
        entry = await self.load_avatar(avatar_id)
        return entry.cache_key, entry.avatar.portrait

    async def reserve(self, cost: float, advice: str) -> None:
        self._capacity.reserve({self.slot: cost}, advice)

    async def report_frames(self, frames: int, late: int) -> None:
        self._capacity.report_frames(frames, late)

    async def answer(self, started: Json) -> None:
        """Reply to a WebRTC offer."""
        if not self.answered.done():  # The HTTP request may have been cancelled.
            self.answered.set_result(started)

    async def wait_for_drain(self) -> float:
        """Returns the seconds that the call has left, once the server is stopping."""
        return await self._capacity.wait_for_drain()


class IndependentStage(Stage):
    """The stage of one call, which ends with the call."""

    def __init__(
        self,
        host: CallHost,
        session_factory: SessionFactory,
        avatar_id: str,
        settings: Settings,
        *,
        live: bool,
    ) -> None:
        super().__init__(session_factory, avatar_id, settings, live=live)
        self._host = host

    async def _load(self, avatar_id: str) -> AvatarEntry:
        return await self._host.load_avatar(avatar_id)

    async def _reserve(self, costs: Mapping[Slot, float], advice: str = "") -> None:
        await self._host.reserve(sum(costs.values()), advice)
