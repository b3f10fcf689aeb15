"""What a server offers all its users: the gallery, and how avatars are rigged and animated."""

import hashlib
import secrets
from collections import deque
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ..engine import Animator, Avatar, Session, Settings, characters
from ..engine.backend_selection import Backend, generator_for
from ..engine.drivers.lip_shaper import LipShaper
from ..engine.drivers.preview import preview_motions
from ..engine.face.landmark_file import read_landmarks, single
from ..engine.outputs.image import encode_image
from ..engine.settings import ViewSettings, check_seed
from ..engine.weights import Weights
from ..kernels.inputs import BT601
from .protocol import Json
from .rigging import matte_in_subprocess, rig_in_subprocess, rig_upload

REHEARSAL_SIZE = 320
_SIZES = (256, 512, 1024)
_PREVIEW = Settings(512)
_WARM = 4  # saved avatars that stay in memory when no call uses them


@dataclass(frozen=True)
class AvatarEntry:
    id: str
    name: str
    avatar: Avatar
    preview: bytes  # PNG of the face at rest
    found: bool = True  # False if it has no face that could be found, and is rigged on a template
    built_in: bool = False  # one of the gallery's, which every user may see and download
    key: str = field(default_factory=secrets.token_hex)  # unlike `id`, no other user's has it

    @property
    def unsure(self) -> bool:
        return self.avatar.unsure or not self.found

    @property
    def about(self) -> Json:
        return {
            "name": self.name,
            "kind": self.avatar.kind,
            "faces": self.avatar.faces,
            "found": self.found,
            "unsure": self.unsure,
        }


@dataclass(frozen=True, slots=True)
class SessionFactory:
    """Makes sessions, and can be sent to another process."""

    kind: type[Session]
    seed: int | None
    weights: Weights
    backend: Backend

    def __call__(
        self, avatar: Avatar, settings: Settings, /, *, live: bool, for_video: bool = False
    ) -> Session:
        """Frames that are only `for_video` may come from a GPU as YUV planes."""
        return self.kind(
            avatar,
            settings,
            live=live,
            seed=self.seed,
            weights=self.weights,
            backend=self.backend,
            yuv=BT601 if for_video else None,
        )

    def __reduce__(self) -> tuple[object, ...]:
        return _reopened, (self.kind, self.seed, self.weights.folder, self.backend)


def _reopened(
    kind: type[Session], seed: int | None, weights: Path, backend: Backend
) -> SessionFactory:
    return SessionFactory(kind, seed, Weights.load(weights), backend)


class AvatarService:
    """`folder` holds what users save; with none, that lasts as long as the server.

    Every user has the `gallery`, and begins with the `overrides` settings. The command line's
    `picture` is the operator's alone, and with the `overrides` settings replaces their
    saved choices.
    """

    session_type = Session

    def __init__(
        self,
        *,
        folder: Path | None = None,
        seed: int | None = None,
        weights: Weights | None = None,
        backend: Backend = "auto",
        isolate_rigging: bool = False,
        **overrides: object,
    ) -> None:
        check_seed(seed)
        self.folder, self.overrides, self.settings = (
            folder,
            overrides,
            Settings().changed(**overrides),
        )
        self.sizes = sorted({self.settings.size or 0, *_SIZES})
        self.startup_avatar: AvatarEntry | None = None
        self.gallery: list[AvatarEntry] = []
        self._seed, self.weights = seed, weights or Weights.load()
        self._backend: Backend = backend
        self._isolate_rigging = isolate_rigging
        self._warm: deque[AvatarEntry] = deque(maxlen=_WARM)

    @property
    def default_id(self) -> str:
        return self.gallery[0].id if self.gallery else ""

    def fill_gallery(self) -> None:
        """Offer our own characters."""
        for name in characters.NAMES:
            self.add_built_in(load_built_in(name), name.title(), name)

    def add_built_in(self, avatar: Avatar, name: str, character_id: str) -> None:
        """Add a built-in avatar. The first is the one that a new stage begins with."""
        self.gallery.append(replace(self.prepare(avatar, name, character_id), built_in=True))

    def find(self, character_id: str) -> AvatarEntry | None:
        return next((each for each in self.gallery if each.id == character_id), None)

    def keep_warm(self, character: AvatarEntry) -> None:
        if not any(each is character for each in self._warm):
            self._warm.append(character)

    @property
    def sessions(self) -> SessionFactory:
        return SessionFactory(self.session_type, self._seed, self.weights, self._backend)

    # The rest is slow, and safe on any thread.

    def prepare(self, avatar: Avatar, name: str, character_id: str) -> AvatarEntry:
        """Drawing the preview also compiles the kernels."""
        return AvatarEntry(character_id, name, avatar, self.still(avatar, _PREVIEW))

    def rig_upload(self, data: bytes, name: str, character_id: str) -> AvatarEntry:
        """`prepare`, from a file's contents. With no face found, it is left for the editor."""
        rig = rig_in_subprocess if self._isolate_rigging else rig_upload
        avatar, found = rig(data, name, self.weights.folder)
        return replace(self.prepare(avatar, name, character_id), found=found)

    def complete(self, avatar: Avatar) -> Avatar:
        """The avatar, ready to be saved with no model in this process if rigging is kept out."""
        return matte_in_subprocess(avatar) if self._isolate_rigging else avatar

    def still(self, avatar: Avatar, settings: Settings) -> bytes:
        """A PNG of the face at rest."""
        animator = Animator(avatar, settings, weights=self.weights, backend=self._backend)
        return encode_image(animator.still(), "PNG")

    def rehearse(self, avatar: Avatar) -> bytes:
        """A JPEG of the frames of a short loop, one under another."""
        generator = generator_for(self.weights, self._backend)
        scene = generator.prepare(avatar, ViewSettings(REHEARSAL_SIZE))
        manner = LipShaper(avatar)
        motions = map(manner.step, preview_motions(self.weights, avatar.neutral))
        return encode_image(
            np.vstack(generator.render([(scene, each) for each in motions])), "JPEG"
        )


def load_built_in(name: str) -> Avatar:
    picture, points = characters.paths(name)
    return Avatar.load(picture, landmarks=single(read_landmarks(points), name))


def content_id(data: bytes) -> str:
    """The same on every server, so that a client can tell whether one has its picture."""
    return hashlib.sha256(data).hexdigest()[:24]
