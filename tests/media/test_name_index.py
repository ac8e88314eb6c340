from pathlib import Path
from unicodedata import normalize

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.support.detections import frame
from tests.support.labels import write
from workers.core.labels import class_key
from workers.media.annotations import name_index
from workers.media.annotations.name_index import NameIndex
from workers.media.naming import OutputNames

TRUTH = Path("truth.json")


@pytest.mark.parametrize(("on_disk", "typed"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_either_unicode_form_is_the_same_name(on_disk, typed):
    index = NameIndex(TRUTH, [normalize(typed, name) for name in ("é/한.jpg", "è/한.jpg")])
    assert index.find(frame(normalize(on_disk, "È/한.jpg"))) == 1
    assert class_key(normalize(on_disk, "Café")) == class_key(normalize(typed, "café"))


def test_names_that_differ_in_case_alone_keep_their_own_labels():
    index = NameIndex(TRUTH, ["A.jpg", "a.jpg"])
    assert [index.find(frame(name)) for name in ("a.jpg", "A.jpg")] == [1, 0]


def test_a_lookup_does_not_visit_the_other_folders(monkeypatch):
    index, calls = NameIndex(TRUTH, [f"seq{n}/0.png" for n in range(500)]), []
    for name in ("name_key", "composed"):
        monkeypatch.setattr(name_index, name, lambda part: calls.append(part) or part)
    assert index.find(frame("seq321/0.png")) == 321
    assert len(calls) < 20


@pytest.mark.parametrize(
    ("labelled", "other"),
    [
        ("a", "sub/a"),
        ("sub/a", "a"),
        ("train/images/a", "valid/images/a"),
        ("images/train/a", "images/val/a"),
    ],
)
def test_an_unlabelled_image_borrows_no_labels(tmp_path, labelled, other):
    write(tmp_path, {f"{labelled}.jpg": "", f"{other}.jpg": ""})
    index = NameIndex(TRUTH, [labelled])
    assert index.find(frame(f"{labelled}.jpg", root=tmp_path)) == 0
    assert index.find(frame(f"{other}.jpg", root=tmp_path)) is None


def test_a_part_of_the_footage_keeps_its_own_labels(tmp_path):
    write(tmp_path, {"a.jpg": "", "sub/a.jpg": ""})
    assert NameIndex(TRUTH, ["a", "sub/a"]).find(frame("a.jpg", root=tmp_path / "sub")) == 1


folders = st.lists(st.sampled_from(["f/", "g/"]), max_size=2).map("".join)
files = st.tuples(folders, st.sampled_from(["a.jpg", "a.png", "b.jpg"])).map("".join)


@given(st.lists(files, min_size=1, max_size=8, unique=True))
@example(["a.png", "f/a.jpg"])
def test_each_frame_finds_the_name_that_an_export_gave_it(tmp_path_factory, names):
    root = write(tmp_path_factory.mktemp("footage") / "f", dict.fromkeys(names, ""))
    frames, given_out = [frame(name, (1, 1), root=root) for name in names], OutputNames()
    index = NameIndex(TRUTH, [given_out.take(picture, "") for picture in frames])
    assert list(map(index.find, frames)) == list(range(len(frames)))
