import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.support.detections import detections, frame
from workers.core.errors import InputError
from workers.core.progress import listening
from workers.tasks.detect.accuracy import FALSE_POSITIVE, TRUE_POSITIVE, UNJUDGED, DetectionScore
from workers.tasks.detect.label_formats import read_ground_truth
from workers.tasks.detect.writers import detection_writer


def truth_of(folder, images, names=("Cat", "dog", "bird")):
    """`images` has a list for each image, of (left, top, width, height), category and crowd."""
    rows = [(image, *row) for image, rows in enumerate(images) for row in rows]
    data = {
        "info": {},
        "images": [{"id": i, "file_name": f"{i}.jpg"} for i in range(len(images))],
        "categories": [{"id": i, "name": name} for i, name in enumerate(names)],
        "annotations": [
            {"id": n, "image_id": i, "bbox": box, "category_id": k, "iscrowd": crowd, "area": 1}
            for n, (i, box, k, crowd) in enumerate(rows, 1)
        ],
    }
    (folder / "truth.json").write_text(json.dumps(data))
    return read_ground_truth(folder / "truth.json")


def test_each_box_gets_its_fate(tmp_path):
    cat, dog, crowd, bird = [0, 0, 10, 10], [20, 0, 10, 10], [0, 50, 99, 40], [40, 0, 9, 9]
    truth = truth_of(tmp_path, [[(cat, 0, 0), (dog, 1, 0), (crowd, 1, 1), (bird, 2, 0)]])
    found = detections(
        ([0, 0, 10, 10], 0.6, "a cat"),  # second to the next one
        ([1, 0, 10, 10], 0.9, "a cat"),
        ([20, 0, 30, 10], 0.9, "a cat"),  # on the dog
        ([5, 55, 15, 65], 0.9, "dog"),  # in the crowd
        ([0, 0, 10, 10], 0.9, "car"),  # a class that nobody labelled
        ([20, 0, 30, 10], 0.4, "dog"),  # under the threshold
        labels=("a cat", "dog", "car"),
    )
    score = DetectionScore(truth, 0.5)
    verdict = score.add(frame("0.jpg"), found)
    assert verdict.fates == (FALSE_POSITIVE, TRUE_POSITIVE, FALSE_POSITIVE, UNJUDGED, UNJUDGED)
    assert verdict.missed.boxes.tolist() == [[20, 0, 30, 10]]
    accuracy = score.accuracy()
    assert (accuracy.hits, accuracy.misses, accuracy.false_alarms) == (1, 1, 2)
    assert accuracy.by_class["dog"] == pytest.approx(1)
    assert (accuracy.unknown_labels, accuracy.unjudged) == ({"bird": 1}, {"car": 1})
    assert accuracy.ignored == 1 and len(accuracy.remarks) == 3


def test_frames_without_labels_and_labels_without_frames_are_counted(tmp_path):
    score = DetectionScore(truth_of(tmp_path, [[([0, 0, 9, 9], 0, 0)], [], []]))
    for name in ("day/0.jpg", "x.jpg"):
        score.add(frame(name), detections())
    with pytest.raises(InputError, match=r"could be day/0\.jpg or night/0\.jpg"):
        score.add(frame("night/0.jpg"), detections())
    accuracy, notices = score.accuracy(), []
    assert (accuracy.frames, accuracy.unlabelled, accuracy.not_found) == (1, 1, ["1.jpg", "2.jpg"])
    with listening(notices.append):
        score.figures()
    assert "1 frame with no label" in notices[0].text
    assert "2 labelled images (1.jpg, 2.jpg)" in notices[0].text


def test_map_is_that_of_pycocotools_on_the_exported_file(tmp_path, capsys):
    random = np.random.default_rng(0)
    images = [
        [(random.uniform(9, 60, 4).tolist(), k % 2, int(k == 4)) for k in range(6)] for _ in "abcde"
    ]
    truth = truth_of(tmp_path, images, ("cat", "dog"))
    score = DetectionScore(truth)
    with detection_writer(tmp_path / "found.json", "coco", {}, truth) as add:
        for number, rows in enumerate(images):
            guesses = [
                (random.normal([x, y, x + w, y + h], 2), random.random(), ("cat", "dog")[k])
                for (x, y, w, h), k, _ in rows[1:] + rows[3:]
            ]
            for take in (add, score.add):
                take(frame(f"{number}.jpg"), detections(*guesses))
    accuracy = score.accuracy()
    assert capsys.readouterr().out == ""
    evaluation = COCOeval(COCO(tmp_path / "truth.json"), COCO(tmp_path / "found.json"), "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    assert 0.1 < accuracy.map < 0.9
    assert [accuracy.map, accuracy.map50, accuracy.map75] == pytest.approx(evaluation.stats[:3])


@pytest.mark.parametrize(("rows", "wanted"), [([([0, 0, 9, 9], 0, 0)], 0), ([], None)])
def test_no_detections(tmp_path, rows, wanted):
    score = DetectionScore(truth_of(tmp_path, [rows]))
    score.add(frame("0.jpg"), detections())
    assert (score.accuracy().map, score.accuracy().misses) == (wanted, len(rows))


@pytest.mark.parametrize(
    ("file", "message"), [("other.jpg", "none of these frames"), ("0.jpg", "no class name in")]
)
def test_ground_truth_for_something_else_is_not_a_score_of_zero(tmp_path, file, message):
    score = DetectionScore(truth_of(tmp_path, [[]]))
    score.add(frame(file), detections(labels=("car",)))
    with pytest.raises(InputError, match=message):
        score.accuracy()
