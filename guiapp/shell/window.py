"""The main window: its toolbar, its saved layout and its closing."""

from __future__ import annotations

import logging
from pathlib import Path

from PySide6.QtCore import QByteArray, QEvent, QSize, Qt, QTimer
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QKeyEvent, QShowEvent
from PySide6.QtWidgets import QLineEdit, QSizePolicy, QToolBar

from guiapp import theme
from guiapp.shell.docked_window import DockedWindow
from guiapp.shell.focus import keeps_key, order_tabs
from guiapp.shell.menus import Menus
from guiapp.shell.welcome import Welcome
from guiapp.widgets.controls import STRETCH, Grow, action_button, holding, label, plain_tip, row
from guiapp.widgets.files import confirm
from workers.core.errors import FramescopeError
from workers.core.settings import Settings, like
from workers.thread import WorkerThread

log = logging.getLogger(__name__)

_LAYOUT_VERSION = 1
_SAVE_MS = 5000
_SEARCH_TIP = 'Describe what to find. Leave things out with a minus: car -truck -"traffic light"'


class MainWindow(DockedWindow):
    def __init__(self, settings: Settings) -> None:
        theme.apply(settings.get("theme", "system"))
        super().__init__(settings)
        workspace = self.workspace
        self.setWindowIcon(theme.logo())
        self.setAcceptDrops(True)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.NoContextMenu)
        self.menus = Menus(self)
        self.welcome = Welcome(workspace, self.menus.ask_folder, self.open_demo)
        workspace.centre.set_welcome(self.welcome)
        self.setCentralWidget(workspace.centre)
        self.setStatusBar(workspace.status)
        self._toolbar = self._add_toolbar()
        self._ordered_panels = 0
        self._closed = self._save_failed = False
        self._saver = WorkerThread("settings", self, newest_wins=True)
        self._save_timer = QTimer(self, interval=_SAVE_MS)
        self._save_timer.timeout.connect(self._save_soon)
        self._save_timer.start()
        self._restore()
        self.docks["bottom"].panel_shown.connect(self._fit_bottom)
        workspace.selection.folder_changed.connect(self._show_folder)
        workspace.memory.opened.connect(self._recall_search)
        workspace.jobs.changed.connect(self._count_jobs)
        self._show_folder()

    def event(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.ShortcutOverride and isinstance(event, QKeyEvent):
            focus = self.focusWidget()
            if focus is not None and keeps_key(focus, event):
                event.accept()
                return True
        return super().event(event)

    def focusNextPrevChild(self, forward: bool) -> bool:
        if self._ordered_panels != len(self._panels()):
            self._ordered_panels = len(self._panels())
            left, right, bottom = ([d.titleBarWidget(), d.widget()] for d in self.docks.values())
            order_tabs(self, [self._toolbar, *left, self.workspace.centre, *right, *bottom])
        return super().focusNextPrevChild(forward)

    def showEvent(self, event: QShowEvent) -> None:
        if not event.spontaneous():
            self.workspace.centre.setFocus()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(any(url.isLocalFile() for url in event.mimeData().urls()))

    def dropEvent(self, event: QDropEvent) -> None:
        paths = [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
        if paths:
            event.setDropAction(Qt.DropAction.CopyAction)
            event.accept()
            # Later, so that a dialog does not hold up the program that the file came from.
            QTimer.singleShot(0, self, lambda: self.workspace.open_path(paths[0]))

    def closeEvent(self, event: QCloseEvent) -> None:
        if self._closed:
            return
        failures = [self.workspace.labels.flush(), *(p.flush() for p in self._panels().values())]
        if (unsaved := next(filter(None, failures), None)) is not None and not confirm(
            self, "Quit", f"{unsaved.message}\n\nQuit, and lose those edits?"
        ):
            event.ignore()
            return
        self._closed = True
        self._save_timer.stop()
        self._saver.close()
        try:
            self._remember()
            self._save()
        except FramescopeError as error:
            log.warning("%s", error)
        finally:
            self._shut_down()

    def _shut_down(self) -> None:
        panels = self._panels().values()
        for dock in self.docks.values():
            dock.freeze()
        self.hide()  # jobs may take a moment to put their work away
        for panel in panels:
            panel.cancel_workers()
        self.workspace.close()
        for panel in panels:
            panel.close_workers()
        for panel in panels:
            panel.shutdown()

    def _add_toolbar(self) -> QToolBar:
        field, selection = self.workspace.search_field, self.workspace.selection
        field.setPlaceholderText("Search frames…    Ctrl+K")
        field.setAccessibleName("Search frames")
        field.setToolTip(plain_tip(_SEARCH_TIP))
        field.setClearButtonEnabled(True)
        field.setMaximumWidth(560)
        field.addAction(theme.icon("magnify", "muted"), QLineEdit.ActionPosition.LeadingPosition)
        field.textEdited.connect(lambda: self._search(now=False))
        field.returnPressed.connect(lambda: self._search(now=True))
        self.engine_picker.setFixedWidth(230)
        self.engine_picker.changed.connect(selection.set_engine)
        selection.engine_changed.connect(lambda: self.engine_picker.set_engine(selection.engine))
        opener = self.menus.actions["Open folder"]
        opener.setIconText("Open")
        search = action_button(opener, with_text=True), STRETCH, Grow(field, 4), STRETCH
        content = holding(row(*search, label("Engine", "muted"), self.engine_picker, gap=8))
        content.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
        toolbar = QToolBar(movable=False)
        toolbar.setObjectName("toolbar")
        toolbar.addWidget(content)
        self.addToolBar(toolbar)
        return toolbar

    def _search(self, *, now: bool) -> None:
        if (panel := self.workspace.show_panel("search")) is not None:
            panel.text_changed(now=now)

    def _recall_search(self) -> None:
        """Other panels can run on its hits, so it is built even if it is not in front."""
        if self.workspace.memory.get("search", {}):
            self.panel("search")

    def _show_folder(self) -> None:
        folder = self.workspace.selection.folder
        name = folder.name.replace("[*]", "[*][*]") if folder else ""
        self.setWindowTitle(f"{name} – Framescope" if name else "Framescope")

    def _count_jobs(self) -> None:
        self._dock_of("jobs").set_count("jobs", len(self.workspace.jobs.running))

    def _restore(self) -> None:
        settings = self.workspace.settings
        layout = settings.get("layout", dict[str, object]())

        def stored(key: str) -> QByteArray:
            return QByteArray.fromBase64(like(layout.get(key), "").encode(errors="ignore"))

        if not self.restoreGeometry(stored("geometry")):
            room = self.screen().availableSize()
            self.resize(QSize(1440, 860).boundedTo(room).expandedTo(QSize(960, 600)))
        self.reset_layout()
        self.restoreState(stored("docks"), _LAYOUT_VERSION)
        for area, dock in self.docks.items():
            dock.select(like(layout.get(area), ""))
        self.engine_picker.restore(settings.get("engine", {}))

    def _remember(self) -> None:
        settings, selection = self.workspace.settings, self.workspace.selection
        layout = {area: dock.current.name for area, dock in self.docks.items()}
        layout["geometry"] = self.saveGeometry().toBase64().toStdString()
        layout["docks"] = self.saveState(_LAYOUT_VERSION).toBase64().toStdString()
        settings.set("layout", layout)
        settings.set("engine", self.engine_picker.state())
        settings.set("folder", str(selection.folder or ""))
        self.workspace.remember_place()
        for name, panel in self._panels().items():
            settings.set(f"panel.{name}", panel.save_state())

    def _save(self) -> None:
        """Any thread may call it. If one of the two cannot be written, the other still is."""
        try:
            self.workspace.settings.save()
        finally:
            self.workspace.save_memory()

    def _save_soon(self) -> None:
        def failed(error: FramescopeError) -> None:
            if not self._save_failed:  # once is enough
                self._save_failed = True
                self.workspace.centre.banner.show_warning(
                    f"Settings are not being saved. {error.message}",
                    error.remedy or "Set FRAMESCOPE_HOME to a folder that can be written.",
                )

        self._remember()
        state = self.workspace.memory.state
        if self.workspace.settings.unsaved or (state is not None and state.unsaved):
            self._saver.submit(self._save, on_error=failed)
