"""A converted file's outputs are found whatever their names, order, axes and units."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from workers.core.errors import InputError
from workers.engine.alignment import align
from workers.graph.layouts import layouts
from workers.models.files.signature import Tensor

SIZE = (640, 480)
SHAPES = st.lists(st.sampled_from([1, 4, 4, 7, 20]), min_size=1, max_size=3).filter(
    lambda sides: np.prod(sides) >= 16
)


def aligned(expected, found, size=SIZE, declared=None):
    declared = declared or [Tensor(name, array.shape) for name, array in found.items()]
    return align(expected, found, declared, size, "copy.tflite")


@given(st.lists(SHAPES, min_size=1, max_size=4), st.integers(0, 2**32))
def test_shuffled_and_transposed_outputs_come_back(shapes, seed):
    random = np.random.default_rng(seed)
    expected = {f"out{n}": random.normal(size=(1, *shape)) for n, shape in enumerate(shapes)}
    found = {}
    for number in random.permutation(len(shapes)):
        array = expected[f"out{number}"]
        moved = array.transpose(0, *random.permutation(array.ndim - 1) + 1)
        found[f"Identity_{len(found)}"] = moved + random.normal(0, 0.02, moved.shape)
    for name, array in aligned(expected, found).apply(found, SIZE).items():
        np.testing.assert_allclose(array, expected[name], atol=0.15)


@given(st.integers(0, 3), st.booleans(), st.booleans(), st.booleans())
def test_fractions_and_pixels_are_told_apart(keypoints, rows_first, y_first, reverse):
    x, y = SIZE[::-1] if y_first else SIZE
    sides = np.array([x, y, x, y, 1, 1, *[x, y, 1] * keypoints])[:, None]
    fractions = np.random.default_rng(0).random((1, len(sides), 50))
    expected, found = (fractions, fractions * sides) if reverse else (fractions * sides, fractions)
    outputs = {"Identity": found.swapaxes(1, 2) if rows_first else found}
    taken = aligned({"output0": expected}, outputs).apply(outputs, SIZE)
    np.testing.assert_allclose(taken["output0"], expected, rtol=1e-5)


def test_scores_that_quantizing_has_crushed_stay_crushed():
    expected = np.random.default_rng(0).random((1, 6, 50))
    found = {"output0": expected / np.array([1, 1, 1, 1, 550, 550])[:, None]}
    assert aligned({"output0": expected}, found).changes() == []


def test_unit_axes_come_and_go():
    (way,) = layouts((1, 1, 1, 10), (1, 10))
    assert way.apply(np.zeros((3, 1, 1, 10))).shape == (3, 10)
    assert layouts((1, 2, 6), (1, 3, 4)) == []


def test_an_empty_frame_settles_nothing():
    nothing = np.zeros((1, 10))
    assert not aligned(
        {"scores": nothing, "classes": nothing}, {"a": nothing, "b": nothing}
    ).settled


def test_a_count_that_depends_on_the_frame_may_differ():
    found = {"boxes": np.ones((1, 3, 4))}
    declared = [Tensor("boxes", (1, "count", 4))]
    assert aligned({"boxes": np.ones((1, 5, 4))}, found, declared=declared).settled
    with pytest.raises(InputError, match=r"none is the model's 'boxes' \[1, 5, 4\]"):
        aligned({"boxes": np.ones((1, 5, 4))}, found)


def test_outputs_that_cannot_be_told_apart_are_refused():
    a, b, c, d = np.random.default_rng(0).normal(size=(4, 1, 100))
    with pytest.raises(InputError, match="cannot be told which"):
        aligned({"scores": a, "classes": b}, {"one": c, "two": d})


@pytest.mark.parametrize(
    ("original", "copy"),
    [
        ([0, 0, 300.5, 200.5], [0, 0, 300.5, 200.5]),  # in the corner
        ([0, 90.5, 300.5, 200.5], [0, 90.5, 300.5, 200.5]),  # at the edge
        ([20.5, 30.5, 300.5, 200.5], [280.5, 190.5, 330.5, 240.5]),  # another box
    ],
)
def test_one_box_after_nms_is_converted_but_may_settle_nothing(original, copy):
    expected, wanted = np.zeros((2, 1, 10, 6))
    expected[0, 0], wanted[0, 0] = [*original, 0.9, 56], [*copy, 0.8, 1]
    found = {"Identity": wanted / [*SIZE, *SIZE, 1, 1]}
    alignment = aligned({"output0": expected}, found)
    np.testing.assert_allclose(alignment.apply(found, SIZE)["output0"], wanted, rtol=1e-5)
    assert not alignment.settled
