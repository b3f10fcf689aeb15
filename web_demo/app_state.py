"""The state that all requests share: the configuration, the users, and the queue of slow jobs."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar, TypeVarTuple

from aiohttp import web

from ..engine import InputError
from .auth import OWNER, Tokens, authenticate
from .avatar_service import AvatarEntry, AvatarService
from .capacity import Capacity
from .library import AvatarLibrary
from .protocol import ApiError, Json
from .stage.saved import SavedStage, StageFile
from .tasks import cancel_all
from .transport.ice import IceSettings

# MERGED:
# All that whoever runs a server may choose about how it is reached.


@dataclass(frozen=True, slots=True)
class ServerConfig:
    tokens: Tokens | None = None
    open_to_all: bool = False  # with no tokens, answer other machines and proxies too
    certificate: Path | None = None
    key: Path | None = None  # if the certificate's file does not hold it
    ice: IceSettings = IceSettings()  # noqa: RUF009 (it is frozen)
    max_calls: int | None = None
    processes: int = 1  # that may carry calls

    @property
    def is_personal(self) -> bool:
        """Whether it answers this machine alone, and so has one user."""
        return not self.tokens and not self.open_to_all


# MERGED:
# What all requests share: each user's things, and taking turns at slow work.


_MAX_JOBS = 4  # a user's, waiting or at work
_MAX_UPLOADS = 2  # a user's, held in memory; any more wait unread

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class User:
    name: str
    library: AvatarLibrary
    stage: SavedStage
    has_devices: bool  # may switch the microphone and the camera of the server's machine
    jobs: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_MAX_JOBS))
    uploads: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_MAX_UPLOADS))
    admitting: asyncio.Lock = field(default_factory=asyncio.Lock)  # so that a file is rigged once


class AppState:
    def __init__(
        self, service: AvatarService, config: ServerConfig, folder: Path, port: int
    ) -> None:
        self.service, self.config, self._folder, self._port = service, config, folder, port
        self.capacity = Capacity(config.max_calls)
        self._users: dict[str, User] = {}
        self.editor_user: User | None = None  # who is to check the command line's picture
        self._savers: list[asyncio.Task[None]] = []
        self._working = asyncio.Lock()  # a large picture takes much memory, and a whole core

    def user(self, request: web.Request) -> User:
        return self.user_named(authenticate(request, self.config.tokens))

    def user_named(self, name: str) -> User:
        if name not in self._users:
            tokens, folder = self.config.tokens, self._folder / f"user-{name}"
            library = AvatarLibrary(self.service, folder / "avatars")
            overlay = f"overlay#{tokens.secret(name, 'overlay')}" if tokens else "overlay"
            personal, file = self.config.is_personal, StageFile(folder, self._port)
            stage = SavedStage(library, self.capacity, file, overlay, personal=personal)
            has_devices = name == OWNER if tokens else personal
            self._users[name] = User(name, library, stage, has_devices)
            self._savers.append(asyncio.create_task(stage.autosave()))
        self._users[name].stage.drop_deleted_avatar()
        return self._users[name]

    async def character(self, request: web.Request) -> AvatarEntry:
        return await self.user(request).library.load(request.match_info["id"])

    async def work(
        self, request: web.Request, job: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        jobs = self.user(request).jobs
        if jobs.locked():
            raise ApiError("full", "The server is busy with your other pictures.")
        async with jobs, self._working:
            return await asyncio.to_thread(job, *arguments)

    async def open(self) -> None:
        """Give the operator what the command line chose, and turn their camera on again."""
        tokens, picture = self.config.tokens, self.service.startup_avatar
        if not (name := tokens.operator if tokens else OWNER):
            if picture:
                raise InputError(
                    f"{picture.name}: is for the user named {OWNER}, who has no token; "
                    "let each user upload their own"
                )
            return
        user, avatar_id = self.user_named(name), None
        if picture:
            if not user.library.has(picture.id):
                await user.library.add(picture)
            if user.library.is_approved(picture.id):
                avatar_id = picture.id
            else:
                self.editor_user = user
        if avatar_id or (self.service.gallery and self.service.overrides):
            await user.stage.change(avatar_id, dict(self.service.overrides))
            await user.stage.save()
        if user.stage.camera_was_on and user.has_devices:
            await user.stage.camera.set(True, user.stage.camera.device)

    def picture_to_edit(self, user: User) -> Json | None:
        """The description of the command line's picture, while it waits for this user's editor."""
        picture, library = self.service.startup_avatar, user.library
        if not picture or user is not self.editor_user or library.is_approved(picture.id):
            return None
        is_held = library.has(picture.id) or library.draft(picture.id)
        return library.describe(picture.id) if is_held else None

    async def close(self) -> None:
        for user in self._users.values():
            for switch in (user.stage.microphone, user.stage.camera):
                await switch.set(False, switch.device)
        await asyncio.gather(*(user.stage.save() for user in self._users.values()))
        await cancel_all(self._savers)
