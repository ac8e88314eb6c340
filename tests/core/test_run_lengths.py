import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as coco_mask

from workers.core.run_lengths import RunLengths, nearest_pixels, unpack_runs

pictures = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=9))


@given(pictures, st.integers(1, 40))
def test_it_is_pycocotools_encoding(inside, zoom):
    inside = inside.repeat(zoom, 0).repeat(zoom, 1)
    mask, theirs = RunLengths.from_pixels(inside), coco_mask.encode(np.asfortranarray(inside, "u1"))
    assert mask.coco() == {**theirs, "counts": theirs["counts"].decode()}
    np.testing.assert_array_equal(mask.pixels(), inside)
    left, top, width, height = coco_mask.toBbox(theirs)
    assert (mask.area, mask.bounds) == (inside.sum(), (left, top, left + width, top + height))


@given(pictures, st.data())
def test_sampling_resizing_and_difference_equal_those_of_pixels(inside, drawn):
    mask = RunLengths.from_pixels(inside)
    columns, rows = (
        np.array(sorted(drawn.draw(st.lists(st.integers(0, side - 1), max_size=12))), int)
        for side in mask.size
    )
    np.testing.assert_array_equal(mask.sample(columns, rows), inside[np.ix_(rows, columns)])
    size = drawn.draw(st.tuples(st.integers(1, 20), st.integers(1, 20)))
    columns, rows = map(nearest_pixels, mask.size, size)
    assert mask.resized(size) == RunLengths.from_pixels(inside[np.ix_(rows, columns)])
    other = drawn.draw(arrays(bool, inside.shape))
    assert mask ^ RunLengths.from_pixels(other) == RunLengths.from_pixels(inside ^ other)


@pytest.mark.parametrize("text", ["", "é", "1 2", "1P", "P" * 12 + "1", "~"])
def test_damaged_text_is_refused(text):
    with pytest.raises(ValueError, match="damaged"):
        unpack_runs(text)
