"""An image's vector belongs to its content, wherever it lies and whatever its frame number is."""

import hashlib
import itertools
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.release.inputs import write_cards
from tests.support import REPOSITORY
from tests.support.indexing import ENGINE, noise, run_index, stored
from tests.support.media import write_images
from tests.support.siglip import tiny_siglip
from workers.core.frames import Sampling
from workers.core.specs import ModelSpec
from workers.engine.client import Engine
from workers.media.inputs import read_frames, resolve_input
from workers.media.scan import scan_all
from workers.models import weights
from workers.search import folders
from workers.search.indexing.job import index_folder
from workers.search.indexing.requests import EmbedSetup, IndexRequest
from workers.search.queries import Query, Searcher
from workers.search.status import FolderIndex
from workers.search.store import Store, stored_models

SAMPLES = REPOSITORY / "tests" / "samples"
PICTURES = noise(200)
CARD = ModelSpec("embed", "embed/model.toml")


@pytest.fixture
def one_engine(monkeypatch):
    """Keeps each model's engine process for the whole test, since starting one takes a second."""
    started, running, close = {}, Engine._running, Engine.close
    with monkeypatch.context() as patch:
        patch.setattr(Engine, "_running", lambda e: running(started.setdefault(e.model, e)))
        patch.setattr(Engine, "close", lambda _: None)
        yield
    for engine in started.values():
        close(engine)


pytestmark = pytest.mark.usefixtures("one_engine")


def searchable(root):
    """The files that find themselves. No other file may be a hit at all."""
    sources, found, listed = scan_all(root)[0], set(), set()
    with Searcher(root, engine=ENGINE) as searcher:
        for frame in read_frames(resolve_input(root)[0]):
            hits = searcher.search(Query(images=(frame.pixels,)), sources).hits
            listed |= {hit.file for hit in hits}
            if any((h.file, h.ref) == (frame.file, frame.ref) for h in hits if h.score > 0.99999):
                found.add(frame.file)
    assert found == listed
    return found


def states(root):
    return {
        source.state for source in FolderIndex(root).refresh(scan_all(root)[0]).sources.values()
    }


def vectors_stored():
    store = Store(*stored_models())
    store.refresh()
    return sum(entry.rows for entry in store.entries.values())


_FILES = st.sampled_from([f"{folder}/{name}.png" for folder in "ab" for name in "0123"])
_STEPS = st.one_of(
    st.tuples(st.sampled_from(["write", "delete"]), _FILES, st.none()),
    st.tuples(st.sampled_from(["move", "copy"]), _FILES, _FILES),
)


@settings(max_examples=8)
@given(
    st.lists(
        st.tuples(st.lists(_STEPS, min_size=1, max_size=3), st.booleans()), min_size=2, max_size=3
    )
)
def test_any_edits_cost_only_the_new_pictures(tmp_path_factory, monkeypatch, rounds):
    monkeypatch.setenv("FRAMESCOPE_HOME", str(tmp_path_factory.mktemp("home")))
    root, fresh = tmp_path_factory.mktemp("footage"), itertools.count(5)
    files = {"a/0.png": 0, "a/1.png": 1, "a/2.png": 2, "b/1.png": 3, "b/stays.png": 4}

    def lay_out():
        for file in root.rglob("*.png"):
            file.unlink()
        for name, number in files.items():
            (root / name).parent.mkdir(exist_ok=True)
            Image.fromarray(PICTURES[number]).save(root / name)

    lay_out()
    run_index(root)
    known = set(files.values())
    for steps, prune in rounds:
        for action, name, target in steps:
            if action == "write":
                files[name] = next(fresh)
            elif name in files:
                number = files[name] if action == "copy" else files.pop(name)
                files.update({target: number} if target else {})
        lay_out()
        assert searchable(root) == {name for name, number in files.items() if number in known}
        new = [number for number in files.values() if number not in known]
        summary = run_index(root, prune=prune)[0]
        assert len(set(new)) <= summary.embedded == summary.sampled <= len(new)
        known = {*files.values(), *(() if prune else known)}
        assert (searchable(root), states(root)) == (set(files), {"indexed"})
        assert len(known) <= vectors_stored() <= (len(files) if prune else np.inf)


def test_one_image_in_front_rewrites_nothing_and_pruning_spares_the_rest(tmp_path, home):
    root = write_images(tmp_path / "f", PICTURES[:140])
    run_index(root)
    before, chunks = stored(root)["."][1], {f: f.read_bytes() for f in home.rglob("chunks/*/*")}
    Image.fromarray(PICTURES[150]).save(root / "a.png")
    (root / "frame_70.png").unlink()
    root = root.rename(tmp_path / "moved too")
    assert run_index(root)[0].sampled == 1
    assert all(file.read_bytes() == data for file, data in chunks.items())
    assert run_index(root, prune=True)[0].pruned == 0  # its old place may come back
    frames, vectors = stored(root)["."]
    assert frames == [*range(140)]
    np.testing.assert_allclose(vectors[1:], np.delete(before, 70, axis=0), atol=1e-6)


def test_pruning_deletes_exactly_the_images_that_have_gone(tmp_path):
    root = tmp_path / "f"
    write_images(root / "old", PICTURES[:6])
    run_index(root)
    (root / "old").rename(root / "new")
    for left in (5, 4):
        (root / "new" / f"frame_{left}.png").unlink()
        summary = run_index(root, prune=True)[0]
        assert (summary.sampled, summary.pruned, vectors_stored()) == (0, 1, left)
        assert (len(searchable(root)), run_index(root)[0].offline) == (left, ())


def test_a_duplicate_outlives_its_stand_in_and_sampling_does_not_shift(tmp_path):
    root = write_images(tmp_path / "f", [PICTURES[0], PICTURES[1], PICTURES[1] ^ 1, PICTURES[2]])
    assert run_index(root, keep_duplicates=False)[0].embedded == 3
    (root / "frame_1.png").unlink()
    assert stored(root)["."][0] == [0, 1, 2]
    assert run_index(root, keep_duplicates=False)[0].sampled == 0
    assert run_index(root)[0].embedded == 1  # now it needs a vector of its own

    root = write_images(tmp_path / "sparse", PICTURES[10:40])
    assert run_index(root, sampling=Sampling(every=5))[0].embedded == 6
    Image.fromarray(PICTURES[50]).save(root / "a.png")
    assert run_index(root, sampling=Sampling(every=5))[0].embedded == 1
    assert (stored(root)["."][0], states(root)) == ([1, 6, 11, 16, 21, 26, 30], {"indexed"})


def test_a_file_that_is_rewritten_with_the_same_pixels_keeps_its_vector(tmp_path):
    root = write_images(tmp_path / "f", PICTURES[:3])
    run_index(root)
    Image.fromarray(PICTURES[1]).save(root / "frame_1.png", dpi=(300, 300))
    summary = run_index(root)[0]
    assert (summary.sampled, summary.embedded, len(searchable(root))) == (1, 0, 3)


@pytest.fixture
def first_release(tmp_path, home, monkeypatch):
    """A folder and its index from release 1, which knew no .tga, no pages and no levels."""
    monkeypatch.chdir(tmp_path)
    write_cards()
    shutil.copytree(SAMPLES / "index-frames-v1" / "index", home / "data" / "index")
    return shutil.copytree(SAMPLES / "index-frames-v1" / "footage", tmp_path / "footage")


def index_with(model, root):
    return list(index_folder(IndexRequest(root, EmbedSetup(model, ENGINE))))[-1]


OLD = {"mixed/b.png", "mixed/c.tif", "mixed/e.png", "plain/0.png", "plain/1.png"}
NEW = {"mixed/a.tga", "mixed/c.tif#1", "mixed/d.png"}  # the last has 16 bits, and was black


def test_release_1s_images_are_found_by_name_among_new_files_and_pages(first_release):
    assert searchable(first_release) == OLD
    assert index_with(CARD, first_release).embedded == len(NEW)
    assert searchable(first_release) == OLD | NEW


def test_release_1s_folder_may_have_grown_and_the_cache_may_be_empty(first_release):
    (record,) = folders.all_records()
    folders.write_record(folders.FolderRecord(first_release, record.model, record.seen))
    Image.fromarray(PICTURES[0]).save(first_release / "plain" / "0 in front.png")
    assert searchable(first_release) == OLD
    assert index_with(CARD, first_release).sampled == len(NEW) + 1


def test_version_2_still_opens_and_its_keys_find_renamed_images(first_release, home):
    """The sample is release 1's index after `index --prune`."""
    shutil.rmtree(home / "data" / "index")
    shutil.copytree(SAMPLES / "index-frames-v2" / "index", home / "data" / "index")
    assert (searchable(first_release), states(first_release)) == (OLD | NEW, {"indexed"})
    for file in list(first_release.glob("*/*")):
        file.rename(first_release / f"moved {file.name}")
    assert index_with(CARD, first_release).sampled == 0
    assert len(searchable(first_release)) == len(OLD | NEW)


@pytest.mark.parametrize("first", ["search", "index"])
def test_an_index_under_a_xet_hash_is_the_same_models(tmp_path, first):
    """The hub's cache links a snapshot to a blob named by SHA-256, and that to one named by Xet."""
    snapshot = shutil.copytree(tiny_siglip(), tmp_path / "hub" / "models--a--b" / "snapshots" / "c")
    file, shared = snapshot / "model.safetensors", tmp_path / "hub" / "blobs" / "ee" / ("e" * 64)
    blob = snapshot.parents[1] / "blobs" / hashlib.sha256(file.read_bytes()).hexdigest()
    for place in (blob, shared):
        place.parent.mkdir(parents=True)
    blob.symlink_to(file.rename(shared))
    file.symlink_to(f"../../blobs/{blob.name}")
    model, root = ModelSpec("embed", str(snapshot)), write_images(tmp_path / "f", PICTURES[:3])
    with weights.first_release_fingerprints():
        index_with(model, root)
    (former,) = stored_models()
    run_index(write_images(tmp_path / "other", PICTURES[3:5]))  # the same bytes, in a plain folder
    if first == "index":
        assert index_with(model, root).sampled == 0
    assert (len(searchable(root)), len(searchable(tmp_path / "other"))) == (3, 2)
    assert (vectors_stored(), former in stored_models()) == (5, False)
