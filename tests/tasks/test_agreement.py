import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.support.results import agreement
from workers.compare.timing import stage_times, timing_statistics
from workers.core.agreement import Agreement
from workers.core.errors import InputError, NonFiniteError
from workers.core.geometry import box_iou
from workers.core.specs import Timing
from workers.engine.evaluator import Evaluation
from workers.tasks.detect.agreement import pair_boxes
from workers.tasks.detect.result import Detections
from workers.tasks.embed.agreement import neighbour_overlap, ranking_overlap
from workers.tasks.embed.result import Embedding
from workers.tasks.match.result import Matches
from workers.tasks.segment.agreement import changed_pixels
from workers.tasks.segment.result import Segmentation

LABELS = ("background", "cat", "dog")


def boxes(*rows, labels=LABELS):
    """Rows of left, top, right, bottom, score, class."""
    table = np.array(rows, float).reshape(-1, 6)
    return Detections(table[:, :4], table[:, 4], table[:, 5], labels)


def matches(*rows):
    table = np.array(rows, float).reshape(-1, 4)
    return Matches(table[:, :2], table[:, 2:], np.ones(len(table)))


def mask(rows, labels=LABELS):
    return Segmentation(np.array(rows), labels)


# Small grids, so that overlaps and ties are common.
near, far = st.integers(0, 3), st.integers(3, 9)
box_rows = st.tuples(
    near, near, far, far, st.sampled_from([0.1, 0.45, 0.55, 0.9]), st.integers(1, 2)
)
any_boxes = st.lists(box_rows, max_size=5).map(lambda rows: boxes(*rows))
any_matches = st.lists(st.tuples(near, near, near, far), max_size=8).map(lambda r: matches(*r))
any_mask = arrays(np.uint8, (4, 5), elements=st.sampled_from([0, 1, 2, 255])).map(mask)
any_vector = arrays(np.float32, 4, elements=st.floats(-1e6, 1e6, width=32)).map(Embedding)
KINDS = pytest.mark.parametrize(
    "kind", [any_boxes, any_matches, any_mask, any_vector], ids=["box", "match", "mask", "vector"]
)


@KINDS
@given(drawn=st.data())
def test_identity_symmetry_and_range(kind, drawn):
    a, b = drawn.draw(kind), drawn.draw(kind)
    assert agreement(a, a).value == 1
    there, back = agreement(a, b), agreement(b, a)
    assert 0 <= there.value <= 1
    assert (there.value, there.empty) == (pytest.approx(back.value), back.empty)


@given(any_boxes, any_boxes, any_matches, any_matches, st.integers(0, 99))
def test_the_order_of_results_does_not_matter(a, b, first, second, seed):
    shuffle = np.random.default_rng(seed).permutation
    assert (
        agreement(a.take(shuffle(len(a))), b.take(shuffle(len(b)))).value == agreement(a, b).value
    )
    rows = shuffle(len(second))
    mixed = Matches(second.points_a[rows], second.points_b[rows], second.scores)
    assert agreement(first, mixed).value == agreement(first, second).value


@given(any_boxes, any_boxes)
def test_no_pairing_of_boxes_is_better(a, b):
    a, b = a.above(0.5), b.above(0.5)
    equal = (a.boxes[:, None] == b.boxes).all(axis=2)
    fits = (equal | (box_iou(a.boxes, b.boxes) >= 0.5)) & (a.class_ids[:, None] == b.class_ids)
    fits = fits.T if len(a) > len(b) else fits
    orders = itertools.permutations(range(fits.shape[1]), len(fits))
    best = max(sum(fits[row, column] for row, column in enumerate(order)) for order in orders)
    total = len(a) + len(b)
    assert agreement(a, b).value == pytest.approx(2 * best / total if total else 1)


@given(any_mask, any_mask)
def test_mask_agreement_is_the_mean_iou_of_the_classes_present(a, b):
    valid = (a.classes != 255) & (b.classes != 255)
    x, y = a.classes[valid], b.classes[valid]
    ious = [((x == c) & (y == c)).sum() / ((x == c) | (y == c)).sum() for c in np.union1d(x, y)]
    found = agreement(a, b)
    assert found.value == pytest.approx(np.mean(ious) if ious else 1)
    assert found.counts["pixels changed"] == changed_pixels(a, b).sum() == (x != y).sum()


@pytest.mark.parametrize(
    ("nothing", "something"),
    [
        (boxes((0, 0, 9, 9, 0.45, 1)), boxes((20, 20, 30, 30, 0.9, 1))),
        (Detections.empty(), boxes((0, 0, 9, 9, 0.9, 1))),
        (Matches.empty(), matches((1, 2, 3, 4))),
        (mask([[0, 0]]), mask([[1, 1]])),
        (Embedding(np.zeros(2)), Embedding(np.ones(2))),
    ],
)
def test_empty_results_agree_with_each_other_alone(nothing, something):
    assert (agreement(nothing, nothing).value, agreement(nothing, nothing).empty) == (1, True)
    assert (agreement(nothing, something).value, agreement(nothing, something).empty) == (0, False)
    assert not agreement(something, something).empty


def test_empty_frames_stay_out_of_the_mean():
    assert Evaluation([Agreement(0.5), Agreement(1, empty=True)]).mean == 0.5
    assert not Evaluation([Agreement(1, empty=True)]).telling


def test_a_failed_frame_counts_as_zero_and_never_holds():
    found = Evaluation([Agreement(1), None])
    assert (found.mean, found.failed, found.holds(0.01)) == (0.5, 1, False)


def test_each_box_has_a_fate():
    row = [(x, 0, x + 40, 40, 0.9, 1) for x in (0, 100, 200, 300)]
    other = [row[0], (108, 0, 148, 40, 0.9, 1), (200, 0, 240, 40, 0.9, 2), (500, 0, 510, 9, 0.9, 2)]
    pairs = pair_boxes(boxes(*row), boxes(*other), 0.5)
    assert {pair.fate: (pair.reference, pair.other) for pair in pairs} == {
        "kept": (0, 0),
        "moved": (1, 1),
        "relabelled": (2, 2),
        "lost": (3, None),
        "new": (None, 3),
    }
    found = agreement(boxes(*row), boxes(*other))
    assert found.value == 0.5
    assert found.by_class == {"cat": (4, 6), "dog": (0, 2)}
    assert found.by_size == {"medium": (4, 7), "small": (0, 1)}


@pytest.mark.parametrize(("score", "value"), [(0.51, 2 / 3), (0.49, 2 / 3), (0.2, 0)])
def test_a_score_just_across_the_threshold_changes_nothing(score, value):
    reference = boxes((0, 0, 9, 9, 0.52, 1), (50, 50, 60, 60, 0.9, 1))
    assert agreement(reference, boxes((0, 0, 9, 9, score, 1))).value == pytest.approx(value)


@pytest.mark.parametrize("labels", [("background", "Dog", "cat"), ("x", "y", "cat", "dog")])
def test_classes_go_by_name(labels):
    cat = labels.index("cat")
    assert (
        agreement(boxes((0, 0, 9, 9, 1, 1)), boxes((0, 0, 9, 9, 1, cat), labels=labels)).value == 1
    )
    assert agreement(mask([[0, 1]]), mask([[0, cat]], labels)).value == 1
    assert agreement(mask([[1, 1]]), mask([[1, 1]], labels)).value == 0


def test_a_match_is_shared_only_if_both_ends_are():
    found = agreement(matches((0, 0, 5, 5), (9, 9, 20, 20)), matches((1, 0, 5, 6), (9, 9, 30, 20)))
    assert (found.value, found.counts) == (0.5, {"shared": 1, "lost": 1, "new": 1})


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_nan_and_infinity_are_failures(bad):
    good = boxes((0, 0, 9, 9, 0.9, 1))
    for a, b in [
        (good, replace(good, scores=[bad])),
        (Embedding([bad]), Embedding([1])),
        (matches(), matches((bad, 0, 0, 0))),
    ]:
        with pytest.raises(NonFiniteError):
            agreement(a, b)


def test_unlike_results_are_refused():
    for a, b in [
        (Embedding([1]), Embedding([1, 2])),
        (mask([[0]]), mask([[0, 0]])),
        (mask([[0]]), boxes()),
    ]:
        with pytest.raises(InputError):
            agreement(a, b)


@given(st.integers(3, 40), st.integers(0, 99))
def test_neighbour_overlap(count, seed):
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, count, 8))
    a[1] = a[0]
    order = random.permutation(count)
    assert (neighbour_overlap(a, 3 * a[:, ::-1]) == 1).all()
    assert (neighbour_overlap(a, b) == neighbour_overlap(b, a)).all()
    assert (neighbour_overlap(a[order], b[order]) == neighbour_overlap(a, b)[order]).all()
    assert count < 20 or neighbour_overlap(a, b).mean() < 0.7


def test_ranking_overlap():
    assert [ranking_overlap("ab", other) for other in ("ba", "ac", "")] == [1, 0.5, 0]
    assert ranking_overlap([], []) == 1


def test_timing_statistics_leave_out_untimed_frames():
    rows = [stage_times(Timing(1, ms, 2, build_ms=999)) for ms in range(101)] + [[np.nan] * 4]
    found = timing_statistics(rows)
    assert (found["inference"].median_ms, found["inference"].p95_ms) == (50, 95)
    assert (found["total"].median_ms, found["transfer"].p95_ms) == (53, 0)
    assert timing_statistics([]) == {}
