"""Thermal and depth images are visible, by one scale for their source."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from tests.support import REPOSITORY
from tests.support.media import write_images, write_still
from workers.core.frames import FrameRef
from workers.media import levels
from workers.media.images import read_image
from workers.media.inputs import open_source, read_frame
from workers.media.listing import listing_of
from workers.media.thumbnails import thumbnail


def halves(left, right, kind=np.uint16):
    values = np.full((64, 64), left, kind)
    values[:, 32:] = right
    return values


def greys(source, index):
    return read_frame(FrameRef(source, index)).pixels[9, [0, -1], 0].tolist()


@pytest.fixture
def thermal(tmp_path):
    return write_images(tmp_path / "thermal", [halves(3000, 3100), halves(3100, 3510)])


@pytest.mark.parametrize(
    ("suffix", "kind", "unit"),
    [
        ("png", np.uint16, 1),
        ("pgm", np.uint16, 1),
        ("tif", ">u2", 1),
        ("tif", np.int32, -1),
        ("tif", np.float32, 0.01),
        ("pfm", np.float32, 1e-6),
    ],
)
def test_a_value_looks_the_same_in_every_frame(tmp_path, suffix, kind, unit):
    pairs = [(3000, 3100), (3100, 3510)]
    write_images(
        tmp_path, [halves(a * unit, b * unit, kind) for a, b in pairs], name=f"{{}}.{suffix}"
    )
    source = open_source(tmp_path)
    wanted = [[0, 50], [50, 255]] if unit > 0 else [[255, 205], [205, 0]]
    assert [greys(source, 0), greys(source, 1)] == wanted
    assert read_image(tmp_path / f"0.{suffix}")[9, [0, -1], 0].tolist() == wanted[0]
    assert greys(open_source(tmp_path / f"0.{suffix}"), 0) == wanted[0]


def test_missing_readings_and_dead_pixels_do_not_set_the_scale(tmp_path):
    depth = halves(800, 1310)
    depth[20:30], depth[30:40], depth[0, 0], depth[0, 1] = 0, 65535, 3, 60000
    assert open_source(write_images(tmp_path / "depth", [depth])).levels == (800, 1310)
    assert open_source(write_images(tmp_path / "mask", [halves(0, 1)])).levels == (0, 1)
    assert open_source(write_images(tmp_path / "wide", [halves(9, 40000)])).levels == levels.FULL


@given(arrays(np.float32, st.integers(1, 9)))
def test_any_values_get_levels_that_can_be_used(values):
    found = levels.covering([levels.value_range(values)], 32)
    assert levels.checked(*found) == found
    order = np.argsort(values[np.isfinite(values)])
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        shown = levels.to_bytes(values, found)
    assert (np.diff(shown[np.isfinite(values)][order].astype(int)) >= 0).all()


def test_the_scale_stays_when_images_are_added_and_when_the_folder_moves(thermal, home, cli):
    before = open_source(thermal)
    write_images(thermal, [halves(5000, 5550)], name="later.png")
    shutil.rmtree(home / "cache")
    source = open_source(thermal)
    assert source.levels == before.levels and "later.png" in source.warning
    moved = thermal.rename(thermal.with_name("moved"))
    assert open_source(moved).fingerprint == source.fingerprint
    measured = cli("levels", moved, "--auto", "--json").json
    assert measured == {"black": 3000, "white": 5550, "warning": ""}


def test_the_command_shows_and_sets_them(thermal, home, cli, tmp_path):
    assert "Levels 3000 to 3510" in cli("ls", thermal).out
    before = open_source(thermal)
    small = thumbnail(FrameRef(before, 0), 16)
    assert "Levels 3000 to 3255" in cli("levels", thermal, "--white", 3255).out
    assert cli("ls", thermal, "--json").json["sources"][0]["levels"] == [3000, 3255]
    after = open_source(thermal)
    assert greys(after, 0) == [0, 100] and after.fingerprint != before.fingerprint
    assert thumbnail(FrameRef(after, 0), 16).max() > small.max() + 40
    shutil.rmtree(home / "cache")
    listing_of.cache_clear()
    assert greys(before, 0) == [0, 50]  # what was stored with the old levels keeps them
    assert "below white" in cli("levels", thermal, "--black", 4000, expect=2).err
    assert "numbers" in cli("levels", thermal, "--white", "inf", expect=2).err
    assert "no 16-bit" in cli("levels", write_images(tmp_path / "colour", 1), expect=2).err


def test_levels_that_were_set_back_move_with_the_folder(thermal, cli):
    cli("levels", thermal, "--white", 3255)
    cli("levels", thermal, "--auto")
    assert open_source(thermal.rename(thermal.with_name("moved"))).levels == (3000, 3510)


@pytest.mark.parametrize(("suffix", "codec"), [("png", "png"), ("tif", "tiff")])
def test_16_bit_colour_that_looks_dark_is_flagged(tmp_path, suffix, codec):
    path, stored = tmp_path / f"a.{suffix}", "rgb48be" if codec == "png" else "rgb48le"
    for brightest, is_flagged in ((3510, True), (60000, False)):
        write_still(path, codec, np.dstack([halves(3000, brightest)] * 3), "rgb48le", stored)
        for named in (path, tmp_path):
            assert ("16-bit colour" in open_source(named).warning) == is_flagged
    assert not open_source(write_images(tmp_path / "night", [halves(1, 9, np.uint8)])).warning


def test_the_pages_of_a_stack_share_a_scale(tmp_path):
    first, second = Image.fromarray(halves(3000, 3100)), Image.fromarray(halves(3100, 3510))
    first.save(tmp_path / "a.tif", save_all=True, append_images=[second])
    source = open_source(tmp_path / "a.tif")
    assert [greys(source, 0), greys(source, 1)] == [[0, 50], [50, 255]]


def test_stored_levels_of_version_1_open(thermal):
    levels.store(thermal, levels.FULL)
    shutil.copy(REPOSITORY / "tests/samples/levels-v1/levels.json", levels._record(thermal))
    assert open_source(thermal).levels == (2900, 3800.5)
