import numpy as np
import pytest

from tests.support.detections import detections
from tests.support.tracking import TUD, bytetrack, overlaps, people, thinned, tud
from workers.core.errors import UsageError
from workers.tasks.detect.tracking.metrics import score_sequences
from workers.tasks.detect.tracking.tracker import TrackerSettings, track


def at(x, score=0.9, label="cat", y=0, side=40):
    return (x, y, x + side, y + side), score, label


def run(frames, rate=10, every=1, **settings):
    numbered = [(index, detections(*rows)) for index, rows in enumerate(frames)]
    return track(numbered[::every], rate, TrackerSettings(**settings))


def spans(tracks):
    return [(one.label, one.first, one.last) for one in tracks.tracks]


def test_the_class_is_a_vote_and_a_second_name_is_no_second_object():
    frames = [[at(4 * n, label="dog" if n in (0, 1, 7) else "cat")] for n in range(10)]
    frames[4].append(at(17, 0.8, "dog"))
    frames[5].append(at(21, 0.8))
    tracks = run(frames, min_duration=0)
    assert spans(tracks) == [("cat", 0, 9)]
    assert tracks.tracks[0].votes == pytest.approx({"cat": 0.7, "dog": 0.3})
    assert sorted(tracks.ids[4]) == sorted(tracks.ids[5]) == [0, 1]
    assert run(frames, classes=("Cat",)).tracks[0].indices.tolist() == list(range(10))
    others = run(frames, classes=("dog",))
    assert not others.tracks and not others.ids[0].any() and len(others.other_classes) == 1


def test_a_weak_box_continues_a_track_but_starts_none():
    frames = [[at(0, 0.9 if n < 3 else 0.2), at(200, 0.4)] for n in range(40)]
    assert spans(run(frames)) == [("cat", 0, 39)]


def test_what_steps_before_a_still_object_does_not_take_its_id():
    frames = [[at(0)]] * 10 + [[at(12 + 3 * n, label="dog")] for n in range(10)]
    assert spans(run(frames)) == [("cat", 0, 9), ("dog", 10, 19)]


def test_a_newcomer_does_not_take_the_id_of_one_that_is_missed_just_then():
    frames = [[at(0)] * (n != 5) + [at(20)] * (n >= 5) for n in range(10)]
    assert [one.boxes[:, 0].tolist() for one in run(frames).tracks] == [[0] * 9, [20] * 5]


@pytest.mark.parametrize(("rate", "every"), [(10, 1), (30, 1), (30, 3), (60, 12)])
def test_settings_are_in_seconds_at_any_rate_and_sampling(rate, every):
    seconds = np.arange(5 * rate) / rate
    frames = [[] if 2 <= time < 2.8 else [at(30 * time)] for time in seconds]
    assert len(run(frames, rate, every, max_gap=1).tracks) == 1
    assert len(run(frames, rate, every, max_gap=0.4).tracks) == 2
    brief = [[at(0)] if 1 <= time < 1.6 else [] for time in seconds]
    assert len(run(brief, rate, every, min_duration=0.6).tracks) == 1
    assert len(run(brief, rate, every, min_duration=0.9).tracks) == 0


def test_timestamps_count_and_not_frame_numbers():
    frames = [(n, detections(at(0))) for n in range(8)]
    assert len(track(frames, 10, times=[0, 0.1, 0.2, 0.3, 9, 9.1, 9.2, 9.3]).tracks) == 2
    assert len(track(frames, 10, times=[0] * 8).tracks) == 1


def test_objects_that_pass_each_other_and_one_that_outruns_its_box_keep_their_ids():
    passing = run([[at(5 * n), at(200 - 5 * n, y=4)] for n in range(41)])
    assert [one.boxes[-1, 0] for one in passing.tracks] == [200, 0]
    assert spans(run([[at(12 * n, side=10)] for n in range(20)], 25)) == [("cat", 0, 19)]


@pytest.mark.parametrize("seed", range(5))
def test_any_boxes_give_each_id_one_row_of_a_frame(seed):
    rng = np.random.default_rng(seed)
    frames = [
        [
            at(rng.integers(100), rng.random(), rng.choice(["cat", "dog"]), 0, rng.integers(50))
            for _ in range(rng.integers(8))
        ]
        for _ in range(40)
    ]
    tracks = run(frames, threshold=seed / 5, min_duration=0)
    assert [one.id for one in tracks.tracks] == list(range(1, len(tracks.tracks) + 1))
    for one in tracks.tracks:
        assert one.scores[0] >= seed / 5 and (np.diff(one.indices) > 0).all()
        rows = [np.flatnonzero(tracks.ids[index] == one.id).item() for index in one.indices]
        given = [frames[index][row][0] for index, row in zip(one.indices, rows, strict=True)]
        assert np.array_equal(one.boxes, given)


def test_nothing_one_frame_and_bad_settings():
    assert not run([]).tracks and not run([[], []]).tracks
    assert spans(run([[at(0)]])) == [("cat", 0, 0)]
    for bad in ({"max_gap": -1}, {"min_iou": 2}, {"min_duration": float("nan")}):
        with pytest.raises(UsageError):
            TrackerSettings(**bad)


@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 20), marks=pytest.mark.verify)])
@pytest.mark.parametrize("sequence", TUD)
def test_idf1_on_tud_is_no_lower_than_bytetracks(sequence, seeds):
    truth = tud(sequence)
    for seed in seeds:
        found = thinned(truth, seed)
        ids = track(enumerate(found), 25).ids
        ours = [(ids[n][ids[n] > 0], one.boxes[ids[n] > 0]) for n, one in enumerate(found)]
        scores = [score_sequences([overlaps(truth, own)]) for own in (ours, bytetrack(found, 25))]
        assert scores[0].idf1 >= scores[1].idf1 > 0.7, seed


def test_whole_tud_boxes_give_exactly_its_people():
    truth = tud("TUD-Stadtmitte")
    assert len(track(enumerate(people(boxes) for _, boxes in truth), 25).tracks) == 10
