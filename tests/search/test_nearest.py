import numpy as np
import pytest

from tests.support.vectors import Footage, made_up_source, store_source
from workers.search import packs
from workers.search.chunks import unit
from workers.search.codes import codec
from workers.search.nearest import Nearest


@pytest.fixture(autouse=True)
def small_packs(monkeypatch):
    monkeypatch.setattr(packs, "PACK_ROWS", 2500)


def fill(store, videos):
    for number, vectors in enumerate(videos):
        store_source(store, made_up_source(number, len(vectors)), vectors)
    return np.concatenate(videos)


def opened(store, keep=lambda number: True):
    nearest = Nearest(store)
    nearest.select([entry for entry in store.entries.values() if keep(int(entry.source, 16))])
    return nearest


def rows(matches):
    return [int(match.entry.source, 16) * 500 + int(match.mark[1]) for match in matches]


def footage(random, size):
    photographs = unit(unit(random.normal(size=size)) + unit(random.normal(size=(40, size))))
    return Footage(photographs, photographs[0] + 0.3 * photographs)


@pytest.mark.parametrize("size", [30, 256])
@pytest.mark.parametrize("kind", ["footage", "one scene", "noise"])
def test_packed_search_finds_what_a_full_product_does(store, random, size, kind):
    make = {
        "footage": footage(random, size).video,
        "one scene": lambda n: unit(1 + 0.1 * random.normal(size=(n, size))),
        "noise": lambda n: unit(random.normal(size=(n, size))),
    }[kind]
    vectors = fill(store, [make(500) for _ in range(11)])
    nearest, recalls = opened(store), []
    assert len(packs.pack_paths(store)) == 2
    for query in [*unit(random.normal(size=(10, size))), *vectors[::550]]:
        matches, scores = nearest.top(query, 100), vectors @ query
        found = rows(matches)
        np.testing.assert_allclose([match.score for match in matches], scores[found], atol=1e-5)
        assert len(set(found)) == 100
        assert (np.diff(scores[found]) < 1e-6).all()
        recalls.append(np.isin(found, np.argsort(-scores)[:100]).mean())
    assert np.mean(recalls) >= 0.99


def test_the_stated_errors_are_the_real_ones(random):
    vectors, query = unit(random.normal(size=(3000, 768))), unit(random.normal(size=768))
    coarse, fine, gains = codec(768).encode(vectors)
    probe = codec(768).probe(query)
    (estimates,), (order,) = codec(768).scanner(coarse).search(probe.rotated, 3000)
    refined = (estimates + probe.corrections(fine[order])) / gains[order]
    assert np.std(estimates - vectors[order] @ query) == pytest.approx(codec(768).coarse_error, 0.1)
    assert np.std(refined - vectors[order] @ query) == pytest.approx(codec(768).fine_error, 0.2)


def test_other_folders_in_a_pack_give_no_hits(store, random):
    vectors = fill(store, [unit(random.normal(size=(500, 32))) for _ in range(6)])
    packs.pack_loose_chunks(store)
    found = rows(opened(store, lambda number: number == 2).top(vectors[0], 600))
    assert found == (1000 + np.argsort(-vectors[1000:1500] @ vectors[0])).tolist()


@pytest.mark.parametrize("videos", [2, 6], ids=["loose", "packed"])
def test_rows_that_are_left_out_give_no_hits(store, random, videos):
    vectors = fill(store, [unit(random.normal(size=(500, 32))) for _ in range(videos)])
    entries, wanted = list(store.entries.values()), random.random(len(vectors)) < 0.02
    parts = np.split(wanted, np.cumsum([entry.rows for entry in entries])[:-1])
    nearest = Nearest(store)
    nearest.select(entries, dict(zip(entries, parts, strict=True)))
    best = [row for row in np.argsort(-vectors @ vectors[0]).tolist() if wanted[row]]
    assert rows(nearest.top(vectors[0], 200)) == best
    assert nearest.rows == len(best)


def test_adding_a_video_rewrites_nothing(store, random):
    fill(store, [unit(random.normal(size=(500, 32))) for _ in range(9)])
    packs.pack_loose_chunks(store)
    before = {f: (f.stat().st_ino, f.read_bytes()) for f in store.folder.rglob("*") if f.is_file()}
    store_source(store, made_up_source(9, 900), unit(random.normal(size=(900, 32))))
    packs.pack_loose_chunks(store)
    assert len(packs.pack_paths(store)) == 2
    for file, (inode, data) in before.items():
        if file.suffix != ".lock":
            assert (file.stat().st_ino, file.read_bytes()[: len(data)]) == (inode, data)


def test_a_damaged_pack_is_set_aside_and_made_again(store, random, notices):
    vectors = fill(store, [unit(random.normal(size=(500, 32))) for _ in range(6)])
    packs.pack_loose_chunks(store)
    (pack,) = packs.pack_paths(store)
    pack.write_bytes(pack.read_bytes()[:-5000] + bytes(5000))
    assert rows(opened(store).top(vectors[2400], 1)) == [2400]
    assert packs.pack_paths(store) == [pack]
    assert str(pack) in notices[0]


def test_a_damaged_chunk_behind_a_pack_gives_no_wrong_score(store, random, notices):
    vectors = fill(store, [unit(random.normal(size=(500, 32))) for _ in range(6)])
    nearest, entry = opened(store), next(iter(store.entries.values()))
    with next(store.folder.rglob(f"{entry.name}.safetensors")).open("rb+") as file:
        file.seek(entry.offset)
        file.write(np.float32(9).tobytes())
    assert 0 not in rows(nearest.top(vectors[0], 5))
    assert entry.name not in store.entries
    assert "damaged" in notices[0]
