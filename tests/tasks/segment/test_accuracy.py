import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import jaccard_score

from workers.tasks.segment import accuracy as metrics

predictions = arrays(np.uint8, (2, 5, 6), elements=st.integers(0, 3))
truths = arrays(np.uint8, (2, 5, 6), elements=st.sampled_from([0, 1, 2, 4, 255]))


def mask(*ids):
    return np.array([ids], np.uint8)


@given(predictions, truths)
def test_iou_over_frames_is_scikit_learns_on_the_labelled_pixels(predicted, truth):
    total = sum(map(metrics.overlap, predicted, truth), metrics.Overlap())
    labelled = truth != 255
    if not labelled.any():
        assert total.mean_iou is total.pixel_accuracy is None
        return
    expected = jaccard_score(truth[labelled], predicted[labelled], average=None)
    assert list(total.iou.values()) == pytest.approx(expected)
    assert total.pixel_accuracy == pytest.approx((truth == predicted)[labelled].mean())


def test_areas_are_counted_across_chunks():
    classes = np.random.default_rng(0).integers(0, 256, 7000, np.uint8).repeat(100)
    np.testing.assert_array_equal(metrics.class_areas(classes), np.bincount(classes))


def test_the_error_map_names_each_kind():
    errors = metrics.error_map(mask(0, 1, 0, 2, 2, 2), mask(0, 1, 1, 0, 1, 255), 0)[0]
    names = [metrics.ERROR_LABELS[kind] for kind in errors[:5]]
    assert names == ["right", "right", "missed", "false", "wrong class"]
    assert errors[5] == 255


def test_a_clicked_mask_is_held_against_the_class_that_it_covers_most():
    truth = mask(0, 7, 7, 7, 9, 9, 255)
    assert metrics.best_covered(mask(1, 1, 0, 0, 1, 1, 1), truth).tolist() == [
        [0, 0, 0, 0, 1, 1, 255]
    ]
    assert metrics.best_covered(mask(*[0] * 7), truth).tolist() == [[0, 1, 1, 1, 0, 0, 255]]
