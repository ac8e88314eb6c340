"""The tutorial's loop, with the real DETR: see a mistake, correct, fine-tune, compare.

The labels are model-labelled. The tutorial's pictures are those that it leaves in `tmp_path`.
"""

import json
import shutil

import numpy as np
import pytest

from tests.e2e.steps import live_result, open_live
from tests.training.helpers import stopping_runs
from workers.core.geometry import box_iou
from workers.media.labels.finding import read_source
from workers.training.finetune.trained import trained_models

CLIP = "car-detection.mp4"
FIRST_CAR = (60, 96)  # the range that is marked
SAMPLED = [63, 69, 75, 82, 88, 94]  # at 2 a second
MISSED = {75: ((270, 124), (461, 414))}
LATER, EMPTY_ROAD = 208, 288
LATER_CARS = {"silver": (78, 85, 255, 410), "red": (313, 112, 478, 407)}


@pytest.fixture(autouse=True)
def _tidy(home):
    with stopping_runs():
        yield


def seen(app, detect, index):
    app.go(CLIP, index)
    return live_result(app, detect).result.above(0.5)


def classes_of(found):
    """What each of the later cars is taken for."""
    iou = box_iou(np.array(list(LATER_CARS.values()), float), found.boxes)
    names = [found.labels[k] for k in found.class_ids]
    return {
        car: [name for name, fit in zip(names, row, strict=True) if fit > 0.7]
        for car, row in zip(LATER_CARS, iou, strict=True)
    }


@pytest.mark.verify
def test_a_later_car_gets_its_class_from_the_first(app, data, tmp_path):
    (footage := tmp_path / "footage").mkdir()
    shutil.copy(data / "clips" / CLIP, footage)
    app.workspace.set_theme("dark")
    detect = open_live(app, "detect", footage, "detr-resnet-50", "torch")
    assert classes_of(seen(app, detect, LATER)) == {"silver": ["bus"], "red": ["bus"]}
    app.screenshot(tmp_path / "loop-before.png")

    for index, key in zip(FIRST_CAR, "IO", strict=True):
        app.go(CLIP, index)
        app.keys(key)
    app.go(CLIP, SAMPLED[0])
    detect.correct.trigger()
    label = app.panel("label")
    label.runs.scopes.set_kind("range")
    proposed = {}
    for index in SAMPLED:
        app.wait(lambda at=index: label.editor.ref.index == at and app.workspace.labels.shown)
        app.wait(lambda: not label.proposals.awaited)
        proposed[index] = [one.name for one in label.editor.offered]
        if index == 82:
            app.pause(0.3)
            app.screenshot(tmp_path / "label.png")
        if proposed[index]:
            app.keys("J")
        else:
            app.drag_frame(*MISSED[index])
        if index == SAMPLED[0]:
            app.keys("L")
            app.type("car")
            app.keys("Return", "R")
        else:
            app.keys("1", "R")
    app.wait(lambda: not (label.spans.busy or app.workspace.labels.waiting))
    labels = read_source(app.selection.source)
    print(proposed)
    assert ["bus"] in proposed.values() and labels.reviewed == labels.indices == SAMPLED
    assert all([one.name for one in frame.labels] == ["car"] for frame in labels.frames())

    app.click(label.finetune_button)
    training = app.panel("training")
    form = app.wait(lambda: training.controller.launcher)
    app.wait(form.start.isEnabled)
    app.click(form.start)
    app.wait(lambda: training.current and training.current.standing.state == "finished", 600)
    app.wait(lambda: training.compare_button.isVisible() and training.compare.isEnabled())
    (trained,) = trained_models()
    held_out = json.loads(trained.held_out.labels.read_text())["images"]
    print("Held out:", [image["file_name"] for image in held_out])

    app.click(training.compare_button)
    compare = app.wait(lambda: not training.controller.fetching and app.panel("compare"))
    app.wait_for_jobs()
    changes = app.wait(lambda: compare.changes.found)
    print(compare.changes.heading.text(), [one.verdict for one in changes.objects])
    app.window.docks["bottom"].hide()
    app.wait_for_frame()
    app.screenshot(tmp_path / "loop-compare.png")
    assert changes.frames == len(held_out) > 0
    assert {one.verdict for one in changes.objects} == {"fixed"}

    app.go(CLIP, LATER)
    app.click(app.panel("training").use_button)
    app.wait(lambda: detect.models.model == trained.model and detect.active)
    app.window.docks["bottom"].hide()
    after = seen(app, detect, LATER)
    print(after.scores, after.boxes)
    app.screenshot(tmp_path / "loop-after.png")
    assert classes_of(after) == {"silver": ["car"], "red": ["car"]} and len(after) == 2
    assert not len(seen(app, detect, EMPTY_ROAD))  # it has one class, but does not say it to all
