import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image
from PySide6.QtCore import Qt

from tests.e2e.steps import choose, live_result, open_live
from tests.support.media import write_video
from tests.support.segmenters import tiny_dinov2, two_squares
from workers.core.specs import ModelSpec
from workers.media.inputs import open_source
from workers.tasks.segment.mask_files import read_mask, write_mask


def legend(panel):
    rows = map(panel.legend.topLevelItem, range(panel.legend.topLevelItemCount()))
    return {row.text(0): row for row in rows}


def colour_on_screen(app, x, y):
    view = app.workspace.view
    return view.viewport().grab().toImage().pixelColor(view.to_widget(x, y).toPoint()).getRgb()[:3]


def test_classes_truth_and_exports(app, data, tmp_path, answer_dialog):
    photos = tmp_path / "photos"
    photos.mkdir()
    shutil.copy(data / "deeplab" / "input.jpg", photos / "a.jpg")
    Image.new("RGB", (1, 1)).save(photos / "b.png")
    golden = read_mask(data / "deeplab" / "golden.png") // 10
    y, x = np.median(np.argwhere(golden == 15), axis=0) + 0.5
    panel = open_live(app, "segment", photos, data / "deeplab" / "model.toml")

    assert (live_result(app, panel).mask.classes == golden).mean() >= 0.999
    assert legend(panel)["person"].text(1) == f"{(golden == 15).mean():.1%}"
    app.hover_frame(x, y)
    assert "person " in app.workspace.status.pixel.text()
    panel.opacity.setValue(100)
    assert colour_on_screen(app, x, y) == (192, 128, 128)
    legend(panel)["person"].setCheckState(0, Qt.CheckState.Unchecked)
    assert colour_on_screen(app, x, y) != (192, 128, 128)

    write_mask(tmp_path / "truth.png", np.where(golden == 15, np.uint8(12), golden), None)
    answer_dialog(tmp_path / "truth.png")
    app.keys("Ctrl+Shift+G")
    app.wait(lambda: panel.result and panel.result.overlap)
    assert [legend(panel)[name].text(2) for name in ("background", "dog")] == ["1.000", "0.000"]
    app.keys("Ctrl+B")
    assert colour_on_screen(app, x, y) == (255, 200, 50)

    answer_dialog(tmp_path / "masks")
    choose(panel.runs.exports, "Export palette PNGs and colour")
    assert app.wait_for_jobs().state == "done"
    names = {path.name for path in (tmp_path / "masks").iterdir()}
    assert names == {"a.png", "a.colour.png", "a.errors.png", "b.png", "b.colour.png"}
    answer_dialog(tmp_path / "masks.json")
    choose(panel.runs.exports, "Export COCO")
    app.wait_for_jobs()
    assert len(json.loads((tmp_path / "masks.json").read_text())["images"]) == 2

    frame = app.go(".", 1)
    assert set(app.workspace.view.visible_overlays().values()) <= {frame.ref}
    assert live_result(app, panel).mask.classes.shape == (1, 1)
    assert panel.frame_score.text() == "This frame has no ground truth."
    app.panel("match")
    assert "segment" not in app.workspace.view.visible_overlays()


def test_clicks_make_a_mask_that_follows_the_object(app, tmp_path, answer_dialog):
    write_video(tmp_path / "in" / "clip.mp4", [two_squares(10 * i) for i in range(8)], fps=2)
    panel = open_live(app, "segment", tmp_path / "in", tiny_dinov2())
    live_result(app, panel)
    assert panel.empty.title.text() == "Click an object in the frame"
    assert not panel.runs.run_button.isEnabled()

    def marked():
        return [int(live_result(app, panel).mask.classes[120, x]) for x in (60, 170, 260)]

    app.click_frame(80, 120)
    assert marked() == [1, 0, 0]
    app.click_frame(260, 120)
    assert marked() == [1, 0, 1]
    assert panel.result.timing is None  # no network ran
    app.keys("Ctrl+Z")
    app.click_frame(260, 120, button=Qt.MouseButton.RightButton)
    assert [click.on_object for _, click in panel.click_bar.clicks] == [True, False]
    assert marked() == [1, 0, 0]

    frame = app.go("clip.mp4", 7)
    assert marked() == [0, 1, 0]
    assert app.workspace.view.visible_overlays() == {"segment": frame.ref}

    timeline = app.workspace.timeline
    app.click(panel.runs.run_button)
    assert app.wait_for_jobs().state == "done"
    app.wait(lambda: [len(curve.values) for curve in timeline.curves.values()] == [8])
    curve = timeline.curves["Segmented area"]
    assert curve.values == pytest.approx([80 * 120 / (320 * 240)] * 8, abs=0.02)
    assert curve.limits == (0, curve.values.max())  # a small object's curve is not flat
    answer_dialog(tmp_path / "out.mp4")
    app.keys("Ctrl+Shift+E")
    app.wait_for_jobs()
    assert open_source(tmp_path / "out.mp4").frames == 8

    os.replace(write_video(tmp_path / "new.mp4", 3), tmp_path / "in" / "clip.mp4")
    app.workspace.watcher.rescan()
    app.wait(lambda: app.selection.source.frames == 3)
    assert panel.click_bar.clicks == ()  # they were on other pictures


def test_weights_that_cannot_load_are_named_and_nothing_is_drawn(app, tmp_path):
    write_video(tmp_path / "in" / "clip.mp4", 2)
    (tmp_path / "cut.pth").write_bytes(b"PK")
    panel = open_live(app, "segment", tmp_path / "in", tiny_dinov2())
    live_result(app, panel)
    panel.use_model(ModelSpec("segment", "deeplabv3-mobilenet", tmp_path / "cut.pth"))
    assert "cut.pth" in app.wait(panel.banner.text)
    assert panel.empty.title.text() == "No model is running"
    assert not app.workspace.view.visible_overlays()
