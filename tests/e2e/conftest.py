"""A real window for each test. One that leaks a thread or a process, or raises in a slot, fails."""

import gc
import threading
import time

import psutil
import pytest
from PySide6.QtCore import QEvent
from PySide6.QtWidgets import QApplication, QFileDialog

from guiapp.shell.application import GuiThreadFirst, open_window
from tests.e2e.driver import Driver
from workers.thread import WorkerThread

GRACE_SECONDS = 15


def _children():
    found = set()
    for child in psutil.Process().children(recursive=True):
        try:
            if child.status() != psutil.STATUS_ZOMBIE:
                found.add(child)
        except psutil.NoSuchProcess:
            pass
    return found


@pytest.fixture
def start_app(qtbot, home):
    """Opens a window, as `framescope [PATH]` does. Call it again to test the next start."""
    threads, children = set(threading.enumerate()), _children()
    manners, drivers = GuiThreadFirst(), []

    def start(path=None, *, demo=False):
        window = open_window(path, demo=demo)
        window.resize(1280, 720)
        window.activateWindow()
        drivers.append(Driver(window, qtbot))
        drivers[-1].wait(window.isActiveWindow)
        return drivers[-1]

    def leaks():
        new_threads = set(threading.enumerate()) - threads
        named = [t.name for t in new_threads if not isinstance(t, threading._DummyThread)]
        return [*named, *(_children() - children)]

    yield start
    try:
        for driver in drivers:
            driver.window.close()
    finally:
        workers = [
            worker
            for d in drivers
            for worker in d.window.findChildren(WorkerThread)
            if worker.isRunning()
        ]
        running = [worker.objectName() for worker in workers]
        for worker in workers:
            worker.close()
        for driver in drivers:
            driver.window.deleteLater()
        QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
        gc.collect()
        manners.stop()
    assert not running, f"workers outlived the window: {running}"
    deadline = time.monotonic() + GRACE_SECONDS
    while leaks() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not leaks(), f"outlived the window: {leaks()}"


@pytest.fixture
def app(start_app):
    """A `Driver` of a window with no folder open."""
    return start_app()


@pytest.fixture
def answer_dialog(monkeypatch):
    """`answer_dialog(path)` is what the user picks in the file dialogs from then on."""

    def answer(path):
        monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(path), ""))
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(path), ""))
        monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(path))

    return answer
