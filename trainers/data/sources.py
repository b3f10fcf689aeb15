"""Finding and reading a dataset's source files, and splitting them into training and validation."""

import hashlib
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import soxr

from ...engine.arrays import Floats, Pixels
from ...engine.audio.features import SAMPLE_RATE
from ...engine.audio.reading import read_sound
from ...engine.errors import InputError
from ...engine.footage import read_pictures
from ...engine.media.demux import main_stream, open_media
from ...engine.media.image_file import read_image, read_image_size
from .dataset import JOB_RECORDS, ClipKind, Dataset

_VIDEO_SUFFIXES = frozenset(
    {".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".webm"}
)
_AUDIO_SUFFIXES = frozenset({".aac", ".flac", ".m4a", ".mp3", ".oga", ".ogg", ".opus", ".wav"})
_IMAGE_SUFFIXES = frozenset({".jpeg", ".jpg", ".png", ".webp"})

Listing = tuple[Path, Sequence[Path]]  # a root, and the files under it
Reporter = Callable[[str], object]  # receives one line of the report

_MAX_VIDEO_SIDE = 1920  # pixels along a frame's longer side
_MAX_LISTED = 10  # skipped files listed per suffix; a corpus may have a transcript for every clip

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FileType:
    """A kind of media file, recognised by its suffix or else by its contents."""

    noun: str
    usual_suffixes: frozenset[str]
    probe: Callable[[Path], bool]  # opens the file with the reader that `lipflap render` uses
    sidecar_suffixes: frozenset[str] = frozenset()  # of metadata files that accompany this type

    def matches(self, path: Path) -> bool:
        """A usual suffix skips the probe, for speed; a broken file then fails when it is read."""
        try:
            return path.suffix.lower() in self.usual_suffixes or self.probe(path)
        except (InputError, OSError):
            return False


def _is_video(path: Path) -> bool:
    """Needs two packets: FFmpeg also opens a still image as a video, and text as ANSI art."""
    with open_media(path, "a video") as container:
        stream = main_stream(container, "video")
        if stream is None or container.format.name == "tty":
            return False
        packets = (packet for packet in container.demux(stream) if packet.size)
        return len(list(islice(packets, 2))) == 2


def _has_audio(path: Path) -> bool:
    with open_media(path, "a sound file") as container:
        return main_stream(container, "audio") is not None


def _is_image(path: Path) -> bool:
    with path.open("rb") as file:
        return all(read_image_size(file, str(path)))


VIDEOS = FileType("video", _VIDEO_SUFFIXES, _is_video)
VIDEOS_WITH_AUDIO = FileType(
    "video with sound", _VIDEO_SUFFIXES, lambda path: _has_audio(path) and _is_video(path)
)
AUDIO = FileType("sound file", _AUDIO_SUFFIXES, _has_audio)
IMAGES = FileType("picture", _IMAGE_SUFFIXES, _is_image, frozenset({".json"}))


def files_under(root: Path, *types: FileType, report: Reporter = _log.warning) -> list[Path]:
    """`root` if it is a file, or else the files of these types under it. The rest are reported.

    Hidden files and folders are ignored, and so is a dataset inside its own source folder.
    """
    if not root.exists():
        raise InputError(f"{root}: no such file or folder")
    if root.is_file():
        return [root]
    if not root.is_dir():
        raise InputError(f"{root}: not a regular file or a folder; save it as a file first")
    paths, skipped = [], defaultdict[str, list[Path]](list)
    for path in sorted(_walk(root, report)):
        if os.path.isfile(path) and any(kind.matches(path) for kind in types):  # noqa: PTH113
            paths.append(path)
        elif not any(path.suffix.lower() in kind.sidecar_suffixes for kind in types):
            skipped[path.suffix.lower()].append(path)
    wanted = " or ".join(kind.noun for kind in types)
    if not paths:
        raise InputError(f"{root}: holds no {wanted} that can be read")
    for suffix, others in skipped.items():
        for path in others[:_MAX_LISTED]:
            report(f"skipped {path}: not a {wanted} that can be read")
        if more := len(others[_MAX_LISTED:]):
            report(f"skipped {more} more {suffix or 'such'} files under {root}")
    return paths


def _walk(root: Path, report: Reporter) -> Iterator[Path]:
    """Follows a symlink to a folder, unless the folder's files would then be listed twice."""

    def unreadable(error: OSError) -> None:
        report(f"skipped {error.filename}: {error.strerror}")

    trees = [root.resolve()]
    for place, folders, files in os.walk(root, onerror=unreadable, followlinks=True):
        folder, repeated = Path(place), False
        if folder != root and folder.is_symlink():
            real = folder.resolve()
            repeated = any(real.is_relative_to(t) or t.is_relative_to(real) for t in trees)
            trees += [] if repeated else [real]
        if repeated or _is_dataset(folder):
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (folder / name for name in files if not name.startswith("."))


def _is_dataset(folder: Path) -> bool:
    """True for an unfinished dataset too. A foreign `dataset.json` or `cache` does not count."""
    return (folder / JOB_RECORDS).is_dir() or bool(Dataset.existing_clips(folder))


def video_files(root: Path, report: Reporter = _log.warning) -> list[Path]:
    return files_under(root, VIDEOS_WITH_AUDIO, report=report)


def audio_files(root: Path, videos: Sequence[Path], report: Reporter = _log.warning) -> list[Path]:
    """Files with audio, videos included, except the talking `videos`, which may share a folder."""
    talking = {video.resolve() for video in videos}
    paths = files_under(root, AUDIO, report=report)
    if paths := [path for path in paths if path == root or path.resolve() not in talking]:
        return paths
    raise InputError(f"{root}: holds no sound file, only the talking videos")


def load_audio(path: Path) -> Floats:
    """A file's whole audio, mono at 16 kHz."""
    chunks, rates = zip(*read_sound(path), strict=True)
    return soxr.resample(np.concatenate(chunks), rates[0], SAMPLE_RATE)


def video_frames(path: Path) -> Iterator[Pixels]:
    """A video's RGB frames at 25 fps, large enough for a small face in a wide frame."""
    return read_pictures(path, longest_side=_MAX_VIDEO_SIDE)


def open_image(path: Path) -> Pixels:
    try:
        with path.open("rb") as file:
            return read_image(file, str(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def require_dataset_folder(folder: Path, kind: ClipKind) -> None:
    """Create `folder`, refusing one that holds a user's files or a dataset of another kind."""
    if folder.exists() and not _is_dataset(folder) and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder}: exists and is not a dataset; choose a new folder")
    kinds = {clip.kind for clip in Dataset.existing_clips(folder)}
    if kinds and (kind not in kinds or ("video" in kinds and kind != "video")):
        raise InputError(f"{folder}: holds a dataset of another kind; choose a new folder")
    (folder / JOB_RECORDS).mkdir(parents=True, exist_ok=True)


class SourceFile(NamedTuple):
    path: Path
    label: str  # the path relative to the given root
    name: str  # the prefix of its clips' names: unique, and stable between runs
    group: str  # the parent folder's name
    held_out: bool


@dataclass(frozen=True)
class Split:
    """Which source files are skipped, trained on or held out.

    A pattern, or a line of a list, is a file's or a folder's name, or its path from the root. The
    suffix is optional, and a pattern may have wildcards. With a `train_list`, files that are on
    neither list are skipped.
    """

    skip: Sequence[str] = ()
    hold_out: Sequence[str] = ()
    train_list: Path | None = None
    hold_out_list: Path | None = None

    def sources(self, root: Path, kind: ClipKind, paths: Sequence[Path]) -> Iterator[SourceFile]:
        for path, parts in zip(paths, _path_parts(root, paths), strict=True):
            below = parts[1:]
            if _matches(parts, self.skip):
                continue
            listed = [not names.isdisjoint(_subpaths(parts)) for names in self._lists]
            if self.train_list and not any(listed):
                continue
            digest = hashlib.sha256(repr((kind, path.resolve())).encode()).hexdigest()[:8]
            group = parts[-2] if below else path.resolve().parent.name if kind == "shot" else kind
            name = f"{_truncate(group)}-{_truncate(path.stem)}-{digest}"
            held_out = _matches(parts, self.hold_out) or listed[1]
            yield SourceFile(path, "/".join(below or parts), name, group, held_out)

    def check_patterns(self, listings: Sequence[Listing]) -> list[str]:
        """A report line for each `skip` pattern that matches nothing. Such a `hold_out` raises."""
        present = [parts for root, paths in listings for parts in _path_parts(root, paths)]

        def lines(option: str, patterns: Sequence[str]) -> list[str]:
            unmatched = (p for p in patterns if not any(_matches(parts, [p]) for parts in present))
            return [f"{option} {pattern}: names no file or folder" for pattern in unmatched]

        if refused := lines("--hold-out", self.hold_out):
            raise InputError(f"{refused[0]} among the sources; mend it, or leave it out")
        return lines("--skip", self.skip)

    def check_lists(self, root: Path, paths: Sequence[Path]) -> list[str]:
        """A report line for each list that names missing files. A list with no match raises."""
        if not (self.train_list or self.hold_out_list):
            return []
        present = {name for parts in _path_parts(root, paths) for name in _subpaths(parts)}
        lines = []
        for file, names in zip((self.train_list, self.hold_out_list), self._lists, strict=True):
            if file and names.isdisjoint(present):
                raise InputError(f"{file}: names no file or folder under {root}")
            if missing := sorted(names - present):
                lines.append(f"{file}: {len(missing)} not found, such as {missing[0]}")
        return lines

    @cached_property
    def _lists(self) -> list[set[str]]:
        return [
            _read_list(file) if file else set() for file in (self.train_list, self.hold_out_list)
        ]


def _path_parts(root: Path, paths: Sequence[Path]) -> Iterator[tuple[str, ...]]:
    """Each file's path components, starting with the root's own name."""
    top = root.resolve().name
    return ((top, *path.relative_to(root).parts) for path in paths)


def _matches(parts: Sequence[str], patterns: Sequence[str]) -> bool:
    """A wildcard does not reach across folders. A name with brackets matches itself."""
    return any(
        name == pattern or (name.count("/") == pattern.count("/") and fnmatch(name, pattern))
        for pattern in map(_normalise_name, patterns)
        for name in _subpaths(parts)
    )


def _normalise_name(name: str) -> str:
    return str(PurePosixPath(name.replace("\\", "/")))


def _truncate(name: str) -> str:
    """At most 40 bytes: file systems limit a name's length in bytes."""
    return name.encode(errors="replace")[:40].decode(errors="ignore")


def _subpaths(parts: Sequence[str]) -> Iterator[str]:
    """Every contiguous run of a path's parts, with and without the file's suffix."""
    for first in range(len(parts)):
        yield from ("/".join(parts[first:last]) for last in range(first + 1, len(parts) + 1))
        yield "/".join([*parts[first:-1], PurePosixPath(parts[-1]).stem])


def _read_list(file: Path) -> set[str]:
    try:
        lines = file.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeError:
        raise InputError(f"{file}: not UTF-8 text; save it as that") from None
    return {_normalise_name(line.strip()) for line in lines if line.strip()}
