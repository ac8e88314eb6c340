import random

import pytest

from guiapp.panels.label.grips import HANDLES, WHOLE, grip_at, pulled

SIZE = (200, 100)


def test_a_pulled_box_stays_a_box_within_the_frame():
    chance = random.Random(0)
    box = (20, 30, 60, 70)
    for _ in range(3000):
        grip = chance.choice((WHOLE, *HANDLES))
        new = pulled(box, grip, chance.uniform(-150, 150), chance.uniform(-150, 150), SIZE)
        for axis, edge in enumerate(grip):
            low, high, was_low, was_high = new[axis], new[axis + 2], box[axis], box[axis + 2]
            assert -1e-9 <= low <= high - 0.999 and high <= SIZE[axis] + 1e-9
            if grip == WHOLE:
                assert high - low == pytest.approx(was_high - was_low)
            else:
                assert (edge == -1 or low == was_low) and (edge == 1 or high == was_high)
        box = new


@pytest.mark.parametrize("box", [(20, 30, 60, 70), (20, 30, 23, 32)])
def test_each_grip_is_found_at_its_place_even_on_a_tiny_box(box):
    for grip in (WHOLE, *HANDLES):
        assert grip_at(box, *grip.place(box), reach=6) == grip
    assert grip_at(box, 13, 31, reach=6) is None
