"""The window's process: Qt's start and end, logging, and faults that nothing else caught."""

from __future__ import annotations

import gc
import logging
import os
import signal
import sys
from pathlib import Path
from types import TracebackType

from PySide6.QtCore import QObject, QTimer
from PySide6.QtWidgets import QApplication

from guiapp.shell.window import MainWindow
from workers import __version__
from workers.core.errors import FramescopeError
from workers.core.logs import start_logging
from workers.core.progress import Notice, listening
from workers.core.settings import Settings

log = logging.getLogger(__name__)

_TRIM_AFTER_MS = 60_000
_TRIM_EVERY_MS = 15 * 60_000


class GuiThreadFirst(QObject):
    """Keeps the other threads from holding up, or corrupting, the GUI thread.

    Python collects cycles in whichever thread happens to allocate, and a widget that is destroyed
    outside the GUI thread crashes Qt. So a timer does the collecting.
    """

    def __init__(self) -> None:
        super().__init__()
        self._interval = sys.getswitchinterval()
        self._timer = QTimer(self, interval=250)
        self._timer.timeout.connect(self._collect)
        self._timer.start()
        gc.disable()
        sys.setswitchinterval(0.0005)  # one repaint takes the GIL hundreds of times

    def stop(self) -> None:
        self._timer.stop()
        sys.setswitchinterval(self._interval)
        gc.enable()

    def _collect(self) -> None:
        counts = zip(gc.get_count(), gc.get_threshold(), strict=True)
        due = [generation for generation, (count, limit) in enumerate(counts) if count > limit]
        if due:
            gc.collect(due[-1])


def open_window(path: Path | None = None, *, demo: bool = False) -> MainWindow:
    """Show a window on `path`, or on the folder that was open at the last quit."""
    settings, problems = Settings(), list[Notice | FramescopeError]()
    try:
        with listening(lambda event: problems.append(event) if isinstance(event, Notice) else None):
            settings.load()
    except FramescopeError as error:
        problems.append(error)
    window = MainWindow(settings)
    window.show()
    last = settings.get("folder", "")
    if demo:
        window.open_demo()
    elif path is not None:
        window.workspace.open_path(path)
    elif last and os.path.isdir(last):
        window.workspace.open_folder(Path(last))
    for problem in problems:
        window.workspace.report(problem)
    return window


def run_window(folder: Path | None, demo: bool = False) -> int:
    if _has_no_display():
        print("framescope: there is no display to open the window on.", file=sys.stderr)
        print("Commands need none: see `framescope --help`.", file=sys.stderr)
        return 2
    start_logging()
    app = QApplication(["framescope"])
    app.setApplicationName("Framescope")
    manners = GuiThreadFirst()
    window = open_window(folder, demo=demo)
    gc.freeze()  # a full collection then skips all that the imports made

    def uncaught(kind: type, error: BaseException, trace: TracebackType | None) -> None:
        log.error("Uncaught %s", kind.__name__, exc_info=error)
        window.workspace.report(error)

    sys.excepthook = uncaught
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: QTimer.singleShot(0, app.quit))
    app.aboutToQuit.connect(window.close)
    trimmer = QTimer(window, interval=_TRIM_AFTER_MS)
    trimmer.timeout.connect(window.workspace.trim_caches)
    trimmer.timeout.connect(lambda: trimmer.setInterval(_TRIM_EVERY_MS))
    trimmer.start()
    log.info("Framescope %s opened its window", __version__)
    status = app.exec()
    sys.excepthook = sys.__excepthook__
    manners.stop()
    return status


def _has_no_display() -> bool:
    """Qt would abort."""
    names = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    return sys.platform.startswith("linux") and not any(map(os.environ.get, names))
