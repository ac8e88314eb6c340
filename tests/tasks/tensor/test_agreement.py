import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.results import agreement, load_result
from workers.core.errors import InputError, NonFiniteError
from workers.core.results import save_result
from workers.tasks.base import View
from workers.tasks.tensor.drawing import HEAT, draw, draw_difference
from workers.tasks.tensor.result import Tensors, find_grid

VIEW = View([np.zeros((48, 64, 3), np.uint8)], 0.5)
LAYOUTS = [  # a shape, and the axis of its channels
    ((1, 84, 2100), 1),
    ((1, 2100, 85), 2),
    ((1, 3, 6), 2),
    ((1, 17, 12, 16), 1),
    ((1, 12, 16, 5), 3),
    ((1, 3, 12, 16, 7), 4),
    ((1, 5), 1),
]


def tensors(region=(0, 0, 1, 1), **arrays):
    grids = {name: find_grid(a.shape, (64, 48), False) for name, a in arrays.items()}
    return Tensors.of(arrays, grids, region)


def noise(shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32) + np.float32(0.1)


@given(st.sampled_from(LAYOUTS), st.integers(0, 99), st.integers(-3, 0), st.integers(0, 4))
def test_large_values_never_hide_a_ruined_small_channel(layout, seed, small, large):
    shape, axis = layout
    reference = noise(shape, seed) * np.float32(10**large)
    where = (slice(None),) * axis + (seed % shape[axis],)
    reference[where] *= 10.0 ** (small - large)
    ruined = reference.copy()
    ruined[where] = 0
    assert agreement(tensors(y=reference), tensors(y=ruined)).value < 0.02
    assert (
        agreement(tensors(y=reference), tensors(y=reference * np.float32(1 + 1e-6))).value > 0.999
    )


def test_the_ruined_output_and_channel_are_named():
    boxes, scores = noise((1, 400, 4)) * 640, noise((1, 400, 3), 1)
    other = scores * np.float32([1, 0, 1])
    found = agreement(tensors(boxes=boxes, scores=scores), tensors(scores=other, boxes=boxes))
    assert [name for name, (value, _) in found.by_class.items() if value < 1] == ["scores[1]"]
    assert found.counts == {"changed": 1}


def test_an_offset_does_not_hide_lost_detail():
    depth = noise((1, 1, 12, 16)) * 10 + 100
    assert agreement(tensors(y=depth), tensors(y=np.full_like(depth, depth.mean()))).value < 0.01


def test_ids_agree_by_the_share_that_stay_the_same():
    ids = np.full((1, 12, 16), 2**40)
    other = ids.copy()
    other[0, :3] += 1
    assert agreement(tensors(y=ids), tensors(y=other)).value == 0.75


def test_outputs_that_hold_nothing_are_no_evidence():
    for nothing in (np.zeros((1, 1, 12, 16), np.float32), np.zeros((0, 6), np.float32)):
        assert agreement(tensors(y=nothing), tensors(y=nothing)).empty
    assert agreement(tensors(y=np.zeros((1, 9))), tensors(y=np.ones((1, 9)))).value == 0


def test_unlike_outputs_never_agree():
    assert agreement(tensors(y=noise((3, 6))), tensors(y=noise((4, 6)))).value == 0
    with pytest.raises(InputError, match="1 outputs, and the other 2"):
        agreement(tensors(y=noise(3)), tensors(y=noise(3), z=noise(3)))
    with pytest.raises(NonFiniteError, match="'y'"):
        agreement(tensors(y=noise(3)), tensors(y=noise(3) * np.inf))


def test_a_result_is_saved_with_its_types_and_names(tmp_path):
    arrays = {"a/b:0": np.uint8([1, 2, 3]), "meta": np.int64([[2**60]]), "one": np.array(0.5)}
    save_result(tmp_path / "r.npz", tensors(**arrays))
    for output, (name, array) in zip(
        load_result(tmp_path / "r.npz").outputs, arrays.items(), strict=True
    ):
        assert output.name == name
        np.testing.assert_array_equal(output.array, array, strict=True)


shapes = st.lists(st.sampled_from([0, 1, 3, 12, 16, 40]), max_size=4).map(tuple)


@given(shapes, shapes, st.sampled_from(["float32", "int64", "uint8", "bool"]))
def test_any_outputs_can_be_judged_and_drawn(shape, other_shape, dtype):
    a, b, c = (
        tensors(y=np.asarray(noise(own, seed) * 9).astype(dtype))
        for seed, own in enumerate((shape, shape, other_shape))
    )
    for other in (a, b, c):
        assert 0 <= agreement(a, other).value <= 1
        for picture in (draw(a, VIEW), *draw_difference(a, other, VIEW)):
            assert picture.pixels.dtype == np.uint8 and picture.pixels.shape[2:] == (3,)
            assert picture.pixels.size


def test_a_map_is_cut_to_the_frame_and_its_difference_shows_the_place():
    depth = noise((1, 1, 12, 16))
    other = depth.copy()
    other[0, 0, 5, 7] += 3
    letterboxed = (0, 0.25, 1, 0.75)
    first, second, gap = draw_difference(*(tensors(letterboxed, y=y) for y in (depth, other)), VIEW)
    assert first.pixels.shape == (6, 16, 3)
    assert np.argwhere((gap.pixels != HEAT[0]).any(axis=2)).tolist() == [[2, 7]]
    assert np.argwhere((first.pixels != second.pixels).any(axis=2)).tolist() == [[2, 7]]


@pytest.mark.parametrize(("black", "white"), [(0, 1), (-1, 1), (0, 255)])
def test_three_channels_are_shown_in_their_colours(black, white):
    colours = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)
    values = (colours.transpose(2, 0, 1)[None] / 255 * (white - black) + black).astype(np.float32)
    np.testing.assert_array_equal(draw(tensors(y=values), VIEW).pixels, colours)
