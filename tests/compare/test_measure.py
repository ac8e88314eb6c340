import math

import numpy as np
import pytest

from workers.compare.tracing.measure import distance


def test_an_error_is_also_given_in_decibels_and_as_a_cosine():
    expected = np.float32([10, 0])
    found = distance(np.float32([10, 1]), expected, expected)
    assert (found.error, found.sqnr_db, found.cosine) == pytest.approx((0.1, 20, 10 / 101**0.5))
    assert distance(expected, expected, expected).sqnr_db == math.inf
    assert distance(expected + np.inf, expected, expected).sqnr_db == -math.inf
