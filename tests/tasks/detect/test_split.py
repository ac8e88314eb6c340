"""Holding frames out."""

import random

import numpy as np
import pytest

from tests.support.media import write_images
from workers.core.frames import FrameRef
from workers.media.inputs import open_source
from workers.tasks.detect.dataset.split import Item, SplitOptions, items_of, split_items

CAR = frozenset({"car"})


def clip(indices, source="a", classes=lambda _: CAR):
    return [Item(source, index / 10, classes(index)) for index in indices]


@pytest.mark.parametrize("seed", range(40))
def test_the_sides_keep_their_distance_and_training_keeps_each_class(seed):
    dice, items = random.Random(seed), []
    for source in range(dice.randint(1, 4)):
        indices = sorted(dice.sample(range(dice.choice([60, 600])), dice.randint(1, 50)))
        names = dice.choices(["car", "bus", "dog"], [20, 3, 1], k=600)
        items += clip(indices, source, lambda index, names=names: frozenset({names[index]}))
    options = SplitOptions(dice.choice(["auto", "source", "time"]), 0.2, dice.choice([0, 1]), seed)
    split = split_items(items, options)
    assert split == split_items(items, options)
    assert sorted(split.train + split.val + split.left_out) == [*range(len(items))]
    train, val = ([items[at] for at in side] for side in (split.train, split.val))
    assert {item.classes for item in train} == {item.classes for item in items}
    for a, b in ((a, b) for a in train for b in val if a.source == b.source):
        assert split.by == "time" and abs(a.time - b.time) >= options.gap - 0.002
    assert val or "Nothing is held out" in split.notes[0]


def test_one_short_video_gives_up_one_end_and_one_gap():
    split = split_items(clip(range(50)), SplitOptions())
    assert (split.by, len(split.left_out)) == ("time", 9) and 7 <= len(split.val) <= 11
    assert np.ptp(split.val) == len(split.val) - 1


def test_pauses_between_labelled_stretches_cost_no_frames():
    indices = [start + step for start in (0, 100, 200, 300, 400) for step in range(8)]
    splits = [split_items(clip(indices), SplitOptions(seed=seed)) for seed in range(6)]
    assert all((len(split.val), split.left_out) == (8, []) for split in splits)
    assert len({split.val[0] for split in splits}) > 1


def test_whole_sources_are_held_out_if_that_comes_near_the_share():
    def of(count):
        return [item for source in range(count) for item in clip(range(0, 200, 10), source)]

    assert split_items(of(5), SplitOptions()).by == "source"
    assert split_items(of(2), SplitOptions()).by == "time"
    assert len(split_items(of(2), SplitOptions("source")).val) == 20


@pytest.mark.parametrize(
    ("items", "by", "cause"),
    [
        (clip([3]), "auto", "only one frame"),
        (clip(range(12)), "auto", "too close together"),
        (clip(range(99)), "source", "all of one source"),
        (clip(range(0, 90, 30), classes=lambda n: frozenset({str(n)})), "auto", "each class"),
    ],
)
def test_it_says_why_it_cannot_split(items, by, cause):
    split = split_items(items, SplitOptions(by))
    assert not split.val and len(split.train) == len(items) and cause in split.notes[0]


def test_only_images_that_look_like_their_neighbours_need_a_gap(tmp_path):
    coarse = np.random.default_rng(0).integers(0, 255, (6, 6, 8, 3), np.uint8)
    scenes = coarse.repeat(16, axis=1).repeat(16, axis=2)
    pan = [np.roll(scenes[0], step, axis=1) for step in range(6)]
    for name, pictures, time in (("photos", scenes, None), ("pan", pan, 0.5)):
        source = open_source(write_images(tmp_path / name, pictures))
        assert items_of([FrameRef(source, 4)], [CAR])[0].time == time
