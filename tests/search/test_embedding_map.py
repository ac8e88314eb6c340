import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QPolygonF

from tests.support.vectors import made_up_source, store_source
from workers.core.frames import FrameRef
from workers.search import projection
from workers.search.chunks import unit
from workers.search.embedding_map import inside_polygon
from workers.search.mapping import MapRequest, map_collection, query_scores


def map_of(sources):
    return next(map_collection(MapRequest(sources[0].root, tuple(sources))))


@pytest.mark.parametrize("large", [False, True])
def test_the_map_shows_the_structure_that_is_there(store, random, monkeypatch, large):
    if large:
        monkeypatch.setattr(projection, "LANDMARKS", 120)
        monkeypatch.setattr(projection, "WHOLE_ROWS", 100)
    centres = unit(random.normal(size=(3, 128)))
    videos = [unit(centre + 0.5 * unit(random.normal(size=(100, 128)))) for centre in centres]
    videos[0][40] = unit(random.normal(size=128))
    videos[1][90], videos[1][11] = videos[1][10], videos[1][12]  # the neighbours don't count
    sources = [made_up_source(number, 100) for number in range(4)]
    for source, vectors in zip(sources, videos, strict=False):
        store_source(store, source, vectors)

    frame_map = map_of(sources)
    assert frame_map.sources == tuple(sources[:3])
    middles = np.median(frame_map.points.reshape(3, 100, 2), axis=1)
    closest = np.linalg.norm(frame_map.points[:, None] - middles, axis=2).argmin(axis=1)
    assert (closest == frame_map.owners).mean() > 0.98
    assert not set(frame_map.clusters[100:200]) & set(frame_map.clusters[200:])
    assert frame_map.outliers[0].ref == FrameRef(sources[0], 40)
    assert [(d.first.index, d.second.index) for d in frame_map.duplicates] == [(10, 90)]
    scores = query_scores(frame_map, centres[0])
    np.testing.assert_allclose(scores, np.concatenate(videos) @ centres[0], atol=1e-5)

    judged = frame_map.spread({sources[2].fingerprint: (np.array([10, 50]), np.array([0.25, 1]))})
    assert np.flatnonzero(judged == 0.25).tolist() == [208, 209, 210, 211, 212]
    assert np.isfinite(judged).sum() == 10
    sets = frame_map.frame_sets(np.array([3, 205, 299]))
    assert [(s.source, s.indices.tolist()) for s in sets] == [
        (sources[0], [3]),
        (sources[2], [5, 99]),
    ]
    assert frame_map.row_of(FrameRef(sources[2], 5)) == 205


@pytest.mark.parametrize("count", [1, 2, 9])
def test_a_few_identical_frames_make_a_map(store, count):
    store_source(store, made_up_source(0, count), np.ones((count, 8)))
    frame_map = map_of([made_up_source(0, count)])
    assert frame_map.points.shape == (count, 2)
    assert np.isfinite(frame_map.points).all()


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=3, max_size=9))
def test_a_lasso_agrees_with_qt(corners):
    points = np.float32(np.random.default_rng(0).uniform(0, 9, (60, 2)))
    outline = QPolygonF([QPointF(*corner) for corner in corners])
    expected = [
        outline.containsPoint(QPointF(*p), Qt.FillRule.OddEvenFill) for p in points.tolist()
    ]
    assert inside_polygon(points, np.array(corners)).tolist() == np.flatnonzero(expected).tolist()
