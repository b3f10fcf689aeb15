"""Coalescing of a running session's changes of avatar and settings, which may overlap or fail."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from .avatar import Avatar
from .settings import EXPRESSIONS, NEUTRAL, Settings

_AVATAR = "avatar"  # a key beside the names of settings


class SessionState(NamedTuple):
    avatar: Avatar
    settings: Settings


@dataclass(frozen=True, eq=False)
class Change:
    avatar: Avatar | None
    fields: Mapping[str, object]  # of `Settings`

    @property
    def keys(self) -> list[str]:
        return [*self.fields, _AVATAR] if self.avatar else [*self.fields]


class ChangeQueue:
    """Applies changes in order. Those that wait for a slow `prepare` share the next call of it.

    A change whose `prepare` fails is dropped alone.
    """

    def __init__(
        self, initial: SessionState, prepare: Callable[[SessionState], Awaitable[None]]
    ) -> None:
        self.prepared = initial
        self.requested = initial  # `prepared` with all the waiting changes
        self.lock = asyncio.Lock()  # held during `prepare`
        self._prepare = prepare
        self._waiting: deque[Change] = deque()
        # The last waiting change of each key. Changes leave in the order in which they came, so
        # `requested` follows from these few without a replay of the queue.
        self._last_change: dict[str, Change] = {}

    async def apply(self, change: Change) -> None:
        self.requested = _with_change(self.requested, change)
        self._waiting.append(change)
        self._last_change |= dict.fromkeys(change.keys, change)
        # Without the shield, a cancelled change's thread could finish after a later change's.
        await asyncio.shield(self._process(change))

    async def _process(self, change: Change) -> None:
        async with self.lock:
            if self._is_next(change) and len(self._waiting) > 1:
                with suppress(Exception):  # If the batch fails, each change is tried alone.
                    await self._commit(self.requested, len(self._waiting))
            if self._is_next(change):
                try:
                    await self._commit(_with_change(self.prepared, change), 1)
                except Exception:
                    self._dequeue(1)
                    raise

    def _is_next(self, change: Change) -> bool:
        """The lock is fair, so its holder's change is first in the queue or already committed."""
        return bool(self._waiting) and self._waiting[0] is change

    async def _commit(self, state: SessionState, change_count: int) -> None:
        await self._prepare(state)
        self.prepared = state
        self._dequeue(change_count)

    def _dequeue(self, count: int) -> None:
        changes = {self._waiting.popleft() for _ in range(count)}
        self._last_change = {
            key: last for key, last in self._last_change.items() if last not in changes
        }
        avatar = self._last_change[_AVATAR].avatar if _AVATAR in self._last_change else None
        fields = {
            key: last.fields[key] for key, last in self._last_change.items() if key != _AVATAR
        }
        self.requested = _with_change(self.prepared, Change(avatar, fields))


def _with_change(state: SessionState, change: Change) -> SessionState:
    avatar, settings = change.avatar or state.avatar, state.settings.changed(**change.fields)
    if (
        settings.expression not in EXPRESSIONS
        and settings.expression not in avatar.expression_names
    ):
        settings = settings.changed(expression=NEUTRAL)  # The change to its avatar has failed.
    return SessionState(avatar, settings)
