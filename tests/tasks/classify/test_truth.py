from unicodedata import normalize

import numpy as np
import pytest

from tests.support.media import write_video
from tests.tasks.classify.models import class_folders, write_pictures
from workers.core.errors import InputError
from workers.core.labels import numbered_labels
from workers.media.inputs import read_frames, resolve_input
from workers.tasks.classify.accuracy import ClassScore
from workers.tasks.classify.imagenet import imagenet_labels
from workers.tasks.classify.label_table import read_label_table
from workers.tasks.classify.result import Classification
from workers.tasks.classify.true_classes import TrueClasses
from workers.tasks.classify.truth import ClassTruth, read_class_truth

RGB = ("red", "green", "blue")
IMAGENET = imagenet_labels(1000)


def table(folder, text, encoding="utf-8"):
    (folder / "labels.csv").write_bytes(text.encode(encoding))
    return folder / "labels.csv"


def accuracy(footage, truth):
    score = ClassScore(read_class_truth(truth))
    for frame in read_frames(resolve_input(footage)[0]):
        score.add(frame, Classification(frame.pixels.mean(axis=(0, 1)) / 255, RGB))
    return score.accuracy()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "file,label\nd/a.png,red\nb.png,sea green\n",
        "d/a.png,red\r\nb.png,sea green",
        'sep=;\nMy labels;\n\nClass ; File name\n"red";d\\a.png\n;\nsea green;./b.png\n',
        "Datei\tKlasse\nd/a.png\tred\nb.png\tsea green\n",
        ",image_path,class_id,class_name\n0,d/a.png,0,red\n1,b.png,1,sea green\n2,c.png,,\n",
        "file,label,truth\nd/a.png,blue,red\nb.png,blue,sea green\n",
        "filename, red, sea green\nd/a.png, 1, 0\nb.png, 0, 1\nc.png, 0, 0\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text, encoding):
    labels = read_label_table(table(tmp_path, text, encoding))
    assert labels == {"d/a.png": "red", "b.png": "sea green"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,label\na.png,red\na.png,blue\n", "line 3: a.png is labelled both"),
        ("file,label\na.png,tabby, tabby cat\n", "line 2: there are more cells"),
        ("file,label,class\na.png,red,blue\n", "'label' or 'class'"),
        ("filename,red,blue\na.png,1,1\n", "line 2: a.png is labelled both"),
        ("a.png,red,blue\n", "no columns"),
        ("", "no columns"),
        ("file,label\n", "labels no file"),
    ],
)
def test_unclear_tables_are_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_class_truth(table(tmp_path, text))


def classes(tmp_path, names, labels):
    return TrueClasses(ClassTruth(tmp_path, {f"{n}.png": n for n in names}), labels)


@pytest.mark.parametrize(
    ("labels", "expected", "remark"),
    [
        (IMAGENET, {"Tabby_Cat": 281, "n01440764": 0, "n03126707": 517, "yeti": None}, ""),
        (IMAGENET, {"cardigan": 474, "n02012849": 134, "n01443537-goldfish": 1}, ""),
        (("goldfish", "tench"), {"n01440764": 1, "n03126707": None}, ""),
        (("n01443537 goldfish", "n01440764 tench"), {"n01440764": 1, "goldfish": 0}, ""),
        (IMAGENET, {"0": 0, "1.0": 1, "5000": None}, "from 0: 0 is tench, 1 is goldfish"),
        (("1", "10", "2"), {"2": 2, "1": 0, "0": None}, "as the model's names"),
        (("0", "1"), {"0": 0, "1": 1}, ""),
    ],
)
def test_labels_find_their_classes(tmp_path, labels, expected, remark):
    found = classes(tmp_path, expected, labels)
    assert found.ids == expected and remark in found.remark and bool(remark) == bool(found.remark)


@pytest.mark.parametrize(
    ("names", "labels", "cause"),
    [
        (["crane"], IMAGENET, "134 or 517"),
        (["1", "2", "3"], RGB, "from 1"),
        (["cat", "dog"], numbered_labels(2), "only numbers its classes"),
        (["cat", "dog"], RGB, "none of the classes"),
    ],
)
def test_no_class_is_guessed(tmp_path, names, labels, cause):
    with pytest.raises(InputError, match=cause):
        classes(tmp_path, names, labels)


def test_class_folders_give_accuracy_and_confusion(tmp_path):
    write_pictures(class_folders(tmp_path), {"pink/1.png": "red", "loose.png": "red"})
    found = accuracy(tmp_path, tmp_path)
    assert (found.frames, found.top1, found.top5) == (5, 0.8, 1)
    assert found.confusion.matrix == [[2, 1, 0], [0, 1, 0], [0, 0, 1]]
    assert found.by_class["red"].top1 == pytest.approx(2 / 3)
    assert (found.unknown_labels, found.unlabelled) == ({"pink": 1}, 1)
    assert "green/1.png" in accuracy(tmp_path / "red", tmp_path).not_found


@pytest.mark.parametrize(("on_disk", "typed"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_names_and_classes_in_either_unicode_form(tmp_path, on_disk, typed):
    write_pictures(tmp_path, {normalize(on_disk, "rosé/é.png"): "red"})
    labels = (normalize(typed, "rosé"), "green")
    for truth in (
        tmp_path,
        table(tmp_path, normalize(typed, "é.png,") + normalize(on_disk, "rosé")),
    ):
        score = ClassScore(read_class_truth(truth))
        for frame in read_frames(resolve_input(tmp_path)[0]):
            score.add(frame, Classification([0.9, 0.1], labels))
        assert (score.accuracy().top1, score.accuracy().remarks) == (1, [])


def test_top_5_stops_at_the_fifth_class(tmp_path):
    write_pictures(tmp_path, {"e/1.png": "red", "f/1.png": "red"})
    score = ClassScore(read_class_truth(tmp_path))
    for frame in read_frames(resolve_input(tmp_path)[0]):
        score.add(frame, Classification(np.linspace(0.3, 0, 6), tuple("abcdef")))
    assert score.figures() == {"Top-1": 0, "Top-5": 0.5}


def test_a_name_alone_labels_no_other_file(tmp_path):
    photos, others = class_folders(tmp_path / "a"), class_folders(tmp_path / "b")
    with pytest.raises(InputError, match="labels none of these frames"):
        accuracy(photos, others)
    with pytest.raises(InputError, match="Write its whole path"):
        accuracy(photos, table(tmp_path, "1.png,red"))


def test_a_videos_label_yields_to_a_frames_own(tmp_path):
    red = np.full((48, 64, 3), (220, 0, 0), np.uint8)
    write_video(tmp_path / "clip.mp4", [red] * 4, size=(64, 48))
    found = accuracy(tmp_path, table(tmp_path, "clip.mp4,red\nclip.mp4#2,blue\ngone.png,red"))
    assert (found.frames, found.top1, found.not_found) == (4, 0.75, ["gone.png"])
