import numpy as np
import pytest
from PIL import Image

from tests.e2e.steps import choose, live_result, open_live
from tests.support.media import write_video
from tests.tasks.classify.models import COLOURS, class_folders, colour_card


def listed(panel):
    rows = panel.classes.rows
    return [rows.topLevelItem(number).text(0) for number in range(rows.topLevelItemCount())]


def test_any_class_is_plotted_after_one_run(app, tmp_path, monkeypatch):
    frames = [np.full((48, 64, 3), COLOURS[name], np.uint8) for name in ["red"] * 4 + ["blue"] * 4]
    write_video(tmp_path / "footage" / "clip.mp4", frames, size=(64, 48))
    panel = open_live(app, "classify", tmp_path / "footage", colour_card(tmp_path / "a.onnx"))
    plotted = []
    monkeypatch.setattr(
        app.workspace.timeline,
        "set_curve",
        lambda name, *args, **_: plotted.append((name, args[2])),
    )
    live_result(app, panel)
    assert listed(panel) == ["red", "green", "blue"]
    panel.runs.scopes.samplings.setCurrentIndex(0)
    app.click(panel.runs.run_button)
    assert app.wait_for_jobs().state == "done"

    app.type("BLU", panel.classes.search)
    assert listed(panel) == ["blue"]
    app.keys("Return")
    name, values = plotted[-1]
    assert name == "blue" and values == pytest.approx([0.02] * 4 + [0.96] * 4, abs=0.02)
    app.click(panel.unplot)
    assert plotted[-1][0] == "Top score"
    app.click_item(panel.classes.rows, 0)
    assert plotted[-1][0] == "blue" and len(app.workspace.jobs.all) == 1
    app.type("x", panel.classes.search)
    assert listed(panel) == ["The model has no such class"]


def test_truth_confusion_and_exports(app, tmp_path, answer_dialog):
    photos = class_folders(tmp_path / "photos")
    panel = open_live(app, "classify", photos, colour_card(tmp_path / "a.onnx"))
    app.go("red", 2)
    answer_dialog(photos)
    choose(panel.truth.choices, "Folder of class")
    app.wait(lambda: panel.verdict.text() == "Wrong: the true class, red, ranks 3")

    app.click(panel.runs.run_button)
    app.wait(lambda: panel.accuracy)
    assert panel.run_score.text() == "Top-1 66.7% · top-5 100.0% · 3 frames"
    assert "2 labelled files" in panel.left_out.text()
    app.click(panel.matrix_button)
    cells = panel.matrix.table.model()
    assert (cells.rowCount(), [cells.index(0, c).data() for c in (0, 1)]) == (1, ["2", "1"])
    app.click_item(panel.matrix.table, 0, 1)
    (wrong,) = app.window.grid.view.tiles
    assert app.workspace.centre.shows_grid and not panel.matrix.isVisible()
    assert "1 of 3 frames of red" in app.window.grid.summary.text()
    app.workspace.show(wrong.ref)
    app.wait(lambda: panel.verdict.text().startswith("Wrong"))
    app.workspace.grid_requested.emit("")

    exports = {"CSV": "a.csv", "the confusion": "c.csv", "this picture": "a.png"}
    for entry, name in (exports | {"a video": "a.mp4", "the plain": "plain"}).items():
        app.wait_for_jobs()
        answer_dialog(tmp_path / name)
        choose(panel.runs.exports, f"Export {entry}")
        assert app.wait_for_jobs().state == "done" and (tmp_path / name).exists()
    assert (tmp_path / "c.csv").read_text().splitlines()[1] == "red,2,1"
    assert (np.asarray(Image.open(tmp_path / "a.png")) != COLOURS["green"]).any()

    choose(panel.truth.choices, "None")
    assert panel.accuracy is None and not panel.verdict.isVisible()
