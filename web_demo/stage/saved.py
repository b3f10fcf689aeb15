"""A user's own stage, which survives a restart and may use the machine's devices."""

import asyncio
import json
import logging
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

from ...engine import InputError
from ..avatar_service import AvatarEntry
from ..capacity import Capacity, Slot
from ..library import AvatarLibrary
from ..protocol import Json, Message
from ..records import lock_record, read_record, write_record
from .devices import Switch, microphone, virtual_camera
from .overlay import Overlays
from .session import Sound, Wiring
from .stage import Stage, changed

# MERGED:
# Where a user's stage is saved, in a data folder that several servers may share.


_USUAL_PORTS = (0, 8080)  # any free one, and the default


class StageFile:
    """Each port has its own file, so that two servers on one machine keep two stages.

    Servers on one port, such as those behind a balancer, share the file, and each writes only the
    values that were changed through it.
    """

    def __init__(self, folder: Path, port: int) -> None:
        self._path = folder / ("stage.json" if port in _USUAL_PORTS else f"stage-{port}.json")

    @property
    def source(self) -> Path:
        """The file to start from: its own, or on a new port the newest of any port."""
        if self._path.exists():
            return self._path
        others = self._path.parent.glob("stage*.json")
        return max(others, key=lambda path: path.stat().st_mtime, default=self._path)

    def update(self, before: Json, after: Json) -> None:
        with lock_record(self._path):
            stored = read_stage(self._path).fields
            write_record(self._path, _merged(before, after, stored))


def read_stage(path: Path) -> Message:
    return read_record(path) if path.exists() else Message({})


def _merged(before: Json, after: Json, stored: Json) -> Json:
    """A three-way merge, in which `after` wins a conflict. Each of the settings is one value."""
    merged = dict(stored)
    for name, value in after.items():
        if name == "settings" and isinstance(stored.get(name), dict):
            merged[name] = _merged(before[name], value, stored[name])
        elif name not in stored or value != before[name]:
            merged[name] = value
    return merged


# MERGED:
# A user's own stage. It survives a restart, has an overlay, and may use the machine's devices.


_MAX_PAGE_BYTES = 4096
_RESERVED_SEATS = 4  # the studio, the camera and two overlays
_POLL = 1  # seconds between reviews of the overlays, and of an avatar that may have been deleted

_log = logging.getLogger(__name__)


class SavedStage(Stage):
    """On a `personal` server, which has no other user, its few sessions are never refused."""

    def __init__(
        self,
        library: AvatarLibrary,
        capacity: Capacity,
        file: StageFile,
        overlay: str,
        *,
        personal: bool,
    ) -> None:
        service = library.service
        saved = read_stage(path := file.source)
        try:
            settings = changed(service.settings, saved.get("settings", dict, {}))
            self._page = saved.get("page", dict, {})
            avatar_id = saved.get("avatar", str, "")
            self.camera_was_on = saved.get("cameraOn", bool, False)
            devices = saved.get("microphone", str), saved.get("camera", str)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        super().__init__(library, capacity, avatar_id, settings)
        if not library.is_approved(avatar_id):
            self.avatar_id = library.service.default_id
        self.overlays = Overlays(self)
        self._file, self._overlay, self._personal = file, overlay, personal
        self._unsaved, self._saving = asyncio.Event(), asyncio.Lock()
        self.microphone = Switch(partial(microphone, self._hear), self.refresh)
        self.camera = Switch(
            partial(virtual_camera, self, self.new_seat, service.session_factory), self.refresh
        )
        self.microphone.device, self.camera.device = devices
        self._saved = self._record()

    def new_seat(self) -> Slot:
        few = len(self.bookings) < _RESERVED_SEATS
        return Slot(reserved=self._personal and self.capacity.is_guess and few)

    def state(self) -> Json:
        return {
            **self._choices(),
            "overlay": self._overlay,
            **self.overlays.state(),
            "microphone": self.microphone.state(),
            "camera": self.camera.state(),
        }

    def stats(self) -> Json:
        return {"overlayDelayMs": self.overlays.delay_ms()}

    def refresh(self) -> None:
        self._unsaved.set()
        for booking in self.performers:
            leads = booking is self.leader
            booking.wire(Wiring(not self.microphone.on, leads and bool(self.audience)))
            booking.direct({"type": "stage", **self.state(), "leads": leads})

    def drop_deleted_avatar(self) -> None:
        """Fall back to the first built-in avatar, if any server has deleted the current one."""
        gallery = self._library.service.gallery
        if gallery and not self._library.has(self.avatar_id):
            # The fallback is no choice of the user's, so it must not replace one in a shared file.
            self._saved = self._saved | {"avatar": gallery[0].id}
            self._show(gallery[0], self.settings)

    async def patch(self, message: Message) -> None:
        """Raises `InputError`, and changes nothing, if any part cannot be used."""
        message.allow_only("avatar", "settings", "page", "microphone", "camera")
        page = _checked_page(message.get("page", dict))
        switchings = []
        for name, switch in (("microphone", self.microphone), ("camera", self.camera)):
            if (fields := message.get(name, dict)) is not None:
                (wanted := Message(fields)).allow_only("on", "device")
                device = wanted.get("device", str) if "device" in fields else switch.device
                switchings.append(partial(switch.set, wanted.get("on", bool, switch.on), device))
        await self.change(message.get("avatar", str), message.get("settings", dict, {}))
        self._page = self._page if page is None else page
        for switching in switchings:
            await switching()
        if "camera" in message.fields:
            self.camera_was_on = self.camera.on
        self.refresh()
        await self.save()

    async def autosave(self) -> None:
        """Save each change, at most a few times a second, for ever."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL):
                    await self._unsaved.wait()
            with suppress(OSError):  # A shared disk may be away for a moment.
                self.drop_deleted_avatar()
            self.overlays.review()
            if self._unsaved.is_set():
                self._unsaved.clear()
                await self.save()
                await asyncio.sleep(0.25)

    async def save(self) -> None:
        """A change that cannot be saved is in effect all the same."""
        async with self._saving:
            if (record := self._record()) != self._saved:
                try:
                    await asyncio.to_thread(self._file.update, self._saved, record)
                    self._saved = record
                except (OSError, InputError) as error:
                    _log.warning("the stage cannot be saved: %s", error)

    async def _character(self, avatar_id: str) -> AvatarEntry:
        character = await super()._character(avatar_id)
        if not self._library.is_approved(avatar_id):
            raise InputError(
                f"{character.name}: its landmarks must be checked before it goes on the stage; "
                "press Use in the landmark editor"
            )
        return character

    def _hear(self, sound: Sound) -> None:
        for booking in self.bookings:
            booking.direct(sound)

    def _choices(self) -> Json:
        return {"avatar": self.avatar_id, "settings": asdict(self.settings), "page": self._page}

    def _record(self) -> Json:
        # That the microphone was on is not kept: it listens only when asked to.
        devices = {"microphone": self.microphone.device, "camera": self.camera.device}
        return {**self._choices(), **devices, "cameraOn": self.camera_was_on}


def _checked_page(page: Json | None) -> Json | None:
    try:
        if len(json.dumps(page, allow_nan=False, indent=2)) <= _MAX_PAGE_BYTES:
            return page
    except (ValueError, RecursionError):
        pass
    raise InputError(f"page must be {_MAX_PAGE_BYTES} bytes of JSON at most")
