"""Random actions in the real window. `make soak` does 2,000; SOAK_SEED picks others."""

import logging
import os
import random
import statistics
from collections import Counter

import psutil
import pytest
from PySide6.QtCore import QPoint
from PySide6.QtGui import QAction, QDesktopServices
from PySide6.QtWidgets import (
    QAbstractButton,
    QAbstractItemView,
    QAbstractSlider,
    QApplication,
    QComboBox,
    QDialog,
    QFileDialog,
    QInputDialog,
    QMenu,
    QMessageBox,
    QTabBar,
)

from guiapp import registry
from guiapp.canvas.view import FrameView
from guiapp.live.panel import LivePanel
from tests.support.comparing import colour_card
from tests.support.media import number_of, write_images, write_video
from tests.support.sam import tiny_sam
from tests.support.siglip import tiny_siglip_spec
from tests.support.tiny_detectors import tiny_detr
from workers.core.frames import FrameRef
from workers.core.specs import EngineSpec, ModelSpec

ACTIONS = int(os.environ.get("SOAK_ACTIONS", 150))
SEED = int(os.environ.get("SOAK_SEED", 1))
# These would end the test, fetch a model or start a cluster.
LEFT_ALONE = ("quit", "demo", "download", "ray", "full screen", "by hand")
WORDS = ("a car", "<b>", "=1+1", "../x", "red -blue", "")
KEYS = ("Right", "Left", "Space", "Home", "End", "Tab", "Escape", "Shift+Right")


class Monkey:
    def __init__(self, app, folders):
        self.app = app
        self.folders = folders
        self.random = random.Random(SEED)
        self.weights = {
            self.go_to_frame: 18,
            self.press_key: 14,
            self.switch_panel: 12,
            self.trigger_action: 16,
            self.click_button: 12,
            self.use_control: 10,
            self.point_at_frame: 8,
            self.search: 4,
            self.wait_a_little: 5,
            self.open_folder: 1,
        }

    def act(self):
        (action,) = self.random.choices(list(self.weights), list(self.weights.values()))
        what = f"{action.__name__} {action() or ''}"
        self.app.pause(0.02)
        for widget in QApplication.topLevelWidgets():
            is_popup = widget is QApplication.activePopupWidget()
            if widget.isVisible() and (is_popup or isinstance(widget, QDialog)):
                widget.close()
        self.app.window.activateWindow()
        return what

    def pick(self, *kinds):
        found = [w for kind in kinds for w in self.app.window.findChildren(kind)]
        found = [w for w in found if w.isVisible() and w.isEnabled()]
        return self.random.choice(found) if found else None

    def go_to_frame(self):
        if sources := self.app.selection.sources:
            source = self.random.choice(sources)
            self.app.workspace.show(FrameRef(source, self.random.randrange(source.frames)))

    def press_key(self):
        self.app.keys(key := self.random.choice(KEYS))
        return key

    def switch_panel(self):
        self.app.window.show_panel(name := self.random.choice(registry.PANELS).name)
        return name

    def trigger_action(self):
        own = [a for panel in self.app.window._panels().values() for a in panel.menu_actions]
        own += [b for a in own if isinstance(a.parent(), QMenu) for b in a.parent().actions()]
        actions = [a for a in (*self.app.window.menus.actions.values(), *own) if allowed(a)]
        action = self.random.choice(actions)
        action.trigger()
        return action.text()

    def click_button(self):
        button = self.pick(QAbstractButton)
        has_menu = getattr(button, "menu", lambda: None)() is not None  # it would block
        if button is not None and allowed(button) and not has_menu:
            text = button.text() or button.toolTip()
            button.click()
            return text
        return None

    def use_control(self):
        widget = self.pick(QAbstractSlider, QTabBar, QComboBox, QAbstractItemView)
        if isinstance(widget, QAbstractSlider):
            widget.setValue(self.random.randint(widget.minimum(), widget.maximum()))
        elif isinstance(widget, QComboBox) and widget.findText("Embed") >= 0:
            pass  # another task would bring its full-size default model
        elif isinstance(widget, QComboBox | QTabBar) and widget.count():
            widget.setCurrentIndex(self.random.randrange(widget.count()))
        elif widget is not None:
            self.app.click(widget, self.somewhere_in(widget))
        return type(widget).__name__

    def point_at_frame(self):
        if (view := self.pick(FrameView)) is not None:
            self.app.click(view, self.somewhere_in(view))
            self.app.drag(view.viewport(), self.somewhere_in(view), self.somewhere_in(view))

    def search(self):
        field = self.app.workspace.search_field
        field.clear()
        self.app.type(self.random.choice(WORDS), field)
        self.app.keys("Return")

    def wait_a_little(self):
        self.app.pause(0.4)

    def open_folder(self):
        self.app.workspace.open_folder(self.random.choice(self.folders))

    def somewhere_in(self, widget):
        return QPoint(
            *(self.random.randint(1, max(side - 2, 1)) for side in widget.size().toTuple())
        )


def allowed(control: QAction | QAbstractButton):
    return control.isEnabled() and not any(word in control.text().lower() for word in LEFT_ALONE)


def check_picture(app):
    frame = app.selection.frame
    if frame is not None:
        assert number_of(frame.pixels) == frame.ref.index
    for view in app.window.findChildren(FrameView):
        assert set(view.visible_overlays().values()) <= {view.ref}
    for panel in app.window.findChildren(LivePanel):
        shown = getattr(panel.result, "frame", None)
        assert shown is None or frame is None or shown.ref == frame.ref


@pytest.fixture
def faults(monkeypatch, tmp_path):
    """Answers the dialogs that block, and collects the faults that workers report as our own."""
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: ("", ""))
    monkeypatch.setattr(
        QFileDialog,
        "getSaveFileName",
        lambda *a: (str(tmp_path / "out" / os.path.basename(a[2])), ""),
    )
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: "")
    monkeypatch.setattr(QInputDialog, "getText", lambda *_, **__: ("", False))
    monkeypatch.setattr(QMessageBox, "question", lambda *_: QMessageBox.StandardButton.Yes)
    monkeypatch.setattr(QDesktopServices, "openUrl", lambda _: True)
    found = []
    handler = logging.Handler()
    handler.emit = lambda record: record.exc_info and found.append(handler.format(record))
    logging.getLogger("workers").addHandler(handler)
    yield found
    logging.getLogger("workers").removeHandler(handler)


def test_random_actions(start_app, faults, tmp_path):
    folders = [tmp_path / "one", tmp_path / "<b>two"]
    for folder in folders:
        write_video(folder / "clip.mp4", 40, size=(192, 128))
        write_images(folder / "=1+1", 6)
    card = ModelSpec("segment", str(colour_card(tmp_path)))
    app = start_app()
    app.selection.set_engine(EngineSpec("onnxruntime"))
    for model in (tiny_siglip_spec(), ModelSpec("detect", str(tiny_detr())), card):
        app.workspace.use_model(model)
    app.panel("compare").use_model(card)
    app.open(folders[0])
    app.panel("label").correct(model=ModelSpec("detect", str(tiny_detr())))
    app.panel("label").masker.model = ModelSpec("segment", str(tiny_sam()))

    monkey, process, history, usage = Monkey(app, folders), psutil.Process(), [], []
    for _ in range(ACTIONS):
        history.append(monkey.act())
        assert not faults, history[-15:]
        check_picture(app)
        usage.append((process.memory_info().rss / 2**20, process.num_threads(), process.num_fds()))

    fifth = ACTIONS // 5
    fifths = [
        [statistics.median(column) for column in zip(*usage[at : at + fifth], strict=True)]
        for at in range(0, ACTIONS, fifth)
    ]
    print("MB, threads and open files in each fifth:", [list(map(round, row)) for row in fifths])
    print(Counter(action.split()[0] for action in history))
    if ACTIONS >= 1000:  # before that, panels and engines are still being started
        (memory, threads, files), last = fifths[2], fifths[4]
        assert last[0] < memory * 1.15 and last[1] <= threads + 12 and last[2] <= files + 12


@pytest.mark.verify
def test_random_actions_on_followed_objects(start_app, faults, tmp_path):
    write_video(tmp_path / "in" / "clip.mp4", 12, size=(192, 128))
    write_images(tmp_path / "in" / "=1+1", 6)
    app = start_app()
    app.selection.set_engine(EngineSpec("onnxruntime"))
    app.workspace.use_model(ModelSpec("segment", str(tiny_sam())))
    app.open(tmp_path / "in")
    monkey, history = Monkey(app, [tmp_path / "in"]), []

    def own_action():
        panel = app.window.show_panel("segment")
        (action := monkey.random.choice([*filter(allowed, panel.menu_actions)])).trigger()
        return action.text()

    for other in (monkey.switch_panel, monkey.trigger_action, monkey.search, monkey.use_control):
        del monkey.weights[other]
    del monkey.weights[monkey.click_button]
    monkey.weights |= {own_action: 30, monkey.point_at_frame: 25}
    for _ in range(2 * ACTIONS):
        history.append(monkey.act())
        assert not faults, history[-15:]
        check_picture(app)
    assert any(job.state == "done" for job in app.workspace.jobs.all)
