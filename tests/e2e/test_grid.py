"""The grid in the centre, and a source's context menu."""

import csv

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication

from guiapp.state.lazy import Lazy
from guiapp.widgets.thumbnail_grid import ThumbnailGrid, Tile
from tests.e2e.steps import entry
from tests.e2e.test_search import prepare, search, states
from tests.support.media import number_of, numbered, write_images, write_video
from workers.core.frames import FrameRange, FrameRef
from workers.media.images import read_image

CTRL, SHIFT = Qt.KeyboardModifier.ControlModifier, Qt.KeyboardModifier.ShiftModifier


@pytest.fixture
def footage(tmp_path):
    write_video(tmp_path / "in" / "clip.mp4", 30)
    write_images(tmp_path / "in" / "day", map(numbered, range(100, 104)))
    write_images(tmp_path / "in" / "night", map(numbered, range(200, 203)))
    return tmp_path / "in"


def click(app, view, row, modifiers):
    app.click(view, view.visualRect(view.model().index(row, 0)).center(), modifiers=modifiers)


def from_menu(view, row, text):
    view.customContextMenuRequested.emit(view.visualRect(view.model().index(row, 0)).center())
    menu = QApplication.activePopupWidget()
    action = entry(menu, text)
    menu.hide()
    action.trigger()
    menu.close()


def picked(app):
    return {part.source.path: part.indices.tolist() for part in app.selection.picked}


def test_photographs_are_selected_bookmarked_exported_and_opened(
    app, footage, tmp_path, answer_dialog
):
    centre = app.open(footage).workspace.centre
    app.keys("G")
    grid, view = app.window.grid, app.window.grid.view
    assert centre.page is grid and grid.summary.text() == "7 images"
    app.wait(lambda: view.tiles[5].title == "frame_1.png")
    app.click_item(view, 2)
    assert not app.selection.picked  # one click does not change what a job runs on
    click(app, view, 4, SHIFT)
    click(app, view, 6, CTRL)
    assert picked(app) == {"day": [2, 3], "night": [0, 2]}
    assert grid.summary.text() == "4 selected · 7 images"

    answer_dialog(tmp_path / "out")
    from_menu(view, 6, "Export 4 frames")
    assert app.wait_for_jobs().state == "done"
    saved = sorted(number_of(read_image(file)) for file in (tmp_path / "out").rglob("*.png"))
    assert saved == [102, 103, 200, 202]
    app.window.activateWindow()
    app.wait(view.hasFocus)
    app.keys("B")
    app.wait(lambda: len(app.workspace.bookmarks.all) == 4)

    app.keys("Ctrl+A")
    assert picked(app) == {"day": [0, 1, 2, 3], "night": [0, 1, 2]}
    app.keys("Home", "Right", "Return")
    assert centre.page is app.workspace.view and not app.selection.picked
    assert number_of(app.wait_for_frame().pixels) == 101
    app.keys("G", "Esc")
    assert centre.page is app.workspace.view
    app.keys("G")
    app.go("clip.mp4", 3)  # the grid has no tile for it
    assert centre.page is app.workspace.view


def test_selected_bookmarks_give_their_ranges_to_clips_and_jobs(
    app, footage, tmp_path, answer_dialog
):
    video = app.open(footage).selection.source_at("clip.mp4")
    app.workspace.bookmarks.add([FrameRange(video, *ends) for ends in ((2, 4), (9, 9), (20, 25))])
    app.click(app.wait(lambda: app.workspace.bookmarks.all and app.panel("bookmarks").enlarge))
    view = app.window.grid.view
    app.wait(lambda: len(view.tiles) == 3)
    app.click_item(view, 0)
    click(app, view, 2, CTRL)
    assert [(r.start, r.end) for r in app.selection.scope("picked").ranges] == [(2, 4), (20, 25)]
    answer_dialog(tmp_path / "clips")
    from_menu(view, 2, "Export 2 clips")
    assert app.wait_for_jobs().state == "done"
    rows = csv.DictReader((tmp_path / "clips" / "clips.csv").read_text().splitlines())
    assert [(row["start"], row["end"]) for row in rows] == [("2", "4"), ("20", "25")]

    app.window.activateWindow()
    view.setFocus()
    app.wait(view.hasFocus)
    app.keys("Del")
    app.wait(lambda: [tile.ref.index for tile in view.tiles] == [9])
    assert not app.selection.picked
    app.keys("Ctrl+Z")
    app.wait(lambda: len(view.tiles) == 3)
    view.choose(2)
    app.keys("Return")
    assert (app.selection.position.index, app.selection.range) == (20, (20, 25))


def test_only_the_tiles_in_sight_are_made(app, footage):
    ref, made = FrameRef(app.open(footage).selection.source, 0), set()
    grid = ThumbnailGrid(app.workspace.thumbnails)
    app.workspace.centre.set_grid(grid)
    grid.set_tiles(Lazy(lambda row: made.add(row) or Tile(ref, str(row)), range(100_000)))
    app.wait(lambda: 0 in made)
    grid.select(99_999)
    app.wait(lambda: 99_999 in made)
    assert len(made) < 200
    made.clear()
    app.window.resize(1100, 720)  # the same tiles stay in sight
    app.pause(0.4)
    assert grid.indexAt(grid.viewport().rect().center()).row() > 99_900


def test_one_source_is_indexed_and_searched_alone(app, footage):
    panel, library = prepare(app, footage), app.panel("library").list
    app.wait(lambda: app.workspace.index.status)

    def index_alone(row, path):
        from_menu(library, row, "Index only")
        assert app.wait_for_jobs().state == "done"
        app.wait(lambda: states(app)[path] == "Indexed")

    index_alone(1, "day")
    assert states(app) == {"clip.mp4": "Not indexed", "day": "Indexed", "night": "Not indexed"}
    from_menu(library, 2, "Search only")
    assert panel.empty.title.text() == "This source is not indexed yet"
    index_alone(2, "night")
    panel.results.grouped.setChecked(False)
    app.window.activateWindow()
    app.wait(app.window.isActiveWindow)
    assert [hit.ref.source.path for hit in search(app, panel, "a car")] == ["night"] * 3
    app.click(panel.everywhere)
    app.wait(lambda: len(app.selection.hits) == 7)

    app.click(panel.results.enlarge)
    view = app.window.grid.view
    app.click_item(view, 1)
    click(app, view, 3, SHIFT)
    before = app.selection.hits
    app.keys("Del")
    assert app.selection.hits == (before[0], *before[4:]) and app.selection.position == before[4]
