"""Opening a folder, and moving about in it."""

import os
import shutil

import numpy as np
import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtWidgets import QApplication, QGraphicsRectItem, QWidget

from guiapp.canvas.linked import ViewLink
from guiapp.canvas.view import FrameView
from guiapp.widgets.controls import row
from guiapp.widgets.scope_picker import ScopePicker
from tests.e2e.steps import lay_out
from tests.support.media import number_of, numbered, write_images, write_video
from workers.core.frames import FrameRef
from workers.media.images import read_image
from workers.media.inputs import parse_frame


@pytest.fixture
def footage(tmp_path):
    folder = tmp_path / "footage"
    write_video(folder / "a.mp4", 60)
    write_video(folder / "b <b>&.mp4", 20)
    write_images(folder / "stills", 5)
    (folder / "broken.mp4").write_bytes(b"not a video")
    return folder


def shown(app):
    app.wait_for_frame()
    return number_of(app.workspace.view.pixels)


def test_a_dropped_folder_is_listed_and_a_click_opens_a_source(app, footage):
    assert app.window.welcome.isVisible()
    app.drop(footage)
    app.wait(lambda: app.selection.folder and not app.selection.scanning)
    library = app.panel("library")
    assert [r.path for r in library.model.rows] == ["a.mp4", "b <b>&.mp4", "stills", "broken.mp4"]
    assert library.summary.text() == "3 sources · 1 skipped"
    assert "&lt;b&gt;&amp;" in library.model.index(1, 0).data(Qt.ItemDataRole.ToolTipRole)
    assert shown(app) == 0 and not app.window.welcome.isVisible()
    app.click_item(library.list, 2)
    assert app.wait_for_frame().file == "stills/frame_0.png"
    app.keys("Ctrl+Up")
    assert app.wait_for_frame().ref.source.path == "b <b>&.mp4"
    assert library.list.currentIndex().row() == 1
    app.type("still", library.filter)
    assert [r.path for r in library.model.rows] == ["stills"]


def test_the_library_shows_and_sets_the_levels_of_thermal_images(app, footage):
    counts = [np.full((8, 8), 3100, np.uint16) for _ in range(2)]
    counts[0][4:], counts[1][4:] = 3000, 3510
    write_images(footage / "thermal", counts)
    levels = app.open(footage).panel("library").levels
    assert not levels.isVisible()
    assert app.go("thermal", 1).pixels[0, 0, 0] == 50
    assert (levels.black.text(), levels.white.text()) == ("3000", "3510")
    for typed, problem in (("warm", "two numbers"), ("2000", "below white")):
        levels.white.selectAll()
        app.type(typed, levels.white)
        app.keys("Return")
        app.wait(lambda problem=problem: problem in levels.problem.text(), 20)
    levels.white.selectAll()
    app.type("3255", levels.white)
    app.keys("Return")
    app.wait(lambda: app.selection.frame.pixels[0, 0, 0] == 100, 20)
    assert app.selection.position.index == 1 and app.selection.holds(app.selection.source)
    app.click(levels.auto)
    app.wait(lambda: levels.white.text() == "3510", 20)


def test_keys_and_typed_places_move_to_exact_frames(app, footage):
    app.open(footage)
    for keys, index in (("Right", 1), ("Shift+Right", 11), ("Left", 10), ("End", 59), ("Home", 0)):
        app.keys(keys)
        assert shown(app) == index
    for place, index in (("42", 42), ("0:01.5", 15), ("2s", 20), ("999", 59), ("soon", 59)):
        app.keys("Ctrl+G")
        app.type(place)
        app.keys("Return")
        assert shown(app) == index


def test_scrubbing_ends_on_the_newest_request_and_shift_marks_a_range(app, footage):
    track = app.open(footage).workspace.timeline.track
    lay_out()

    def at(index):
        return QPoint(round(track.x_of(index)), 20)

    app.drag(track, at(5), at(47))
    assert shown(app) == 47
    app.drag(track, at(30), at(10), Qt.KeyboardModifier.ShiftModifier)
    assert app.selection.range == (10, 30)
    picker = ScopePicker(app.workspace)
    picker.set_kind("range")
    assert picker.scope().frame_sets()[0].indices.tolist() == [10, 15, 20, 25, 30]
    assert picker.count.text() == "About 5 frames"
    app.go("b <b>&.mp4")
    assert (picker.kind, picker.scope()) == ("range", None), "it must not become the whole source"
    assert picker.count.text().startswith("No range is marked")
    app.keys("I", "X")
    assert app.selection.range is None


def test_playback_goes_forward_to_the_end(app, footage):
    app.open(footage).go("b <b>&.mp4", 12)
    seen = []
    app.selection.frame_changed.connect(lambda f: seen.append((f.ref.index, number_of(f.pixels))))
    app.keys("Space")
    assert app.workspace.player.playing
    app.wait(lambda: not app.workspace.player.playing)
    assert seen == sorted(set(seen)) and seen[-1] == (19, 19)
    assert all(index == number for index, number in seen)


def test_playback_waits_for_a_pacer_and_a_pause_drops_the_waiting_frame(app, footage):
    player, offered = app.open(footage).workspace.player, []
    player.set_pacer(lambda frame, show: offered.append((frame, show)))
    player.play()
    frame, show = app.wait(lambda: offered)[0]
    assert shown(app) == 0
    show()
    assert app.selection.frame is frame
    app.wait(lambda: len(offered) == 2)
    player.pause()
    offered[1][1]()
    assert app.selection.frame is frame and app.selection.position == frame.ref


def test_zoom_pan_and_pixel_readout(app, footage):
    view = app.open(footage).workspace.view
    app.go("stills", 3)
    lay_out()
    app.hover_frame(40.5, 50.5)
    red, green, blue = numbered(3)[50, 40]
    assert app.workspace.status.pixel.text() == f"x 40  y 50   RGB {red} {green} {blue}"
    fitted = view.zoom
    app.keys("Ctrl+=")
    assert view.zoom == pytest.approx(1.5 * fitted)
    before = view.box.viewRect().center()
    app.drag_frame((40, 30), (50, 30))
    assert view.box.viewRect().center().x() == pytest.approx(before.x() - 10, abs=0.5)
    app.keys("Ctrl+9")
    assert view.zoom == pytest.approx(1)
    app.keys("Ctrl+0")
    assert view.zoom == pytest.approx(fitted)


def test_an_overlay_shows_only_on_its_own_frame(app, footage):
    view = app.open(footage).workspace.view
    ref = app.go("a.mp4", 4).ref
    view.set_overlay("box", ref, [QGraphicsRectItem(1, 1, 9, 9)])
    assert view.visible_overlays() == {"box": ref}
    for source, index in (("a.mp4", 5), ("stills", 4)):
        app.go(source, index)
        assert view.visible_overlays() == {}
    app.go("a.mp4", 4)
    assert view.visible_overlays() == {"box": ref}


def test_linked_views_take_the_centre_while_their_panel_is_in_front(app, footage):
    library, frame = app.open(footage).panel("library"), app.selection.frame
    pair, views = QWidget(), (FrameView(), FrameView())
    pair.setLayout(row(*views))
    ViewLink(pair, *views)
    library.set_centre(pair)
    for view in views:
        view.set_frame(frame)
    lay_out()
    views[1].zoom_by(3)
    assert views[0].zoom == pytest.approx(views[1].zoom, rel=0.02) and not views[0].fitted
    app.window.docks["left"].close()
    assert app.workspace.centre.page is app.workspace.view


def test_a_frame_can_be_copied_referred_to_and_saved(app, footage, tmp_path, answer_dialog):
    frame = app.open(footage).go("a.mp4", 7)
    app.keys("Ctrl+Shift+C")
    assert parse_frame(QApplication.clipboard().text()).index == 7
    app.keys("Ctrl+C")
    assert QApplication.clipboard().image().pixelColor(3, 60).getRgb()[:3] == (
        *frame.pixels[60, 3],
    )
    QApplication.clipboard().clear()
    answer_dialog(tmp_path / "take.2")
    app.keys("Ctrl+S")
    app.wait_for_jobs()
    assert (read_image(tmp_path / "take.2.png") == frame.pixels).all()
    assert app.workspace.status.message.text().endswith("take.2.png")


def test_a_file_from_elsewhere_shows_without_closing_the_folder(app, footage, tmp_path):
    app.open(footage).drop(write_video(tmp_path / "sample.mp4", 9))
    app.wait(lambda: app.selection.source.path == "sample.mp4")
    app.keys("End")
    assert shown(app) == 8 and app.selection.folder == footage


def test_changed_new_and_removed_files_are_noticed(app, footage, tmp_path):
    app.open(footage).go("a.mp4", 5)
    app.selection.set_hits([app.selection.position])
    os.replace(write_video(tmp_path / "new.mp4", map(numbered, range(100, 130))), footage / "a.mp4")
    write_images(footage / "stills", 7)
    app.wait(lambda: [source.frames for source in app.selection.sources] == [30, 20, 7])
    assert shown(app) == 105 and app.selection.hits == ()
    (footage / "a.mp4").unlink()
    app.workspace.show(FrameRef(app.selection.source, 25))
    app.wait(lambda: "was removed" in app.workspace.view.message)
    assert app.selection.frame is None and app.workspace.view.pixels is None


def test_a_folder_that_goes_and_comes_back(app, footage, tmp_path):
    app.open(footage)
    shutil.move(footage, tmp_path / "away")
    app.workspace.watcher.rescan()
    app.wait(lambda: str(footage) in app.workspace.centre.banner.text())
    assert app.selection.sources == ()
    shutil.move(tmp_path / "away", footage)
    app.wait(lambda: app.selection.frame)
    assert not app.workspace.centre.banner.text()
