import json
from collections import Counter

import cv2
import numpy as np
import pytest

from lipflap.engine.errors import InputError
from lipflap.engine.face import layout
from lipflap.engine.face.landmarks import template
from lipflap.engine.render.tiles import MOUTH
from lipflap.trainers.data import audio_features
from lipflap.trainers.data.dataset import Clip, Dataset, encode_jpeg, read_frames, to_unit_coords
from lipflap.trainers.data.face_tracks import add_face_track, assign_folds
from lipflap.trainers.data.samplers import PairSampler, SequenceSampler

LENGTHS = [2, 3, 9, 2, 2, 4, 2]


@pytest.fixture
def shots(tmp_path):
    """A face's red tells its character and its green its frame. Its left eye has a blue spot."""
    dataset, points = Dataset(tmp_path), template(64, 64).points
    for character, length in enumerate(LENGTHS):
        faces = [np.full((64, 64, 3), (30 * character, 25 * i, 0), np.uint8) for i in range(length)]
        for face in faces:
            x, y = points[layout.LANDMARK_PUPILS[0]].round().astype(int)
            face[y - 2 : y + 3, x - 2 : x + 3, 2] = 255
        take = Clip(f"shot{character}", "shot", f"c{character}", 0, False)
        jpegs = [encode_jpeg(face, inked=True) for face in faces]
        add_face_track(dataset, take, jpegs, [to_unit_coords(points, 64)] * length)
    dataset.clips = assign_folds(dataset.clips, tmp_path)
    dataset.save()
    return Dataset.load(tmp_path)


def who(pictures):
    return [tuple(np.rint(picture[0, 0, :2] / (30, 25)).astype(int)) for picture in pictures]


def test_a_pair_is_two_different_faces_of_one_shot_and_characters_are_drawn_evenly(shots):
    pairs = PairSampler(shots, 32).draw(np.random.default_rng(0), 700)
    both = list(zip(who(pairs.source), who(pairs.driving), strict=True))
    assert all(a[0] == b[0] and a[1] != b[1] for a, b in both)
    counts = Counter(a[0] for a, _ in both)
    assert list(counts.values()) == pytest.approx([100] * 7, abs=30)


def test_every_ordered_pair_is_listed_once_and_a_short_list_has_every_character(shots):
    sampler = PairSampler(shots, 32)
    assert len(set(sampler.listed(10**6))) == len(sampler) == sum(n * (n - 1) for n in LENGTHS)
    assert len({shot.group for shot, *_ in sampler.listed(7)}) == 7


def test_landmarks_follow_their_picture_into_a_mirror_and_to_another_size(shots):
    pairs = PairSampler(shots, 128).draw(np.random.default_rng(0), 12)
    sides = set()
    for picture, points in zip(pairs.driving, pairs.driving_points, strict=True):
        spot = np.argwhere(picture[..., 2] > 128)[:, ::-1].mean(axis=0)
        sides.add(side := int(spot[0] > 64))
        assert spot == pytest.approx(points[layout.LANDMARK_PUPILS[side]], abs=1.2)
    assert sides == {0, 1}


def test_each_character_is_tested_in_one_fold_and_trained_on_in_the_others(shots):
    tested = []
    for fold in range(1, 6):
        train, test = ({t.group for t in PairSampler(shots, 32, fold, h).clips} for h in (0, 1))
        assert not train & test and len(train | test) == 7 and 1 <= len(test) <= 2
        tested += test
    assert len(set(tested)) == len(tested) == 7


def test_characters_keep_their_folds_when_more_are_added(shots):
    more = [Clip(f"new{i}", "shot", f"a{i}", 2, False) for i in range(3)]
    dealt = assign_folds(more + shots.clips, shots.folder)
    assert dealt[3:] == shots.clips
    assert set(Counter(take.fold for take in dealt).values()) == {2}


def test_a_cut_file_of_frames_is_named(shots):
    shots.path(shots.clips[0], "frames", ".mjpeg").write_bytes(b"\xff\xd8")
    with pytest.raises(InputError, match=r"shot0\.frames\.mjpeg: missing or damaged"):
        read_frames(shots, shots.clips[0], [0], 32)


def test_a_dataset_of_format_1_opens_and_says_what_it_lacks(tmp_path):
    take = {"name": "a", "kind": "video", "group": "g", "frames": 30, "held_out": False}
    (tmp_path / "dataset.json").write_text(json.dumps({"format": 1, "takes": [take]}))
    dataset = Dataset.load(tmp_path)
    assert dataset.clips == [Clip(**take)]
    with pytest.raises(InputError, match=r"no whole frames.*lipflap prepare"):
        SequenceSampler(dataset, 64, 5)
    with pytest.raises(InputError, match=r"no pairs of faces.*lipflap prepare"):
        PairSampler(dataset, 64)


def test_a_run_has_consecutive_frames_with_their_own_sound_and_mouth(prepared):
    dataset = Dataset.load(prepared)
    (take,) = dataset.select("video")
    clips = SequenceSampler(dataset, 128, 8).draw(np.random.default_rng(1), 3, shown=2)
    windows = audio_features.frame_windows(dataset.audio(take))
    for frames, heard, mouths in zip(clips.frames, clips.windows, clips.mouths, strict=True):
        every = read_frames(dataset, take, range(take.frames), 128)
        last = next(i for i, frame in enumerate(every) if (frame == frames[-1]).all())
        assert (every[last - 1] == frames[0]).all()
        assert np.median(abs(heard - windows[last - 7 : last + 1])) < 0.05 * windows.std()
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        tile = cv2.warpAffine(frames[-1], mouths[-1], (MOUTH.width, MOUTH.height), flags=flags)
        real = dataset.array(take, MOUTH.name)[last]
        errors = [cv2.norm(tile, np.roll(real, shift, (0, 1))) for shift in (0, 2, -2)]
        assert np.argmin(errors) == 0


def test_talking_videos_give_pairs_for_the_landmark_driver_too(prepared):
    train, test = (PairSampler(Dataset.load(prepared), 64, held_out=h) for h in (False, True))
    assert [[take.group for take in part.clips] for part in (train, test)] == [["ann"], ["bo"]]
    left, right = (train.fixed(4).driving_points[:, eye, 1].mean(1) for eye in layout.LANDMARK_EYES)
    assert left == pytest.approx(right, abs=0.01)
