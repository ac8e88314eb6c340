"""Labels are never lost: not to a move, a kill, another process or another release."""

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
from PIL import Image

from tests.support import REPOSITORY
from tests.support.media import numbered, write_images, write_video
from tests.support.own_labels import filled, names_on, put, stored
from workers.core.frames import Source
from workers.media.inputs import open_source, parse_frame, read_frame
from workers.media.labels import edits, store
from workers.media.labels.finding import read_source
from workers.media.labels.truth import read_my_labels
from workers.media.sources import set_levels

SAMPLES = REPOSITORY / "tests" / "samples"


@pytest.fixture
def footage(tmp_path):
    write_video(tmp_path / "footage" / "a.mp4", 12)
    write_images(tmp_path / "footage" / "stills", [numbered(100 + n) for n in range(4)])
    return tmp_path / "footage"


def test_labels_follow_moved_and_renamed_files_and_are_kept_while_away(footage, tmp_path, cli):
    assert cli("labels", "list", footage, "--json").json["frames"] == 0
    assert not store.database_path().exists()
    before = sorted(footage.rglob("*"))
    put(f"{footage}/a.mp4#3", "car", "bus")
    put(footage / "stills/frame_2.png", "dog", reviewed=False)
    assert sorted(footage.rglob("*")) == before
    (footage / "a.mp4").rename(tmp_path / "b.mp4")
    counts = cli("labels", "list", footage, "--json").json
    assert (counts["classes"], counts["away_labels"], counts["away_frames"]) == ({"dog": 1}, 2, 1)
    assert cli("labels", "list", "--json").json["away_files"] == [str(footage / "a.mp4")]
    assert names_on(f"{tmp_path}/b.mp4#3") == ["bus", "car"]
    assert cli("labels", "list", tmp_path, "--json").json["labels"] == 3
    assert cli("labels", "list", footage, "--json").json["away_labels"] == 0

    others = write_images(tmp_path / "others", 3)
    (footage / "stills/frame_2.png").rename(others / "a.png")
    shutil.copy(others / "a.png", others / "z.png")
    labels = read_source(open_source(others))
    assert labels.indices == [0, 4] and labels.reviewed == [] and labels.get(1) is None
    assert labels.at(0) == labels.at(4) and names_on(others / "a.png") == ["dog"]
    Image.fromarray(numbered(999)).save(others / "a.png")
    assert names_on(others / "a.png") == []


def test_a_window_notices_the_first_label_of_an_image(footage):
    known = read_source(source := open_source(footage / "stills"))
    put(footage / "stills/frame_1.png", "dog")
    assert store.stamp() != known.stamp
    assert read_source(source, known).reviewed == [1]


def test_labels_outlast_levels_and_tell_pages_apart(tmp_path):
    pages = [Image.fromarray(np.full((64, 96), 1000 * n, np.uint16)) for n in (1, 2)]
    pages[0].save(file := tmp_path / "heat.tif", save_all=True, append_images=pages[1:])
    put(f"{file}#1", "fire")
    set_levels(open_source(file), (0, 5000))
    assert [names_on(f"{file}#{page}") for page in (0, 1)] == [[], ["fire"]]
    truth = read_my_labels()
    found = [truth.find(read_frame(parse_frame(f"{tmp_path}#{page}"))) for page in (0, 1)]
    assert found == [None, truth.images[0]]


def test_version_1():
    store.database_path().parent.mkdir(exist_ok=True)
    shutil.copy(SAMPLES / "labels-v1" / "labels.sqlite", store.database_path())
    footage = SAMPLES / "bookmarks-v1" / "footage"
    frame, still = stored(f"{footage}/a.mp4#2"), stored(footage / "stills/frame_1.png")
    assert [(a.name, a.box, a.origin, a.model, a.track, a.keyframe) for a in frame.labels] == [
        ("bus", (1.5, 2, 20, 14.25), "model", "detr", 7, False),
        ("Größe: 1", (4, 4, 12, 10), "user", "", None, True),
    ]
    assert frame.labels[1].mask == filled((4, 4, 12, 10))
    assert frame.accepted == {(1.5, 2, 20, 14.25)} and not frame.reviewed
    assert still.reviewed and not still.labels


def test_a_newer_file_is_left_alone_and_a_damaged_one_kept(footage, cli):
    put(f"{footage}/a.mp4#1", "car")
    known, path = read_source(source := open_source(footage / "a.mp4")), store.database_path()
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 2")
    before = path.read_bytes()
    assert "version 2" in cli("labels", "remove", footage, "--yes", expect=2).err
    assert path.read_bytes() == before
    path.write_bytes(b"x" * 5000)
    assert "damaged" in cli("labels", "list").err
    assert next(path.parent.glob("*.damaged-*")).read_bytes() == b"x" * 5000
    put(f"{footage}/a.mp4#2", "car")
    assert read_source(source, known).indices == [2]


def test_an_edit_that_fails_half_way_saves_nothing(footage, monkeypatch):
    labels, write = read_source(open_source(footage / "a.mp4")), store._write

    def failing(db, old, *rest):
        if old.key.index == 2:
            raise sqlite3.OperationalError("database or disk is full")
        write(db, old, *rest)

    monkeypatch.setattr(store, "_write", failing)
    with pytest.raises(store.StorageError, match="disk is full"):
        store.apply(edits.review(map(labels.at, range(4))))
    assert read_source(labels.source).indices == []


SOURCE = Source(Path("/footage"), "a.mp4", "video", 10, 8, 8, 1.0, "content")
# It forks, so that a hundred writers cost one start of Python. None sees another's edits.
WRITERS = f"""
import os, sys
from pathlib import PosixPath
from workers.core.frames import Source
from workers.media.labels import edits, store
from workers.media.labels.finding import SourceLabels
from workers.media.labels.values import new_label

blank = SourceLabels({SOURCE!r})
for line in sys.stdin:
    first, count = map(int, line.split())
    if child := os.fork():
        os.waitpid(child, 0)
        os.write(1, b"ended\\n")
        continue
    os.write(1, b"%d\\n" % os.getpid())
    for n in range(first, first + count):
        frames = map(blank.at, (n % 5, 5 + n % 5))
        steps = [edits.add(frame, new_label(str(n), (0, 0, 4, 4))) for frame in frames]
        assert store.apply(edits.Edit.joined("Add", steps)) == 0
        os.write(1, b"%d\\n" % n)
    os._exit(0)
"""
forks = pytest.mark.skipif(sys.platform == "win32", reason="the writers fork")


def start_writers():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", WRITERS]
    return subprocess.Popen(command, cwd=REPOSITORY, text=True, bufsize=1, **pipes)


def written():
    return [int(label.name) for frame in read_source(SOURCE).frames() for label in frame.labels]


@forks
def test_two_processes_lose_none_of_each_others_edits_to_the_same_frames():
    with start_writers() as one, start_writers() as two:
        for writers in (one, two):
            writers.stdin.write("0 0\n")
            list(iter(writers.stdout.readline, "ended\n"))
        one.stdin.write("0 25\n")
        two.stdin.write("100 25\n")
        for writers in (one, two):
            writers.communicate()
    assert sorted(written()) == sorted(2 * [*range(25), *range(100, 125)])


@forks
@pytest.mark.parametrize("kills", [8, pytest.param(100, marks=pytest.mark.verify)])
def test_a_kill_loses_no_saved_edit_and_leaves_no_half_of_one(kills):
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
                found = written()
                assert saved <= set(found) and len(found) == 2 * len(set(found))
    assert saved and not list(store.database_path().parent.glob("*.damaged-*"))
    with closing(sqlite3.connect(store.database_path())) as db:
        assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)
