"""Coarse to fine, the live query first, and a finished index that shows none of it."""

import itertools
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.indexing import ENGINE, assert_same_index, noise, request, run_index, stored
from tests.support.media import write_images, write_video
from tests.support.siglip import tiny_siglip_spec
from workers.core.errors import InputError
from workers.core.frames import FrameRef
from workers.core.progress import Progress, listening
from workers.core.specs import ModelSpec
from workers.media.inputs import read_frame
from workers.media.scan import scan_all
from workers.search.focus import focus, point_at
from workers.search.indexing import forecast, job
from workers.search.indexing.job import index_folder
from workers.search.indexing.ordering import halving
from workers.search.indexing.previews import Previews
from workers.search.indexing.requests import EmbedSetup, Indexed, IndexRequest, Previewed
from workers.search.queries import Query, Searcher
from workers.search.status import FolderIndex
from workers.search.store import Store, stored_models

pytestmark = pytest.mark.usefixtures("opened")


def the_store():
    (store,) = map(Store, stored_models())
    store.refresh()
    return store


def after_the_previews(events):
    next(event for event in events if isinstance(event, Progress) and event.stage == "Indexing")


def contents():
    store = the_store()
    chunks = {entry[:4]: store.read(entry) for entry in store.entries.values()}
    return {
        key: (chunk.frames.tolist(), chunk.rows.tolist(), chunk.stamps.tolist(), chunk.files)
        for key, chunk in chunks.items()
    }


@given(st.integers(0, 200))
def test_halving_leaves_no_wide_gap(count):
    order = halving(range(count))
    assert sorted(order) == list(range(count))
    for taken in range(1, count + 1):
        assert np.diff(sorted([*order[:taken], count])).max() <= 2 * count / taken + 1


def test_the_first_answer_covers_every_source(footage):
    write_video(footage / "long.mp4", noise(64 * 6, seed=2))
    sources = scan_all(footage)[0]
    with closing(index_folder(request(footage))) as events:
        after_the_previews(events)
    status = FolderIndex(footage).refresh(sources)
    assert {(s.state, s.fraction) for s in status.sources.values()} == {("partial", 0)}
    early = stored(footage)
    assert (early["long.mp4"][0], len(early["stills"][0])) == ([*range(0, 384, 64)], 3)
    with Searcher(footage, engine=ENGINE) as searcher:
        hits = searcher.search(Query(("a car",)), sources).hits
        assert {hit.ref.source for hit in hits} == set(sources) and len(hits) == status.frames
        assert all(hit.file for hit in hits if hit.ref.source.path == "stills")
        assert run_index(footage)[0].embedded == 539
        assert searcher.search(Query(("a car",)), sources).searched == 539
    assert not the_store().previewed_sources() and not focus(the_store())


def test_the_live_querys_best_hit_is_filled_in_first(tmp_path):
    write_video(tmp_path / "f" / "a.mp4", noise(64 * 9))
    write_video(tmp_path / "f" / "b.mp4", noise(64 * 9, seed=1))
    sources = scan_all(root := tmp_path / "f")[0]
    with closing(index_folder(request(root))) as events, Searcher(root, engine=ENGINE) as searcher:
        after_the_previews(events)
        searcher.warm_up(sources)
        assert not focus(the_store())
        searcher.search(
            Query(images=(read_frame(FrameRef(sources[1], 64 * 5)).pixels,)), sources, 2
        )
        best = focus(the_store())[0]
        assert best == (sources[1].fingerprint, 64 * 5)
        drawn, embed = [], job._Run._was_made_elsewhere
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                job._Run, "_was_made_elsewhere", lambda *a: drawn.append(a[1]) or embed(*a)
            )
            list(events)
    places = [(task.piece.source.path, task.piece.number) for task in drawn]
    assert places[:2] == [("b.mp4", 5), ("b.mp4", 4)] and len(set(places)) == len(places) == 18


@pytest.mark.parametrize("keep", [False, True], ids=["duplicates skipped", "kept"])
def test_the_finished_index_does_not_depend_on_the_order(tmp_path, monkeypatch, keep):
    root, lengths = tmp_path / "footage", np.random.default_rng(0).integers(1, 12, 40)
    scenes = [p for picture, n in zip(noise(40), lengths, strict=True) for p in [picture] * n]
    drifting = [np.full((32, 48, 3), level, np.uint8) for level in range(0, 240, 3)]
    write_video(root / "scenes.mp4", scenes)
    write_video(root / "drift.mp4", drifting)
    write_images(root / "stills", scenes[100:170])
    sources = scan_all(root)[0]
    with monkeypatch.context() as plain:
        plain.setattr(Previews, "lacking", lambda _: [])
        plain.setattr(job, "fill_order", lambda tasks, _: tasks)
        summary, _ = run_index(root, keep_duplicates=keep)
    assert (summary.embedded < summary.sampled / 2) != keep
    expected, vectors = contents(), stored(root)
    refs = st.sampled_from([FrameRef(s, n) for s in sources for n in range(0, s.frames, 7)])

    @settings(max_examples=6)
    @given(
        st.lists(st.integers(1, 9), max_size=2), st.lists(st.lists(refs, max_size=3), min_size=1)
    )
    def check(stops, queries):
        monkeypatch.setenv("FRAMESCOPE_HOME", tempfile.mkdtemp(dir=tmp_path))
        asked = itertools.cycle(queries)
        for stop in (*stops, None):
            with closing(index_folder(request(root, keep_duplicates=keep))) as events:
                stores = (event for event in events if isinstance(event, Previewed | Indexed))
                for _ in itertools.islice(stores, stop):
                    point_at(the_store(), next(asked))
        assert contents() == expected
        assert_same_index(stored(root), vectors)

    check()


def test_pruning_takes_the_previews_of_what_has_gone(footage):
    with closing(index_folder(request(footage))) as events:
        after_the_previews(events)
    (footage / "clip.mp4").unlink()
    run_index(footage, prune=True)
    assert [entry.rows for entry in the_store().entries.values()] == [5]


def test_one_source_is_indexed_alone(footage):
    summary, _ = run_index(footage, only=("stills",))
    assert (summary.sampled, summary.offline, [*stored(footage)]) == (5, (), ["stills"])
    with pytest.raises(InputError, match=r"no source gone\.mp4"):
        run_index(footage, only=("gone.mp4",))


def test_the_start_shows_steps_and_the_time_left_for_the_whole_job(footage, tmp_path, monkeypatch):
    monkeypatch.setenv("FRAMESCOPE_GRAPH_CACHE", str(tmp_path / "graphs"))
    monkeypatch.setattr(forecast, "cores", lambda: 1)
    setup = EmbedSetup(ModelSpec("embed", "siglip-base", Path(tiny_siglip_spec().name)), ENGINE)
    monkeypatch.setattr(forecast, "is_on_this_cpu", lambda _: True)
    events = []
    with listening(events.append):
        events.extend(index_folder(IndexRequest(footage, setup, keep_duplicates=True)))
    start = [e for e in events[1:] if isinstance(e, Progress) and e.stage != "Indexing"]
    start = start[: max(n for n, event in enumerate(start) if event.left) + 1]
    assert {"steps", "layers"} <= {event.unit for event in start}
    assert all(event.total and event.left > 0.3 * events[-1].sampled for event in start)


def test_a_download_counts_in_the_time_left(footage, monkeypatch):
    clock = itertools.count(0, 2)
    monkeypatch.setattr(forecast, "time", type("Clock", (), {"monotonic": clock.__next__}))
    monkeypatch.setattr(forecast, "is_on_this_cpu", lambda _: True)
    guess = forecast.Forecast()
    guess.expect(IndexRequest(footage, EmbedSetup(ModelSpec("embed", "siglip2-base"))), [])
    download = (Progress("Downloading", done, 1000, "MB") for done in (0, 10, 20))
    first, second, third = guess.follow(download)
    assert (first.left, second.done, second.left > 198) == (None, 10, True)
    assert second.left - third.left == pytest.approx(2)


def test_who_gets_which_model(footage, tmp_path):
    def default(root):
        return FolderIndex(root).default_model(scan_all(root)[0]).name

    new = write_images(tmp_path / "new", noise(3, seed=9))
    assert default(new) == "siglip2-base"
    run_index(footage)
    own = tiny_siglip_spec().name
    assert (default(footage), default(new)) == (own, "siglip2-base")
    shutil.copy(footage / "clip.mp4", (copy := write_images(tmp_path / "copy", 1)) / "moved.mp4")
    assert default(copy) == own

    first = ModelSpec("embed", "siglip-base", Path(tiny_siglip_spec(1).name))
    old = write_images(tmp_path / "old", noise(2, seed=8))
    list(index_folder(IndexRequest(old, EmbedSetup(first, ENGINE))))
    assert (default(footage), default(new)) == (own, "siglip-base")


def test_commands_keep_the_folders_model_and_name_the_one_that_it_lacks(footage, cli):
    root = footage.rename(footage.with_name("my footage"))
    run_index(root / "stills")
    assert cli("index", root, "--json").json["model"] == tiny_siglip_spec().name
    said = cli("search", root, "--text", "a", "--model", "siglip2-fast", expect=2).err
    assert f"`framescope index '{root}' --model siglip2-fast`" in said
    assert "Looking up" not in said
