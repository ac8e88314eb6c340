import json

import numpy as np
from PIL import Image
from PySide6.QtCore import QPoint

from tests.e2e.steps import choose, live_result, open_live
from tests.support.card_graphs import write_card, yolo_graph
from tests.support.shapes import seg_graph
from workers.core.specs import ModelSpec
from workers.media.images import read_image


def test_masks_are_shown_hidden_exported_and_scored(app, tmp_path, answer_dialog):
    (tmp_path / "photos").mkdir()
    Image.new("RGB", (256, 256)).save(tmp_path / "photos" / "a.png")
    panel = open_live(app, "detect", tmp_path / "photos", seg_graph(tmp_path / "seg.onnx"))
    live_result(app, panel)
    assert panel.masks.marks[0].mask.bounds == (64, 64, 128, 192)
    assert panel.shapes.masks.isVisible() and not panel.shapes.poses.isVisible()

    def export(entry, name):
        answer_dialog(tmp_path / name)
        choose(panel.runs.exports, entry)
        app.wait_for_jobs()
        return tmp_path / name

    assert read_image(export("Export this picture", "on.png"))[150, 100].any()
    app.click(panel.shapes.masks, QPoint(8, 8))
    assert not panel.masks.marks and len(panel.boxes.marks) == 1
    assert not np.any(read_image(export("Export this picture", "off.png"))[150, 100])
    (annotation,) = json.loads(export("Export COCO", "out.json").read_text())["annotations"]
    assert annotation["area"] == 64 * 128

    panel.truth.load(tmp_path / "out.json")
    app.wait(lambda: panel.truth.truth)
    app.keys("Ctrl+R")
    app.wait(lambda: "Mask mAP 1.000" in panel.accuracy.text())

    app.click(panel.shapes.boxes, QPoint(8, 8))
    assert not panel.boxes.marks[0].boxed
    plain = write_card(yolo_graph(tmp_path / "plain.onnx"), "detect", 'labels = ["cat", "dog"]')
    panel.use_model(ModelSpec("detect", str(plain)))
    live_result(app, panel)
    assert panel.boxes.marks[0].boxed and not panel.shapes.isVisible()
