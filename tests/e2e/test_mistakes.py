import csv
import json

import pytest

from guiapp.panels.detect.mistakes.tiles import crop_around
from guiapp.state.memory import memory_path
from tests.e2e.steps import choose, entry, live_result, open_live
from tests.support.card_graphs import colour_segmenter, write_card
from tests.support.mistakes import LEFT, LOW, RIGHT, wrong_at_times
from tests.support.own_labels import put
from workers.media.labels.values import new_label


def ran(app, card, photos):
    panel = open_live(app, "detect", photos, card)
    live_result(app, panel)
    panel.show_page(panel.mistakes)
    app.click(panel.runs.run_button)
    assert app.wait_for_jobs().state == "done"
    return panel, panel.mistakes


def listed(app, page):
    app.pause(0.02)
    app.wait(lambda: not page.busy)
    return [(tile.badge, tile.title) for tile in page.tiles.tiles]


def test_from_the_offer_to_each_mistake(app, tmp_path, answer_dialog):
    card, photos, truth = wrong_at_times(tmp_path)
    panel, page = ran(app, card, photos)
    app.wait(page.offer.isVisible)
    assert panel.truth.truth is None and truth.name in panel.truth.title
    app.click(page.offer)
    app.wait(lambda: page.listing)
    all_three = [("confused", "=dog → cat"), ("false positive", "=dog"), ("false negative", "cat")]
    assert listed(app, page) == all_three
    assert page.headline.text().startswith("mAP 0.") and len(page.figures.table.rows()) == 3

    app.keys("E", "E", "E")
    app.wait(lambda: panel.boxes.selected is not None and app.selection.frame.file == "2.png")
    assert panel.boxes.marks[panel.boxes.selected].box == LOW
    assert page.walk.text.text() == "3 of 3: Missed cat: it scores only 0.20"
    app.click(page.grid_button)
    view = app.window.grid.view
    assert app.window.grid.name == "mistakes" and view.currentIndex().row() == 2
    app.keys("E", "Shift+E")
    assert view.currentIndex().row() == 1 and app.workspace.centre.shows_grid
    app.keys("Shift+E")
    assert page.walk.stop.box == LEFT
    view.selectAll()
    assert [len(frames) for frames in app.selection.picked] == [2]

    jobs = len(app.workspace.jobs.all)
    panel.threshold.set_value(0.7)
    assert [kind for kind, _ in listed(app, page)] == ["confused", *["false negative"] * 3]
    assert len(app.workspace.jobs.all) == jobs
    panel.threshold.set_value(0.5)
    choose(page.kinds.choices, "False positives")
    assert listed(app, page) == all_three[1:2]
    choose(page.kinds.choices, "All mistakes")
    listed(app, page)
    app.click_item(page.figures.table, [r.text(0) for r in page.figures.table.rows()].index("cat"))
    assert listed(app, page) == all_three[::2] and len(page.figures.point.xData) == 1
    page.units.setCurrentIndex(1)
    app.click_item(page.figures.table, 0)
    assert listed(app, page) == [("1 mistake", "1.png"), ("2 mistakes", "2.png")]
    answer_dialog(table := tmp_path / "list.csv")
    panel.runs.scopes.set_kind("folder")
    choose(panel.runs.exports, "Export the Mistakes")
    assert app.wait_for_jobs().state == "done" and len([*csv.DictReader(table.open())]) == 3
    view.select(1)
    choose(app.window.grid.more.menu(), "Export as CSV")
    assert app.wait_for_jobs().state == "done" and len([*csv.DictReader(table.open())]) == 2

    app.click(page.matrix_button)
    app.click_item(page.matrix.table, 1, 1)  # the cats that it found
    assert listed(app, page) == [("1 object", "0.png"), ("1 object", "2.png")]
    assert not page.matrix.isVisible() and page.kinds.title == "cat → cat"

    app.open(tmp_path / "set")
    assert not page.tiles.tiles and panel.truth.truth is None


def test_a_suggested_frame_is_labelled_and_the_page_follows(app, tmp_path):
    card, photos, _ = wrong_at_times(tmp_path)
    panel, page = ran(app, card, photos)
    assert listed(app, page) == [("", "=dog 0.60?")] * 3
    assert "Used: low confidence." in page.basis.text()
    choose(panel.truth.choices, "My labels")
    assert "is reviewed" in app.wait(panel.runs.banner.text)
    app.click(page.label_button)
    assert app.window.panel("label").active and len(app.selection.picked[0]) == 3

    put(photos / "0.png", new_label("cat", LEFT), new_label("fox", RIGHT))
    app.panel("detect")
    app.wait(lambda: len(page.tiles.tiles) == 2)
    choose(panel.truth.choices, "My labels")
    app.wait(lambda: page.listing)
    assert listed(app, page) == [("confused", "fox → =dog")]
    app.keys("E", "C")
    assert app.window.panel("label").active and app.wait_for_frame().file == "0.png"
    put(photos / "1.png")  # reviewed, and empty
    app.panel("detect")
    app.wait(lambda: len(page.tiles.tiles) == 3)
    assert page.walk.text.text().startswith("1 of 3: Took fox")
    choose(page.kinds.choices, "Frames worth labelling")
    assert app.wait(lambda: page.suggested).reviewed == 2


def test_panels_share_ground_truth_that_suits_them(start_app, tmp_path):
    card, photos, truth = wrong_at_times(tmp_path)
    coco, outlines = json.loads(truth.read_text()), tmp_path / "outlines.json"
    for one in coco["annotations"]:
        one["segmentation"] = [[4, 4, 28, 4, 28, 28]]
    outlines.write_text(json.dumps(coco))
    labels = 'labels = ["background", "cat", "sky"]'
    segmenter = write_card(colour_segmenter(tmp_path / "s.onnx"), "segment", labels)
    # As a release that did not share it left it.
    (state := memory_path(photos)).parent.mkdir(parents=True)
    state.write_text(json.dumps({"version": 1, "values": {"detect truth": {"path": str(truth)}}}))
    app = start_app()
    app.workspace.settings.set("panel.segment", {"model": {"name": str(segmenter)}})
    detect = open_live(app, "detect", photos, card)
    assert app.wait(lambda: detect.truth.truth).path == truth
    segment = app.panel("segment")
    app.pause(0.05)
    assert segment.truth.title == "None"  # boxes are no use to it
    form = app.panel("compare").form
    assert app.wait(lambda: form.truth.path) == truth and form.truth.isVisible()

    app.panel("detect").truth.load(outlines)
    app.wait(lambda: form.truth.path == outlines)
    assert app.wait(lambda: app.panel("segment").truth.truth).path == outlines
    app.window.close()
    app = start_app().open(photos)
    picker = app.panel("segment").truth
    assert app.wait(lambda: picker.truth).path == outlines
    choose(picker.choices, "None")
    app.pause(0.05)
    picker.refill()
    assert picker.truth is None and "another panel" in entry(picker.choices, "outlines").text()


@pytest.mark.parametrize("box", [(0, 0, 3, 3), (-50, 10, 700, 90), (630, 400, 640, 480), (9,) * 4])
def test_a_crop_stays_in_the_frame_and_holds_its_box(box):
    left, top, right, bottom = crop_around(box, (0, 0, 640, 480), 4 / 3)
    assert 0 <= left <= max(box[0], 0) and min(box[2], 640) <= right <= 640
    assert 0 <= top <= box[1] and box[3] <= bottom <= 480 and right - left >= 64
