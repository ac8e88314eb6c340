"""The Training panel on a long run: how long it holds up the window, and what a refresh costs."""

import os
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

from tests.benchmarks.harness import Figure, LongestStall, side_by_side

QUICK = os.environ.get("BENCH_QUICK") == "1"
POINTS = 20_000 if QUICK else 1_000_000
LINE_BYTES = 200  # so a million points come with 200 MB of log


def _grow(folder, first, count):
    losses = 2 / np.sqrt(np.arange(first, first + count) + 1) * np.random.lognormal(0, 0.3, count)
    with (folder / "metrics.jsonl").open("a") as metrics, (folder / "log.txt").open("a") as log:
        for step, loss in enumerate(losses.tolist(), first):
            metrics.write(f'{{"step": {step}, "loss": {loss:.6f}}}\n')
            log.write(f"step {step} loss={loss:.6f} ".ljust(LINE_BYTES - 1, ".") + "\n")


def _watch(app, folder, steps):
    from workers.training import runs

    panel = app.panel("training")
    panel.list.select(runs.attach(str(folder)).name)
    panel.feed.refresh()
    app.wait(
        lambda: panel.current and panel.current.step == steps - 1 and not panel.current.unread, 900
    )


def _refresher(app, folder, steps):
    """One refresh: 100 new steps are read, thinned, drawn and painted."""
    from workers.training.reading.monitor import Wanted
    from workers.training.runs import find_run

    panel, name = app.panel("training"), folder.name
    monitor = panel.feed.monitor("")
    runs, wanted = (
        [find_run(other) for other in panel.feed.runs],
        Wanted((name,), (("loss", None),)),
    )

    def refresh():
        nonlocal steps
        _grow(folder, steps, 100)
        steps += 100
        update = monitor.refresh(runs, wanted)
        assert update.snapshots[name].step == steps - 1
        panel.details.curves.show_drawings(update.drawings)
        panel.details.show_run(update.snapshots[name], stopping=False)
        panel.repaint()

    return refresh


def run():
    from PySide6.QtWidgets import QApplication

    from guiapp.shell.application import GuiThreadFirst, open_window
    from tests.e2e.driver import Driver

    _ = QApplication.instance() or QApplication([])
    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch.dict(os.environ, FRAMESCOPE_HOME=scratch),
    ):
        sizes = {Path(scratch, "short"): POINTS // 10, Path(scratch, "long"): POINTS}
        for folder, steps in sizes.items():
            folder.mkdir()
            _grow(folder, 0, steps)
        short, long = sizes
        manners, app = GuiThreadFirst(), Driver(open_window())
        try:
            app.window.resize(1280, 720)
            _watch(app, short, sizes[short])
            panel = app.panel("training")
            details = panel.details
            app.pause(0.3)
            with LongestStall() as stall:
                start = time.perf_counter()
                _watch(app, long, POINTS)
                seconds = time.perf_counter() - start
                for change in (
                    details.curves.log_scale.toggle,
                    lambda: details.show_page(details.log),
                ):
                    change()
                    app.pause(0.3)
                details.log.field.setText(f"step {POINTS - 5} ")
                app.wait(lambda: details.log.count.text() == "1 found")
                details.log.field.clear()
                details.show_page(details.curves)
                app.pause(0.5)
            size = f"{POINTS:,} points and {POINTS * LINE_BYTES / 1e6:.0f} MB of log"
            detail = f"{size}: read in {seconds:.1f} s, drawn and searched"
            yield Figure(
                "Training panel: longest stall", stall.ms, "ms", at_most=100, detail=detail
            )

            panel.feed.stop()
            app.wait(lambda: not panel.feed.busy)
            times = side_by_side(*(_refresher(app, *item) for item in sizes.items()), rounds=15)
            yield Figure(
                "Training panel: a refresh, against a run a tenth the size",
                times[1] / times[0],
                at_most=2,
                detail=f"{times[1] * 1000:.1f} ms against {times[0] * 1000:.1f} ms",
            )
        finally:
            app.window.close()
            manners.stop()
