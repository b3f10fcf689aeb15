"""One user's avatars: the built-in gallery, those saved on disk, and drafts."""

import asyncio
import logging
import re
from collections.abc import Container
from dataclasses import replace
from itertools import count
from pathlib import Path
from weakref import WeakValueDictionary

from ..engine import Avatar, InputError
from ..engine.outputs.atomic import atomic_replace
from .avatar_service import AvatarEntry, AvatarService
from .protocol import ApiError, Json
from .records import read_record, write_record

# MERGED:
# The names that users give to their avatars and files. A name is only ever shown, as text.


_MAX_LENGTH = 200
_NOT_IN_A_LINE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_NUMBER_AND_SUFFIX = re.compile(r"( \(\d+\))?(\.\w{1,6})?$")


def clean_name(text: str) -> str:
    """One line of bounded length, which may be empty."""
    return _NOT_IN_A_LINE.sub("", text[:_MAX_LENGTH]).strip()


def distinct_name(name: str, taken: Container[str]) -> str:
    """`me.png` if that is free, or else `me (2).png`, and so on."""
    if name not in taken:
        return name
    numbered = (_NUMBER_AND_SUFFIX.sub(rf" ({number})\2", name, count=1) for number in count(2))
    return next(each for each in numbered if each not in taken)


# MERGED:
# The avatars that one user may use: the gallery, their own on disk, and their drafts.
#
# A draft is an upload that waits for the landmark editor. It is in memory only, and is not listed.


MAX_SAVED = 200
MAX_DRAFTS = 4
_SUFFIXES = (".json", ".avatar", ".png")  # The first is written last and deleted first.

_log = logging.getLogger(__name__)


class AvatarLibrary:
    """The disk is read on every use, as another server may share the folder."""

    def __init__(self, service: AvatarService, folder: Path) -> None:
        self.service, self._folder = service, folder
        self._drafts: dict[str, AvatarEntry] = {}  # the oldest first
        # The key is an id and its file's time: a deleted id can return with other landmarks.
        self._loaded: WeakValueDictionary[tuple[str, int], AvatarEntry] = WeakValueDictionary()
        self._loading, self._saving = asyncio.Lock(), asyncio.Lock()
        self._logged: set[str] = set()

    def has(self, avatar_id: str) -> bool:
        """Whether it is built in or saved."""
        if self.service.find(avatar_id):
            return True
        return bool(re.fullmatch("[0-9a-f]{24}", avatar_id)) and self._path(avatar_id).exists()

    def draft(self, avatar_id: str) -> AvatarEntry | None:
        return None if self.has(avatar_id) else self._drafts.get(avatar_id)

    def is_approved(self, avatar_id: str) -> bool:
        """Whether it may go on the stage. Version 0.3.0 also saved pictures with no face."""
        try:
            return self.has(avatar_id) and bool(self.describe(avatar_id).get("found"))
        except InputError:  # Its record is damaged.
            return False

    def describe(self, avatar_id: str) -> Json:
        if character := self._in_memory(avatar_id):
            state = {"saved": False, "draft": not character.built_in}
            return {"id": avatar_id, **state, **character.about}
        about = read_record(self._path(avatar_id)).get("about", dict, {})
        return {"id": avatar_id, "saved": True, "draft": False, **about}

    def list_saved(self) -> list[Json]:
        """The oldest first."""
        found = []
        for path in self._records():
            try:
                found.append((self._saved_at(path.stem), self.describe(path.stem)))
            except (InputError, OSError) as error:  # It is damaged, or has just been deleted.
                if str(error) not in self._logged:  # An open page asks every few seconds.
                    self._logged.add(str(error))
                    _log.warning("%s", error)
        return [about for _, about in sorted(found, key=lambda each: each[0])]

    def preview(self, avatar_id: str) -> bytes:
        character = self._in_memory(avatar_id)
        return character.preview if character else self._path(avatar_id, ".png").read_bytes()

    async def load(self, avatar_id: str) -> AvatarEntry:
        if character := self._in_memory(avatar_id):
            return character
        key = avatar_id, self._saved_at(avatar_id)
        if not (character := self._loaded.get(key)):
            async with self._loading:
                character = self._loaded.get(key) or await asyncio.to_thread(self._load, avatar_id)
        return self._held(key, character)

    def require_room(self) -> None:
        if len(self._records()) >= MAX_SAVED:
            raise InputError(f"you have {MAX_SAVED} saved avatars, the limit; delete one first")

    async def add(self, character: AvatarEntry, keep: bool | None = None) -> None:
        """Save an upload, or hold it as a draft: by default, if its landmarks are in doubt."""
        if character.found and (not character.unsure if keep is None else keep):
            return await self.save(character)
        self._drafts.pop(character.id, None)
        self._drafts[character.id] = character
        if len(self._drafts) > MAX_DRAFTS:
            del self._drafts[next(iter(self._drafts))]

    async def save(self, character: AvatarEntry) -> None:
        """The name gains a number if another avatar has it."""
        async with self._saving:
            if not self.has(character.id):
                self.require_room()
            character = await asyncio.to_thread(self._write, character)
        self._drafts.pop(character.id, None)
        self._held((character.id, self._saved_at(character.id)), character)

    def rename(self, avatar_id: str, name: str) -> None:
        if self._in_memory(avatar_id):
            raise InputError("only a saved avatar can be renamed")
        record = read_record(path := self._path(avatar_id))
        write_record(
            path, record.fields | {"about": record.get("about", dict, {}) | {"name": name}}
        )

    def delete(self, avatar_id: str) -> None:
        if not (character := self._in_memory(avatar_id)):
            for suffix in _SUFFIXES:
                self._path(avatar_id, suffix).unlink(missing_ok=True)
        elif character.built_in:
            raise InputError("only a saved avatar can be deleted")
        self.discard_draft(avatar_id)

    def discard_draft(self, avatar_id: str) -> None:
        self._drafts.pop(avatar_id, None)

    def _in_memory(self, avatar_id: str) -> AvatarEntry | None:
        """The built-in avatar or the draft with this id, or None for a saved one."""
        character = self.service.find(avatar_id) or self.draft(avatar_id)
        if not character and not self.has(avatar_id):
            raise ApiError("not_found", f"There is no avatar {avatar_id!r:.40}. Choose again.")
        return character

    def _held(self, key: tuple[str, int], character: AvatarEntry) -> AvatarEntry:
        self._loaded[key] = character
        self.service.keep_warm(character)
        return character

    def _load(self, avatar_id: str) -> AvatarEntry:
        about = self.describe(avatar_id)
        avatar = Avatar.load(self._path(avatar_id, ".avatar"))
        return AvatarEntry(
            avatar_id, about["name"], avatar, self.preview(avatar_id), about["found"]
        )

    def _write(self, character: AvatarEntry) -> AvatarEntry:
        taken = {each.name for each in self.service.gallery}
        taken |= {each.get("name", "") for each in self.list_saved() if each["id"] != character.id}
        character = replace(character, name=distinct_name(character.name, taken))
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        character.avatar.save(self._path(character.id, ".avatar"))
        with atomic_replace(self._path(character.id, ".png")) as partial:
            partial.write_bytes(character.preview)
        write_record(self._path(character.id), {"about": character.about})
        return character

    def _saved_at(self, avatar_id: str) -> int:
        """In nanoseconds. The record's own time would move with a rename."""
        return self._path(avatar_id, ".avatar").stat().st_mtime_ns

    def _records(self) -> list[Path]:
        return list(self._folder.glob("[0-9a-f]*.json"))

    def _path(self, avatar_id: str, suffix: str = ".json") -> Path:
        return self._folder / f"{avatar_id}{suffix}"
