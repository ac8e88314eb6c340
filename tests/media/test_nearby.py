import os

from tests.support.labels import write
from workers.media.annotations.nearby import MOST_OFFERED, labels_beside

BOXES = '{"annotations": [{"bbox": [1, 1, 2, 2], "category_id": 1, "segmentation": []}]}'


def test_labels_are_told_from_other_files(tmp_path):
    files = {
        "annotations/instances_train.json": BOXES,
        "annotations/instances_val.json": BOXES.replace("[]", "[[1, 2, 3]]"),
        "annotations/captions_val.json": '{"annotations": [{"caption": "a cat"}]}',
        "results.json": BOXES.replace('"bbox"', '"score": 1, "bbox"'),
        "data.yaml": "names:\n- cat",
        "config.yaml": "rate: 1",
        "masks/a.png": "",
        "images/val/classes.csv": "file,label\na.png,cat",
        "images/val/.hidden.json": BOXES,
    }
    write(tmp_path, files)
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "pipe.json")
    found = labels_beside(tmp_path / "images" / "val")
    assert [(one.path.name, one.holds) for one in found] == [
        ("instances_val.json", "outlines"),
        ("classes.csv", "classes"),
        ("data.yaml", "boxes"),
        ("instances_train.json", "boxes"),
        ("masks", "masks"),
    ]


def test_the_search_is_bounded(tmp_path):
    write(tmp_path, {f"a/b/c/{n}.json": BOXES for n in range(60)} | {"a/far.json": BOXES})
    found = labels_beside(tmp_path / "a" / "b" / "c")
    assert len(found) == MOST_OFFERED and all(one.path.stem != "far" for one in found)
    assert labels_beside(tmp_path / "gone" / "too") == []
