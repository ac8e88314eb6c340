"""The window as a whole: what it remembers, its menus, its jobs and its faults."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from PySide6.QtWidgets import QApplication, QMenu, QWidget

from guiapp import registry, theme
from guiapp.dialogs.about import AboutDialog
from guiapp.dialogs.settings import SettingsDialog
from guiapp.dialogs.shortcuts import ShortcutsDialog
from tests.support import REPOSITORY
from tests.support.media import write_video
from workers.core.errors import InputError
from workers.core.logs import log_file
from workers.core.paths import cache_dir
from workers.core.progress import Notice, Progress
from workers.core.settings import Settings, settings_file
from workers.core.specs import EngineSpec


@pytest.fixture
def footage(tmp_path):
    for name in ("a.mp4", "b.mp4"):
        write_video(tmp_path / "footage" / name, 20)
    return tmp_path / "footage"


def store_settings(text):
    settings_file().parent.mkdir(parents=True)
    settings_file().write_text(text)


def endless(ended):
    try:
        for done in range(10**9):
            time.sleep(0.01)
            yield Progress("Counting", done, 10**6)
    finally:
        ended.set()


def test_layout_theme_engine_and_position_come_back(start_app, footage):
    first = start_app().open(footage)
    first.go("b.mp4", 13)
    first.workspace.set_theme("light")
    first.selection.set_engine(EngineSpec("openvino", "int8", batch_size=4, options={"a": "b"}))
    first.window.docks["left"].close()
    first.panel("match")
    first.window.close()
    theme.apply("dark")
    second = start_app()
    assert second.wait_for_frame().ref == first.selection.position
    assert not theme.is_dark() and second.window.docks["left"].isHidden()
    assert second.window.engine_picker.title == "openvino:int8 (batch 4, a=b)"
    assert list(second.window.docks["right"].panels) == ["match"]  # the others are not built
    second.keys("Ctrl+W")
    second.click(second.wait(lambda: second.window.welcome.recent)[0])
    assert second.wait_for_frame().ref.index == 13


def test_the_released_settings_open(start_app):
    settings_file().parent.mkdir(parents=True)
    shutil.copy(Path(__file__).parents[1] / "samples/settings-v1/settings.json", settings_file())
    app = start_app()
    assert app.panel("search").indexing.fps.value() == 4
    assert app.selection.engine == EngineSpec("openvino", "int8", batch_size=4)
    app.click(app.window.welcome.recent[0])
    assert "is not there" in app.workspace.centre.banner.text()


@pytest.mark.parametrize(
    ("text", "message"),
    [("{oops", "line 1: not valid JSON"), ('{"version": 9}', "Upgrade Framescope")],
)
def test_unusable_settings_are_explained_and_kept(start_app, footage, text, message):
    store_settings(text)
    app = start_app(footage)
    assert message in app.workspace.centre.banner.text()
    app.wait_for_frame()
    app.window.close()
    assert text in [file.read_text() for file in settings_file().parent.glob("settings.json*")]


def test_settings_of_the_wrong_shape_do_no_harm(start_app):
    values = {
        "theme": "sepia",
        "engine": {"name": "???", "options": 3},
        "recent": [3, {"folder": "\0", "index": "x"}],
        "folder": "\0",
        "layout": {"docks": "é!", "geometry": 4, "right": "nothing"},
        "panel.search": {"fps": "fast", "model": {"name": 3}, "count": []},
    }
    store_settings(json.dumps({"version": 1, "values": values}))
    assert start_app().panel("search").indexing.fps.value() == 2


def test_a_home_that_cannot_be_written_is_named_and_browsing_works(
    start_app, footage, tmp_path, monkeypatch
):
    (tmp_path / "blocked").write_text("permissions would not stop root")
    monkeypatch.setenv("FRAMESCOPE_HOME", str(tmp_path / "blocked"))
    monkeypatch.setattr("guiapp.shell.window._SAVE_MS", 50)
    app = start_app(footage)
    app.wait_for_frame()
    message = app.workspace.centre.banner.text
    app.wait(lambda: "FRAMESCOPE_HOME" in message())
    assert str(tmp_path / "blocked") in message()


def test_jobs_show_progress_messages_and_errors_and_can_be_cancelled(app):
    def fails():
        yield Notice("<b>one</b> was skipped", failed=True)
        raise InputError("two is unreadable.", "Copy it again.")

    panel, ended = app.panel("jobs"), threading.Event()
    failed = app.workspace.jobs.start("Fails", fails)
    counting = app.workspace.jobs.start("Counts", lambda: endless(ended))
    app.wait(lambda: "left" in panel.rows[counting].status.text() and not failed.running)
    assert "frames/s" in panel.rows[counting].status.text()
    assert panel.rows[failed].status.text() == "two is unreadable."
    assert panel.rows[failed].messages.toPlainText().startswith("<b>one</b> was skipped\n")
    app.click(panel.rows[counting].cancel)
    app.wait_for_jobs()
    assert (failed.state, counting.state) == ("failed", "cancelled") and ended.is_set()


@pytest.mark.parametrize("leave", ["quit", "open"])
def test_leaving_ends_a_job(app, footage, leave):
    ended = threading.Event()
    job = app.workspace.jobs.start("Counts", lambda: endless(ended))
    app.wait(lambda: job.progress.done)
    if leave == "quit":
        app.keys("Ctrl+Q")
    else:
        app.open(footage).wait_for_jobs()
    assert ended.is_set()


def test_every_panel_loads_and_no_two_live_shortcuts_clash(app):
    app.keys("F1")
    groups = dict(app.window.findChild(ShortcutsDialog).groups)
    assert all(app.window.panel(entry.name) for entry in registry.PANELS)
    assert ("Index the folder", "Ctrl+R") in groups["Search"]

    def keys_of(*titles):
        return [keys for title in titles for _, keys in groups.get(title, ()) if keys]

    always = keys_of("File", "Edit", "View", "Go", "Tools", "Help")
    for right in (entry.title for entry in registry.PANELS if entry.area == "right"):
        for bottom in (entry.title for entry in registry.PANELS if entry.area == "bottom"):
            live = always + keys_of(right, bottom)
            assert not {keys for keys in live if live.count(keys) > 1}, (right, bottom)


def test_a_panels_submenus_outlive_the_refilling_of_its_menu(app):
    listings = [ShortcutsDialog(app.workspace).groups for _ in range(3)]
    assert ("Delete the box", "Del") in dict(listings[0])["Boxes"]
    assert listings[0] == listings[1] == listings[2]
    assert "Boxes" in [action.text() for action in app.window.panel("label").menu_actions]


def test_about_and_diagnostics_name_versions_and_licences(app):
    app.window.menus.actions["About Framescope"].trigger()
    first = app.window.findChild(AboutDialog).tree.topLevelItem(0).child(0)
    assert first.text(0) == "PySide6-Essentials" and "LGPL" in first.text(2)
    app.window.menus.actions["Copy diagnostics"].trigger()
    assert f"PySide6-Essentials {first.text(1)}" in QApplication.clipboard().text()
    QApplication.clipboard().clear()


def test_settings_show_and_clear_a_cache_and_save_the_cap(app, monkeypatch):
    monkeypatch.delenv("FRAMESCOPE_GRAPH_CACHE")
    (cache_dir() / "results").mkdir(parents=True)
    (cache_dir() / "results" / "old.npz").write_bytes(bytes(1_500_000))
    app.keys("Ctrl+,")
    dialog = app.window.findChild(SettingsDialog)
    app.wait(lambda: dialog.sizes["results"].text() == "1.5 MB")
    app.click(dialog.clear_buttons["results"])
    app.wait(lambda: dialog.sizes["results"].text() == "0.0 MB")
    dialog.cap.setValue(3)
    app.window.close()
    assert Settings().load().get("cache_cap_gb", 0.0) == 3


def test_tab_goes_from_toolbar_to_library_to_timeline_to_panel(app, footage):
    window, visited = app.open(footage).window, []
    app.wait(lambda: app.workspace.index.status)  # the Search panel gains a button with it
    app.keys("Ctrl+K")
    for _ in range(40):
        app.keys("Tab")
        visited.append(window.focusWidget())
    stops = (
        window.engine_picker,
        window.panel("library").list,
        app.workspace.timeline.place,
        window.docks["right"].tabs,
        window.panel("search").indexing.start,
        window.docks["bottom"].tabs,
    )
    assert sorted(stops, key=visited.index) == list(stops)
    options = window.panel("search").indexing.show_options
    window.panel("search").indexing.start.setFocus()
    app.keys("Tab")  # only a button that the keyboard reached takes Space
    app.keys("Space")
    assert options.isChecked() and not app.workspace.player.playing


def test_selected_text_is_copied_rather_than_the_frame(app, footage):
    job = app.open(footage).workspace.jobs.start("Talks", lambda: (n for n in [Notice("hello")]))
    row = app.panel("jobs").rows[job]
    app.wait_for_jobs()
    app.click(row.more)
    row.messages.setFocus()
    row.messages.selectAll()
    app.keys("Ctrl+C")
    assert QApplication.clipboard().text() == "hello"
    QApplication.clipboard().clear()


@pytest.mark.skipif(os.name != "posix", reason="uses SIGTERM")
def test_the_program_opens_a_folder_and_ends_cleanly_when_told_to(footage):
    command = [sys.executable, REPOSITORY / "main.py", footage]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as program:
        while program.poll() is None and not (
            log_file().exists() and "opened its window" in log_file().read_text()
        ):
            time.sleep(0.05)
        program.send_signal(signal.SIGTERM)
        complaints = program.communicate()[1]
    assert program.returncode == 0 and "QThread" not in complaints and "Traceback" not in complaints
    assert Settings().load().get("folder", "") == str(footage)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_no_display_is_explained(cli, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    assert "no display" in cli(expect=2).err


def test_every_widget_belongs_to_the_window_and_so_ends_with_it(start_app):
    """One with no parent would go on hearing the theme, among widgets that are gone."""
    before = set(QApplication.topLevelWidgets())
    app = start_app()
    assert all(app.window.panel(entry.name) for entry in registry.PANELS)
    new = set(QApplication.topLevelWidgets()) - before - {app.window}
    # pyqtgraph keeps its plots' menus apart, and the bare QWidget in which it made each one.
    strays = [type(one) for one in new if one.parent() is None and not isinstance(one, QMenu)]
    assert set(strays) <= {QWidget}
