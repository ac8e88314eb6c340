"""The map: see the collection, click a point, lasso frames and export them."""

import numpy as np
import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QColor
from PySide6.QtTest import QTest

from guiapp.panels.search.map_colours import palette
from guiapp.panels.search.map_tabs import DUPLICATES, MAP, OUTLIERS
from tests.e2e.steps import lay_out
from tests.support.indexing import ENGINE, noise, run_index, tiny
from tests.support.media import write_images, write_video
from workers.search.embedding_map import EmbeddingMap


@pytest.fixture
def footage(tmp_path):
    root = tmp_path / "footage"
    write_video(root / "clip.mp4", noise(30))
    write_images(root / "stills", [*noise(5, seed=1), noise(5, seed=1)[0]])
    return root


def open_tab(app, tabs, tab):
    app.click(tabs.bar, tabs.bar.tabRect(tab).center())


def hover(app, canvas, row):
    """Whether the row is under the cursor. A redraw forgets it, so this may need repeating."""
    lay_out()
    canvas.grab()
    point = canvas.mapTo(app.window, canvas.place_of(row).toPoint())
    for nudge in (QPoint(1, 0), QPoint()):
        QTest.mouseMove(app.window.windowHandle(), point + nudge)
    return canvas.hovered == row


def lasso(app, canvas, corners):
    handle = app.window.windowHandle()
    first, *others = (canvas.mapTo(app.window, QPoint(*corner)) for corner in corners)
    QTest.mousePress(handle, Qt.MouseButton.LeftButton, pos=first)
    for point in others:
        QTest.mouseMove(handle, point)
    QTest.mouseRelease(handle, Qt.MouseButton.LeftButton, pos=others[-1])


def test_from_the_map_to_frames(app, footage, answer_dialog, tmp_path, cli):
    tabs = app.open(footage).panel("search").tabs
    open_tab(app, tabs, MAP)
    assert tabs.empty.title.text() == "Nothing to map yet"
    run_index(footage)
    app.workspace.index.refresh()
    app.wait(tabs.empty.button.isVisible)
    app.click(tabs.empty.button)
    canvas = tabs.canvas
    frame_map = app.wait(lambda: canvas.shading).frame_map
    assert len(frame_map) == 36
    colour = QColor.fromRgba(int(palette(canvas.shading)[canvas.shading.levels[-1]])).name()
    assert f"{colour}'>■</span>&nbsp;stills" in tabs.key.text()

    app.wait_for_jobs()
    app.wait(lambda: hover(app, canvas, 17))
    app.click(canvas, canvas.place_of(17).toPoint())
    assert app.wait_for_frame().ref == frame_map.ref(17)

    lay_out()
    half, bottom = canvas.width() // 2, canvas.height() - 2
    lasso(app, canvas, [(2, 2), (half, 2), (half, bottom), (2, bottom)])
    picked = app.wait(lambda: app.selection.picked)
    left = {frame_map.ref(row) for row in range(36) if canvas.place_of(row).x() < half}
    assert {(s.source, i) for s in picked for i in s.indices} == {(r.source, r.index) for r in left}
    assert app.selection.scope("picked").title == f"{len(left)} picked frames"
    answer_dialog(tmp_path / "picked.csv")
    tabs.export_csv()
    answer_dialog(tmp_path / "pictures")
    tabs.export_images()
    app.wait_for_jobs()
    assert len((tmp_path / "picked.csv").read_text().splitlines()) == 1 + len(left)
    assert len(list((tmp_path / "pictures").rglob("*.png"))) == len(left)

    tabs.colours.setCurrentText("Colour by query score")
    app.selection.set_picked(())
    app.wait(lambda: "Search for" in tabs.hint.text())
    app.selection.set_engine(ENGINE)
    app.panel("search").search_like(frame_map.ref(17))
    app.wait(lambda: canvas.shading.limits)
    assert canvas.shading.values.argmax() == 17

    engines = "--engine", "onnxruntime:int8"
    cli("compare", "embed", footage / "clip.mp4", *tiny(), *engines, "-o", tmp_path / "report")
    tabs.colours.setCurrentText("Colour by engine agreement")
    app.wait(lambda: canvas.shading.kind == "agreement")
    assert np.isfinite(canvas.shading.values).tolist() == [True] * 30 + [False] * 6
    assert "Not&nbsp;compared" in tabs.key.text()

    open_tab(app, tabs, DUPLICATES)
    assert [tile.ref.index for tile in tabs.duplicates.tiles[:2]] == [0, 5]
    open_tab(app, tabs, OUTLIERS)
    app.click_item(tabs.outliers, 0)
    assert app.wait_for_frame().ref == frame_map.outliers[0].ref

    write_video(footage / "clip.mp4", noise(20, seed=4))
    app.workspace.watcher.rescan()
    app.wait(lambda: tabs.frame_map is None)


def test_a_large_map_draws_a_sample_but_picks_every_frame(app, footage):
    tabs, count = app.open(footage).panel("search").tabs, 100_000
    points = np.random.default_rng(0).random((count, 2), np.float32)
    zeros = np.zeros(count, np.int32)
    source = app.selection.source_at("clip.mp4")
    tabs.show_map(EmbeddingMap("m", (source,), zeros, np.arange(count), points, np.uint8(zeros)))
    open_tab(app, tabs, MAP)
    canvas = app.wait(lambda: tabs.canvas.shading and tabs.canvas)
    lay_out()
    picture, middle = canvas.grab().toImage(), canvas.height() // 2
    row = [picture.pixel(x, middle) for x in range(4, canvas.width() - 4)]
    assert row.count(row[0]) < 0.75 * len(row)  # the rest are points
    right, bottom = canvas.width() - 2, canvas.height() - 2
    lasso(app, canvas, [(2, 2), (right, 2), (right, bottom), (2, bottom)])
    assert len(app.wait(lambda: app.selection.picked)[0]) == count
