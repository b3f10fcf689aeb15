"""What a server offers its pages: the avatars that it holds, and how it animates them."""

import io
import secrets
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ..engine import Animator, Avatar, InputError, NoFaceError, Session, characters
from ..engine.drivers.manner import Manner
from ..engine.drivers.rehearsal import rehearsal
from ..engine.face.landmark_file import read_landmarks, single
from ..engine.face.landmarks import template
from ..engine.generators.warp import generator_for
from ..engine.outputs.picture import encoded
from ..engine.puppet import check_settings
from ..engine.rig.picture import read_picture
from ..engine.weights import Weights

Driver = Literal["voice", "camera", "both"]

MAX_UPLOADS = 8
REHEARSAL_SIZE = 320
_SIZES = (256, 512, 1024)
_PREVIEW_SIZE = 512


@dataclass(frozen=True, slots=True)
class Character:
    id: str
    name: str
    avatar: Avatar
    preview: bytes  # JPEG of the face at rest, framed as a call frames it
    found: bool = True  # False if it has no face that could be found, and is rigged on a template

    @property
    def unsure(self) -> bool:
        return self.avatar.unsure or not self.found


class Studio:
    session_type = Session

    def __init__(
        self, *, size: int = 256, seed: int = 0, head: float = 1.0, weights: Weights | None = None
    ) -> None:
        check_settings(size, seed, head)
        self.size = size
        self.sizes = sorted({size, *_SIZES})
        self.default: Character | None = None
        self.gallery: list[Character] = []
        self._seed, self._head, self._weights = seed, head, weights or Weights.load()
        self._uploads: dict[str, Character] = {}  # the least recently used comes first

    def prepare(self, avatar: Avatar, name: str) -> Character:
        """Slow, and safe on any thread. Drawing the preview also compiles the kernels."""
        still = Animator(avatar, size=_PREVIEW_SIZE, weights=self._weights).still()
        return Character(secrets.token_urlsafe(16), name, avatar, encoded(still, "JPEG"))

    def admit(self, data: bytes, name: str) -> Character:
        """`prepare`, from a file's contents. With no face found, it is left for the editor."""
        try:
            return self.prepare(Avatar.from_bytes(data, name, weights=self._weights), name)
        except NoFaceError as error:
            picture = read_picture(io.BytesIO(data), name)
            height, width = picture.shape[:2]
            try:
                avatar = Avatar.from_pixels(picture, name, landmarks=template(width, height))
            except InputError:  # too small to hold a face
                raise error from None
            return replace(self.prepare(avatar, name), found=False)

    def fill_gallery(self) -> None:
        """Offer our own characters. The first becomes the default, if there is none."""
        for name in characters.NAMES:
            picture, points = characters.paths(name)
            avatar = Avatar.load(picture, landmarks=single(read_landmarks(points), name))
            self.gallery.append(self.prepare(avatar, name.title()))
        self.default = self.default or self.gallery[0]

    def rehearse(self, avatar: Avatar) -> bytes:
        """A JPEG of the frames of a short loop, one under another. Slow, and safe on any thread."""
        generator, manner = generator_for(self._weights), Manner(avatar.neutral, avatar.kind)
        scene = generator.stage(avatar, REHEARSAL_SIZE, "head")
        motions = map(manner.step, rehearsal(self._weights, avatar.neutral))
        return encoded(np.vstack(generator.render([(scene, each) for each in motions])), "JPEG")

    def keep(self, character: Character) -> None:
        """Hold an upload, in place of the least recently used if there are too many."""
        self._uploads.pop(character.id, None)
        self._uploads[character.id] = character
        if len(self._uploads) > MAX_UPLOADS:
            del self._uploads[next(iter(self._uploads))]

    def find(self, character_id: str) -> Character | None:
        for character in filter(None, [self.default, *self.gallery]):
            if character.id == character_id:
                return character
        if character := self._uploads.get(character_id):
            self.keep(character)
        return character

    def session(self, avatar: Avatar, size: int, driver: Driver) -> Session:
        """With no voice to set the pace, it runs on the server's own clock."""
        return self.session_type(
            avatar,
            live=driver != "camera",
            lips="camera" if driver == "camera" else "voice",
            size=size,
            seed=self._seed,
            head=self._head,
            weights=self._weights,
        )
