import json

import numpy as np
import pytest
from PySide6.QtWidgets import QApplication, QToolButton

from guiapp.state.range_scope import RangeScope
from tests.e2e.steps import choose, live_result, open_live
from tests.support.tracking import FRAMES, colour_detector, write_traffic
from workers.core.frames import FrameRange
from workers.engine.client import Engine
from workers.media.images import read_image
from workers.media.inputs import open_source, read_frames, resolve_input
from workers.tasks.detect.tracking.drawing import COUNTER_COLOUR


@pytest.fixture
def open_tracks(tmp_path):
    write_traffic(tmp_path / "footage" / "clip.mp4")
    model = colour_detector(tmp_path / "colours.onnx")

    def opened(app):
        panel = open_live(app, "detect", tmp_path / "footage", model)
        live_result(app, panel)
        app.click(panel.tabs, panel.tabs.tabRect(1).center())
        return panel, panel.tracks

    return opened


def settle(app, page):
    app.wait(lambda: not (app.workspace.jobs.running or page.runs.busy))
    assert not page.panel.runs.banner.text()


def counts(page):
    table = page.lines.table
    items = map(table.topLevelItem, range(table.topLevelItemCount()))
    return [tuple(map(item.text, range(3))) for item in items]


def test_tracks_lines_and_settings_need_one_run_of_the_model(
    app, open_tracks, tmp_path, answer_dialog, monkeypatch
):
    panel, page = open_tracks(app)
    assert page.empty.title.text() == "No tracks yet"
    assert "detect" in app.workspace.view.visible_overlays()
    app.click(panel.runs.run_button)
    settle(app, page)
    assert page.summary.text() == "2 tracks" and len(page.result.frames) == FRAMES
    assert [lane.name for lane in app.workspace.timeline.lanes] == ["#1 car", "#2 bus"]
    monkeypatch.setattr(Engine, "send", lambda *_: pytest.fail("The model ran again"))

    app.click_item(page.list, 1)
    assert app.wait_for_frame().ref.index == 5 and page.boxes.selected == 1
    app.go("clip.mp4", 9)
    assert [(m.text, m.dashed) for m in page.boxes.marks] == [("#1 car", True), ("#2 bus", False)]
    assert len(page.trails.marks[0].points) == 9
    assert set(app.workspace.view.visible_overlays()) == {"tracks"}
    app.click_frame(41, 30)
    assert page.list.track_id == 1 and app.selection.position.index == 9

    app.click(page.lines.line_button)
    app.drag_frame((64, 2), (64, 126))
    settle(app, page)
    assert counts(page) == [("Line 1", "→ 1", "← 1")]
    app.go("clip.mp4", 18)
    assert page.lines.item.marks[0].text == "Line 1: → 1 · ← 0"
    app.drag_frame((64, 126), (64, 60))
    settle(app, page)
    assert counts(page) == [("Line 1", "→ 1", "← 0")]
    app.drag_frame((64, 30), (64, 90))
    settle(app, page)
    assert counts(page) == [("Line 1", "→ 0", "← 1")]

    app.click(page.lines.zone_button)
    app.drag_frame((45, 5), (85, 50))
    settle(app, page)
    assert page.lines.item.marks[1].text == "Zone 1: in 1 · out 0 · 1 inside"
    app.click(page.lines.delete_button)
    app.click(panel.runs.banner.findChild(QToolButton))

    page.form.max_gap.setValue(0.1)
    settle(app, page)
    assert page.list.model().rowCount() == 3 and page.list.track_id == 1
    for text, name in (
        ("Export tracks as MOT", "a.txt"),
        ("Export tracks as COCO", "a.json"),
        ("Export crossings", "a.csv"),
        ("Export this picture", "a.png"),
        ("Export a video", "a.mp4"),
    ):
        answer_dialog(tmp_path / name)
        choose(panel.runs.exports, text)
        settle(app, page)
    exported = json.loads((tmp_path / "a.json").read_text())["annotations"]
    assert {one["track_id"] for one in exported} == {1, 2, 3}
    assert (tmp_path / "a.csv").read_text().endswith("2,bus,Line 1,left\n")
    assert (read_image(tmp_path / "a.png")[110, 62:66] == COUNTER_COLOUR).all(axis=1).any()
    assert open_source(tmp_path / "a.mp4").frames == FRAMES

    panel.truth.load(tmp_path / "a.txt")
    app.wait(lambda: page.scores.text().startswith("HOTA 1.000"))
    panel.threshold.set_value(0.95)
    settle(app, page)
    assert page.empty.isVisible() and page.scores.text().startswith("HOTA 0.000")
    panel.show_page(None)
    assert not app.workspace.timeline.lanes and app.workspace.view.tool is None
    assert "tracks" not in app.workspace.view.visible_overlays()
    assert panel.runs.scopes.samplings.currentText() == "2 per second"


def test_lines_and_zones_are_drawn_named_deleted_and_remembered(start_app, open_tracks):
    app = start_app()
    panel, page = open_tracks(app)
    lines, corners = page.lines, [(50, 5), (80, 5), (80, 60), (50, 60)]
    app.click(lines.zone_button)
    app.click_frame(9, 9)
    app.keys("Esc")
    assert not lines.zone_button.isChecked() and not lines.item.marks
    app.click(lines.zone_button)
    for corner in (*corners, corners[0]):
        app.click_frame(*corner)
    np.testing.assert_allclose(lines.counters[0].points, corners, atol=1)
    app.click(lines.line_button)
    app.drag_frame((20, 100), (20, 100))
    app.click_frame(100, 100)
    app.drag_frame((100, 100), lines.counters[1].points[0])
    assert "no length" in panel.runs.banner.text()

    app.click_frame(65, 60)
    app.keys("Del")
    assert counts(page) == [("Line 1", "", "")]
    app.click(panel.runs.banner.button)
    lines.table.editItem(lines.table.topLevelItem(1), 0)
    app.type("<b>door")
    app.keys("Return")
    app.wait(lambda: [one.name for one in lines.counters] == ["Line 1", "<b>door"])
    lines.copy_options()
    assert "--zone '<b>door=" in QApplication.clipboard().text()
    QApplication.clipboard().clear()
    drawn = lines.counters
    app.window.close()

    assert open_tracks(start_app())[1].lines.counters == drawn


def test_a_range_is_said_so_its_clip_is_painted_and_its_line_follows_a_rename(
    start_app, open_tracks, tmp_path, answer_dialog
):
    app = start_app()
    panel, page = open_tracks(app)
    app.click(page.lines.line_button)
    app.drag_frame((64, 2), (64, 126))
    app.selection.set_range((12, 21))
    panel.run_over(app.selection.scope("range"))
    settle(app, page)
    assert page.remarks.text() == "Only frames 12–21 are tracked and counted."
    answer_dialog(clip := tmp_path / "painted.mp4")
    choose(panel.runs.exports, "Export clips")
    settle(app, page)
    for frame in read_frames(resolve_input(clip)[0]):
        assert np.abs(frame.pixels[110, 62:66] - np.array(COUNTER_COLOUR)).max(axis=1).min() < 100
    panel.run_over(app.selection.scope("source"))
    settle(app, page)
    assert not page.remarks.isVisible()
    drawn = page.lines.counters
    app.window.close()

    (tmp_path / "footage" / "clip.mp4").rename(tmp_path / "footage" / "road.mp4")
    assert open_tracks(start_app())[1].lines.counters == drawn


def test_a_run_over_ranges_that_lie_apart_says_that_it_covers_only_parts(app, open_tracks):
    panel, page = open_tracks(app)
    ranges = [FrameRange(app.selection.source, *span) for span in ((0, 5), (24, FRAMES - 1))]
    panel.run_over(RangeScope.of("bookmarks", "2 bookmarks", ranges))
    settle(app, page)
    assert page.remarks.isVisible() and len(page.result.frames) == 12
    assert page.remarks.text().startswith("Only parts of frames 0–29 are tracked and counted.")
