import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import REPOSITORY
from tests.support.vectors import RECIPE, chunk_of, made_up_source, store_source
from workers.core.errors import NewerFormatError, StorageError
from workers.core.specs import ModelSpec
from workers.search import container
from workers.search.chunks import read_chunk, unit
from workers.search.manifest import Manifest
from workers.search.nearest import Nearest
from workers.search.status import FolderIndex
from workers.search.store import Store

SOURCE = made_up_source(1, 150)


@pytest.fixture
def vectors(store, random):
    vectors = unit(random.normal(size=(150, 16)))
    store_source(store, SOURCE, vectors)
    return vectors


def reopened():
    store = Store("model")
    store.refresh()
    return store


def contents(store):
    chunks = [store.read(entry) for entry in store.best(SOURCE.fingerprint)]
    return np.concatenate([chunk.vectors for chunk in chunks if chunk])


def chunk_files(store):
    return sorted(store.folder.glob("chunks/*/*.safetensors"))


def test_a_reader_follows_a_writer(store, vectors):
    reader = reopened()
    np.testing.assert_allclose(contents(reader), vectors, atol=1e-6)
    store_source(store, made_up_source(2, 3), vectors[:3])
    reader.refresh()
    assert len(reader.entries) == 4
    store.delete(store.chunks_of(SOURCE.fingerprint))
    reader.refresh()
    assert [entry.rows for entry in reader.entries.values()] == [3]
    assert len(chunk_files(store)) == 1


def test_a_chunk_is_never_stored_twice(store, vectors):
    assert not Store("model").commit(SOURCE.fingerprint, RECIPE, 0, 3, chunk_of(-vectors[:64]))
    np.testing.assert_allclose(contents(reopened()), vectors, atol=1e-6)


def test_a_manifest_cut_anywhere_loses_no_chunk(store, vectors):
    manifest = store.folder / "manifest.log"
    whole = manifest.read_bytes()
    for length in range(0, len(whole), 23):
        manifest.write_bytes(whole[:length])
        again = reopened()
        assert all(again.find(SOURCE.fingerprint, RECIPE, number) for number in range(3))
        assert len(reopened().entries) == 3


def test_a_damaged_manifest_is_set_aside_and_rebuilt(store, vectors, notices):
    manifest = store.folder / "manifest.log"
    manifest.write_bytes(manifest.read_bytes().replace(b",64,", b",65,"))
    np.testing.assert_allclose(contents(reopened()), vectors, atol=1e-6)
    assert len(list(store.folder.glob("manifest.log.damaged-*"))) == 1
    assert str(manifest) in notices[0]


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9], lambda b: b[:-99] + b"\1" + b[-98:], bytes.upper]
)
def test_a_damaged_chunk_is_set_aside(store, vectors, notices, damage):
    file = chunk_files(store)[0]
    file.write_bytes(damage(file.read_bytes()))
    store.check(store.entries.values())
    assert len(reopened().entries) == 2
    assert len(list(file.parent.glob("*.damaged-*"))) == 1
    assert str(file) in notices[0]


def test_newer_files_are_refused_and_left_alone(store, vectors):
    store.name_model(ModelSpec("embed", "x"))
    readers = {
        store.folder / "manifest.log": reopened,
        store.folder / "model.json": store.model,
        chunk_files(store)[0]: lambda: contents(store),
    }
    for file, read in readers.items():
        original = file.read_bytes()
        newer = original.replace(b'"version": 1', b'"version": 2')
        newer = newer.replace(b'"version":"1"', b'"version":"3"')
        file.write_bytes(newer)
        with pytest.raises(NewerFormatError, match=file.name):
            read()
        assert file.read_bytes() == newer
        file.write_bytes(original)


def test_a_full_disk_names_the_file_and_keeps_the_index(store, vectors, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(StorageError, match="Free some") as caught:
        patch.setattr(os, "fsync", full)
        store_source(store, made_up_source(2, 3), vectors[:3])
    assert str(store.folder) in caught.value.message
    assert len(reopened().entries) == len(list(store.folder.glob("chunks/*/*"))) == 3


def test_a_complete_recipe_is_searched_before_a_denser_partial_one(store, vectors):
    store.commit("x", "sparse", 0, 1, chunk_of(vectors[:5]))
    store.commit("x", "dense", 0, 2, chunk_of(vectors[:64]))
    assert [entry.recipe for entry in store.best("x")] == ["sparse"]
    store.commit("x", "dense", 1, 2, chunk_of(vectors[64:70], 64))
    assert [entry.recipe for entry in store.best("x")] == ["dense", "dense"]


@given(st.data())
def test_no_altered_file_is_read_as_other_data(store, vectors, tmp_path, data):
    def altered(file):
        raw = bytearray(file.read_bytes())
        for _ in range(data.draw(st.integers(1, 3))):
            raw[data.draw(st.integers(0, min(len(raw), 1200) - 1))] = data.draw(st.integers(0, 255))
        (tmp_path / "altered").write_bytes(raw)
        return tmp_path / "altered"

    file = chunk_files(store)[0]
    try:
        assert np.array_equal(read_chunk(altered(file))[1].vectors, read_chunk(file)[1].vectors)
        entries = Manifest(altered(store.folder / "manifest.log")).read_new()[1]
        assert set(entries) <= set(store.entries.values())
    except (container.DamagedError, NewerFormatError):
        pass


def test_the_first_format_still_opens(home, notices):
    sample = REPOSITORY / "tests" / "samples" / "index-v1"
    shutil.copytree(sample / "index", home / "data" / "index")
    expected = json.loads((sample / "expected.json").read_text())
    sources = [made_up_source(1, 70, Path("/footage"))]
    index = FolderIndex(Path("/footage"))
    status = index.refresh(sources)
    assert (status.frames, status.offline, status.model.name) == (70, ("00002.mp4",), "siglip-base")
    nearest = Nearest(index.store(sources))
    nearest.select(nearest.store.best(sources[0].fingerprint))
    best = nearest.top(np.float32(expected["query"]), 3)
    assert [match.mark[1] for match in best] == expected["frames"]
    assert not notices
