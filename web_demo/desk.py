"""What all requests share: each user's things, and taking turns at slow work."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar, TypeVarTuple

from aiohttp import web

from .capacity import Capacity
from .guard import user_of
from .hosting import Hosting
from .library import Library
from .protocol import RefusalError
from .racing import stop
from .saved_stage import SavedStage
from .studio import Character, Studio
from .tokens import OWNER

_MAX_JOBS = 4  # a user's, waiting or at work
_MAX_UPLOADS = 2  # a user's, held in memory; any more wait unread

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class User:
    name: str
    library: Library
    stage: SavedStage
    has_devices: bool  # may switch the microphone and the camera of the server's machine
    jobs: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_MAX_JOBS))
    uploads: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_MAX_UPLOADS))
    admitting: asyncio.Lock = field(default_factory=asyncio.Lock)  # so that a file is rigged once


class Desk:
    def __init__(self, studio: Studio, hosting: Hosting, folder: Path) -> None:
        self.studio, self.hosting, self._folder = studio, hosting, folder
        self.capacity = Capacity(hosting.max_calls)
        self._users: dict[str, User] = {}
        self._savers: list[asyncio.Task[None]] = []
        self._working = asyncio.Lock()  # a large picture takes much memory, and a whole core

    def user(self, request: web.Request) -> User:
        return self.named(user_of(request, self.hosting.tokens))

    def named(self, name: str) -> User:
        if name not in self._users:
            tokens, folder = self.hosting.tokens, self._folder / f"user-{name}"
            library = Library(self.studio, folder / "avatars")
            overlay = f"overlay#{tokens.secret(name, 'overlay')}" if tokens else "overlay"
            personal = self.hosting.is_personal
            stage = SavedStage(
                library, self.capacity, folder / "stage.json", overlay, personal=personal
            )
            has_devices = name == OWNER if tokens else personal
            self._users[name] = User(name, library, stage, has_devices)
            self._savers.append(asyncio.create_task(stage.keep_saved()))
        return self._users[name]

    async def character(self, request: web.Request) -> Character:
        return await self.user(request).library.character(request.match_info["id"])

    async def work(
        self, request: web.Request, job: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        jobs = self.user(request).jobs
        if jobs.locked():
            raise RefusalError("full", "The server is busy with your other pictures.")
        async with jobs, self._working:
            return await asyncio.to_thread(job, *arguments)

    async def open(self) -> None:
        """Give the owner's stage what the command line chose, and turn its camera on again."""
        if self.hosting.tokens and OWNER not in self.hosting.tokens:
            return
        owner, studio = self.named(OWNER), self.studio
        if studio.gallery and (studio.default or studio.chosen):
            await owner.stage.change(studio.default and studio.default.id, dict(studio.chosen))
        if owner.stage.camera_was_on and owner.has_devices:
            await owner.stage.camera.set(True, owner.stage.camera.device)

    async def close(self) -> None:
        for user in self._users.values():
            for switch in (user.stage.microphone, user.stage.camera):
                await switch.set(False, switch.device)
        await asyncio.gather(*(user.stage.save() for user in self._users.values()))
        await stop(self._savers)
