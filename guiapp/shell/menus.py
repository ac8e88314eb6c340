"""The window's own actions, and the menus that hold them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QActionGroup, QKeySequence
from PySide6.QtWidgets import QApplication, QMenu

from guiapp import registry, theme
from guiapp.actions import make_action
from guiapp.canvas.view import FrameView
from guiapp.shell.docked_window import DockedWindow
from guiapp.state.places import recent_places
from guiapp.state.thumbnails import to_image
from guiapp.widgets.files import PICTURES, ask_folder, ask_open_file, ask_save_file
from guiapp.widgets.picker import add_choice
from workers.core.text import file_stem


class Menus:
    """`actions` has the window's own actions by their text, without any `…`."""

    def __init__(self, window: DockedWindow) -> None:
        self._window = window
        self._workspace = workspace = window.workspace
        self._selection = workspace.selection
        self.actions: dict[str, QAction] = {}
        self._need_frame: list[QAction] = []
        for title, fill in (
            ("&File", self._fill_file),
            ("&Edit", self._fill_edit),
            ("&View", self._fill_view),
            ("&Go", self._fill_go),
            ("&Tools", self._fill_tools),
            ("&Help", self._fill_help),
        ):
            menu = QMenu(title, window)
            menu.setObjectName("topMenu")
            window.menuBar().addMenu(menu)
            fill(menu)
        transport = ("Previous frame", "Play or pause", "Next frame")
        marks: tuple[str, ...] = (
            "Mark range start",
            "Mark range end",
            "Clear range",
            "Fit to window",
        )
        marks += ("Grid, or the frame",)
        workspace.timeline.set_buttons(
            *([self.actions[t] for t in ts] for ts in (transport, marks))
        )
        workspace.player.playing_changed.connect(self._show_playing)
        self._selection.source_changed.connect(self._enable)
        self._selection.folder_changed.connect(self._enable)
        self._selection.range_changed.connect(self._enable)
        self._selection.hits_changed.connect(self._enable)
        self._enable()

    def ask_folder(self) -> None:
        if folder := ask_folder(self._window, "Open a folder of videos or images"):
            self._workspace.open_folder(folder)

    def _add(
        self, menu: QMenu, text: str, slot: Callable[[], object], keys: str = "", **looks: Any
    ) -> QAction:
        action = make_action(self._window, text, slot, keys, **looks)
        action.setShortcut(QKeySequence(keys))
        menu.addAction(action)
        self.actions[text.rstrip("…")] = action
        return action

    def _add_for_frame(self, *arguments: Any, **looks: Any) -> None:
        self._need_frame.append(self._add(*arguments, **looks))

    def _fill_file(self, menu: QMenu) -> None:
        workspace = self._workspace
        self._add(menu, "Open folder…", self.ask_folder, "Ctrl+O", icon="folder-open-outline")
        recent = QMenu("Open recent", menu)
        recent.aboutToShow.connect(partial(self._fill_recent, recent))
        menu.addMenu(recent)
        self._add(menu, "Open a video, image or model…", self._ask_file, "Ctrl+Shift+O")
        self._add(menu, "Open the demo", self._window.open_demo)
        self._add(menu, "Scan folder again", workspace.watcher.rescan, "F5", icon="refresh")
        self._add(menu, "Close folder", partial(workspace.open_folder, None), "Ctrl+W")
        menu.addSeparator()
        self._add_for_frame(menu, "Save frame…", self._save_frame, "Ctrl+S")
        clip = partial(workspace.call, "clip_export:export_range")
        self._add_for_frame(menu, "Save the marked range as a clip…", clip, "Ctrl+Shift+S")
        menu.addSeparator()
        self._add(menu, "Quit", self._window.close, "Ctrl+Q").setMenuRole(QAction.MenuRole.QuitRole)

    def _fill_edit(self, menu: QMenu) -> None:
        self._add_for_frame(menu, "Copy frame", self._copy_frame, "Ctrl+C", icon="content-copy")
        self._add_for_frame(menu, "Copy frame reference", self._copy_reference, "Ctrl+Shift+C")
        menu.addSeparator()
        self._add(menu, "Search by text", self._focus_search, "Ctrl+K", icon="magnify")
        self._add_for_frame(menu, "Search like this frame", self._search_like, "Ctrl+Shift+K")
        menu.addSeparator()
        for text, name, keys in (
            ("Bookmark this frame", "bookmark_frame", "B"),
            ("Bookmark the marked range", "bookmark_range", "Shift+B"),
            ("Tags and note…", "edit_here", "T"),
        ):
            keep = partial(self._workspace.call, f"bookmarking:{name}")
            self._add_for_frame(menu, text, keep, keys)
        menu.addSeparator()
        settings = partial(self._workspace.call, registry.SETTINGS_DIALOG)
        self._add(menu, "Settings…", settings, "Ctrl+,", icon="cog-outline")

    def _fill_view(self, menu: QMenu) -> None:
        def zoom(change: Callable[[FrameView], object]) -> Callable[[], object]:
            return lambda: [change(view) for view in self._workspace.centre.visible_views()[:1]]

        tip = "Hits, photographs and bookmarks in a grid"
        grid = self._window.toggle_grid
        self._add(menu, "Grid, or the frame", grid, "G", icon="view-grid-outline", tip=tip)
        menu.addSeparator()
        closer = self._add(menu, "Zoom in", zoom(lambda view: view.zoom_by(1.5)), "Ctrl++")
        closer.setShortcuts([QKeySequence("Ctrl++"), QKeySequence("Ctrl+=")])
        self._add(menu, "Zoom out", zoom(lambda view: view.zoom_by(1 / 1.5)), "Ctrl+-")
        self._add(
            menu, "Fit to window", zoom(FrameView.fit), "Ctrl+0", icon="fit-to-screen-outline"
        )
        self._add(menu, "Actual size", zoom(FrameView.actual_size), "Ctrl+9")
        menu.addSeparator()
        for entry in registry.PANELS:
            go = partial(self._window.go_to_panel, entry.name)
            self._add(menu, entry.title, go, entry.shortcut)
        menu.addSeparator()
        self._add(menu, "Hide or show the panels", self._window.toggle_docks, "Ctrl+\\")
        self._add(menu, "Full screen", self._toggle_full_screen, "F11")
        self._add(menu, "Reset layout", self._window.reset_layout)
        themes, group = QMenu("Theme", menu), QActionGroup(menu)
        menu.addMenu(themes)
        for mode in theme.MODES:
            choose = partial(self._workspace.set_theme, mode)
            group.addAction(self._add(themes, mode.capitalize(), choose, checkable=True))
        themes.aboutToShow.connect(lambda: self.actions[theme.mode().capitalize()].setChecked(True))

    def _fill_go(self, menu: QMenu) -> None:
        player, add = self._workspace.player, self._add_for_frame
        add(menu, "Play or pause", player.toggle, "Space", icon="play")
        add(menu, "Next frame", partial(player.step, 1), "Right", icon="chevron-right")
        add(menu, "Previous frame", partial(player.step, -1), "Left", icon="chevron-left")
        add(menu, "Forward 10 frames", partial(player.step, 10), "Shift+Right")
        add(menu, "Back 10 frames", partial(player.step, -10), "Shift+Left")
        add(menu, "First frame", partial(player.seek, 0), "Home")
        add(menu, "Last frame", partial(player.step, 1 << 40), "End")
        add(menu, "Go to frame or time…", self._workspace.timeline.ask_place, "Ctrl+G")
        menu.addSeparator()
        add(menu, "Next source", partial(self._step_source, 1), "Ctrl+Down")
        add(menu, "Previous source", partial(self._step_source, -1), "Ctrl+Up")
        self._add(menu, "Next search hit", partial(self._step_hit, 1), "N")
        self._add(menu, "Previous search hit", partial(self._step_hit, -1), "Shift+N")
        step = partial(self._workspace.call, "bookmarking:step")
        add(menu, "Next bookmark", partial(step, 1), "Ctrl+Right")
        add(menu, "Previous bookmark", partial(step, -1), "Ctrl+Left")
        menu.addSeparator()
        add(menu, "Mark range start", partial(self._mark, start=True), "I", icon="ray-start")
        add(menu, "Mark range end", partial(self._mark, start=False), "O", icon="ray-end")
        self._add(menu, "Clear range", partial(self._selection.set_range, None), "X", icon="close")

    def _fill_tools(self, menu: QMenu) -> None:
        for entry in registry.PANELS:
            if entry.area != "left":
                submenu = QMenu(entry.title, menu)
                submenu.aboutToShow.connect(partial(self._fill_panel_menu, submenu, entry.name))
                menu.addMenu(submenu)
        menu.addSeparator()
        engines = partial(self._workspace.call, registry.ENGINES_DIALOG)
        self._add(menu, "Choose engine", self._window.engine_picker.showMenu, "Ctrl+M")
        self._add(menu, "Engines and hosts…", engines, "Ctrl+Shift+M", icon="chip")

    def _fill_help(self, menu: QMenu) -> None:
        call = self._workspace.call
        keys = partial(call, registry.SHORTCUTS_DIALOG)
        self._add(menu, "Keyboard shortcuts", keys, "F1", icon="keyboard-outline")
        self._add(menu, "Copy diagnostics", partial(call, "dialogs.about:copy_diagnostics"))
        self._add(menu, "Open the log file", partial(call, "dialogs.about:open_log"))
        self._add(menu, "About Framescope", partial(call, registry.ABOUT_DIALOG))

    def _fill_recent(self, menu: QMenu) -> None:
        menu.clear()
        for place in recent_places(self._workspace.settings):
            add_choice(menu, place.folder, partial(self._workspace.open_folder, Path(place.folder)))
        if menu.isEmpty():
            add_choice(menu, "No folders yet", None)

    def _fill_panel_menu(self, menu: QMenu, name: str) -> None:
        panel = self._window.panel(name)
        borrowed = panel.menu_actions if panel else []
        for action in borrowed:
            menu.removeAction(action)  # PySide's clear() would void the entries of its submenus
        menu.clear()
        menu.addActions(borrowed)
        if menu.isEmpty():
            add_choice(menu, "Show the panel", partial(self._window.show_panel, name))

    def _enable(self) -> None:
        for action in self._need_frame:
            action.setEnabled(self._selection.source is not None)
        for text in ("Scan folder again", "Close folder", "Grid, or the frame"):
            self.actions[text].setEnabled(self._selection.folder is not None)
        for text in ("Next search hit", "Previous search hit"):
            self.actions[text].setEnabled(bool(self._selection.hits))
        self.actions["Clear range"].setEnabled(self._selection.range is not None)

    def _ask_file(self) -> None:
        title = "Open a video, an image, an ONNX file or a model card"
        if path := ask_open_file(self._window, title):
            self._workspace.open_path(path)

    def _focus_search(self) -> None:
        self._workspace.search_field.setFocus()
        self._workspace.search_field.selectAll()

    def _toggle_full_screen(self) -> None:
        self._window.setWindowState(self._window.windowState() ^ Qt.WindowState.WindowFullScreen)

    def _show_playing(self, playing: bool) -> None:
        self.actions["Play or pause"].setIcon(theme.icon("pause" if playing else "play"))

    def _step_source(self, by: int) -> None:
        sources, current = self._selection.sources, self._selection.source
        at = next((n + by for n, source in enumerate(sources) if source == current), 0)
        if 0 <= at < len(sources):
            self._workspace.show(self._selection.left_at(sources[at]))

    def _step_hit(self, by: int) -> None:
        hits, at = self._selection.hits, self._selection.hit_rank
        at = 0 if at is None else at + by
        if 0 <= at < len(hits):
            self._workspace.show(hits[at])
            self._workspace.say(f"Hit {at + 1:,} of {len(hits):,}")

    def _mark(self, *, start: bool) -> None:
        if (position := self._selection.position) is not None:
            here, end = position.index, position.source.frames - 1
            first, last = self._selection.range or (0, end)
            if start:
                self._selection.set_range((here, last if last >= here else end))
            else:
                self._selection.set_range((first if first <= here else 0, here))

    def _search_like(self) -> None:
        if (position := self._selection.position) is not None:
            self._workspace.search_like(position)

    def _copy_frame(self) -> None:
        if (frame := self._selection.frame) is not None:
            QApplication.clipboard().setImage(to_image(frame.pixels))
            self._workspace.say("Copied the frame")

    def _copy_reference(self) -> None:
        if (position := self._selection.position) is not None:
            QApplication.clipboard().setText(str(position))
            self._workspace.say(f"Copied {position}")

    def _save_frame(self) -> None:
        from workers.media.pictures import save_picture

        frame, workspace = self._selection.frame, self._workspace
        if frame is None:
            return
        name = f"{file_stem(Path(frame.ref.source.name).stem)}-{frame.ref.index}.png"
        if path := ask_save_file(self._window, "Save frame", name, PICTURES):
            save = partial(save_picture, path, frame.pixels)
            workspace.export(f"Save {path.name}", save, f"Saved {path}", workspace.report)
