"""The Training panel, in the real window."""

import json
import shlex
import subprocess
import sys

import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication

from guiapp.panels.training import feed
from guiapp.panels.training.form_dialog import FormDialog
from guiapp.panels.training.viewer import OVERLAY
from tests.support.sshd import SshServer
from tests.training.helpers import (
    is_gone,
    read_pid,
    script,
    stopping_runs,
    write_clip,
    write_iground,
    write_weights,
)
from tests.training.logs import ULTRALYTICS_CSV
from workers.core.frames import FrameRef
from workers.training import recipes, runs
from workers.training.instancev import squares
from workers.training.instancev.clips import write_sample
from workers.training.instancev.metadata import Instance, Row
from workers.training.instancev.prepare import Preparation, prepare

COUNTER = """
    import itertools, os, sys, time
    open(os.environ["FRAMESCOPE_RUN_DIR"] + "/pid", "w").write(str(os.getpid()))
    for step in itertools.count(3 if sys.argv[1:] else 1):
        print(f"step {step}/100000 loss={1 / step} lr=0.001")
        time.sleep(0.03)
"""


@pytest.fixture(autouse=True)
def _quick_and_tidy(home, monkeypatch):
    monkeypatch.setattr(feed, "POLL_MS", 100)
    with stopping_runs():
        yield


def open_form(app, panel, recipe):
    app.click(panel.new_button)
    form = panel.controller.launcher
    app.wait(lambda: form.recipe.findText(recipe) >= 0 and form.forms)
    form.recipe.setCurrentText(recipe)
    form.recipe.activated.emit(form.recipe.currentIndex())
    return form


def fill(form, **values):
    for key, value in values.items():
        form.field(key).editor.setText(str(value))


def launch(app, panel, name, command, **values):
    form = open_form(app, panel, "command")
    app.type(name, form.name)
    fill(form, command=shlex.join(command), **values)
    app.wait(form.start.isEnabled)
    assert shlex.join(command) in form.command.toPlainText()
    start(app, panel, form)
    assert panel.current.run.name == name


def start(app, panel, form):
    """The poll may list the run first; the panel turns to it, and to Curves, as the form closes."""
    app.click(form.start)
    app.wait(lambda: not form.isVisible() and panel.current)


def small_dialog(app):
    return app.wait(lambda: isinstance(d := QApplication.activeModalWidget(), FormDialog) and d)


def confirm(app, dialog):
    closed = []
    dialog.accepted.connect(lambda: closed.append(True))
    app.click(dialog.go)
    app.wait(lambda: closed)


def loss_line(panel, run):
    plot = panel.details.curves.plots.get("loss")
    return plot.items[run].line.getData() if plot and run in plot.items else ([], [])


def test_launch_leave_come_back_stop_resume_and_view_a_sample(start_app, tmp_path):
    app = start_app()
    panel = app.panel("training")
    assert panel.empty.isVisible()
    command = script(tmp_path / "fit.py", COUNTER)
    launch(app, panel, "<b>first", command, resume_arguments="{checkpoint}")
    app.wait(lambda: len(loss_line(panel, "<b>first")[0]) > 5)
    app.wait(
        lambda: "left" in panel.details.progress.text() and "CPU" in panel.details.usage.text()
    )
    assert list(panel.details.curves.plots) == ["loss"]
    assert panel.details.curves.rate.text() == "lr is constant at 0.001"
    folder = runs.find_run("<b>first").entry
    work = read_pid(folder / "pid")
    app.window.close()

    app = start_app()
    panel, details = app.panel("training"), app.panel("training").details
    app.wait(lambda: details.state.text() == "Running")
    assert not is_gone(work)
    app.click(panel.stop_button)
    asking = small_dialog(app)
    assert asking.windowTitle() == "Stop with no checkpoint?" and not is_gone(work)
    confirm(app, asking)
    app.wait(lambda: details.state.text() == "Stopped")
    assert is_gone(work)
    app.click(panel.resume_button)
    asking = small_dialog(app)
    assert asking.windowTitle() == "Start from the beginning?"
    asking.reject()

    write_weights(folder / "step-2.safetensors")
    details.show_page(details.checkpoints)
    app.wait(details.checkpoints.resume.isEnabled)
    app.click(details.checkpoints.resume)
    app.wait(
        lambda: (
            (p := details.curves.plots.get("loss"))
            and p.items
            and p.items["<b>first"].restarts.xvals == [3]
        )
    )
    assert details.curves.plots["loss"].items["<b>first"].abandoned.getData()[0][-1] > 5

    scene = next(squares.scenes(held_out=True))
    cells = np.stack([square.cells() for square in scene], axis=3)
    row = Row("", "squares", tuple(Instance(square.phrase) for square in scene))
    write_sample(folder / "samples" / "step-2.mp4", squares.draw(scene), row, cells)
    details.show_page(details.samples)
    app.wait(details.samples.list.isVisible)
    app.click_item(details.samples.list, 0)
    shown = app.wait(lambda: app.workspace.view.visible_overlays().get(OVERLAY))
    marks = {mark.text: mark.box for mark in details.viewer.boxes.marks}
    assert marks == {square.phrase: square.box(shown.index) for square in scene}
    write_clip(folder / "samples" / "step-4.mp4", 1)
    app.wait(lambda: details.samples.lines.rowCount() == 2)
    assert [index.data() for index in details.samples.list.selectedIndexes()] == ["step-2.mp4"]


def test_resuming_a_finished_run_asks_what_to_change(app):
    panel = app.panel("training")
    launch(app, panel, "done", ["echo", "loss=1"])
    app.wait(lambda: panel.details.state.text() == "Finished")
    app.click(panel.resume_button)
    form = panel.controller.launcher
    app.wait(lambda: form.isVisible() and form.start.isEnabled())
    assert form.windowTitle() == "Resume with changes"
    fill(form, command="echo loss=0.5")
    app.wait(form.start.isEnabled)
    start(app, panel, form)
    app.wait(lambda: panel.current.loss == 0.5)
    assert [run.name for run in runs.list_runs()] == ["done"]


def test_the_form_checks_its_fields_and_saves_a_recipe(app, tmp_path):
    form = open_form(app, app.panel("training"), "instancev")
    app.wait(
        lambda: form.field("dataset_base_path").problem.text() == "Dataset folder is required."
    )
    (tmp_path / "metadata.jsonl").touch()
    fill(form, dataset_base_path=tmp_path, dataset_metadata_path=tmp_path / "metadata.jsonl")
    fill(form, num_frames=80, gpus=99, min_free_gb=0)
    app.wait(lambda: "4n+1" in form.field("num_frames").problem.text())
    assert form.status.text() == "Check Frames, under Model."
    fill(form, num_frames=17)
    app.wait(lambda: "no GPU 99" in form.field("gpus").problem.text())
    assert not form.start.isEnabled()
    fill(form, gpus="")
    app.wait(form.start.isEnabled)
    assert "--num_frames 17" in form.command.toPlainText()
    form.resume.setCurrentText("From a chosen checkpoint")
    form.checkpoint.editor.setText(str(tmp_path / "step-9.safetensors"))
    app.wait(lambda: "is missing" in form.banner.text())
    assert not form.start.isEnabled()

    app.click(form.save)
    asking = small_dialog(app)
    app.type("short clips", asking.form.fields["name"].editor)
    confirm(app, asking)
    assert form.recipe.currentText() == "short clips"
    assert recipes.find_recipe("short clips").values["num_frames"] == 17
    assert runs.list_runs() == []


def test_a_failed_run_shows_why_and_its_log_can_be_searched(app, tmp_path):
    panel = app.panel("training")
    source = (
        "for i in range(3000): print('line', i, '<i>Needle' * (i == 7))\nraise OSError('no disk')"
    )
    launch(app, panel, "doomed", script(tmp_path / "fit.py", source))
    details, log = panel.details, panel.details.log
    app.wait(lambda: details.state.text() == "Failed: exit status 1")
    assert details.cause.isVisible() and details.cause.toPlainText().endswith("OSError: no disk")
    details.show_page(log)
    app.wait(lambda: "line 2999" in log.text.toPlainText())
    assert "Needle" not in log.text.toPlainText()
    app.type("needle", log.field)
    app.wait(lambda: log.count.text() == "1 found" and log.text.extraSelections())
    assert log.text.textCursor().block().text() == "line 7 <i>Needle"
    log.field.clear()
    app.wait(lambda: "line 2999" in log.text.toPlainText())

    panel.remove.trigger()
    confirm(app, small_dialog(app))
    app.wait(panel.empty.isVisible)
    assert runs.list_runs() == []


def test_attached_runs_are_overlaid_smoothed_zoomed_and_nan_is_marked(app, tmp_path):
    panel = app.panel("training")
    curves = panel.details.curves
    noisy = [{"step": s, "loss": "nan" if s == 4000 else 10.0 ** (s % 2)} for s in range(5000)]
    (tmp_path / "noisy.jsonl").write_text("".join(json.dumps(record) + "\n" for record in noisy))
    (tmp_path / "flat.csv").write_text(
        "step,key,value\n1,train/loss,100\n2,train/loss,100\n2,norm,1\n"
    )
    for name in ("noisy.jsonl", "flat.csv"):
        panel.attach.trigger()
        asking = small_dialog(app)
        asking.form.fields["path"].editor.setText(str(tmp_path / name))
        confirm(app, asking)
        app.wait(lambda name=name: panel.current and panel.current.run.folder.endswith(name))
    panel.list.items["noisy"].setCheckState(0, Qt.CheckState.Checked)
    app.wait(lambda: len(loss_line(panel, "noisy")[0]) and len(loss_line(panel, "flat")[0]))
    plot = curves.plots["loss"]
    app.wait(lambda: plot.drawings["noisy"].curve.steps[-1] > 4990)  # it is read in turns
    assert plot.items["noisy"].bad.xvals == [pytest.approx(4000, abs=8)]
    assert "NaN" in curves.warning.text() and not panel.stop_button.isVisible()

    plot.view.getViewBox().setXRange(100, 200, padding=0)
    plot.view.getViewBox().sigRangeChangedManually.emit([True, False])
    app.wait(lambda: len(loss_line(panel, "noisy")[0]) == 103)
    curves.smoothing.setValue(0)
    assert set(loss_line(panel, "noisy")[1]) == {1, 10}
    curves.smoothing.setValue(95)
    assert loss_line(panel, "noisy")[1][-1] == pytest.approx(5.5, abs=0.3)
    curves.log_scale.setChecked(True)
    assert set(loss_line(panel, "flat")[1]) == {2}
    curves.menu.aboutToShow.emit()
    next(action for action in curves.menu.actions() if action.text() == "norm").trigger()
    app.wait(lambda: "flat" in curves.plots["norm"].items)
    curves.show_everything()
    app.wait(lambda: curves.plots["norm"].view.viewRange()[0][1] > 4990)  # as the loss beside it

    yolo = tmp_path / "yolo"
    yolo.mkdir()
    (yolo / "results.csv").write_text(f"{ULTRALYTICS_CSV}oops\n")
    panel.list.items["noisy"].setCheckState(0, Qt.CheckState.Unchecked)
    curves.chosen = []
    panel.controller.attached.emit(runs.attach(str(yolo)))
    titles = ["train/box_loss", "val/box_loss", "metrics/mAP50-95(B)"]
    app.wait(lambda: [plot.title.text() for plot in curves.plots.values()] == titles)
    assert curves.plots["loss"].axis.unit == "epoch"
    assert "'oops'" in curves.notes.text() and panel.details.progress.text() == "epoch 2"

    docked = curves.height()
    panel.enlarge.trigger()
    app.wait(lambda: curves.window() is panel.frame.own_window and curves.height() > docked + 200)
    panel.frame.own_window.close()
    app.wait(lambda: curves.window() is app.window and curves.isVisible())


def test_a_prepared_sample_opens_with_its_masks_and_phrases(app, tmp_path, answer_dialog):
    prepare(Preparation(**write_iground(tmp_path), output_metadata=tmp_path / "metadata.jsonl"))
    data, viewer = app.panel("training").details.data, app.panel("training").details.viewer
    answer_dialog(tmp_path / "metadata.jsonl")
    data.ask_file()
    app.wait(data.list.isVisible)
    app.click_item(data.list, 0)
    for index, phrases in ((0, {"A person", "a dog"}), (4, {"A person"})):
        app.wait(lambda: app.selection.source)
        app.workspace.show(FrameRef(app.selection.source, index))
        app.wait(
            lambda i=index: (
                getattr(app.workspace.view.visible_overlays().get(OVERLAY), "index", None) == i
            )
        )
        assert {mark.text for mark in viewer.boxes.marks} == phrases
        assert np.flatnonzero(viewer.mask.classes[15] == 1).tolist() == list(
            range(10 + index, 20 + index)
        )


def test_a_run_on_a_host_is_watched_through_a_dropped_link(app, tmp_path):
    with SshServer(tmp_path / "sshd") as server, stopping_runs():
        server.add_host("lab")
        panel = app.panel("training")
        form = open_form(app, panel, "command")
        form.host.setCurrentText("lab")
        fill(form, command=shlex.join(script(tmp_path / "fit.py", COUNTER)))
        app.wait(form.start.isEnabled)
        start(app, panel, form)
        before = app.wait(lambda: panel.current and panel.current.step)
        assert panel.current.run.host == "lab"
        server.drop_connections()
        app.wait(
            lambda: panel.current.step > before + 30 and panel.details.state.text() == "Running"
        )
        app.click(panel.stop_button)
        confirm(app, small_dialog(app))
        app.wait(lambda: panel.details.state.text() == "Stopped")


def test_the_panel_loads_no_heavy_library():
    code = (
        "import sys, guiapp.panels.training, workers.training.instancev.preview; "
        "print(*{'torch', 'transformers', 'diffusers', 'cv2'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", code]).strip() == b""
