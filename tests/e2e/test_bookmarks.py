"""Bookmarks and clips in the real window."""

import csv
import threading

import pytest
from PySide6.QtWidgets import QApplication, QInputDialog

from guiapp import bookmarking, theme
from guiapp.dialogs.bookmark import BookmarkDialog
from tests.e2e.steps import choose
from tests.media.test_clips import numbers, played
from tests.support.comparing import colour_card
from tests.support.media import numbered, write_images, write_video
from workers.core.frames import FrameRange
from workers.core.specs import EngineSpec, ModelSpec
from workers.media.bookmarks import store
from workers.media.bookmarks.database import database_path
from workers.media.bookmarks.values import Group, SavedSearch


@pytest.fixture
def footage(tmp_path):
    write_video(tmp_path / "footage" / "a.mp4", 40)
    write_images(tmp_path / "footage" / "stills", 6)
    return tmp_path / "footage"


def spans(app):
    return [(b.frames.start, b.frames.end) for b in app.workspace.bookmarks.all]


def write_on(app, tags, note=""):
    """Fill in the dialog that has just opened."""
    app.wait(lambda: isinstance(QApplication.activeWindow(), BookmarkDialog), 10)
    app.type(tags)
    app.keys("Tab")
    app.type(note)
    app.keys("Ctrl+Return")
    app.window.activateWindow()
    app.wait(app.window.isActiveWindow, 10)


def test_by_keyboard_alone(app, footage):
    app.open(footage).go("a.mp4", 10)
    app.keys("I", "Shift+Right", "O", "Shift+B", "X", "Left", "B", "B", "T")
    write_on(app, "car, night", "<b>late")
    bookmarks = app.workspace.bookmarks
    app.wait(lambda: len(bookmarks.all) == 2 and bookmarks.all[1].note, 10)
    assert spans(app) == [(10, 20), (19, 19)] and bookmarks.all[1].label == "car, night · <b>late"
    track = app.workspace.timeline.track
    assert track.grab().toImage().pixelColor(round(track.x_of(15)), 7) == theme.colour("bookmark")
    app.go("stills", 2)
    app.keys("B")
    app.wait(lambda: len(bookmarks.all) == 3, 10)
    app.keys("Ctrl+Left", "Ctrl+Left")
    assert (app.selection.source.path, app.selection.position.index) == ("a.mp4", 10)

    app.keys("Ctrl+Shift+B")
    panel = app.panel("bookmarks")
    app.keys("Down")
    assert panel.list.hasFocus() and app.selection.position.index == 19
    app.keys("Del")
    app.wait(lambda: len(panel.list.rows) == 2, 10)
    assert app.selection.position.index == 19, "a late change must not move the viewer"
    app.keys("Ctrl+Z")
    app.wait(lambda: len(panel.list.rows) == 3, 10)
    app.keys("Ctrl+A", "F2")
    write_on(app, "all", "seen")
    app.wait(lambda: all("all" in one.tags for one in bookmarks.all), 10)
    assert [one.label for one in bookmarks.all[:2]] == [
        "all · seen",
        "car, night, all · <b>late seen",
    ]
    app.click_item(panel.list, 0)
    assert app.selection.range == (10, 20)
    app.type("LATE", panel.filter)
    assert len(panel.list.rows) == 1 and not panel.list.chosen


def test_two_windows_and_a_move(start_app, footage):
    one, two = start_app().open(footage), start_app().open(footage)
    for index, app in ((3, one), (5, two)):
        app.go("a.mp4", index)
        app.window.menus.actions["Bookmark this frame"].trigger()
    one.wait(lambda: spans(one) == spans(two) == [(3, 3), (5, 5)], 10)
    old = two.workspace.bookmarks.all[0]
    store.remove([old.id])
    two.workspace.bookmarks.edit(old, [], "written while it was removed")
    two.wait(lambda: any(b.note for b in two.workspace.bookmarks.all), 10)
    (footage / "a.mp4").rename(footage / "b.mp4")
    two.workspace.watcher.rescan()
    two.wait(lambda: len(two.workspace.bookmarks.on(two.selection.source_at("b.mp4"))) == 2, 10)
    two.wait(lambda: not two.workspace.bookmarks.missing, 10)
    (footage / "b.mp4").unlink()
    two.workspace.watcher.rescan()
    two.wait(lambda: len(two.workspace.bookmarks.missing) == 2, 10)
    assert len(two.panel("bookmarks").list.rows) == 2


def test_quitting_writes_what_is_waiting(app, footage):
    app.open(footage).go("a.mp4", 3)
    app.workspace.bookmarks.change(lambda: threading.Event().wait(0.3))
    app.keys("B")
    app.window.close()
    assert [record.anchor.start for record in store.records()] == [3]


def test_a_bookmark_that_cannot_be_saved_says_so_and_can_be_tried_again(app, footage):
    app.open(footage).go("a.mp4", 3)
    database_path().mkdir(parents=True)
    app.keys("B")
    banner = app.workspace.centre.banner
    app.wait(lambda: "bookmarks.sqlite" in banner.text(), 10)
    database_path().rmdir()
    app.click(banner.button)
    app.wait(lambda: spans(app) == [(3, 3)], 10)


def test_clips_of_the_marked_range_and_of_bookmarks(app, footage, tmp_path, answer_dialog):
    app.open(footage).go("a.mp4", 13)
    app.keys("I", "Shift+Right", "O", "Shift+B", "B")
    answer_dialog(footage / "a.mp4")
    app.keys("Ctrl+Shift+S")
    assert "would replace" in str(app.wait_for_jobs().error)
    answer_dialog(tmp_path / "one.mp4")
    app.keys("Ctrl+Shift+S")
    app.wait_for_jobs()
    assert numbers(tmp_path / "one.mp4") == [*range(13, 24)]
    assert "one.mp4,a.mp4,13,23" in (tmp_path / "one.mp4.csv").read_text()
    panel = app.panel("bookmarks")
    app.wait(lambda: len(panel.list.rows) == 2, 10)
    for entry, name in (("Export 2 clips", "all"), ("Export as CSV", "list.csv")):
        answer_dialog(tmp_path / name)
        panel.export.menu().aboutToShow.emit()
        choose(panel.export.menu(), entry)
        app.wait_for_jobs()
    assert numbers(tmp_path / "all" / "a_000023-000023.mp4") == [23]
    rows = csv.DictReader((tmp_path / "list.csv").read_text().splitlines())
    assert [row["start"] for row in rows] == ["13", "23"]


def test_they_are_a_jobs_scope(app, footage, tmp_path, answer_dialog, monkeypatch):
    app.selection.set_engine(EngineSpec("onnxruntime"))
    app.workspace.use_model(ModelSpec("segment", str(colour_card(tmp_path))))
    panel, bookmarks = app.open(footage).panel("segment"), app.workspace.bookmarks
    video, scopes = app.selection.source_at("a.mp4"), panel.runs.scopes
    bookmarks.add([FrameRange(video, 4, 11), FrameRange(video, 7, 7)], ["car"])
    bookmarks.add([FrameRange(app.selection.source_at("stills"), 1, 2)])
    monkeypatch.setattr(QInputDialog, "getText", lambda *_, **__: ("vans", True))
    found = [FrameRange(video, 30, 31)]
    bookmarking.save_search(app.workspace, SavedSearch("", ("a van",)), found, [video])
    app.wait(lambda: len(bookmarks.groups) == 3, 10)
    scopes.set_kind("bookmarks")
    assert [part.indices.tolist() for part in scopes.scope().frame_sets()] == [[5, 7, 10], [1, 2]]
    assert scopes.count.text() == "About 5 frames"
    scopes.groups.set_group(Group("search", "vans"))
    assert scopes.scope(sampled=False).frame_sets()[0].indices.tolist() == [30, 31]
    scopes.groups.set_group(Group("tag", "car"))
    answer_dialog(tmp_path / "out")
    choose(panel.runs.exports, "Export clips")
    assert app.wait_for_jobs().state == "done"
    painted = played(tmp_path / "out" / "a_000004-000011.mp4")
    assert len(painted) == 8 and len(played(tmp_path / "out" / "a_000007-000007.mp4")) == 1
    assert max(abs(p.astype(int) - numbered(n)).mean() for n, (p, _) in enumerate(painted, 4)) > 10
    bookmarks.remove([one.id for one in Group("tag", "car").of(bookmarks.all)])
    app.wait(lambda: len(bookmarks.groups) == 2, 10)
    assert scopes.scope() is None, "it must not become all bookmarks"
