"""Edits of labels, their inverses, and what two windows make of each other's."""

import random
from pathlib import Path

import pytest

from tests.support.own_labels import BOX, filled
from workers.core.errors import UsageError
from workers.core.frames import Source
from workers.media.labels import edits, store
from workers.media.labels.finding import SourceLabels, read_source
from workers.media.labels.values import new_label

SOURCE = Source(Path("/footage"), "a.mp4", "video", 12, 96, 64, 1.2, "content")
ELSEWHERE = (60, 5, 90, 30)


class Window:
    """It sees the others' edits only when it looks."""

    def __init__(self):
        self.history = edits.History()
        self.look()

    def look(self):
        self.labels = read_source(SOURCE)

    def __getitem__(self, index):
        return self.labels.at(index)

    def do(self, edit):
        self.history.add(edit)
        return self.apply(edit)

    def undo(self):
        return self.apply(self.history.undo())

    def apply(self, edit):
        self.labels = self.labels.after(edit)
        return store.apply(edit)


def proposal(name="bus", box=BOX, track=None):
    return new_label(name, box, "model", model="detr", track=track)


def saved(index=0):
    return read_source(SOURCE).at(index)


def random_edit(dice, labels):
    def box():
        left, top = dice.randrange(60), dice.randrange(30)
        return left, top, left + dice.randint(1, 30), top + dice.randint(1, 30)

    frame, frames = labels.at(dice.randrange(SOURCE.frames)), labels.frames()
    name, track = dice.choice(["car", "bus", "no", "é"]), dice.randint(1, 2)
    number = dice.choice([label.id for label in frame.labels] or ["none"])
    some = map(labels.at, dice.sample(range(SOURCE.frames), 4))
    return dice.choice(
        [
            lambda: edits.accept((f, [proposal(name, box(), track), proposal()]) for f in some),
            lambda: edits.add(frame, new_label(name, box())),
            lambda: edits.move(frame, number, box()),
            lambda: edits.move(frame, number, [side + 0.123 for side in box()]),
            lambda: edits.relabel(frame, number, name),
            lambda: edits.delete(frame, number),
            lambda: edits.set_mask(frame, number, filled(box())),
            lambda: edits.set_mask(frame, number, None),
            lambda: edits.review([frame], not frame.reviewed),
            lambda: edits.relabel_track(frames, track, name),
            lambda: edits.delete_track(frames[:3], track),
            lambda: edits.interpolate(labels, track),
            lambda: edits.rename_class(frames, "bus", name),
            lambda: edits.clear([frame]),
        ]
    )()


def test_any_run_of_edits_undone_gives_the_start_and_redone_the_end():
    titles = set()
    for seed in range(60):
        dice, labels, history = random.Random(seed), SourceLabels(SOURCE), edits.History()
        states = [labels.snapshot.frames]
        for _ in range(60):
            if dice.random() < 0.15 and states[1:]:
                labels = labels.after(history.undo())
                states.pop()
                assert labels.snapshot.frames == states[-1]
            elif edit := random_edit(dice, labels):
                history.add(edit)
                titles.add(edit.title)
                states.append((labels := labels.after(edit)).snapshot.frames)
        for state in states[-2::-1]:
            labels = labels.after(history.undo())
            assert labels.snapshot.frames == state
        assert history.undo() is None and not labels.snapshot.frames
        for state in states[1:]:
            labels = labels.after(history.redo())
            assert labels.snapshot.frames == state
    assert len(titles) == 14


@pytest.mark.parametrize("seed", range(2))
def test_the_store_follows_each_edit_and_each_undo(seed):
    dice, window = random.Random(seed), Window()
    for _ in range(15):
        window.apply(random_edit(dice, window.labels))
    known = start = read_source(SOURCE)
    for _ in range(40):
        assert window.do(edit := random_edit(dice, window.labels)) == 0
        stamp = store.stamp()
        assert store.apply(edit) == 0 and store.stamp() == stamp  # a retry does nothing
        assert (stamp != known.stamp) == bool(edit)
        known = read_source(SOURCE, known)
        assert known.snapshot.frames == window.labels.snapshot.frames
    while window.history.undo_title:
        assert window.undo() == 0
    assert start.snapshot.frames
    assert read_source(SOURCE, known).snapshot.frames == start.snapshot.frames
    assert read_source(SOURCE).snapshot.frames == start.snapshot.frames


def test_results_are_accepted_once_and_never_over_the_users_work():
    window = Window()

    def accept(index, chosen=False):
        found = [proposal(), proposal("dog", ELSEWHERE)]
        return edits.accept([(window[index], found)], chosen)

    window.do(accept(0))
    assert [(a.name, a.origin, a.model) for a in saved().labels] == [
        ("bus", "model", "detr"),
        ("dog", "model", "detr"),
    ]
    assert not accept(0) and not saved().has_users_work
    bus, dog = window[0].labels
    window.do(edits.delete(window[0], dog.id))
    assert not accept(0) and saved().has_users_work
    window.do(edits.move(window[0], bus.id, (0, 0, 5, 5)))
    assert not accept(0) and accept(0, chosen=True)
    window.do(edits.add(window[1], new_label("car", (11, 21, 50, 60))))
    window.do(accept(1))
    assert [label.name for label in saved(1).labels] == ["car", "dog"]
    window.do(edits.review([window[2]]))
    assert not accept(2)


def test_a_moved_box_loses_its_mask_until_that_is_undone():
    window, mask = Window(), filled((12, 22, 40, 50))
    window.do(edits.accept([(window[0], [label := proposal()])]))
    window.do(edits.set_mask(window[0], label.id, mask))
    (masked,) = saved().labels
    assert (masked.mask, masked.box, masked.origin) == (mask, (12, 22, 40, 50), "user")
    assert not edits.move(window[0], label.id, masked.box)
    window.do(edits.move(window[0], label.id, (40, 50, 13, 22)))
    assert [(one.mask, one.box) for one in saved().labels] == [(None, (13, 22, 40, 50))]
    window.undo()
    assert saved().labels == (masked,)


@pytest.mark.parametrize(
    ("name", "box"),
    [(" ", BOX), ("x" * 101, BOX), ("a", (1, 1, 1, 5)), ("a", (0, 0, float("nan"), 5))],
)
def test_a_label_needs_a_name_and_an_area(name, box):
    with pytest.raises(UsageError):
        new_label(name, box)


def test_interpolation_runs_between_corrected_frames_and_spares_them():
    window = Window()
    window.do(edits.accept((window[i], [proposal(track=7)]) for i in (0, 1, 3, 4, 6, 8, 10, 11)))
    window.do(edits.relabel_track(window.labels.frames(), 7, "car"))
    assert not edits.interpolate(window.labels, 7)  # no box was placed by hand
    for index in (0, 4, 8, 11):
        box = 10 * index, 0, 10 * index + 20, 20
        window.do(edits.move(window[index], window[index].labels[0].id, box))
    window.do(edits.accept([(window[2], [proposal("bus", (21, 0, 40, 20))])]))
    window.do(edits.review([window[9]]))  # it is hidden there
    assert {a.key.index for _, a in edits.interpolate(window.labels, 7, 6).frames} == {5, 6, 7}
    window.do(edits.interpolate(window.labels, 7))
    for index in range(9):
        (label,) = saved(index).labels
        assert (label.name, label.track, label.box[0]) == ("car", 7, 10 * index)
        assert label.origin == ("interpolated" if index % 4 else "user")
    assert not saved(9).labels and saved(10).labels[0].box == BOX
    assert not edits.interpolate(window.labels, 7)


@pytest.fixture
def two():
    one = Window()
    one.apply(edits.accept([(one[0], [label := proposal()])]))
    return one, Window(), label


def test_two_windows_change_one_label_and_each_undoes_only_its_own(two):
    one, other, label = two
    assert one.do(edits.move(one[0], label.id, ELSEWHERE)) == 0
    assert other.do(edits.relabel(other[0], label.id, "car")) == 0
    assert [(a.name, a.box) for a in saved().labels] == [("car", ELSEWHERE)]
    assert one.undo() == 0
    assert [(a.name, a.box, a.origin) for a in saved().labels] == [("car", BOX, "user")]
    assert other.undo() == 0 and saved().labels == (label,)


def test_nobody_replaces_what_they_have_not_seen(two):
    one, other, label = two
    one.do(edits.move(one[0], label.id, ELSEWHERE))
    moved = saved()
    assert store.apply(edits.set_mask(other[0], label.id, filled(BOX))) == 1
    assert store.apply(edits.delete(other[0], label.id)) == 1
    assert saved() == moved
    other.look()
    other.do(edits.move(other[0], label.id, (1, 2, 3, 4)))
    assert one.undo() == 1 and saved().labels[0].box == (1, 2, 3, 4)


def test_an_undo_spares_what_the_other_window_has_corrected_or_reviewed():
    one, other = Window(), Window()
    one.do(edits.accept((one[i], [proposal(), proposal("dog", ELSEWHERE)]) for i in range(3)))
    other.look()
    other.do(edits.relabel(other[0], other[0].labels[0].id, "car"))
    other.do(edits.review([other[1]]))
    assert one.undo() == 2
    assert [[a.name for a in saved(i).labels] for i in range(3)] == [["car"], ["bus", "dog"], []]


def test_two_windows_accept_one_frame_once_and_both_add_to_it():
    one, other, late = Window(), Window(), Window()
    for window in (one, other):
        window.do(edits.accept([(window[0], [proposal()])]))
        window.do(edits.add(window[0], new_label("dog", ELSEWHERE)))
    assert [label.name for label in saved().labels] == ["bus", "dog", "dog"]
    one.do(edits.review([one[1]]))
    late.do(edits.accept([(late[1], [proposal()])]))
    assert saved(1).reviewed and not saved(1).labels
    one.do(edits.accept([(one[2], [proposal()])]))
    assert late.do(edits.review([late[2]])) == 1 and not saved(2).reviewed
