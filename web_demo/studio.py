"""What a server offers its pages: the avatars that it holds, and how it animates them."""

import secrets
from dataclasses import dataclass

import cv2

from ..engine import Animator, Avatar, Session
from ..engine.outputs.yuv import opaque
from ..engine.puppet import check_settings
from ..engine.weights import Weights

MAX_UPLOADS = 8
_SIZES = (256, 512, 1024)
_PREVIEW_SIZE = 512


@dataclass(frozen=True, slots=True)
class Character:
    id: str
    name: str
    avatar: Avatar
    preview: bytes  # JPEG of the face at rest, framed as a call frames it


class Studio:
    session_type = Session

    def __init__(
        self, *, size: int = 256, seed: int = 0, head: float = 1.0, weights: Weights | None = None
    ) -> None:
        check_settings(size, seed, head)
        self.size = size
        self.sizes = sorted({size, *_SIZES})
        self.default: Character | None = None
        self._seed, self._head, self._weights = seed, head, weights
        self._uploads: dict[str, Character] = {}  # the least recently used comes first

    def prepare(self, avatar: Avatar, name: str) -> Character:
        """Slow, and safe on any thread. Drawing the preview also compiles the kernels."""
        still = opaque(Animator(avatar, size=_PREVIEW_SIZE, weights=self._weights).still())
        preview = cv2.imencode(".jpg", cv2.cvtColor(still, cv2.COLOR_RGB2BGR))[1].tobytes()
        return Character(secrets.token_urlsafe(16), name, avatar, preview)

    def keep(self, character: Character) -> None:
        """Hold an upload, in place of the least recently used if there are too many."""
        self._uploads.pop(character.id, None)
        self._uploads[character.id] = character
        if len(self._uploads) > MAX_UPLOADS:
            del self._uploads[next(iter(self._uploads))]

    def find(self, character_id: str) -> Character | None:
        if self.default and character_id == self.default.id:
            return self.default
        if character := self._uploads.get(character_id):
            self.keep(character)
        return character

    def session(self, avatar: Avatar, size: int) -> Session:
        return self.session_type(
            avatar, live=True, size=size, seed=self._seed, head=self._head, weights=self._weights
        )
