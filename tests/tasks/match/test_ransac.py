import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from workers.tasks.match.ransac import Ransac, estimate, project
from workers.tasks.match.result import Matches

KINDS = ["homography", "fundamental"]


def with_outliers(a, b):
    b = b.copy()
    b[:30] += np.random.default_rng(1).choice([-1, 1], (30, 2)) * np.arange(40, 70)[:, None]
    return Matches(a, b, np.ones(len(a)))


def test_a_homography_is_recovered_among_outliers():
    truth = np.array([[0.9, 0.1, 20], [-0.1, 1.1, 5], [1e-4, 0, 1]])
    a = np.random.default_rng(0).uniform(0, 500, (100, 2))
    geometry = estimate(with_outliers(a, project(a, truth)), Ransac())
    assert geometry.inliers.tolist() == [False] * 30 + [True] * 70
    np.testing.assert_allclose(project(a, geometry.matrix), project(a, truth), atol=0.01)


def test_a_fundamental_matrix_allows_for_depth():
    generator = np.random.default_rng(0)
    a = generator.uniform(0, 500, (100, 2))
    matches = with_outliers(a, a + generator.uniform(5, 90, (100, 1)) * (1, 0))
    assert estimate(matches, Ransac("fundamental")).inliers.tolist() == [False] * 30 + [True] * 70
    assert estimate(matches, Ransac("homography")).count < 35


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("count", [0, 1, 3])
def test_too_few_matches_fix_nothing(kind, count):
    points = np.random.default_rng(0).uniform(0, 99, (count, 2))
    geometry = estimate(Matches(points, points, np.ones(count)), Ransac(kind))
    assert geometry.matrix is None
    assert geometry.inliers.tolist() == [False] * count


@given(st.sampled_from(KINDS), st.lists(st.tuples(*[st.integers(0, 3)] * 4), max_size=14))
def test_degenerate_matches_never_raise(kind, rows):
    points = np.array(rows, float).reshape(-1, 4) * 50
    geometry = estimate(Matches(points[:, :2], points[:, 2:], np.ones(len(rows))), Ransac(kind))
    assert len(geometry.inliers) == len(rows)
    assert geometry.matrix is None or np.isfinite(geometry.matrix).all()
