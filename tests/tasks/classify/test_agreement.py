import numpy as np
import pytest

from workers.core.errors import InputError
from workers.core.labels import numbered_labels
from workers.tasks.base import View
from workers.tasks.classify.imagenet import imagenet_labels
from workers.tasks.classify.result import Classification
from workers.tasks.classify.task import TASK

CATS = ("tabby, tabby cat", "lynx, catamount", "lion")


def judged(a, b, ours=CATS, theirs=CATS, multi_label=False):
    sides = Classification(a, ours, multi_label), Classification(b, theirs, multi_label)
    return TASK.agreement(*sides, 0.5)


def test_a_changed_answer_is_counted_named_and_drawn():
    a, b = [0.61, 0.3, 0.09], [0.35, 0.4, 0.25]
    found = judged(a, b)
    assert (found.value, found.by_class) == (0, {"tabby": (0, 1)})
    assert {name for name, count in found.counts.items() if count} == {"relabelled"}
    assert TASK.explain(found) == "tabby 0.61 → lynx 0.40"
    drawn = TASK.draw_difference(Classification(a, CATS), Classification(b, CATS), View([], 0.5))
    assert [side.rows[0][0] for side in drawn] == ["tabby 0.61", "lynx 0.40", TASK.explain(found)]


@pytest.mark.parametrize(
    ("a", "b", "value"),
    [
        ([0.9, 0.1, 0], [0.34, 0.33, 0.33], 1),
        ([0.5, 0.5, 0], [0.4999999, 0.5000001, 0], 1),
        ([0.5001, 0.4999, 0], [0.4999, 0.5001, 0], 0),
        ([0.1, 0.9, 0], [1 / 3] * 3, 0),
        ([1 / 3] * 3, [0.1, 0.9, 0], 0),
    ],
)
def test_only_a_tie_on_both_sides_is_forgiven(a, b, value):
    assert judged(a, b).value == value


def test_classes_meet_by_name():
    assert judged([1, 0, 0], [0, 0, 1], theirs=("Lion", "lynx", "Tabby")).value == 1
    assert judged([1, 0, 0], [1, 0, 0], theirs=("dog", "lynx", "lion")).value == 0
    assert judged([1, 0, 0], [1, 0, 0], theirs=numbered_labels(3)).value == 1
    for theirs in (numbered_labels(2), ("ant", "bee")):
        with pytest.raises(InputError):
            judged([1, 0, 0], [1, 0], theirs=theirs)


@pytest.mark.parametrize(("theirs", "value"), [(518, 1), (135, 0)])
def test_imagenets_two_cranes_stay_apart_behind_a_background_class(theirs, value):
    labels = imagenet_labels(1000), imagenet_labels(1001)
    assert judged(np.arange(1000) == 517, np.arange(1001) == theirs, *labels).value == value


def test_a_multi_label_model_must_keep_each_class():
    found = judged([0.9, 0.8, 0.1], [0.9, 0.2, 0.7], multi_label=True)
    assert (found.value, found.counts["lost"], found.counts["new"]) == (0, 1, 1)
    assert judged([0.9, 0.8, 0.1], [0.7, 0.6, 0.4], multi_label=True).value == 1
