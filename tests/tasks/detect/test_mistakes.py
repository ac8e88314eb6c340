import contextlib
import io

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.support.detections import detections, frame
from tests.tasks.detect.test_accuracy import truth_of
from workers.tasks.detect.accuracy import DetectionScore
from workers.tasks.detect.mistakes.matching import match_frame
from workers.tasks.detect.mistakes.review import Choice, Review, by_frame
from workers.tasks.detect.truth import frame_truth
from workers.tasks.detect.writers import detection_writer

NAMES = ("cat", "dog", "bird")


def square(x, width=10):
    return [x, 0, x + width, 10]


def test_each_mistake_gets_its_kind(tmp_path):
    cats = [([x, 0, 10, 10], 0, 0) for x in range(0, 120, 20)]
    truth = truth_of(tmp_path, [[*cats, ([0, 50, 99, 40], 1, 1)]], ("cat", "dog"))
    found = detections(
        (square(0), 0.9, "cat"),
        (square(1), 0.8, "cat"),  # the same cat again
        (square(20), 0.7, "dog"),
        (square(45), 0.9, "cat"),  # IoU 1/3
        (square(60), 0.3, "cat"),  # under the threshold
        (square(80), 0.95, "bus"),  # no label has this class
        (square(150), 0.6, "dog"),
        (square(170), 0.9, "bus"),  # not judged
        ([5, 55, 15, 65], 0.9, "dog"),  # in the crowd
        labels=("cat", "dog", "bus"),
    )
    score = DetectionScore(truth)
    score.add(frame("0.jpg"), found)
    findings = Review(score).at(0.5)
    assert [(c.outcome.kind, c.outcome.describe()) for c in findings.cases] == [
        ("confused", "Took cat for bus 0.95"),
        ("confused", "Took cat for dog 0.70"),
        ("false positive", "Found dog 0.60 where none is labelled"),
        ("poor box", "Drew cat 0.90 badly: IoU 0.33"),
        ("false negative", "Missed cat"),
        ("false negative", "Missed cat: it scores only 0.30"),
        ("duplicate", "Drew a second box, cat 0.80, on cat"),
        ("correct", "Found cat 0.90, IoU 1.00"),
    ]
    assert findings.matrix() == (
        ["bus", "cat", "dog", None],
        [[0, 0, 0, 0], [1, 1, 1, 3], [0, 0, 0, 0], [0, 2, 1, 0]],
    )
    assert findings.unjudged == score.accuracy().unjudged == {"bus": 2}
    assert len(findings.chosen(Choice(label="dog"))) == findings.mistakes_by_class()["dog"] == 2
    assert len(by_frame(findings.chosen())) == 1


def test_a_lower_box_of_the_right_class_makes_the_wrong_one_a_duplicate(tmp_path):
    truth = truth_of(tmp_path, [[([0, 0, 10, 10], 0, 0)]])
    found = detections((square(0), 0.9, "dog"), (square(0), 0.4, "cat"))
    objects = frame_truth(truth, frame("0.jpg"), found)
    kinds = {t: [one.kind for one in match_frame(found, objects, t)] for t in (0.3, 0.5, 0.95)}
    assert kinds == {0.3: ["correct", "duplicate"], 0.5: ["confused"], 0.95: ["false negative"]}


@pytest.mark.parametrize("seed", range(6))
def test_the_counts_and_curves_are_those_of_pycocotools_at_any_threshold(tmp_path, seed):
    random = np.random.default_rng(seed)
    images = [
        [
            (random.uniform(25, 70, 4).tolist(), k % 3, int(k == 6))
            for k in range(random.integers(9))
        ]
        for _ in range(10)
    ]
    truth, runs = truth_of(tmp_path, images, NAMES), []
    with detection_writer(tmp_path / "found.json", "coco", {}, truth) as add:
        for number, rows in enumerate(images):
            guesses = [
                (random.normal([x, y, x + w, y + h], 4), random.random(), NAMES[(k + wrong) % 3])
                for (x, y, w, h), k, _ in rows[1:] + rows[3:]
                for wrong in [int(random.random() < 0.3)]
            ]
            runs.append((frame(f"{number}.jpg"), detections(*guesses, labels=NAMES)))
            add(*runs[-1])
    with contextlib.redirect_stdout(io.StringIO()):
        theirs = COCOeval(COCO(tmp_path / "truth.json"), COCO(tmp_path / "found.json"), "bbox")
        theirs.evaluate(), theirs.accumulate()
    judged = [e for e in theirs.evalImgs if e and e["aRng"] == theirs.params.areaRng[0]]
    for threshold in (0, 0.3, 0.7):
        score = DetectionScore(truth, threshold)
        for run in runs:
            score.add(*run)
        findings, accuracy = Review(score).at(threshold), score.accuracy()
        names, matrix = findings.matrix()
        for one in findings.classes:
            k, right, wrong, wanted = NAMES.index(one.label), 0, 0, 0
            for image in (e for e in judged if e["category_id"] == k):
                counts = (np.array(image["dtScores"]) >= threshold) & ~image["dtIgnore"][0]
                right += int((counts & (image["dtMatches"][0] > 0)).sum())
                wrong += int((counts & (image["dtMatches"][0] == 0)).sum())
                wanted += int((image["gtIgnore"] == 0).sum())
            assert (one.true_positives, one.false_positives) == (right, wrong)
            assert one.false_negatives == wanted - right
            at = names.index(one.label)
            assert (sum(matrix[at]), sum(row[at] for row in matrix)) == (wanted, right + wrong)
            precision = theirs.eval["precision"][:, :, k, 0, -1]
            np.testing.assert_allclose(findings.curves[one.label], precision)
            assert one.ap == pytest.approx(accuracy.by_class[one.label])
        outcomes = [case.outcome for case in findings.cases]
        assert sum(one.is_false_positive for one in outcomes) == accuracy.false_alarms
        assert sum(one.is_false_negative for one in outcomes) == accuracy.misses
        for cell, count in findings.confusion.items():
            assert len(findings.chosen(Choice(cell=cell))) == count
        severities = [one.severity for one in outcomes]
        assert severities == sorted(severities, reverse=True)
