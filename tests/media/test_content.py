"""An image is known by its content, and a folder's earlier versions find it by name."""

import hashlib
import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.support.media import number_of, numbered, write_images
from workers.core.frames import FrameRef, Source
from workers.media import listing
from workers.media.inputs import open_source, read_frame
from workers.media.keys import frame_key, image_keys
from workers.media.thumbnails import thumbnail
from workers.media.versions import carry_over, first_release_listing


def first_digest(path):
    """The first release's formula, for a file that it hashed whole."""
    data = path.read_bytes()
    return hashlib.sha256(b"%d%b" % (len(data), data)).hexdigest()[:24]


def first_fingerprint(folder, names):
    digests = [first_digest(folder / name) for name in names]
    return hashlib.sha256(json.dumps([names, digests]).encode()).hexdigest()[:24]


def forget_all(home):
    shutil.rmtree(home / "cache", ignore_errors=True)
    listing.listing_of.cache_clear()
    first_release_listing.cache_clear()


@pytest.fixture
def sampled(monkeypatch):
    """Listings then sample small files, at places that move with the number of images."""
    monkeypatch.setattr(listing, "_FOLDER_BUDGET", 300)
    monkeypatch.setattr(listing, "_SMALLEST_BUDGET", 30)


def test_a_folder_that_is_read_as_before_keeps_its_fingerprint(tmp_path):
    write_images(tmp_path, [numbered(0), np.array([[9, 50000]], np.uint16)])
    names = ["frame_0.png", "frame_1.png"]
    assert open_source(tmp_path).fingerprint == first_fingerprint(tmp_path, names)
    assert open_source(tmp_path / names[0]).fingerprint == first_digest(tmp_path / names[0])


def test_what_the_first_release_stored_finds_its_images(tmp_path, home):
    Image.fromarray(numbered(0)).save(tmp_path / "a.jp2")
    pages = [Image.fromarray(numbered(number)) for number in (1, 2)]
    pages[0].save(tmp_path / "b.tif", save_all=True, append_images=pages[1:])
    Image.fromarray(np.array([[3000, 3500]], np.uint16)).save(tmp_path / "c.png")
    Image.fromarray(numbered(4)).save(tmp_path / "d.jpg")
    names = ["b.tif", "c.png", "d.jpg"]
    old = Source(tmp_path, ".", "frames", 3, 96, 64, 0.0, first_fingerprint(tmp_path, names))

    now = open_source(tmp_path)
    assert now.frames == 5 and first_release_listing(now).fingerprint == old.fingerprint
    carried = carry_over(now, old.fingerprint)
    assert (carried.names, carried.frames.tolist()) == (names, [1, 3, 4])
    assert carried.same.tolist() == [True, False, True]
    assert carry_over(now, "0" * 24) is None

    forget_all(home)
    first, dark, last = (read_frame(FrameRef(old, index)) for index in range(3))
    assert (number_of(first.pixels), last.file, number_of(last.pixels)) == (1, "d.jpg", 4)
    assert dark.pixels[0, :, 0].tolist() == [12, 14] and dark.key not in image_keys(now)


def test_floats_that_look_as_they_did_are_carried_over(tmp_path):
    write_images(tmp_path, np.float32([[[0.1, 0.9]], [[0.2, 0.7]]]), name="{}.tif")
    old = first_fingerprint(tmp_path, ["0.tif", "1.tif"])
    assert carry_over(open_source(tmp_path), old).same.all()


@settings(max_examples=20)
@given(*[st.dictionaries(st.sampled_from("abcde"), st.integers(0, 4), min_size=1)] * 2)
def test_keys_follow_the_content_and_earlier_frames_their_names(
    tmp_path_factory, sampled, before, after
):
    folder, keys, versions = tmp_path_factory.mktemp("folder"), set(), []
    for images in (before, after):
        shutil.rmtree(folder)
        for name, number in images.items():
            noise = np.random.default_rng(number).integers(0, 255, (8 + number, 8, 3), np.uint8)
            write_images(folder, [noise], name=f"{name}.png")
        versions.append(source := open_source(folder))
        refs = [FrameRef(source, index) for index in range(source.frames)]
        found = image_keys(source)
        assert found == [frame_key(ref) for ref in refs] == [read_frame(ref).key for ref in refs]
        keys |= set(zip((images[name] for name in sorted(images)), found, strict=True))
    assert len(keys) == len({number for number, _ in keys}) == len({key for _, key in keys})
    carried, names = carry_over(versions[1], versions[0].fingerprint), sorted(after)
    assert carried.frames.tolist() == [names.index(n) if n in after else -1 for n in sorted(before)]
    assert carried.same.tolist() == [after.get(n) == before[n] for n in sorted(before)]


def test_images_that_differ_only_between_the_sampled_pieces_have_their_own_keys(tmp_path, sampled):
    Image.fromarray(numbered(1)).save(tmp_path / "a.jpg")
    data = bytearray((tmp_path / "a.jpg").read_bytes())
    data[len(data) * 3 // 4] ^= 1
    (tmp_path / "b.jpg").write_bytes(data)
    source = open_source(tmp_path)
    assert len(set(listing.listing_of(source).digests)) == 1
    assert len(set(image_keys(source))) == 2


def test_unreadable_and_changed_images_have_no_key(tmp_path):
    (write_images(tmp_path, 4) / "frame_0.png").write_text("no image")
    source = open_source(tmp_path)
    (tmp_path / "frame_1.png").unlink()
    Image.fromarray(numbered(9, (48, 32))).save(tmp_path / "frame_2.png")
    assert [bool(key) for key in image_keys(source)] == [False, False, False, True]


def test_one_more_image_is_the_only_one_that_is_read(tmp_path, home, monkeypatch):
    source = open_source(write_images(tmp_path, 6, name="{}.tif"))
    image_keys(source)
    for index in range(6):
        thumbnail(FrameRef(source, index), 16)
    write_images(tmp_path, [numbered(9)], name="0 new.tif")
    hashed, real = set(), listing.digest
    monkeypatch.setattr(listing, "digest", lambda f, n: hashed.add(f.name) or real(f, n))
    source = open_source(tmp_path)
    assert all(image_keys(source))
    assert hashed == {str(tmp_path / "0 new.tif")}
    shown = [number_of(thumbnail(FrameRef(source, index), 16)) for index in range(7)]
    assert shown == [0, 9, 1, 2, 3, 4, 5]
    assert len(list((home / "cache" / "thumbnails").rglob("*.jpg"))) == 7


def test_damaged_cache_entries_are_made_again(tmp_path, home):
    source = open_source(write_images(tmp_path, 3))
    keys = image_keys(source)
    for entry in (home / "cache").rglob("*.*"):
        entry.write_bytes(entry.read_bytes()[:-9])
    listing.listing_of.cache_clear()
    assert open_source(tmp_path) == source and image_keys(source) == keys
