"""Bookmarks follow their content, serve as INPUT, and are never lost."""

import csv
import json
import random
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support import REPOSITORY
from tests.support.media import number_of, numbered, write_images, write_video
from workers.core.errors import UsageError
from workers.core.frames import FrameRange, Sampling
from workers.media.bookmarks import searches, store
from workers.media.bookmarks.database import database_path
from workers.media.bookmarks.values import SavedSearch, checked_note, checked_tags
from workers.media.inputs import open_source, read_frames, resolve_input, sources_at
from workers.search.queries import Query

SAMPLE = REPOSITORY / "tests" / "samples" / "bookmarks-v1"


@pytest.fixture
def footage(tmp_path):
    write_video(tmp_path / "footage" / "a.mp4", 30)
    write_images(tmp_path / "footage" / "stills", [numbered(100 + n) for n in range(6)])
    return tmp_path / "footage"


@pytest.fixture
def places(cli):
    def listed(folder, *flags):
        rows = cli("bookmarks", "list", folder, "--json", *flags).json["bookmarks"]
        return [(row["source"], row["start"], row["end"]) for row in rows]

    return listed


def pictures(named, **sampling):
    sets = resolve_input(Path(named), Sampling(**sampling))[0]
    return [number_of(frame.pixels) for frame in read_frames(sets)]


def test_add_list_edit_and_remove(footage, cli, places):
    assert places(footage) == [] and not database_path().exists()
    add = "bookmarks", "add", "--json"
    (first,) = cli(*add, f"{footage}/a.mp4#4-9", "--tag", "Car, red", "--note", "one").json["ids"]
    again = cli(*add, f"{footage}/a.mp4#4-9", "--tag", "car,wet", "--note", "two")
    (second,) = cli(*add, footage / "stills" / "frame_2.png", "--tag", "car").json["ids"]
    assert again.json["ids"] == [first]
    assert places(footage, "--tag", "CAR") == [("a.mp4", 4, 9), ("stills", 2, 2)]
    cli("bookmarks", "edit", first, "--untag", "RED", "--tag", "night")
    row = cli("bookmarks", "list", footage, "--json").json["bookmarks"][0]
    assert (row["tags"], row["note"], row["end_time"]) == (["Car", "wet", "night"], "one\ntwo", 0.9)
    assert "stills/frame_2.png" in cli("bookmarks", "list", footage).out
    assert str(footage / "a.mp4") in cli("bookmarks", "list").out
    assert "no bookmark" in cli("bookmarks", "remove", first, 10**30, expect=2).err
    assert "no frame 30" in cli(*add, f"{footage}/a.mp4#1", f"{footage}/a.mp4#9-30", expect=2).err
    cli("bookmarks", "remove", second)
    assert places(footage) == [("a.mp4", 4, 9)]
    assert cli(*add, f"{footage}/a.mp4#1").json["ids"][0] > second


def test_they_are_the_input_of_commands(footage, cli, tmp_path):
    cli("bookmarks", "add", f"{footage}/a.mp4#4-11", f"{footage}/a.mp4#7", "--tag", "a/b #1")
    cli("bookmarks", "add", f"{footage}/stills#1-2")
    assert pictures(f"{footage}#bookmarks") == [*range(4, 12), 101, 102]
    assert pictures(f"{footage}#tag:A/b #1", fps=2) == [5, 7, 10]
    assert pictures(f"{footage}/stills#bookmarks") == [101, 102]
    assert "#tag:a/b #1" in cli("frame", f"{footage}#tag:x", "-o", tmp_path / "x", expect=2).err
    clips = cli("clip", f"{footage}#bookmarks", "-o", tmp_path / "clips", "--json").json["clips"]
    assert [(row["frames"], row["tags"]) for row in clips] == [
        (8, ["a/b #1"]),
        (1, ["a/b #1"]),
        (2, []),
    ]
    assert "is an input" in cli("detect", f"{footage}#bookmarks", "-o", footage, expect=2).err


def test_they_follow_files_that_move(footage, cli, places, tmp_path):
    cli("bookmarks", "add", f"{footage}/a.mp4#4-6", f"{footage}/stills#1-3")
    moved = footage.rename(tmp_path / "moved")
    (moved / "a.mp4").rename(moved / "stills" / "b\udcff.mp4")
    assert pictures(f"{moved}#bookmarks") == [101, 102, 103, 4, 5, 6]
    (moved / "other").mkdir()
    (moved / "stills" / "frame_3.png").rename(moved / "other" / "renamed.png")
    Image.fromarray(numbered(7)).save(moved / "stills" / "frame_1b.png")
    (moved / "stills" / "frame_0.png").unlink()
    assert places(moved)[:3] == [("other", 0, 0), ("stills", 0, 0), ("stills", 2, 2)]
    assert sorted(pictures(f"{moved}#bookmarks")) == [4, 5, 6, 101, 102, 103]
    assert not cli("bookmarks", "list", moved, "--json").json["missing"]


def test_equal_pictures_are_told_apart(tmp_path, cli, places):
    for name in ("a", "b"):
        write_images(tmp_path / "in" / name, [numbered(1)] * 5 + [numbered(ord(name))])
    cli("bookmarks", "add", f"{tmp_path}/in/b#2-3")
    assert places(tmp_path / "in") == [("b", 2, 3)]
    (tmp_path / "in" / "b" / "frame_0.png").unlink()
    assert places(tmp_path / "in") == [("b", 1, 2)]


def test_a_bookmark_outlasts_a_change_of_levels(tmp_path, cli, places):
    deep = [(numbered(n)[..., 0].astype(np.uint16) + 7000) for n in range(3)]
    folder = write_images(tmp_path / "thermal", deep)
    cli("bookmarks", "add", f"{folder}#1")
    cli("levels", folder, "--black", 6000, "--white", 9000)
    assert places(folder) == [(".", 1, 1)]


def test_changed_footage_is_reported_and_its_bookmarks_wait(footage, cli, places, tmp_path):
    cli("bookmarks", "add", f"{footage}/a.mp4#4", f"{footage}/stills#1-2")
    (footage / "a.mp4").rename(tmp_path / "kept")
    write_video(footage / "a.mp4", 31)
    (footage / "stills" / "frame_2.png").unlink()
    assert len(cli("bookmarks", "list", footage, "--json").json["missing"]) == 2
    run = cli("frame", f"{footage}#bookmarks", "-o", tmp_path / "out", "--json", expect=1)
    assert len(run.json["frames"]) == 1 and run.err.count("are gone") == 2
    (tmp_path / "kept").replace(footage / "a.mp4")
    assert places(footage)[0] == ("a.mp4", 4, 4)


def test_notes_stay_text(footage, cli, tmp_path):
    note = '=HYPERLINK("x"),\n<b>[red]é\'); DROP TABLE bookmarks; --'
    flags = "--note", f"{note}\x1b\udcff", "--tag", "@a,+b"
    cli("bookmarks", "add", f"{footage}/a.mp4#2-3", *flags)
    assert "<b>[red]é" in cli("bookmarks", "list", footage).out
    for name in ("b.csv", "b.json"):
        cli("bookmarks", "list", footage, "-o", tmp_path / name)
    with (tmp_path / "b.csv").open(encoding="utf-8", newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["note"], row["tags"]) == (f"'{note}", "'@a, +b")
    assert json.loads((tmp_path / "b.json").read_text())["bookmarks"][0]["note"] == note
    assert pictures(f"{footage}#{tmp_path / 'b.csv'}") == [2, 3]
    cli("bookmarks", "list", footage, "-o", footage / "a.mp4", expect=2)
    assert "limit" in cli("bookmarks", "edit", 1, "--note", "x" * 10_001, expect=2).err


@given(st.text(max_size=60))
def test_checked_text_is_stable(text):
    assert checked_note(checked_note(text)) == checked_note(text)
    assert checked_tags([", ".join(tags := checked_tags([text]))]) == tags


def test_two_edits_of_one_bookmark_both_stay(footage):
    (number,) = store.add([FrameRange(open_source(footage / "a.mp4"), 1, 1)], ["a"], "old")
    store.edit(number, ["b"], [], "mine", seen="old")
    store.edit(number, ["c"], ["a"], "theirs", seen="old")
    (kept,) = store.records()
    assert (kept.tags, kept.note) == (("b", "c"), "mine\ntheirs")
    store.restore(store.remove([number]))
    assert store.records() == [kept]


def test_saved_searches(footage, cli, places, tmp_path):
    video, sources = open_source(footage / "a.mp4"), sources_at(footage)
    other = open_source(write_video(tmp_path / "other" / "b.mp4", 9))
    search = SavedSearch("Cars", ("a car",), (numbered(3),), ("bus", "red light"), (), 0.25)
    searches.save_search(search, [FrameRange(video, 1, 2)], sources)
    searches.save_search(search, [FrameRange(other, 5, 5)], [other])
    searches.save_search(search, [FrameRange(video, 7, 8)], sources)
    assert pictures(f"{footage}#search:cars") == [7, 8] and places(footage) == []
    assert places(other.root, "--search", "Cars") == [("b.mp4", 5, 5)]
    loaded = searches.load_search("CARS")
    assert np.array_equal(loaded.images[0], numbered(3)) and loaded.cutoff == 0.25
    typed = Query.parse(loaded.typed)
    assert (typed.texts, typed.not_texts) == (search.texts, search.not_texts)
    with pytest.raises(UsageError, match="Another search"):
        searches.save_search(SavedSearch("cars", ("a van",)), [], sources)
    assert "a moment" in cli("bookmarks", "edit", store.records()[0].id, "--tag=a", expect=2).err
    assert cli("bookmarks", "searches", "--json").json["searches"][0]["moments"] == 2
    cli("bookmarks", "searches", "--remove", "cars")
    assert store.records() == [] and searches.search_names() == []


def test_version_1(cli, places):
    database_path().parent.mkdir(exist_ok=True)
    shutil.copy(SAMPLE / "bookmarks.sqlite", database_path())
    rows = cli("bookmarks", "list", SAMPLE / "footage", "--json").json["bookmarks"]
    assert [[row[key] for key in ("source", "start", "end", "tags", "note")] for row in rows] == [
        ["a.mp4", 2, 5, ["car", "night"], "=Überholt\nzu spät"],
        ["stills", 1, 1, [], ""],
    ]
    assert places(SAMPLE / "footage/stills/frame_1.png") == [("frame_1.png", 0, 0)]
    assert pictures(f"{SAMPLE}/footage#search:red cars") == [6, 7]
    search = searches.load_search("red cars")
    assert (search.typed, number_of(search.images[0])) == ("a red car -truck", 3)


def test_a_newer_file_is_left_alone_and_a_damaged_one_kept(footage, cli, places):
    cli("bookmarks", "add", f"{footage}/a.mp4#1")
    with closing(sqlite3.connect(database_path())) as db:
        db.execute("PRAGMA user_version = 2")
    before = database_path().read_bytes()
    for command in (("add", f"{footage}/a.mp4#2"), ("list", footage)):
        assert "version 2" in cli("bookmarks", *command, expect=2).err
    assert database_path().read_bytes() == before
    database_path().write_bytes(b"x" * 5000)
    assert "damaged" in cli("bookmarks", "add", f"{footage}/a.mp4#3").err
    (kept,) = database_path().parent.glob("*.damaged-*")
    assert kept.read_bytes() == b"x" * 5000 and places(footage) == [("a.mp4", 3, 3)]


# It forks, so that a hundred writers cost one start of Python.
WRITERS = """
import os, sys
from pathlib import Path
from workers.core.frames import FrameRange, Source
from workers.media.bookmarks import store

source = Source(Path("/footage"), "a.mp4", "video", 10**9, 8, 8, 1.0, "content")
for line in sys.stdin:
    first, count = map(int, line.split())
    if child := os.fork():
        os.waitpid(child, 0)
        os.write(1, b"ended\\n")
        continue
    os.write(1, b"%d\\n" % os.getpid())
    for n in range(first, first + count):
        store.add([FrameRange(source, n, n), FrameRange(source, n, n + 1)], ["a"], "x" * 3000)
        os.write(1, b"%d\\n" % n)
    os._exit(0)
"""
forks = pytest.mark.skipif(sys.platform == "win32", reason="the writers fork")


def start_writers():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", WRITERS]
    return subprocess.Popen(command, cwd=REPOSITORY, text=True, bufsize=1, **pipes)


@forks
def test_two_writers_lose_none_of_each_others():
    with start_writers() as one, start_writers() as two:
        for writers in (one, two):
            writers.stdin.write("0 0\n")
            list(iter(writers.stdout.readline, "ended\n"))
        one.stdin.write("0 25\n")
        two.stdin.write("100 25\n")
        for writers in (one, two):
            writers.communicate()
    assert {r.anchor.start for r in store.records()} == {*range(25), *range(100, 125)}


@forks
@pytest.mark.parametrize("kills", [8, pytest.param(100, marks=pytest.mark.verify)])
def test_a_kill_loses_no_saved_bookmark(kills):
    import psutil

    dice, saved = random.Random(0), set()
    with start_writers() as writers:
        for turn in range(kills):
            writers.stdin.write(f"{turn * 10**6} {10**5}\n")
            writer = psutil.Process(int(writers.stdout.readline()))
            if turn % 2:  # else it may die while it makes the file, or mends it
                saved.add(int(writers.stdout.readline()))
            time.sleep(dice.uniform(0, 0.01))
            writer.kill()
            saved |= set(map(int, iter(writers.stdout.readline, "ended\n")))
            if dice.random() < 0.5 or turn == kills - 1:
                starts = [record.anchor.start for record in store.records()]
                assert saved <= set(starts) and len(starts) == 2 * len(set(starts))
    assert saved and not list(database_path().parent.glob("*.damaged-*"))
    with closing(sqlite3.connect(database_path())) as db:
        assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)
