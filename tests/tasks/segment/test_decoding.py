import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import zoom

from workers.core.errors import EngineError
from workers.tasks.segment.decoding import resize_classes, segmentation_from_logits

sides = st.integers(1, 40)


@given(st.integers(2, 6), sides, sides, sides, sides, st.integers(0, 99))
def test_the_mask_is_the_best_class_of_the_resized_logits(count, h, w, height, width, seed):
    logits = np.random.default_rng(seed).normal(size=(count, h, w)).astype(np.float32)
    resized = zoom(logits, (1, height / h, width / w), order=1, mode="nearest", grid_mode=True)
    classes = segmentation_from_logits(logits, (width, height), ()).classes
    chosen = np.take_along_axis(resized, classes[None].astype(int), 0)[0]
    np.testing.assert_allclose(chosen, resized.max(0), atol=1e-5)


def test_a_class_that_wins_only_between_two_cells_is_found():
    logits = np.array([[[1, -1]], [[-1, 1]], [[0.5, 0.5]]])
    assert segmentation_from_logits(logits, (3, 1), ()).classes.tolist() == [[0, 2, 1]]


def test_8k_needs_little_more_memory_than_the_mask():
    logits = np.zeros((21, 65, 65), np.float32)
    logits[0], logits[15, 30:, 30:] = 1, 2
    tracemalloc.start()
    classes = segmentation_from_logits(logits, (7680, 4320), ()).classes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * classes.nbytes
    assert (classes == 15).mean() == pytest.approx((35 / 65) ** 2, abs=0.001)


@pytest.mark.parametrize(
    ("scores", "probabilities"),
    [([[[np.log(4), -np.log(4)]]], False), ([[[0.8, 0.2]]], True)],
)
def test_one_channel_is_an_object_against_the_background(scores, probabilities):
    result = segmentation_from_logits(np.array(scores), (2, 1), (), probabilities=probabilities)
    assert result.classes.tolist() == [[1, 0]]
    assert result.confidence.tolist() == [[204, 204]]


def test_too_many_classes_are_refused():
    with pytest.raises(EngineError, match="256 classes"):
        segmentation_from_logits(np.zeros((256, 1, 1)), (1, 1), ())


def test_class_ids_are_resized_about_pixel_centres():
    assert resize_classes(np.array([[1, 2, 3]]), (1, 2)).tolist() == [[2], [2]]
    assert resize_classes(np.array([[1, 2]]), (4, 1)).tolist() == [[1, 1, 2, 2]]
