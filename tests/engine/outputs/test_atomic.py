import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from lipflap.engine.outputs.atomic import atomic_write

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX links, modes and limits")


@pytest.fixture
def earlier(tmp_path):
    (tmp_path / "出力.mp4").write_bytes(b"earlier")
    return tmp_path / "出力.mp4"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_kill_in_the_middle_of_writing_leaves_only_the_earlier_file(earlier):
    program = (
        "import sys; from lipflap.engine.outputs.atomic import atomic_write\n"
        "with atomic_write(sys.argv[1]) as file:\n"
        "    file.write(bytes(10**6)); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, earlier], **pipes) as process:
        assert process.stdout.readline()
        process.kill()
    assert contents(earlier.parent) == {earlier.name: b"earlier"}


@posix_only
def test_a_private_file_stays_private_and_a_link_stays_a_link(earlier):
    earlier.chmod(0o600)
    link = earlier.with_name("link.mp4")
    link.symlink_to(earlier)
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert (earlier.read_bytes(), earlier.stat().st_mode & 0o777) == (b"new", 0o600)


def test_finished_work_is_kept_if_a_player_has_locked_the_earlier_file(earlier, monkeypatch):
    def locked(draft, _):
        raise PermissionError(errno.EACCES, "Access is denied", str(draft))

    monkeypatch.setattr(Path, "replace", locked)
    with (
        pytest.raises(PermissionError, match="kept as 出力-") as error,
        atomic_write(earlier) as file,
    ):
        file.write(b"new")
    assert error.value.filename == str(earlier)
    assert sorted(contents(earlier.parent).values()) == [b"earlier", b"new"]
