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
def tracks(tmp_path):
    """A face's red encodes its character, and its green its frame. Its left eye has a blue spot."""
    dataset, points = Dataset(tmp_path), template(64, 64).points
    for character, length in enumerate(LENGTHS):
        faces = [np.full((64, 64, 3), (30 * character, 25 * i, 0), np.uint8) for i in range(length)]
        for face in faces:
            x, y = points[layout.LANDMARK_PUPILS[0]].round().astype(int)
            face[y - 2 : y + 3, x - 2 : x + 3, 2] = 255
        clip = Clip(f"track{character}", "shot", f"c{character}", 0, False)
        jpegs = [encode_jpeg(face, full_chroma=True) for face in faces]
        add_face_track(dataset, clip, jpegs, [to_unit_coords(points, 64)] * length)
    dataset.clips = assign_folds(dataset.clips, tmp_path)
    dataset.save()
    return Dataset.load(tmp_path)


def decode_ids(images):
    return [tuple(np.rint(image[0, 0, :2] / (30, 25)).astype(int)) for image in images]


def test_a_pair_is_two_faces_of_one_track_and_characters_are_drawn_evenly(tracks):
    pairs = PairSampler(tracks, 32).draw(np.random.default_rng(0), 700)
    both = list(zip(decode_ids(pairs.source), decode_ids(pairs.driving), strict=True))
    assert all(a[0] == b[0] and a[1] != b[1] for a, b in both)
    counts = Counter(a[0] for a, _ in both)
    assert list(counts.values()) == pytest.approx([100] * 7, abs=30)


def test_every_ordered_pair_is_listed_once_and_a_short_list_has_every_character(tracks):
    sampler = PairSampler(tracks, 32)
    assert len(set(sampler.fixed_pairs(10**6))) == len(sampler) == sum(n * (n - 1) for n in LENGTHS)
    assert len({track.group for track, *_ in sampler.fixed_pairs(7)}) == 7


def test_landmarks_follow_their_image_when_it_is_flipped_and_resized(tracks):
    pairs = PairSampler(tracks, 128).draw(np.random.default_rng(0), 12)
    sides = set()
    for image, points in zip(pairs.driving, pairs.driving_points, strict=True):
        spot = np.argwhere(image[..., 2] > 128)[:, ::-1].mean(axis=0)
        sides.add(side := int(spot[0] > 64))
        assert spot == pytest.approx(points[layout.LANDMARK_PUPILS[side]], abs=1.2)
    assert sides == {0, 1}


def test_each_character_is_tested_in_one_fold_and_trained_on_in_the_others(tracks):
    tested = []
    for fold in range(1, 6):
        train, test = ({t.group for t in PairSampler(tracks, 32, fold, h).clips} for h in (0, 1))
        assert not train & test and len(train | test) == 7 and 1 <= len(test) <= 2
        tested += test
    assert len(set(tested)) == len(tested) == 7


def test_characters_keep_their_folds_when_more_are_added(tracks):
    more = [Clip(f"new{i}", "shot", f"a{i}", 2, False) for i in range(3)]
    assigned = assign_folds(more + tracks.clips, tracks.folder)
    assert assigned[3:] == tracks.clips
    assert set(Counter(clip.fold for clip in assigned).values()) == {2}


def test_a_truncated_file_of_frames_is_named(tracks):
    tracks.path(tracks.clips[0], "frames", ".mjpeg").write_bytes(b"\xff\xd8")
    with pytest.raises(InputError, match=r"track0\.frames\.mjpeg: missing or damaged"):
        read_frames(tracks, tracks.clips[0], [0], 32)


def test_a_dataset_of_format_1_opens_and_says_what_it_lacks(tmp_path):
    clip = {"name": "a", "kind": "video", "group": "g", "frames": 30, "held_out": False}
    (tmp_path / "dataset.json").write_text(json.dumps({"format": 1, "takes": [clip]}))
    dataset = Dataset.load(tmp_path)
    assert dataset.clips == [Clip(**clip)]
    with pytest.raises(InputError, match=r"no whole frames.*lipflap prepare"):
        SequenceSampler(dataset, 64, 5)
    with pytest.raises(InputError, match=r"no pairs of faces.*lipflap prepare"):
        PairSampler(dataset, 64)


def test_a_sequence_has_consecutive_frames_with_their_own_audio_and_mouth(prepared):
    dataset = Dataset.load(prepared)
    (clip,) = dataset.select("video")
    sequences = SequenceSampler(dataset, 128, 8).draw(np.random.default_rng(1), 3, decoded=2)
    windows = audio_features.frame_windows(dataset.audio(clip))
    for frames, mfccs, mouths in zip(
        sequences.frames, sequences.windows, sequences.mouths, strict=True
    ):
        every = read_frames(dataset, clip, range(clip.frames), 128)
        last = next(i for i, frame in enumerate(every) if (frame == frames[-1]).all())
        assert (every[last - 1] == frames[0]).all()
        assert np.median(abs(mfccs - windows[last - 7 : last + 1])) < 0.05 * windows.std()
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        tile = cv2.warpAffine(frames[-1], mouths[-1], (MOUTH.width, MOUTH.height), flags=flags)
        real = dataset.array(clip, MOUTH.name)[last]
        errors = [cv2.norm(tile, np.roll(real, shift, (0, 1))) for shift in (0, 2, -2)]
        assert np.argmin(errors) == 0


def test_talking_videos_give_pairs_for_the_landmark_driver_too(prepared):
    train, test = (PairSampler(Dataset.load(prepared), 64, held_out=h) for h in (False, True))
    assert [[clip.group for clip in part.clips] for part in (train, test)] == [["ann"], ["bo"]]
    left, right = (train.fixed(4).driving_points[:, eye, 1].mean(1) for eye in layout.LANDMARK_EYES)
    assert left == pytest.approx(right, abs=0.01)
