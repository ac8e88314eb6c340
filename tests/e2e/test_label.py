import json
import random
import threading
from collections import Counter

import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QKeySequence, QShortcut
from PySide6.QtWidgets import QApplication, QMessageBox

from guiapp.dialogs.shortcuts import ShortcutsDialog
from guiapp.panels.label import masking
from tests.support.media import write_images, write_video
from tests.support.sam import tiny_sam
from tests.support.tiny_detectors import tiny_detr, tiny_grounding_dino
from workers.core.errors import StorageError
from workers.core.frames import FrameRef
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.client import Engine
from workers.media.labels import edits, store
from workers.media.labels.finding import read_source
from workers.media.labels.values import new_label
from workers.models import catalog

CTRL = Qt.KeyboardModifier.ControlModifier
YES, NO = QMessageBox.StandardButton.Yes, QMessageBox.StandardButton.No


@pytest.fixture
def footage(tmp_path):
    write_video(tmp_path / "footage" / "clip.mp4", frames=30, size=(320, 240))
    write_images(tmp_path / "footage" / "stills", 3, size=(320, 240))
    return tmp_path / "footage"


def open_label(app, footage, *classes, source="clip.mp4"):
    app.selection.set_engine(EngineSpec("onnxruntime"))
    app.open(footage).go(source)
    app.keys("Ctrl+8")
    panel = app.panel("label")
    panel.classes.set_names(classes)
    settle(app)
    app.pause(0.2)  # the lanes take their room
    if classes:
        app.keys("1")
    return panel


def settle(app):
    panel, labels = app.window.panel("label"), app.workspace.labels
    app.wait(lambda: not (panel.spans.busy or panel.masker.busy or labels.waiting))
    app.wait_for_frame()
    app.wait(lambda: labels.shown is not None and not panel.proposals.awaited)


def stored(app, index=None):
    """From the disk: a frame's labels, or each labelled frame's."""
    settle(app)
    labels = read_source(app.selection.source)
    found = {at: labels.at(at).labels for at in labels.indices}
    return found if index is None else found.get(index, ())


def reviewed(app):
    settle(app)
    return read_source(app.selection.source).reviewed


def near(*box):
    return pytest.approx(box, abs=1)


def said(app):
    return app.workspace.status.message.text()


def propose(app, panel, index=0, threshold=0.3):
    ref = FrameRef(app.selection.source, index)
    panel.correct(ref, ModelSpec("detect", str(tiny_detr())), threshold=threshold)
    settle(app)
    assert len(panel.editor.offered) > 2, panel.proposals.banner.text()
    return list(panel.editor.offered)


@pytest.mark.parametrize("source", ["clip.mp4", "stills"])
def test_the_mouse_draws_moves_and_resizes_with_no_model(app, footage, source):
    panel = open_label(app, footage, source=source)
    app.drag_frame((120, 100), (40, 30))
    assert QApplication.focusWidget() is panel.classes.field  # there is no class yet
    app.type("<b>van")
    app.keys("Return")
    (van,) = stored(app, 0)
    assert (van.name, van.origin, van.box) == ("<b>van", "user", near(40, 30, 120, 100))
    assert panel.classes.names == ["<b>van"]

    app.drag_frame((80, 60), (100, 70))
    assert stored(app, 0)[0].box == near(60, 40, 140, 110)
    app.hover_frame(140, 110)
    assert app.workspace.view.viewport().cursor().shape() == Qt.CursorShape.SizeFDiagCursor
    app.drag_frame((140, 110), (200, 150))
    app.drag_frame((60, 90), (50, 200))
    assert stored(app, 0)[0].box == near(50, 40, 200, 150)

    app.drag_frame((80, 60), (110, 90), modifiers=CTRL)
    outer, inner = stored(app, 0)
    assert inner.box == near(80, 60, 110, 90) and inner.name == "<b>van"
    for point, wanted in (((170, 120), outer), ((95, 75), inner), ((300, 220), None)):
        app.click_frame(*point)
        assert panel.editor.selected == wanted
    assert stored(app) == {0: (outer, inner)}
    assert not app.workspace.status.engine.text()


def test_the_keys_do_it_all_and_undo_it_all(app, footage):
    panel = open_label(app, footage, "car", "bus", "carrot")
    app.keys("D")
    assert stored(app, 0)[0].box == (136, 96, 184, 144)
    app.keys("Alt+Shift+Left", "Alt+Up", "E", "Alt+Shift+Right", "Alt+Down", "E", "Alt+Left")
    assert stored(app, 0)[0].box == (125, 95, 184, 144)
    assert app.selection.position.index == 0
    app.keys("2", "D", "L")
    app.type("CAR")
    app.keys("Return", "J", "L")
    app.type("b")
    app.keys("Esc", "L")
    app.type("carr")
    app.keys("Return")
    assert [label.name for label in stored(app, 0)] == ["carrot", "car"]
    app.keys("Del")
    assert [label.name for label in stored(app, 0)] == ["car"]
    end = stored(app)

    app.go("stills", 1)
    app.keys("Ctrl+Z")
    assert "Undid “Delete” on frame 0 of clip.mp4" in said(app)
    assert len(stored(app, 0)) == 2 and app.selection.source.path == "clip.mp4"
    app.keys(*["Ctrl+Z"] * 5)  # the nudges are one step
    assert stored(app, 0)[0].box == (136, 96, 184, 144)
    app.keys("Ctrl+Z", "Ctrl+Z")
    assert stored(app) == {} and said(app) == "Nothing to undo"
    app.keys(*["Ctrl+Shift+Z"] * 6, "Ctrl+Y")
    assert stored(app) == end and len(panel.canvas.boxes.marks) == 1


def test_every_key_is_listed_and_none_is_taken(app, footage):
    panel = open_label(app, footage)
    for name in ("bookmarks", "training", "jobs", "library"):  # they show beside it
        others = [s.key() for s in app.panel(name).findChildren(QShortcut)]
        others += [key for a in app.window.menus.actions.values() for key in a.shortcuts()]
        ours = Counter(s.key().toString() for s in panel.findChildren(QShortcut))
        assert max(ours.values()) == 1 and not ours.keys() & {key.toString() for key in others}
    listed = {entry for _, entries in ShortcutsDialog(app.workspace).groups for entry in entries}
    for action in panel.keys.values():
        keys = QKeySequence(action.data()).toString(QKeySequence.SequenceFormat.NativeText)
        assert (action.text().partition("\t")[0], keys) in listed


def test_proposals_are_accepted_corrected_or_refused(start_app, footage):
    app = start_app()
    panel = open_label(app, footage, "car")
    first, second, third, *rest = propose(app, panel)
    assert stored(app) == {} and all(mark.dashed for mark in panel.canvas.boxes.marks)
    panel.correct(box=third.box)
    assert panel.editor.selected == third
    app.keys("Del", "J", "Shift+A")
    panel.editor.select(second)
    app.keys("1")
    kept = [(label.name, label.box, label.origin) for label in stored(app, 0)]
    assert kept == [(first.name, first.box, "model"), ("car", second.box, "user")]
    assert [mark.dashed for mark in panel.canvas.boxes.marks[:2]] == [True, False]
    left = [label.box for label in panel.editor.offered]
    assert left and set(left) <= {label.box for label in rest}

    app.window.close()
    app = start_app()
    app.wait_for_frame()
    panel = app.panel("label")
    settle(app)
    assert [label.box for label in panel.editor.offered] == left  # the refused one stays away
    assert panel.classes.names[0] == "car"
    app.keys("R")
    assert reviewed(app) == [0] and len(stored(app, 0)) == 2 + len(left)
    assert app.selection.position.index == 5  # at 2 a second
    shown = len(panel.editor.offered)
    app.keys("A")
    assert len(stored(app, 5)) == shown and reviewed(app) == [0]
    app.keys(",")
    settle(app)
    assert panel.editor.reviewed and not panel.editor.offered
    lanes = lambda: {lane.name: lane.spans for lane in app.workspace.timeline.lanes}  # noqa: E731
    app.wait(lambda: lanes()["Labelled"] == [(0, 0), (5, 5)])
    assert lanes()["Reviewed"] == [(0, 0)]
    app.panel("search")
    assert not lanes() and not app.workspace.view.visible_overlays()
    assert app.workspace.view.tool is None


def test_a_frame_is_not_called_empty_before_the_model_has_answered(app, footage):
    panel = open_label(app, footage)
    panel.correct(model=ModelSpec("detect", str(footage / "absent")))
    app.keys("R")
    assert "still to come" in said(app)
    assert reviewed(app) == [] and panel.proposals.banner.text()
    app.keys("R")  # the model has failed, and the frame is the user's to judge
    assert reviewed(app) == [0]


@pytest.mark.verify
def test_a_model_that_takes_a_prompt_asks_for_one(app, footage):
    panel, model = open_label(app, footage), ModelSpec("detect", str(tiny_grounding_dino()))
    app.selection.set_engine(EngineSpec("torch"))
    panel.correct(None, model, threshold=0.05)
    app.wait(lambda: panel.empty.title.text() == "Type a prompt")
    panel.correct(None, model, prompt="<b>car")
    settle(app)
    app.keys("A")
    assert {label.name for label in stored(app, 0)} == {"<b>car"}


def test_a_range_is_accepted_as_tracks_that_are_edited_whole(app, footage):
    panel = open_label(app, footage, "car")
    propose(app, panel, 10)
    app.keys("J", "1")
    (mine,) = stored(app, 10)
    app.selection.set_range((5, 14))
    panel.runs.scopes.set_kind("range")
    panel.runs.scopes.samplings.setCurrentIndex(0)
    app.keys("Ctrl+R")
    app.wait(lambda: panel.runs.job)
    assert "track" in app.wait_for_jobs().summary
    accepted = stored(app)
    assert list(accepted) == list(range(5, 15))
    track = next(label.track for label in accepted[10] if label.id == mine.id)

    def names():
        return [x.name for labels in stored(app).values() for x in labels if x.track == track]

    length = len(names())
    assert track and length > 1 and names().count("car") == 1
    app.keys("Shift+L")
    assert names() == ["car"] * length
    app.keys("L")
    app.type("lorry")
    app.keys("Shift+Return")
    assert names() == ["lorry"] * length
    app.keys("Shift+Del")
    assert names() == []
    app.keys(*["Ctrl+Z"] * 3)
    assert stored(app) == accepted
    app.keys("Ctrl+Z")
    assert stored(app) == {10: (mine,)}


def test_a_box_is_continued_interpolated_and_its_range_reviewed(app, footage, monkeypatch):
    panel = open_label(app, footage, "car")
    app.keys("D", "P")
    assert "no track" in said(app)
    app.go("clip.mp4", 10)
    app.keys("C", "Alt+Shift+Right", "Alt+Shift+Right", "P")
    boxes = {index: label.box[0] for index, (label,) in stored(app).items()}
    assert boxes == {index: 136 + 2 * index for index in range(11)}
    app.go("clip.mp4", 4)
    assert panel.editor.selected.origin == "interpolated"  # the selection follows the track
    app.wait(lambda: app.workspace.timeline.lanes[-1].keys == [0, 10])

    app.selection.set_range((8, 13))
    app.keys("Shift+R")
    assert reviewed(app) == [8, 9, 10] and "3 frames with no box" in said(app)
    for answer, wanted in ((NO, [8, 9, 10]), (YES, [8, 9, 10, 11, 12, 13])):
        monkeypatch.setattr(QMessageBox, "question", lambda *_, given=answer: given)
        app.keys("Shift+R")
        assert reviewed(app) == wanted
    app.go("clip.mp4", 5)
    app.keys("R")
    settle(app)
    assert app.selection.position.index == 15  # 10 is reviewed


@pytest.mark.parametrize("source", ["clip.mp4", "stills"])
def test_any_run_of_keys_is_undone_and_redone(app, footage, source):
    panel, chance = open_label(app, footage, "car", "bus", source=source), random.Random(0)
    propose(app, panel)
    keys = "J J K A Shift+A D Del 1 2 E Alt+Left Alt+Shift+Down C C P Shift+L Shift+Del R U Esc"
    keys += " Left Left Right Right Ctrl+Z Ctrl+Shift+Z"
    for key in chance.choices(keys.split(), k=100):
        app.keys(key)
        app.wait_for_frame()
        app.wait(lambda: not (panel.spans.busy or panel.proposals.awaited))
    end, steps = (stored(app), reviewed(app)), 0
    assert end[0] and panel.editor.labels == stored(app, app.selection.position.index)
    while panel.editor.history.undo_title:
        app.keys("Ctrl+Z")
        steps += 1
    assert stored(app) == {} and not read_source(app.selection.source).snapshot.frames
    app.keys(*["Ctrl+Shift+Z"] * steps)
    assert (stored(app), reviewed(app)) == end and not app.workspace.centre.banner.text()


def test_a_box_becomes_a_mask_on_its_own_frame(app, footage):
    panel = open_label(app, footage, "car")
    panel.masker.model = ModelSpec("segment", str(tiny_sam()))
    app.keys("D", "M", "Right")
    (label,) = stored(app, 0)
    assert label.mask.size == (320, 240) and label.box == label.mask.bounds, panel.banner.text()
    assert app.selection.position.index == 1 and not panel.canvas.masks.marks
    app.keys("Ctrl+Z")
    assert stored(app, 0)[0].mask is None


def test_sam_is_not_downloaded_unasked(app, footage, monkeypatch):
    panel, asked = open_label(app, footage, "car"), []
    monkeypatch.setattr(catalog.Preset, "at_hand", lambda _: False)
    tiny = ModelSpec("segment", str(tiny_sam()))
    monkeypatch.setattr(
        masking, "Engine", lambda model, spec: asked.append(model) or Engine(tiny, spec)
    )
    app.keys("D", "M")
    assert "not on this machine" in panel.banner.text() and not stored(app, 0)[0].mask and not asked
    app.click(panel.banner.button)
    assert stored(app, 0)[0].mask and len(asked) == 1 and not panel.banner.text()


def test_a_drag_never_lands_on_another_frame(app, footage):
    panel = open_label(app, footage, "car")
    app.keys("D")
    before = stored(app)
    for start in ((20, 20), (160, 120)):  # a new box, and a move
        app.go("clip.mp4", 0)
        app.drag_frame(start, (90, 80), midway=lambda: app.go("clip.mp4", 7))
        assert stored(app) == before and not panel.canvas.boxes.marks
    app.drag_frame((20, 20), (90, 80), midway=lambda: app.keys("Esc"))
    assert stored(app) == before
    app.drag_frame((20, 20), (90, 80))
    assert list(stored(app)) == [0, 7]


def test_edits_show_before_a_slow_disk_has_them_and_quitting_waits(app, footage, monkeypatch):
    panel = open_label(app, footage, "car", "bus")
    free, write, threads = threading.Event(), store.write, []

    def slow(edit):
        threads.append(threading.current_thread())
        free.wait(30)
        return write(edit)

    monkeypatch.setattr(store, "write", slow)
    app.keys("D", "Alt+Right", "2")
    app.wait(lambda: threads)
    assert [mark.text for mark in panel.canvas.boxes.marks] == ["bus"]
    assert app.workspace.labels.waiting == 3 and threads != [threading.main_thread()]
    source = app.selection.source
    (timer := threading.Timer(0.1, free.set)).start()
    app.window.close()
    timer.join()
    (label,) = read_source(source).at(0).labels
    assert (label.name, label.box[0]) == ("bus", 137)


def test_a_failed_save_is_shown_and_made_up_for(app, footage, monkeypatch):
    panel, banner = open_label(app, footage, "car"), app.workspace.centre.banner

    def full(_):
        raise StorageError("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr(store, "write", full)
        patch.setattr(QMessageBox, "question", lambda *_: NO)
        app.keys("D")
        app.wait(lambda: "not being saved" in banner.text() and "disk is full" in banner.text())
        app.keys("Alt+Right")
        assert "Not saved: 2 edits" in panel.summary.text()
        assert not app.window.close() and app.window.isVisible()
        app.go("stills")
        app.go("clip.mp4")
        app.wait(lambda: [label.box[0] for label in panel.editor.labels] == [137])
    assert stored(app, 0)[0].box[0] == 137
    app.wait(lambda: not banner.text())


@pytest.mark.parametrize("source", ["clip.mp4", "stills"])
def test_edits_outlast_a_move_of_the_footage_and_a_change_of_folder(app, footage, source):
    panel = open_label(app, footage, "car", "bus", source=source)
    app.keys("D")
    settle(app)
    moved = footage.rename(footage.with_name("moved"))
    app.keys("2")
    app.wait(lambda: not app.workspace.labels.waiting)
    app.pause(0.2)
    assert [label.name for label in panel.editor.labels] == ["bus"]
    app.keys("Alt+Right")
    app.open(moved).go(source)
    assert [(label.name, label.box[0]) for label in stored(app, 0)] == [("bus", 137)]


def test_another_windows_edits_appear(app, footage, qtbot):
    panel = open_label(app, footage, "car")
    app.keys("D")
    settle(app)
    frame = read_source(app.selection.source).at(0)
    app.pause(0.6)
    with qtbot.waitSignal(app.workspace.labels.saved, timeout=30_000):
        store.apply(edits.add(frame, new_label("bus", (1, 2, 30, 40))))
    app.wait(lambda: [label.name for label in panel.editor.labels] == ["car", "bus"])
    assert panel.classes.names == ["car", "bus"]
    app.keys("Ctrl+Z")
    assert [label.name for label in stored(app, 0)] == ["bus"]


def test_a_data_set_is_exported(app, footage, tmp_path):
    panel = open_label(app, footage, "car")
    app.keys("D", "Ctrl+E")
    dialog = app.wait(lambda: panel.export_dialog)
    app.wait(lambda: "is reviewed" in dialog.preview.text())
    assert not dialog.start.isEnabled()
    dialog.unreviewed.setChecked(True)
    app.wait(lambda: "1 frame for training" in dialog.preview.text())
    dialog.formats.setCurrentText("YOLO and COCO")
    for folder, words in ((footage / "out", "never written to"), (tmp_path / "out", "Exported 1")):
        dialog.folder.setText(str(folder))
        app.click(dialog.start)
        app.wait_for_jobs()
        assert words in dialog.banner.text()
    coco = json.loads((tmp_path / "out" / "annotations" / "instances_train.json").read_text())
    assert [one["bbox"] for one in coco["annotations"]] == [[136, 96, 48, 48]]
    assert (tmp_path / "out" / "data.yaml").exists()
