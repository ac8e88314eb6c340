"""The panels say what a score leaves out."""

import numpy as np
from PIL import Image

from tests.e2e.steps import live_result, open_live
from tests.support.card_graphs import colour_segmenter, write_card, yolo_graph
from tests.support.labels import write


def photos(folder):
    folder.mkdir()
    for name in ("a", "b"):
        Image.new("RGB", (64, 64), "green").save(folder / f"{name}.png")
    return folder


def score(app, panel, truth):
    live_result(app, panel)
    panel.truth.load(truth)
    app.wait(lambda: panel.truth.truth)
    live_result(app, panel)
    app.click(panel.runs.run_button)
    assert app.wait_for_jobs().state == "done"


def test_detect_names_the_labels_and_frames_that_it_did_not_score(app, tmp_path):
    card = write_card(yolo_graph(tmp_path / "m.onnx"), "detect", 'labels = ["cat", "dog"]')
    labels = {"a.txt": "0 .5 .5 .5 .25\n1 .1 .1 .1 .1", "gone.txt": "", "classes.txt": "dog\nyeti"}
    panel = open_live(app, "detect", photos(tmp_path / "photos"), card)
    score(app, panel, write(tmp_path / "labels", labels))
    text = panel.accuracy.text()
    assert text.startswith("mAP 1.000")
    assert all(said in text for said in ("(yeti)", "1 frame with no label", "image (gone)"))


def test_segment_names_the_masks_and_frames_that_it_did_not_score(app, tmp_path):
    graph = colour_segmenter(tmp_path / "m.onnx")
    card = write_card(graph, "segment", 'labels = ["background", "grass", "sky"]')
    (masks := tmp_path / "masks").mkdir()
    for name in ("a", "gone"):
        Image.fromarray(np.ones((64, 64), np.uint8)).save(masks / f"{name}.png")
    panel = open_live(app, "segment", photos(tmp_path / "photos"), card)
    score(app, panel, masks)
    text = panel.run_score.text()
    assert text.startswith("Last run: mean IoU 1.000")
    assert "1 frame with no label" in text and "image (gone)" in text
