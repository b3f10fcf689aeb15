import pytest

from lipflap.engine.errors import InputError
from lipflap.trainers.data.sources import Split, media_files, require_dataset_folder

NAMES = ["ann/1.mp4", "ann/2.MP4", "bo/1.mp4", "cy d/é 3.mkv", "eve/1.mp4"]


@pytest.fixture
def root(tmp_path):
    for name in (*NAMES, "ann/._1.mp4", "ann/notes.txt"):
        (tmp_path / "videos" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "videos" / name).touch()
    return tmp_path / "videos"


def chosen(root, split):
    return {s.label: s.held_out for s in split.sources(root, "video", media_files(root, "video"))}


def test_hidden_files_and_other_kinds_are_passed_over(root):
    assert chosen(root, Split()) == dict.fromkeys(NAMES, False)


def test_lists_name_files_or_folders_as_windows_saves_them(root, tmp_path):
    train, test = tmp_path / "train.txt", tmp_path / "test.txt"
    train.write_bytes("ann\\1\r\n\r\n./bo/\r\ngone.mp4\r\n".encode("utf-8-sig"))
    test.write_text("é 3\n2.MP4 \n", encoding="utf-8")
    split = Split(train_list=train, hold_out_list=test)
    assert chosen(root, split) == dict(zip(NAMES, [False, True, False, True], strict=False))
    (line,) = split.unmatched(root, media_files(root, "video"))
    assert "train.txt: 1 not found, such as gone.mp4" in line


def test_a_list_that_names_nothing_is_refused(root, tmp_path):
    (tmp_path / "test.txt").write_text("zed\n")
    with pytest.raises(InputError, match=r"test\.txt: names no file"):
        Split(hold_out_list=tmp_path / "test.txt").unmatched(root, media_files(root, "video"))


def test_hidden_folders_are_passed_over(root):
    (root / ".Trashes").mkdir()
    (root / ".Trashes" / "old.mp4").touch()
    assert list(chosen(root, Split())) == NAMES


def test_a_linked_folder_is_entered_once_and_a_loop_is_not(root, tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "disk" / "1.MTS").touch()
    for name, target in {"fay": "disk", "gus": "disk", "latest": "videos/bo", "up": "."}.items():
        (root / name).symlink_to(tmp_path / target)
    assert list(chosen(root, Split())) == [*NAMES, "fay/1.MTS"]


@pytest.mark.parametrize("pattern", ["bo/", "videos/bo", "./bo", "bo\\1", "bo/*.mp4", "b?"])
def test_a_pattern_may_be_a_path_as_a_shell_completes_it(root, pattern):
    held = chosen(root, Split(hold_out=[pattern]))
    assert [name for name in held if held[name]] == ["bo/1.mp4"]


def test_a_name_with_brackets_matches_itself(root):
    (root / "talk [x1].mp4").touch()
    assert chosen(root, Split(hold_out=["talk [x1].mp4"]))["talk [x1].mp4"]


@pytest.mark.parametrize("own", ["dataset.json", "cache/thumbnail.jpg"])
def test_a_folder_is_not_taken_for_a_dataset_by_the_names_in_it(tmp_path, own):
    (tmp_path / own).parent.mkdir(exist_ok=True)
    (tmp_path / own).write_text('{"labels": []}')
    with pytest.raises(InputError, match="not a dataset"):
        require_dataset_folder(tmp_path, "video")
