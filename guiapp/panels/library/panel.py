"""The list of sources, with a filter."""

from __future__ import annotations

from functools import partial

from PySide6.QtCore import QModelIndex, QPoint, Qt
from PySide6.QtWidgets import QApplication, QHeaderView, QLineEdit, QMenu, QTableView

from guiapp import theme
from guiapp.panel import Panel
from guiapp.panels.library.levels import LevelsEditor
from guiapp.panels.library.rows import Offline, Row, RowPainter, Rows
from guiapp.widgets.controls import ElidedLabel, column, set_role
from guiapp.widgets.messages import EmptyState
from guiapp.widgets.picker import add_choice
from guiapp.workspace import Workspace
from workers.core.frames import Skipped, Source
from workers.core.text import counted


class LibraryPanel(Panel):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._offline: tuple[str, ...] = ()
        self._following = False
        self.filter = QLineEdit(placeholderText="Filter by name", clearButtonEnabled=True)
        self.filter.addAction(
            theme.icon("filter-variant", "muted"), QLineEdit.ActionPosition.LeadingPosition
        )
        self.model = Rows(workspace)
        self.list = self._make_list()
        self.empty = EmptyState("folder-multiple-image", "")
        self.summary = ElidedLabel(role="muted")
        self.summary.setContentsMargins(4, 0, 0, 0)
        self.levels = LevelsEditor(workspace, self.make_worker("levels"))
        parts = self.filter, self.list, self.empty, self.levels, self.summary
        self.setLayout(column(*parts, margin=8, gap=6))
        self.filter.textChanged.connect(self._refresh)
        self.selection.sources_changed.connect(self._refresh)
        self.selection.source_changed.connect(self._follow_source)
        workspace.index.changed.connect(self._index_changed)
        workspace.thumbnails.ready.connect(self.list.viewport().update)
        self._refresh()
        self._index_changed()

    def _make_list(self) -> QTableView:
        view = QTableView(showGrid=False)
        view.setTabKeyNavigation(False)
        view.setMouseTracking(True)
        view.setAccessibleName("Sources")
        view.setModel(self.model)
        view.setItemDelegate(RowPainter(self.model))
        view.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        view.setVerticalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        view.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        view.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        view.horizontalHeader().hide()
        view.verticalHeader().setDefaultSectionSize(3 * self.fontMetrics().height() + 15)
        view.verticalHeader().hide()
        set_role(view, "bare")
        view.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        view.customContextMenuRequested.connect(self._open_menu)
        view.clicked.connect(self._open)
        view.selectionModel().selectionChanged.connect(self._selected)
        return view

    def _refresh(self) -> None:
        selection, wanted = self.selection, self.filter.text().strip().casefold()
        everything: list[Row] = [
            *selection.sources,
            *map(Offline, self._offline),
            *selection.skipped,
        ]
        rows = (
            [row for row in everything if wanted in row.path.casefold()] if wanted else everything
        )
        scrolled = self.list.verticalScrollBar().value()
        self.model.set_rows(rows)
        self._follow_source()
        self.list.verticalScrollBar().setValue(scrolled)
        self.list.setVisible(bool(rows))
        self.empty.setVisible(not rows)
        self.filter.setVisible(bool(everything or wanted))
        if selection.folder is None:
            self.empty.set_text("No folder is open", "Its videos and images will be listed here.")
        elif selection.scanning:
            self.empty.set_text("Scanning…")
        elif everything:
            self.empty.set_text("No name matches", "Change or clear the filter.")
        else:
            self.empty.set_text("No footage here", "Open a folder that holds videos or images.")
        parts = [counted(len(selection.sources), "source")]
        parts += [f"{len(selection.skipped):,} skipped"] if selection.skipped else []
        parts += [f"{len(self._offline):,} offline"] if self._offline else []
        parts += ["scanning…"] if selection.scanning else []
        self.summary.setText(" · ".join(parts) if everything else "")

    def _index_changed(self) -> None:
        status = self.workspace.index.status
        offline = status.offline if status else ()
        if offline != self._offline:
            self._offline = offline
            self._refresh()
        self.list.viewport().update()

    def _follow_source(self) -> None:
        source = self.selection.source
        path = source.path if source and source.root == self.selection.folder else None
        at = next((n for n, row in enumerate(self.model.rows) if row.path == path), -1)
        self._following = True
        self.list.setCurrentIndex(self.model.index(at, 0))
        self._following = False

    def _selected(self) -> None:
        if not self._following:
            for index in self.list.selectedIndexes():
                self._open(index)

    def _open_menu(self, point: QPoint) -> None:
        at = self.list.indexAt(point).row()
        if at < 0 or not isinstance(source := self.model.rows[at], Source):
            return
        menu = QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        add_choice(menu, "Search only this source", partial(self._search_alone, source))
        add_choice(menu, "Index only this source", partial(self._index_alone, source))
        if source.kind != "video":
            add_choice(menu, "Show its images in the grid", partial(self._show_images, source))
        menu.addSeparator()
        add_choice(
            menu, "Copy path", partial(QApplication.clipboard().setText, str(source.location))
        )
        menu.popup(self.list.viewport().mapToGlobal(point))

    def _search_alone(self, source: Source) -> None:
        if (panel := self.workspace.show_panel("search")) is not None:
            panel.search_only(source.path)
            self.workspace.search_field.setFocus()

    def _index_alone(self, source: Source) -> None:
        if (panel := self.workspace.show_panel("search")) is not None:
            panel.index_only(source)

    def _show_images(self, source: Source) -> None:
        if source != self.selection.source:
            self.workspace.show(self.selection.left_at(source))
        self.workspace.grid_requested.emit("photographs")

    def _open(self, index: QModelIndex) -> None:
        row = self.model.rows[index.row()]
        if isinstance(row, Source) and row != self.selection.source:
            self.workspace.show(self.selection.left_at(row))
        elif isinstance(row, Skipped):
            self.workspace.say(f"{row.path}: {row.reason}")
