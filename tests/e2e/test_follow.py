import numpy as np
import pytest
from PIL import Image
from PySide6.QtCore import QPoint, Qt
from PySide6.QtWidgets import QApplication

from guiapp.live import follower
from guiapp.panels.segment.training_data import TrainingDataDialog
from guiapp.shell import window
from tests.e2e.steps import choose, open_live
from tests.support.following import ColourFollower, footage, red
from tests.support.sam import tiny_sam
from workers.core.database import Database
from workers.core.errors import StorageError
from workers.engine import predict
from workers.engine.session import Calibration
from workers.tasks.segment.following import store
from workers.tasks.segment.sam2.prompts import SAM_PRESET
from workers.tasks.segment.sam2.requests import Encode
from workers.training.instancev.metadata import read_rows


class Live(ColourFollower):
    pid, calibration = 1, None

    def __init__(self, model, spec):
        super().__init__()
        self.model, self.spec, self.encoded = model, spec, 0

    def send(self, request):
        self.encoded += isinstance(request, Encode)
        return super().send(request)


@pytest.fixture
def panel(app, tmp_path, monkeypatch):
    """On frame 12 of a clip, with a model that follows colours."""
    monkeypatch.setattr(follower, "Engine", Live)
    monkeypatch.setattr(predict, "Engine", lambda *_: ColourFollower())
    footage(tmp_path / "in", video=True)
    panel = open_live(app, "segment", tmp_path / "in", tmp_path)
    app.go("clip.mp4", 12)
    app.wait(lambda: panel.objects.frame)
    return panel


def rows(panel):
    table = panel.objects.list
    items = map(table.topLevelItem, range(table.topLevelItemCount()))
    return [tuple(map(item.text, range(3))) for item in items]


def mask(app, panel, number=0):
    """Wait for an object's up-to-date mask on this frame."""
    book, index = panel.objects.book, app.wait_for_frame().ref.index

    def current():
        found = book.mask(one := book.objects[number], index)
        return found if found and one.is_current(found) else None

    return app.wait(current, 60)


def run(app, control):
    before = len(app.workspace.jobs.all)
    app.keys(control) if isinstance(control, str) else control()
    app.wait(lambda: len(app.workspace.jobs.all) > before, 10)
    assert (job := app.wait_for_jobs()).state == "done", job.error


def lane(app, number=0):
    return app.workspace.timeline.lanes[number]


def test_mark_follow_correct_and_export(app, panel, tmp_path, answer_dialog):
    page = panel.objects
    assert page.empty.isVisible() and not panel.runs.run_button.isEnabled()
    app.wait(lambda: panel.follower.engine.encoded == 1)  # ahead of any click
    app.drag_frame((24, 8), (32, 24))
    assert mask(app, panel).runs.bounds == (24, 8, 32, 24)
    app.drag_frame((16, 40), (32, 56))  # away from the first, so it is another object
    mask(app, panel, 1)
    assert rows(panel) == [("Object 1", "", "prompt"), ("Object 2", "", "prompt")]
    assert np.unique(page.layers.current.classes).tolist() == [0, 1, 2]

    app.click_item(page.list, 0)
    page.rename.trigger()
    app.type("<b>car", QApplication.focusWidget())
    app.keys("Return")
    app.wait(lambda: page.chosen.name == "<b>car")
    run(app, "F")
    app.wait(lambda: lane(app).spans == [(12, 29)])
    assert (lane(app).faint, lane(app).marks, lane(app).keys) == ([(30, 39)], [20], [12])
    assert "to go further. Not looked for on frames 30–39" in page.summary.text()
    run(app, lambda: app.click(panel.object_runs.back_button))
    app.wait(lambda: [x.spans for x in app.workspace.timeline.lanes] == [[(5, 29)], [(0, 39)]])
    assert "further" not in page.summary.text()

    app.keys("U")
    assert app.wait_for_frame().ref.index == 20 and rows(panel)[0][2] == "40%"
    app.click_frame(70, 30, button=Qt.MouseButton.RightButton)
    assert page.chosen.prompts[20].box == (56, 8, 64, 24)  # that of the mask which it mends
    assert "19 frames stale" in page.summary.text()
    app.go("clip.mp4", 25)
    assert rows(panel)[0][2] == "stale" and page.layers.stale.isVisible()
    app.keys("Ctrl+Z")
    assert mask(app, panel).seed == 12 and app.selection.position.index == 20
    assert lane(app).spans == [(5, 29)]
    app.keys("Ctrl+Shift+Z")
    run(app, "F")
    app.wait(lambda: lane(app).spans == [(5, 29)] and lane(app).keys == [12, 20])

    track = app.workspace.timeline.track
    app.click(track, QPoint(round(track.x_of(12)) + 3, int(track.row_area(1).center().y())))
    assert app.wait_for_frame().ref.index == 12 and page.chosen.name == "Object 2"

    answer_dialog(tmp_path / "masks")
    run(app, lambda: choose(panel.runs.exports, "Export palette PNGs…"))
    ids = np.asarray(Image.open(tmp_path / "masks" / "clip_000025.png"))
    assert ((ids == 1) != red(25)).sum() < 48 and ids[48, 24] == 2

    answer_dialog(tmp_path / "set")
    choose(panel.runs.exports, "Export InstanceV")
    dialog = app.window.findChild(TrainingDataDialog)
    assert not dialog.go.isEnabled()
    app.type("A car passes", dialog.caption)
    app.type("a sign", dialog.phrases[1])
    run(app, lambda: app.click(dialog.go))
    (row,) = read_rows(tmp_path / "set" / "metadata.jsonl")
    assert (row.prompt, row.phrases, row.frames) == ("A car passes", ("<b>car", "a sign"), 37)
    assert rows(panel)[1][1] == "a sign"
    app.click(panel.banner.button)
    launcher = app.window.panel("training").controller.launcher
    app.wait(lambda: launcher.forms and launcher.field("num_frames").value() == 37)
    assert launcher.field("dataset_base_path").value() == str(tmp_path / "set")
    launcher.reject()

    app.panel("match")
    assert not app.workspace.timeline.lanes and app.workspace.view.tool is None
    assert "objects" not in app.workspace.view.visible_overlays()


def test_an_edit_that_cannot_be_saved_is_said_so_and_kept(app, panel, monkeypatch):
    def full(*_):
        raise StorageError("The disk is full.")

    banner = app.workspace.centre.banner
    with monkeypatch.context() as patch:
        patch.setattr(Database, "change", full)
        app.drag_frame((24, 8), (32, 24))
        assert "not saved. The disk is full." in app.wait(banner.text)
        mask(app, panel)
        questions = []
        patch.setattr(window, "confirm", lambda *asked: questions.append(asked[-1]))
        assert not app.window.close() and "lose those edits" in questions[0]
        app.pause(0.1)
    app.click(banner.button)
    (one,) = app.wait(lambda: store.objects_on(app.selection.source), 10)
    assert [one] == panel.objects.book.objects

    panel.objects.remove.trigger()
    assert not rows(panel)
    app.keys("Ctrl+Z")
    assert mask(app, panel).runs.bounds == (24, 8, 32, 24)


def test_a_prompt_says_that_it_waits_for_its_mask(app, panel):
    panel.live.trigger()  # off, so that no mask comes
    app.drag_frame((24, 8), (32, 24))
    assert rows(panel)[0][2] == "waiting" and "model is ready" in panel.objects.hint.text()
    panel.live.trigger()
    mask(app, panel)
    assert rows(panel)[0][2] == "prompt" and "Click to add" in panel.objects.hint.text()


def test_a_click_while_int8_is_calibrated_does_not_start_that_again(app, panel):
    engine = panel.follower.engine
    app.wait(lambda: panel.follower.proven)
    engine.calibration, panel.follower.proven = Calibration((), {}), False
    app.drag_frame((24, 8), (32, 24))
    assert mask(app, panel).runs and panel.follower.engine is engine


def test_sam_is_where_a_newcomer_starts_and_its_objects_come_back(start_app, tmp_path):
    footage(tmp_path / "in", 4, video=True)
    app = start_app()
    assert app.window.panel("segment").models.model.name == SAM_PRESET
    app.window.close()

    app = start_app()
    panel = open_live(app, "segment", tmp_path / "in", tiny_sam())
    app.wait(lambda: panel.objects.frame)
    app.drag_frame((16, 30), (60, 56))
    app.click_frame(24, 48)
    first = mask(app, panel)
    run(app, lambda: app.click(panel.runs.run_button))
    app.click_frame(60, 30, button=Qt.MouseButton.RightButton)
    app.window.close()  # at once

    app = start_app()
    panel = open_live(app, "segment", tmp_path / "in", tiny_sam())
    (one,) = app.wait(lambda: panel.objects.book.objects)
    assert [on_object for *_, on_object in one.prompts[0].points] == [True, False]
    assert (
        mask(app, panel).maker == first.maker and "3 frames stale" in panel.objects.summary.text()
    )
