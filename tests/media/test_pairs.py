import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from workers.tasks.match.layout import PairLayout, warped_blend

sizes = st.tuples(st.integers(1, 20000), st.integers(1, 20000))


@given(sizes, sizes)
def test_any_two_frames_fit_side_by_side_in_a_bounded_picture(size_a, size_b):
    layout = PairLayout(size_a, size_b)
    width, height = layout.size
    a = layout.positions(0, np.array([(0, 0), size_a]) - 0.5)
    b = layout.positions(1, np.array([(0, 0), size_b]) - 0.5)
    np.testing.assert_allclose([a[0], b[1]], [(0, 0), (width, height)])
    assert a[1, 0] < b[0, 0]
    assert width * height <= 7800 * 2160


def test_a_keypoint_lands_on_its_own_pixel():
    a, b = np.zeros((300, 400, 3), np.uint8), np.zeros((60, 50, 3), np.uint8)
    b[20, 30] = 255
    layout = PairLayout.of(a, b)
    x, y = layout.positions(1, np.array([[30, 20]]))[0].astype(int)
    assert layout.picture(a, b)[y, x].tolist() == [255] * 3
    assert layout.locate(x, y) == (1, 30, 20)


def test_the_blend_warps_about_pixel_centres_and_leaves_the_rest():
    a, b = np.zeros((10, 10, 3), np.uint8), np.full((40, 40, 3), 7, np.uint8)
    a[4, 2] = 200
    blend = warped_blend(a, b, np.array([[3, 0, 1], [0, 3, 2], [0, 0, 1.0]]), share=1)
    assert blend[14, 7].tolist() == [200] * 3
    assert blend[39, 39].tolist() == [7] * 3
