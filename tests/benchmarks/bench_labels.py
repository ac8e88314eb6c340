"""The longest pauses of the window's event loop while labelling among 100,000 labels."""

import gc
import os
import tempfile
from pathlib import Path

from tests.benchmarks.harness import Figure, LongestStall
from tests.support.media import write_video
from workers.media.inputs import open_source
from workers.media.labels import edits, store
from workers.media.labels.finding import read_source
from workers.media.labels.values import new_label

QUICK = bool(os.environ.get("BENCH_QUICK"))
FRAMES, PER_FRAME = 500 if QUICK else 10_000, 10


def fill(video):
    """All on one source, which is the worst case. Each track runs through every frame."""
    labels = read_source(open_source(video))
    pairs = []
    for index in range(FRAMES):
        new = [
            new_label(f"class {n % 3}", (n * 9, 5, n * 9 + 8, 40), "model", track=n + 1)
            for n in range(PER_FRAME)
        ]
        pairs.append((labels.at(index), new))
    store.apply(edits.accept(pairs))


def stalls(app, folder):
    labels, count = app.workspace.labels, f"{FRAMES * PER_FRAME:,} labels"
    panel = app.open(folder).panel("label")

    def press(*keys, rest=0.03):
        for key in keys:
            app.keys(key)
            app.pause(rest)

    def settle():
        app.wait(lambda: panel.overview.census and not (panel.spans.busy or labels.waiting))
        app.pause(0.6)  # the lanes and the collector follow

    def edit():
        for _ in range(2 if QUICK else 10):
            press("J", "Alt+Right", "Alt+Down", "2", "D", "Del", "Ctrl+Z", "Ctrl+Shift+Z", "R")
            app.drag_frame((5, 50), (40, 60))

    def step():
        press("J", *["Right"] * 60, "End", *[","] * 20, "Home")

    def whole_track():
        for key in ("J", "3", "Shift+L", "Shift+Del", "Ctrl+Z", "Ctrl+Z"):
            press(key)
            settle()

    for name, work in (
        (f"reading {count}", lambda: None),
        (f"an edit, among {count}", edit),
        (f"a step, among {count}", step),
        (f"an edit of a track of {FRAMES:,} frames", whole_track),
    ):
        before = store.stamp()
        with LongestStall() as stall:
            work()
            settle()
        assert (store.stamp() != before) == (work in (edit, whole_track))
        assert panel.overview.census.classes.total() >= FRAMES * PER_FRAME
        yield Figure(f"Longest stall: {name}", stall.ms, "ms", at_most=100)


def run():
    from PySide6.QtWidgets import QApplication

    from guiapp.shell.application import GuiThreadFirst, open_window
    from tests.e2e.driver import Driver

    with tempfile.TemporaryDirectory() as folder:
        fill(write_video(Path(folder) / "clip.mp4", FRAMES, fps=25))
        _qt, _manners = QApplication([]), GuiThreadFirst()
        app = Driver(open_window())
        app.window.resize(1280, 720)
        app.window.activateWindow()
        gc.collect()
        gc.freeze()  # as the program does
        try:
            yield from stalls(app, Path(folder))
        finally:
            app.window.close()
