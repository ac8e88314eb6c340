from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from guiapp.widgets.timeline.bar import parse_place
from guiapp.widgets.timeline.curves import envelope, stretches
from guiapp.widgets.timeline.lanes import Lane, in_rows, lane_at, spans_of
from workers.core.text import clock


@pytest.mark.parametrize(
    ("text", "place"),
    [
        (" 412 ", 412),
        ("#7", 7),
        ("1,189", 1189),
        ("14s", 14.0),
        ("13.5", 13.5),
        ("0:13,5", 13.5),
        ("1:02:03", 3723.0),
        ("", None),
        ("-3", None),
        ("nan", None),
        ("9" * 5000, None),
    ],
    ids=lambda value: str(value)[:12],
)
def test_places(text, place):
    assert parse_place(text) == place and type(parse_place(text)) is type(place)


@given(st.floats(0, 1e6))
def test_a_time_as_shown_can_be_typed_back(seconds):
    assert parse_place(clock(seconds)) == pytest.approx(seconds, abs=0.0051)


@given(st.text("0123456789:.,s# ٣²-e", max_size=20) | st.text())
def test_any_text_is_a_place_or_none(text):
    assert (parse_place(text) or 0) >= 0


@given(st.integers(0, 1000), st.integers(1, 5000))
def test_thinning_a_curve_loses_no_spike(seed, count):
    random = np.random.default_rng(seed)
    xs, ys = np.sort(random.uniform(0, 50, count)), random.normal(size=count)
    thin_xs, thin_ys = envelope(xs, ys)
    assert len(thin_xs) <= 100
    for column in np.unique(xs.astype(int)):
        full, thin = ys[xs.astype(int) == column], thin_ys[thin_xs.astype(int) == column]
        assert (thin.min(), thin.max()) == (full.min(), full.max())


@pytest.mark.parametrize(
    ("xs", "lengths"),
    [
        ([5], [1]),
        ([5, 300], [1, 1]),
        ([0, 100, 200, 300], [4]),
        ([0, 5, 10, 200, 400, 405], [3, 1, 2]),
        ([0, 0.1, 0.2, 3, 3.1], [5]),
    ],
)
def test_a_curve_breaks_at_gaps_in_its_sampling(xs, lengths):
    assert [len(xs[part]) for part in stretches(np.array(xs, float))] == lengths


@given(st.sets(st.integers(0, 60)), st.integers(1, 4))
def test_spans_hold_every_frame_and_part_at_long_steps(frames, step):
    spans = spans_of(list(frames), step)
    assert all(any(first <= frame <= last for first, last in spans) for frame in frames)
    assert {end for span in spans for end in span} <= frames
    assert all(b[0] - a[1] > step for a, b in pairwise(spans))


def test_many_lanes_share_rows_and_a_click_finds_its_own():
    lanes = [
        Lane(str(n), (0, 0, 0), [(10 * n, 10 * n + 25)], marks=[10 * n + 7]) for n in range(50)
    ]
    rows = in_rows(lanes)
    assert len(rows) == 3 and sum(map(len, rows)) == 50
    assert all(a.extent[1] < b.extent[0] for row in rows for a, b in pairwise(row))
    lane = lane_at(rows[1], 2 * 50, lambda frame: 2 * frame)
    assert lane.name == "4" and lane.frame_near(2 * 49, lambda frame: 2 * frame) == 47
