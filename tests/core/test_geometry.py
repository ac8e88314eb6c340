import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask

from workers.core import geometry

side = st.integers(0, 400).map(lambda n: n / 4)
boxes = st.lists(st.tuples(side, side, side, side), min_size=1, max_size=8).map(
    lambda rows: geometry.corners_from_coco(np.array(rows))
)


@given(boxes, boxes)
def test_iou_is_that_of_pycocotools(a, b):
    expected = mask.iou(geometry.coco_from_corners(a), geometry.coco_from_corners(b), [0] * len(b))
    assert geometry.box_iou(a, b) == pytest.approx(expected)


@given(boxes)
def test_centres_convert_back(corners):
    assert geometry.corners_from_centres(geometry.centres_from_corners(corners)) == pytest.approx(
        corners
    )


def test_no_boxes_give_an_empty_table():
    assert geometry.box_iou(np.zeros((0, 4)), np.ones((3, 4))).shape == (0, 3)


def test_suppression_keeps_the_best_of_each_class():
    corners = np.array([[0, 0, 10, 10], [1, 0, 11, 10], [1, 0, 11, 10], [50, 50, 60, 60]], float)
    scores, classes = np.array([0.6, 0.9, 0.5, 0.7]), np.array([0, 0, 1, 0])
    assert geometry.suppress_overlaps(corners, scores, classes, 0.5).tolist() == [1, 3, 2]
    assert geometry.suppress_overlaps(corners, scores, classes, 0.5, limit=1).tolist() == [1]


@pytest.mark.parametrize("seed", range(8))
def test_suppression_in_blocks_equals_the_plain_loop(seed):
    random = np.random.default_rng(seed)
    count = int(random.integers(0, 700))
    low = random.uniform(0, 100, (count, 2))
    boxes = np.hstack([low, low + random.uniform(0, 60, (count, 2))]).astype(np.float32)
    scores, classes = random.random(count).round(2), random.integers(0, 3, count)
    beats, kept = (geometry.box_iou(boxes, boxes) > 0.4) & (classes[:, None] == classes), []
    for row in np.argsort(-scores, kind="stable"):
        if not beats[row, kept].any():
            kept.append(row)
    assert geometry.suppress_overlaps(boxes, scores, classes, 0.4, 200).tolist() == kept[:200]
