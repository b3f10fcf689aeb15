"""What all requests share: finding their character, and taking turns at slow work."""

import asyncio
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from aiohttp import web

from .studio import Character, Studio

_MAX_WAITING = 8

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


class Desk:
    def __init__(self, studio: Studio) -> None:
        self.studio = studio
        self._waiting = asyncio.Semaphore(_MAX_WAITING)
        self._working = asyncio.Lock()  # a large picture takes much memory, and a whole core

    def character(self, request: web.Request) -> Character:
        if character := self.studio.find(request.match_info["id"]):
            return character
        raise web.HTTPNotFound(text="The server no longer has this picture. Choose it again.")

    async def work(self, job: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        if self._waiting.locked():
            raise web.HTTPServiceUnavailable(text="The server is busy with other pictures.")
        async with self._waiting, self._working:
            return await asyncio.to_thread(job, *arguments)


def described(character: Character) -> dict[str, object]:
    return {
        "id": character.id,
        "name": character.name,
        "faces": character.avatar.faces,
        "found": character.found,
        "unsure": character.unsure,
    }
