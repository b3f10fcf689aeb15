"""The avatars that one user may use: the gallery, and their own on disk."""

import asyncio
import logging
import re
from pathlib import Path
from weakref import WeakValueDictionary

from ..engine import Avatar, InputError
from ..engine.outputs.atomic import replacing
from .protocol import Json, RefusalError
from .records import read_record, write_record
from .studio import Character, Studio

MAX_SAVED = 200
_SUFFIXES = (".json", ".avatar", ".png")  # The first is written last and deleted first.

_log = logging.getLogger(__name__)


class Library:
    def __init__(self, studio: Studio, folder: Path) -> None:
        self.studio, self._folder = studio, folder
        self._loaded: WeakValueDictionary[str, Character] = WeakValueDictionary()
        self._loading = asyncio.Lock()

    def has(self, avatar_id: str) -> bool:
        if self.studio.find(avatar_id):
            return True
        return bool(re.fullmatch("[0-9a-f]{24}", avatar_id)) and self._path(avatar_id).exists()

    def described(self, avatar_id: str) -> Json:
        if character := self._ours(avatar_id):
            return {"id": avatar_id, "saved": False, **character.about}
        about = read_record(self._path(avatar_id)).take("about", dict, {})
        return {"id": avatar_id, "saved": True, **about}

    def saved(self) -> list[Json]:
        """The oldest first."""
        found = []
        for path in self._records():
            try:
                found.append((path.stat().st_mtime, self.described(path.stem)))
            except (InputError, OSError) as error:  # It is damaged, or has just been deleted.
                _log.warning("%s", error)
        return [about for _, about in sorted(found, key=lambda each: each[0])]

    def preview(self, avatar_id: str) -> bytes:
        character = self._ours(avatar_id)
        return character.preview if character else self._path(avatar_id, ".png").read_bytes()

    async def character(self, avatar_id: str) -> Character:
        if character := self._ours(avatar_id):
            return character
        if not (character := self._loaded.get(avatar_id)):
            async with self._loading:
                character = self._loaded.get(avatar_id)
                character = character or await asyncio.to_thread(self._load, avatar_id)
        return self._held(character)

    def require_room(self) -> None:
        if len(self._records()) >= MAX_SAVED:
            raise InputError(f"you have {MAX_SAVED} saved avatars, the limit; delete one first")

    async def save(self, character: Character) -> None:
        await asyncio.to_thread(self._write, character)
        self._held(character)

    def delete(self, avatar_id: str) -> None:
        if self._ours(avatar_id):
            raise InputError("only a saved avatar can be deleted")
        for suffix in _SUFFIXES:
            self._path(avatar_id, suffix).unlink(missing_ok=True)

    def _ours(self, avatar_id: str) -> Character | None:
        """It from the gallery, or None if it is a saved one."""
        if not self.has(avatar_id):
            raise RefusalError("not_found", f"There is no avatar {avatar_id!r:.40}. Choose again.")
        return self.studio.find(avatar_id)

    def _held(self, character: Character) -> Character:
        self._loaded[character.id] = character
        self.studio.keep_warm(character)
        return character

    def _load(self, avatar_id: str) -> Character:
        about = self.described(avatar_id)
        avatar = Avatar.load(self._path(avatar_id, ".avatar"))
        return Character(avatar_id, about["name"], avatar, self.preview(avatar_id), about["found"])

    def _write(self, character: Character) -> None:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        character.avatar.save(self._path(character.id, ".avatar"))
        with replacing(self._path(character.id, ".png")) as draft:
            draft.write_bytes(character.preview)
        write_record(self._path(character.id), {"about": character.about})

    def _records(self) -> list[Path]:
        return list(self._folder.glob("[0-9a-f]*.json"))

    def _path(self, avatar_id: str, suffix: str = ".json") -> Path:
        return self._folder / f"{avatar_id}{suffix}"
