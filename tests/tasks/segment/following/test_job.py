import threading
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.following import BLUE_BOX, ColourFollower, add, follow, footage, red, red_box
from tests.support.media import number_of, write_video
from workers.core.errors import CancelledError
from workers.core.progress import Notice, listening
from workers.media.inputs import open_source
from workers.tasks.segment.following import job, store
from workers.tasks.segment.following.objects import GONE, NamedObject, basis_of, mask_of
from workers.tasks.segment.following.plan import Again, bridged
from workers.tasks.segment.sam2.prompts import Prompt


@pytest.fixture
def source(tmp_path):
    return footage(tmp_path)


def change(source, one, index, prompt):
    store.save(source, one, new := one.with_prompt(index, prompt))
    return new


def stale(one):
    history = store.history_of(one)
    return history.frames[~history.current].tolist()


def seeds(one):
    history = store.history_of(one)
    return dict(zip(history.frames.tolist(), history.seeds.tolist(), strict=True))


@pytest.mark.parametrize("video", [False, True])
def test_objects_are_followed_both_ways_and_have_no_mask_once_they_leave(tmp_path, video):
    source = footage(tmp_path, video=video)
    car, sign = add(source, "car", {12: red_box(12)}), add(source, "sign", {30: BLUE_BOX})
    follow(source, [car, sign])
    masks = store.masks_in([car.id], 0, 39)
    for index in range(40):
        runs = mask_of(car, masks[index]).runs
        assert (runs is not None) == red(index).any()
        assert runs is None or (runs.pixels() != red(index)).sum() <= 48 * video
    assert store.history_of(sign).seen.tolist() == list(range(40))
    assert store.history_of(car).least_sure() == [20]
    assert str(masks[5][0].maker) == "colours, test one on CPU"
    assert follow(source, [car, sign]).found == []
    assert len(follow(source, [car], engine=ColourFollower("other")).found) == 39


def test_a_cancelled_job_keeps_its_work_and_continues_from_its_last_masks(source):
    class Cancelled(ColourFollower):
        def send(self, request):
            if len(self.found) == 19:
                stop.set()
            return super().send(request)

    car, stop = add(source, "car", {12: red_box(12)}), threading.Event()
    with pytest.raises(CancelledError), listening(lambda _: None, stop):
        follow(source, [car], engine=Cancelled())
    assert store.history_of(car).frames.tolist() == list(range(21))
    rest = follow(source, [car])
    assert (rest.replayed, rest.found) == ([12, 18, 19, 20], list(range(21, 40)))


def test_a_correction_stales_what_came_through_it_and_nothing_else(source):
    first = add(source, "car", {8: red_box(8), 24: red_box(24)})
    follow(source, [first])
    car = change(source, first, 15, red_box(15))
    assert stale(car) == list(range(16, 24))
    assert stale(first) == [] and store.history_of(first).frames.tolist() == list(range(40))

    assert follow(source, [car]).found == list(range(16, 24))
    assert stale(car) == [] and store.objects_on(source) == [car]
    assert stale(first) == list(range(16, 24))  # as after an undo

    back = Again(car.id, 15, backwards=True)
    assert follow(source, [car], range(16), back).found == list(range(14, 8, -1))
    assert follow(source, [car], range(16), back).found == follow(source, [car]).found == []
    assert stale(change(source, car, 8, red_box(9))) == list(range(9))


def test_not_here_ends_the_masks_until_the_next_prompt(source):
    sign = add(source, "sign", {5: BLUE_BOX})
    follow(source, [sign])
    sign = change(source, sign, 20, GONE)
    assert follow(source, [sign]).found == []
    assert store.history_of(sign).seen.tolist() == list(range(20)) and not stale(sign)
    sign = change(source, sign, 30, BLUE_BOX)
    follow(source, [sign])
    assert store.history_of(sign).seen.tolist() == [i for i in range(40) if i != 20]
    assert [seeds(sign)[index] for index in (19, 21, 29, 31)] == [5, 30, 30, 30]


def test_frames_on_which_an_object_was_not_looked_for_are_named_each_time(source):
    def told(one, frames=None):
        return [e.text for e in follow(source, [one], frames).events if isinstance(e, Notice)]

    car = add(source, "car", {12: red_box(12)})  # the stand-in's absences are all certain
    for _ in range(2):
        assert "not looked for on frames 0–4, 30–39." in told(car)[0]
    assert "on frame 30." in told(car, range(10, 31))[0] and not told(car, range(8, 25))
    assert "on frames 0–4." in told(change(source, car, 30, GONE))[0]


def test_a_range_costs_only_the_way_to_it(source):
    sign = add(source, "sign", {5: BLUE_BOX, 35: BLUE_BOX})
    assert follow(source, [sign], range(8, 11)).found == [6, 7, 8, 9, 10]


def test_sparse_frames_are_joined_by_short_steps(tmp_path):
    source = footage(tmp_path, video=True, fps=12.5)
    engine = follow(source, [add(source, "car", {11: red_box(11)})], [0, 30])
    steps = np.diff(sorted([11, *engine.found]))
    assert {0, 30} <= {*engine.found} and steps.max() == 3 and len(steps) == 11
    assert any("between yours" in e.text for e in engine.events if isinstance(e, Notice))


def test_a_prompt_on_nothing_and_a_bad_image_are_named(tmp_path):
    footage(tmp_path)
    image = tmp_path / "frames" / "020.png"
    image.write_bytes(image.read_bytes()[:60])
    source = open_source(image.parent)
    air = add(source, "air", {3: Prompt(box=(60, 40, 70, 50))})
    engine = follow(source, [air, sign := add(source, "sign", {3: BLUE_BOX})])
    first, second = (e.text for e in engine.events if isinstance(e, Notice) and e.failed)
    assert "air on frame 3 gives no mask" in first and "020.png" in second
    assert len(store.history_of(sign).seen) == 39 and len(store.history_of(air).frames) == 1


def test_the_way_back_holds_one_block_however_long_it_is(tmp_path, monkeypatch):
    source = open_source(write_video(tmp_path / "long.mp4", 240, size=(320, 240)))
    monkeypatch.setattr(job, "BLOCK_BYTES", 8 * 320 * 240 * 3)
    tracemalloc.start()
    numbers = [number_of(f.pixels) for f in job.read_along(source, np.arange(240), backwards=True)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert numbers == list(range(239, -1, -1))
    frames = job.read_along(source, np.arange(240), backwards=True)
    next(frames)
    assert len(frames.gi_frame.f_locals["block"]) == 7 and peak < 3 * job.BLOCK_BYTES
    frames.close()


@given(st.sets(st.integers(0, 300), min_size=1, max_size=12), st.integers(1, 9))
def test_bridging_keeps_the_frames_and_leaves_no_long_step(frames, step):
    given = np.array(sorted(frames))
    grid = bridged(given, step)
    assert frames <= {*grid} and np.diff(grid).max(initial=0) <= step
    assert len(grid) == 1 + sum(-(-gap // step) for gap in np.diff(given))


@given(st.sets(st.integers(0, 12), max_size=4), st.integers(0, 12), st.integers(0, 12))
def test_a_mask_is_current_if_its_prompt_is_the_only_one_on_its_way(keys, frame, seed):
    one = replace(NamedObject.after([]), prompts=dict.fromkeys(keys, BLUE_BOX))
    way = set(range(min(frame, seed), max(frame, seed) + 1))
    for prompt, same in ((Prompt(box=(16.0, 40.0, 32.0, 56.0)), True), (red_box(9), False)):
        columns = np.array([[frame], [seed], [basis_of(prompt)]])
        assert one.are_current(*columns)[0] == (same and way & keys == {seed})
