import csv

import numpy as np
import pytest
from PIL import Image

from tests.e2e.steps import choose, lay_out
from tests.support.matchers import panning_frames
from tests.support.media import write_images, write_video
from tests.support.results import load_result
from workers.core.specs import EngineSpec
from workers.media.inputs import open_source


@pytest.fixture
def panel(app, tmp_path):
    frames = panning_frames(13, step=5)
    write_video(tmp_path / "in" / "clip.mp4", frames, fps=2)
    larger = np.asarray(Image.fromarray(frames[0]).resize((480, 360), Image.Resampling.BICUBIC))
    write_images(tmp_path / "in" / "stills", [larger, np.zeros((1, 1, 3), np.uint8)])
    app.selection.set_engine(EngineSpec("onnxruntime"))
    app.open(tmp_path / "in").go("clip.mp4")
    return app.panel("match")


def on_screen(app, panel):
    """The result, once the view shows it."""
    app.wait(lambda: (panel.result and panel.view.found is panel.result) or panel.banner.text())
    assert panel.result, panel.banner.text()
    return panel.result


def test_a_gap_with_its_views_curve_and_exports(app, panel, tmp_path, answer_dialog):
    found = on_screen(app, panel)
    assert (found.a.ref.index, found.b.ref.index) == (0, 10)
    assert found.geometry.matrix[0, 2] == pytest.approx(-50, abs=1)
    assert "OpenCV" in app.workspace.status.engine.text()
    assert len(panel.view.lines.starts) == len(found.matches) > 50

    timeline = app.workspace.timeline
    app.wait(lambda: "Inliers" in timeline.curves)  # its plot takes room from the view
    lay_out()
    app.hover_frame(*panel.view.lines.ends[7], panel.view)
    row = panel.view.lines.singled_out
    assert np.hypot(*(found.matches.points_b[row] - found.matches.points_b[7])) < 3
    assert f"confidence {found.matches.scores[row]:.2f}" in app.workspace.status.pixel.text()

    panel.controls.threshold.setValue(60)
    strict = on_screen(app, panel)
    assert 0 < len(strict.matches) == (found.matches.scores > 0.6).sum() < len(found.matches)
    assert strict.timing is None  # no network ran

    panel.controls.share.setValue(100)
    panel.controls.views.setCurrentText("Warped blend")
    app.wait(lambda: panel.view.pixels.shape == found.b.pixels.shape)
    assert np.abs(panel.view.pixels.astype(int) - found.b.pixels).mean() < 4

    app.keys("Ctrl+R")
    assert app.wait_for_jobs().state == "done"
    app.wait(lambda: [list(curve.indices) for curve in timeline.curves.values()] == [[0, 1, 2]])
    assert timeline.curves["Inliers"].values[0] == strict.geometry.count

    for entry, name in [("a video", "v.mp4"), ("matches", "m.csv"), ("features", "features")]:
        answer_dialog(tmp_path / name)
        choose(panel.runs.exports, f"Export {entry}")
        assert app.wait_for_jobs().state == "done"
    assert open_source(tmp_path / "v.mp4").frames == 3
    with (tmp_path / "m.csv").open() as file:
        assert sum(row["index_a"] == "0" for row in csv.DictReader(file)) == len(strict.matches)
    assert len(load_result(tmp_path / "features" / "clip_000000.npz")) == found.keypoints[0]

    app.go("clip.mp4", 12)
    assert panel.empty.title.text() == "No frame that far away"
    assert app.workspace.centre.page is app.workspace.view
    app.wait(lambda: not app.workspace.status.engine.text())


def test_a_pinned_frame_meets_other_sources_and_sizes(app, panel):
    app.keys("Ctrl+P")
    pinned = app.selection.frame.ref
    for index in (3, 9, 6):
        app.go("clip.mp4", index)
        assert panel.view.found is None or panel.view.found.b.ref == panel.view.ref
    assert on_screen(app, panel).geometry.matrix[0, 2] == pytest.approx(-30, abs=1)

    frame = app.go("stills", 0)
    found = on_screen(app, panel)
    assert (found.a.ref, found.b.ref) == (pinned, frame.ref)
    assert found.geometry.matrix[0, 0] == pytest.approx(1.5, abs=0.02)
    assert panel.view.visible_overlays() == {"match": frame.ref}

    panel.controls.limit.setValue(3)
    assert on_screen(app, panel).keypoints == (3, 3)
    assert (
        panel.figures.verdict.text()
        == "No homography: it needs 4 matches or more, at different places."
    )
    app.go("stills", 1)
    assert len(on_screen(app, panel).matches) == 0
    assert panel.figures.verdict.text() == "0 matches: a frame has no keypoints."

    status = app.workspace.status.engine
    app.go("clip.mp4", 3)
    app.wait(lambda: app.workspace.timeline.curves and status.text())
    app.panel("search")
    assert app.workspace.centre.page is app.workspace.view
    assert not (status.text() or app.workspace.timeline.curves)
    panel.models.refill()
    assert not [a for a in panel.models.choices.actions() if "weights" in a.text().lower()]
