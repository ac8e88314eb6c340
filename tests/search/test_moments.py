"""Moments, on made-up vectors whose scores are known."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.vectors import RECIPE, chunk_of, made_up_source, store_source
from workers.core.progress import listening
from workers.search import scope as scopes
from workers.search.cutoff import Levels, levels
from workers.search.status import FolderIndex

QUERY = np.float32([1, 0, 0, 0])


def vectors(scores, looks=None):
    """With these cosines to QUERY. Frames of different `looks` (1 to 3) are unlike each other."""
    scores = np.float32(scores)
    rest = np.eye(4)[looks or [1] * len(scores)] * np.sqrt(1 - scores**2)[:, None]
    return np.float32(scores[:, None] * QUERY + rest)


@pytest.fixture
def index(tmp_path, monkeypatch):
    monkeypatch.setattr(scopes, "_look_at", lambda refs: ({}, [], set()))  # there are no files
    return FolderIndex(tmp_path)


def moments(index, store, sources, cutoff, top=100, edge=None):
    scope = scopes.Scope(index, store)
    scope.select(sources)
    hits = scope.best(QUERY, sources, top)
    found = scope.moments(QUERY, sources, hits, Levels(cutoff, edge or cutoff), top)
    return [(m.best.ref.source.path[:5].lstrip("0"), m.start, m.end) for m in found]


def test_a_moment_starts_and_ends_where_the_score_does(index):
    scores = np.zeros(400)  # 2 frames a second
    scores[10:200], scores[300:303], scores[399] = np.linspace(0.9, 0.6, 190), 0.55, 0.7
    scores[100], scores[150:153] = 0, 0  # one miss is bridged, and a longer dip is not
    store_source(store := index.open_store("m"), source := made_up_source(1, 400), vectors(scores))
    expected = [("1", 10, 149), ("1", 399, 399), ("1", 153, 199), ("1", 300, 302)]
    for top in (1, 2, 4, 1000):
        assert moments(index, store, [source], 0.5, top) == expected[:top]
    assert moments(index, store, [source], 0.85) == [("1", 10, 41)]
    assert moments(index, store, [source], 0.95) == []
    assert moments(index, store, [source], 0.85, edge=0.5) == expected[:1]


def test_the_cutoff_follows_the_querys_own_scores():
    visits, elsewhere = np.repeat([-0.02, 0.06], 50), np.full(100, -0.06)
    short = levels(0.06, visits, elsewhere)
    assert short == pytest.approx((0.036, 0.0164), abs=0.0011)
    higher = levels(0.16, visits + 0.1, elsewhere + 0.1)
    assert higher == pytest.approx(np.add(short, 0.1), abs=0.0011)
    assert levels(0.06, visits, elsewhere, short.cutoff) == short
    throughout = np.linspace(0.09, 0.1, 100)
    assert all(0 < levels(0.1, throughout, rest).edge < 0.09 for rest in (throughout, elsewhere))
    assert levels(0.06, visits, elsewhere, least=0.0601).cutoff > 0.06
    assert levels(0.06, visits, elsewhere, 0.01, least=0.07).cutoff == 0.01


def test_what_is_not_indexed_is_in_no_moment(index):
    store, source = index.open_store("m"), made_up_source(1, 192)
    for number, score in ((0, 0.9), (2, 0.8)):
        chunk = chunk_of(vectors([score] * 64), 64 * number)
        store.commit(source.fingerprint, RECIPE, number, 3, chunk)
    assert moments(index, store, [source], 0.5) == [("1", 0, 63), ("1", 128, 191)]


def test_skipped_duplicates_and_slow_sampling_are_bridged(index):
    store, source = index.open_store("m"), made_up_source(1, 600)
    frames, rows = np.arange(0, 600, 100), np.int32([0, 1, 1, 1, 2, 3])
    chunk = chunk_of(vectors([0, 0.9, 0.8, 0]))
    chunk = replace(chunk, frames=frames, times=frames / 2, rows=rows)
    store.commit(source.fingerprint, "fps=0.02,distinct", 0, 1, chunk)
    assert moments(index, store, [source], 0.5) == [("1", 100, 400)]


def test_unlike_photographs_stay_apart_but_a_video_runs_across_its_cuts(index):
    store, video = index.open_store("m"), made_up_source(1, 5)
    folder = replace(made_up_source(2, 5), kind="frames", duration=0)
    for source in (video, folder):
        store_source(store, source, vectors([0.5, 0.49, 0.4, 0.3, 0.29], [1, 1, 2, 3, 3]))
    assert moments(index, store, [video], 0.2) == [("1", 0, 4)]
    assert moments(index, store, [folder], 0.2) == [("2", 0, 1), ("2", 2, 2), ("2", 3, 4)]


def test_a_search_that_stops_short_says_so(index, monkeypatch):
    monkeypatch.setattr(scopes, "_MOST_SEEDS", 50)
    store, sources = index.open_store("m"), [made_up_source(n, 100) for n in (1, 2)]
    for source, score in zip(sources, (0.9, 0.8), strict=True):
        store_source(store, source, vectors([score] * 100))
    with listening((said := []).append):
        assert moments(index, store, sources, 0.5, 2) == [("1", 0, 99)]
    assert "There may be more" in said[-1].text


def test_moments_are_the_runs_above_the_cutoff_whatever_the_top(index):
    numbers = iter(range(1000))

    @given(st.lists(st.tuples(st.booleans(), st.integers(1, 40)), min_size=1, max_size=8))
    def check(runs):
        above = np.repeat(*zip(*runs, strict=True))
        scores = above * 0.5 + np.random.default_rng(0).uniform(0, 0.3, len(above))
        store, source = index.open_store("m"), made_up_source(next(numbers), len(scores))
        store_source(store, source, vectors(scores))
        frames = np.flatnonzero(above)
        groups = [g for g in np.split(frames, np.flatnonzero(np.diff(frames) > 2) + 1) if len(g)]
        expected = [(g[0], g[-1]) for g in sorted(groups, key=lambda g: -scores[g].max())]
        for top in (1, 3, 50):
            assert [m[1:] for m in moments(index, store, [source], 0.4, top)] == expected[:top]

    check()
