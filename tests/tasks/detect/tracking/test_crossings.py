import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw

from tests.support import REPOSITORY
from tests.support.detections import frame
from workers.core.errors import UsageError
from workers.tasks.detect.tracking.counters import (
    MEMORY_KEY,
    Counter,
    from_stored,
    parse_counters,
    to_stored,
    under_present_names,
)
from workers.tasks.detect.tracking.crossings import count, find_crossings
from workers.tasks.detect.tracking.tracker import Track

SOURCE = frame(None).ref.source  # 200 x 100


def walker(points, label="cat"):
    points = np.array(points, float)
    boxes, steps = np.hstack([points - 15, points + 15]), np.arange(len(points))
    return Track(1, label, 0, {label: 1}, steps, steps / 10, boxes, np.ones(len(points)))


def crossed(points, line=None, zone=None, anchor="centre"):
    counters = parse_counters([line] if line else [], [zone] if zone else [])
    return [(c.index, c.direction) for c in find_crossings([walker(points)], counters, anchor)]


@pytest.mark.parametrize("line", ["100,0,100,100", "100,100,100,0", "90,0,110,100"])
def test_directions_are_the_screens_whichever_end_was_drawn_first(line):
    path = [(x, 50) for x in (40, 80, 120, 160, 120, 80)]
    assert crossed(path, line) == [(2, "right"), (5, "left")]
    turned = ",".join(np.array(line.split(","))[[1, 0, 3, 2]])
    assert crossed([point[::-1] for point in path], turned) == [(2, "down"), (5, "up")]


@pytest.mark.parametrize("seed", range(10))
def test_trembling_on_a_line_or_an_edge_counts_once(seed):
    trembling = [(100 + shake, 50) for shake in np.random.default_rng(seed).integers(-5, 6, 60)]
    for where, way in (({"line": "100,0,100,100"}, "right"), ({"zone": "100,0,200,100"}, "in")):
        assert [w for _, w in crossed([(40, 50), *trembling, (160, 50)], **where)] == [way]
        assert crossed([(40, 50), *trembling, (40, 50)], **where) == []
        assert crossed(trembling, **where) == []


def test_only_the_stretch_between_the_ends_counts():
    around = [(60, 50), (60, 90), (140, 90), (140, 50), (60, 50)]
    assert crossed(around, "100,30,100,70") == [(4, "left")]


def test_a_track_that_ends_just_past_the_line_has_crossed_it():
    assert crossed([(60, 50), (90, 50), (102, 50)], "100,0,100,100") == [(2, "right")]


def test_the_bottom_of_a_box_can_be_what_counts():
    path = [(50, 10), (50, 45)]
    assert crossed(path, "0,50,200,50") == []
    assert crossed(path, "0,50,200,50", anchor="bottom") == [(1, "down")]


def test_a_zone_smaller_than_the_box_is_entered_and_left():
    assert crossed([(x, 50) for x in range(80, 120)], zone="95.5,46,103.5,54") == [
        (16, "in"),
        (24, "out"),
    ]


@pytest.mark.parametrize("seed", range(10))
def test_any_walk_through_any_zone_alternates_and_adds_up(seed):
    rng = np.random.default_rng(seed)
    angles = np.arange(7) * 2 * np.pi / 7
    corners = 100 + rng.uniform(25, 95, (7, 1)) * np.c_[np.cos(angles), np.sin(angles)]
    zone, points = Counter("z", tuple(map(tuple, corners))), rng.integers(0, 200, (200, 2))
    ImageDraw.Draw(filled := Image.new("1", (200, 200))).polygon(zone.points, 1)
    far, inside = np.hypot(*zone.offsets(points).T) > 2, zone.contains(points)
    assert (inside == np.asarray(filled)[points[:, 1], points[:, 0]])[far].all()
    steps = [1 if c.direction == "in" else -1 for c in find_crossings([walker(points)], [zone])]
    assert set(int(inside[0]) + np.cumsum(steps)) == {0, 1}
    assert int(inside[0]) + sum(steps) == inside[-1]


def test_counts_are_by_counter_direction_and_class():
    counters = parse_counters(["gate=100,0,100,100", "0,5,9,5"])
    tracks = [walker([(50, 50), (150, 50)], label) for label in ("cat", "dog", "dog")]
    assert count(find_crossings(tracks, counters), counters) == {
        "gate": {"right": {"dog": 2, "cat": 1}, "left": {}},
        "Line 1": {"down": {}, "up": {}},
    }


@pytest.mark.parametrize(
    ("lines", "zones", "words"),
    [
        (["5,5,5,5"], [], "no length"),
        (["1,2,3"], [], "Cannot read"),
        (["1,2,3,4,5,6"], [], "Cannot read"),
        (["0,0,nan,9"], [], "no place"),
        (["a=0,0,9,9", "a=0,0,8,8"], [], "named a"),
        (["300,0,300,100"], [], "outside the frame"),
        (["-50,10,10,-50"], [], "outside the frame"),
        ([], ["0,0,5,5,9,9"], "no area"),
        ([], ["0,0,9,9,9,0,0,9"], "cross"),
        ([], ["210,0,300,50"], "outside the frame"),
    ],
)
def test_what_cannot_count_is_refused(lines, zones, words):
    with pytest.raises(UsageError, match=words):
        parse_counters(lines, zones)[0].check(SOURCE)


def test_what_overhangs_the_frame_gets_a_remark():
    edge, long, wide = parse_counters(["0,50,200,50", "-9,50,999,50"], ["-9,-9,999,999"])
    assert not edge.check(SOURCE) and "reaches outside" in long.check(SOURCE) and wide.check(SOURCE)


def test_stored_lines_follow_a_renamed_source_and_survive_bad_edits():
    counters = parse_counters(["0,50,200,50"], ["0,0,9,9"])
    assert from_stored({"old.mp4": to_stored(SOURCE, counters)}, SOURCE) == counters
    assert from_stored({"clip.mp4": {"size": [200, 100], "counters": [3]}}, SOURCE) == ()


def test_lines_go_with_the_content_when_sources_trade_names():
    a, b, c = (replace(SOURCE, path=f"{name}.mp4", fingerprint=name) for name in "abc")
    first, second = parse_counters(["0,50,200,50"]), parse_counters(["9,0,9,50"])
    stored = {"a.mp4": to_stored(a, first), "b.mp4": to_stored(b, second)}
    a, b, c = replace(a, path="b.mp4"), replace(b, path="old.mp4"), replace(c, path="a.mp4")
    assert [from_stored(stored, one) for one in (a, b, c)] == [first, second, first]
    for edited in (c, b):
        stored = under_present_names(stored, [a, b, c]) | {edited.path: to_stored(edited, ())}
    assert [from_stored(stored, replace(one, path="new")) for one in (a, b)] == [first, ()]


def test_the_sample_of_stored_lines_opens():
    state = json.loads((REPOSITORY / "tests/samples/lines-v1/state.json").read_text())
    drawn = parse_counters(["gate=0,50,200,50"], ["10,10,90.5,10,50,80"])
    assert from_stored(state["values"][MEMORY_KEY], SOURCE) == drawn
