"""The window's start, and the longest pauses of its event loop."""

import gc
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks.harness import Figure, LongestStall, side_by_side
from tests.support import REPOSITORY, SHARED

QUICK = bool(os.environ.get("BENCH_QUICK"))
# Both programs end once their window has been painted.
UNTIL_PAINTED = """
import os
from PySide6.QtWidgets import QApplication
def painted(*_):
    QApplication.processEvents()
    [window.repaint() for window in QApplication.topLevelWidgets() if window.isVisible()]
    os._exit(0)
QApplication.exec = painted
"""
EMPTY = """
import pyqtgraph
from PySide6.QtWidgets import QMainWindow
app, window = QApplication([]), QMainWindow()
window.setCentralWidget(pyqtgraph.GraphicsView())
window.resize(1280, 720)
window.show()
app.exec()
"""
OURS = "from guiapp.launch import main; raise SystemExit(main([]) or 1)"


def start_up():
    def program(code):
        command = [sys.executable, "-c", UNTIL_PAINTED + code]
        return lambda: subprocess.run(command, cwd=REPOSITORY, check=True, capture_output=True)

    ours, empty = side_by_side(program(OURS), program(EMPTY), rounds=1 if QUICK else 7)
    detail = f"{ours:.2f} s against {empty:.2f} s"
    return Figure(
        "Start to a usable window, against an empty one", ours / empty, at_most=2, detail=detail
    )


def scrub_while_indexing(app):
    from tests.support.siglip import tiny_siglip_spec
    from workers.core.frames import FrameRef
    from workers.core.specs import EngineSpec

    # A named engine, so that the trial of engines does not take up the time.
    app.selection.set_engine(EngineSpec("onnxruntime" if QUICK else "openvino"))
    if QUICK:
        app.workspace.use_model(tiny_siglip_spec())
    indexing, chance, shown = (
        app.open(SHARED / "data" / "clips").panel("search").indexing,
        random.Random(0),
        [],
    )
    indexing.keep_duplicates.setChecked(True)
    app.selection.frame_changed.connect(lambda _: shown.append(None))
    with LongestStall() as stall:
        indexing.index()
        deadline = None
        while indexing.running and (deadline is None or time.monotonic() < deadline):
            if deadline is None and indexing.job.progress.stage == "Indexing":
                deadline = time.monotonic() + (1 if QUICK else 25)
            source = app.selection.sources[int(time.monotonic() / 3) % len(app.selection.sources)]
            app.workspace.show(FrameRef(source, chance.randrange(source.frames)))
            app.pause(0.016)
        indexing.job.cancel()
        assert app.wait_for_jobs().error is None, indexing.job.error
    detail = f"{len(shown):,} frames shown"
    return Figure(
        "Longest stall while indexing and scrubbing", stall.ms, "ms", at_most=100, detail=detail
    )


def many_sources(app, folder):
    from tests.support.media import write_images, write_video

    count, library = 200 if QUICK else 10_000, app.panel("library")
    video = write_video(folder / "clip_0.mp4", 5).read_bytes()
    image = (write_images(folder / "clip_1", 1) / "frame_0.png").read_bytes()
    for number in range(2, count):  # one in five is a video: those take longer to list
        name, data = (".mp4", video) if number % 5 == 0 else ("/frame.png", image)
        path = folder / str(number // 100) / f"clip_{number}{name}"
        path.parent.mkdir(parents=True, exist_ok=True)
        # A `free` box at the end makes each file's content its own.
        path.write_bytes(data + b"\0\0\0\x0cfree" + number.to_bytes(4, "big"))
    began = time.monotonic()
    with LongestStall() as stall:
        app.open(folder)
        listed = time.monotonic() - began
        app.wait(lambda: app.workspace.index.status)
        bar = library.list.verticalScrollBar()
        for step in range(101):
            bar.setValue(bar.maximum() * step // 100)
            app.pause(0.016)
        for text in ("c", "clip_1", "clip_19", ""):
            library.filter.setText(text)
            app.pause(0.05)
        app.pause(0.5 if QUICK else 4)  # the folder is looked at for changes
    assert len(app.selection.sources) == count
    name = f"Longest stall while listing and browsing {count:,} sources"
    return Figure(name, stall.ms, "ms", at_most=100, detail=f"listed in {listed:.1f} s")


def large_grid(app, folder):
    from tests.support.media import write_images
    from workers.core.frames import FrameRef
    from workers.search.hits import Hit

    count = 2000 if QUICK else 100_000
    for number in range(count):  # a file takes only so many links
        part = folder / "photographs" / str(number // 10_000)
        if number % 10_000:
            os.link(part / "frame_0.png", part / f"frame_{number}.png")
        else:
            write_images(part, 1)
    app.open(folder / "photographs").wait(lambda: app.workspace.index.status)
    refs = [FrameRef(s, index) for s in app.selection.sources for index in range(s.frames)]
    hits = [Hit(ref, 0.1, None, "photograph.png", ref.index) for ref in refs]
    app.workspace.grid_requested.emit("hits")
    for name in ("photographs", "hits"):
        app.pause(0.6)  # the collector looks at all that was made here
        with LongestStall() as stall:
            if name == "hits":
                app.window.panel("search").results.collection.show_hits(hits)
                app.pause(0.05)
            app.workspace.grid_requested.emit(name)
            app.pause(0.05)
            view = app.window.grid.view
            app.wait(lambda v=view: v.visualRect(v.model().index(count - 1, 0)).isValid())
            bar = view.verticalScrollBar()
            for step in range(51):
                bar.setValue(bar.maximum() * step // 50)
                app.pause(0.016)
            for keys in ("End", "Ctrl+A", "Home", "Shift+End"):
                app.keys(keys)
                app.pause(0.05)
            for width in (1100, 1280):
                app.window.resize(width, 720)
                app.pause(0.2)
        assert sum(map(len, app.selection.picked)) == len(view.tiles) == count
        title = f"Longest stall in a grid of {count:,} {name}"
        detail = "filled, scrolled, all selected, resized"
        yield Figure(title, stall.ms, "ms", at_most=100, detail=detail)


def run():
    from PySide6.QtWidgets import QApplication

    from guiapp.shell.application import GuiThreadFirst, open_window
    from tests.e2e.driver import Driver

    yield start_up()
    _qt, _manners = QApplication([]), GuiThreadFirst()
    app = Driver(open_window())
    app.window.resize(1280, 720)
    gc.freeze()  # as the program does
    try:
        with tempfile.TemporaryDirectory() as folder:
            yield many_sources(app, Path(folder))
            app.workspace.open_folder(None)
        with tempfile.TemporaryDirectory() as folder:
            yield from large_grid(app, Path(folder))
            app.workspace.open_folder(None)
        yield scrub_while_indexing(app)
    finally:
        app.window.close()
