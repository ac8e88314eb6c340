import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

from tests.support.following import BLUE_BOX, add, follow, footage, red, red_box, scene
from workers.core.errors import NewerFormatError, StorageError
from workers.media.inputs import open_source
from workers.tasks.segment.following import store
from workers.tasks.segment.following.database import DATABASE, adopt
from workers.tasks.segment.following.objects import GONE, mask_of
from workers.tasks.segment.sam2.prompts import Prompt

SAMPLE = Path(__file__).parents[3] / "samples" / "objects-v1"


def reopened(path):
    adopt(source := open_source(path))
    return source, store.objects_on(source)


def sql(statement):
    with closing(sqlite3.connect(DATABASE.path())) as db, db:
        db.execute(statement)


def test_objects_belong_to_the_content(tmp_path):
    source = footage(tmp_path, 12, video=True)
    one = add(source, "<b>'; --", {8: Prompt(((1.5, 2, False),), (1, 2, 3, 4)), 9: GONE}, "é")
    shutil.move(source.location, tmp_path / "renamed.mp4")
    assert reopened(tmp_path / "renamed.mp4")[1] == [one]
    assert store.objects_on(footage(tmp_path, 13, video=True)) == []


def test_two_writers_keep_each_others_changes_and_a_removal_can_be_undone(tmp_path):
    source = footage(tmp_path, 12)
    car, sign = add(source, "car", {8: red_box(8)}), add(source, "sign", {0: BLUE_BOX})
    follow(source, [car])
    store.save(source, car, replace(car, name="van"))
    store.save(source, car, car.with_prompt(9, red_box(9)))
    van = replace(car.with_prompt(9, red_box(9)), name="van")
    store.save(source, van, None)
    assert store.objects_on(source) == [sign]
    store.save(source, None, van)
    assert store.objects_on(source) == [van, sign]
    assert store.history_of(van).seen.tolist() == [5, 6, 7, 8]


def test_objects_stay_on_their_pictures_when_a_folder_changes(tmp_path):
    source = footage(tmp_path, 14)
    folder, car = source.location, add(source, "car", {8: red_box(8), 11: red_box(11)})
    follow(source, [car])
    store.set_caption(source, "a car")
    reopened(folder := folder.rename(tmp_path / "moved"))
    Image.fromarray(scene(45)).save(folder / "000 new.png")
    (folder / "006.png").rename(folder / "006 renamed.png")
    shutil.move(folder / "011.png", tmp_path / "away.png")

    source, (car,) = reopened(folder)
    assert car.prompts == {9: red_box(8)} and store.caption_of(source) == "a car"
    assert store.history_of(car).seen.tolist() == [6, 7, 8, 9, 10, 11]
    assert (mask_of(car, store.masks_in([car.id], 7, 7)[7]).runs.pixels() == red(6)).all()

    shutil.move(tmp_path / "away.png", folder / "011.png")
    source, (car,) = reopened(folder)
    assert car.prompts == {9: red_box(8), 12: red_box(11)}
    assert store.history_of(car).seen.tolist() == list(range(6, 15))


def test_damage_and_a_newer_file_are_named(tmp_path):
    source = footage(tmp_path, 6)
    follow(source, [sign := add(source, "sign", {0: BLUE_BOX})])
    sql("UPDATE masks SET counts = '123' WHERE frame = 2")
    with pytest.raises(StorageError, match=r"objects\.sqlite: a mask is damaged"):
        store.masks_in([sign.id], 0, 5)
    sql("PRAGMA user_version = 99")
    with pytest.raises(NewerFormatError):
        store.objects_on(source)


def test_the_sample_of_version_1_opens():
    DATABASE.path().parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(SAMPLE / "objects.sqlite", DATABASE.path())
    source, (car,) = reopened(SAMPLE / "clip.mp4")
    assert (car.name, car.phrase, car.colour) == ("car", "a red car", (97, 208, 255))
    assert car.prompts == {8: replace(red_box(8), points=((3.5, 4, False),)), 11: GONE}
    history = store.history_of(car)
    assert history.seen.tolist() == list(range(5, 11)) and history.current.all()
    mask = mask_of(car, store.masks_in([car.id], 9, 9)[9])
    assert mask.runs.bounds == (12, 8, 20, 24) and mask.maker.model == "colours"
    assert store.caption_of(source) == "A car passes"
