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


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("count", [8, 20, 60, 400])
def test_random_matches_get_no_matrix(kind, count):
    for seed in range(3):
        a, b = np.random.default_rng(seed).uniform(0, 300, (2, count, 2))
        geometry = estimate(Matches(a, b, np.ones(count)), Ransac(kind))
        assert (geometry.matrix, geometry.count) == (None, 0)
        assert geometry.warning.startswith(f"No {kind}")


def test_many_keypoints_with_one_partner_are_no_evidence():
    generator = np.random.default_rng(0)
    a, b = generator.uniform(0, 500, (2, 60, 2))
    b[:45] = 200 + generator.uniform(0, 1, (45, 2))
    assert estimate(Matches(a, b, np.ones(60)), Ransac()).matrix is None


def test_a_dozen_true_matches_among_as_many_false_ones_are_enough():
    a, b = np.random.default_rng(0).uniform(0, 500, (2, 24, 2))
    b[:12] = a[:12] * 0.9 + 20
    geometry = estimate(Matches(a, b, np.ones(24)), Ransac())
    assert (geometry.count, geometry.warning) == (12, "")
