"""A grid of a collection, in which several tiles can be selected and acted on."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import chain, pairwise

from PySide6.QtCore import QEvent, QItemSelection, QItemSelectionModel, QPoint, Qt, Signal
from PySide6.QtGui import QKeyEvent, QKeySequence
from PySide6.QtWidgets import QListView, QMenu

from guiapp.grid.collection import Collection, Rows
from guiapp.widgets.thumbnail_grid import ThumbnailGrid
from workers.core.frames import FrameSet

_MOST_RESELECTED = 2000  # when the items change
_Flag = QItemSelectionModel.SelectionFlag


class CollectionView(ThumbnailGrid):
    """Two selected tiles or more are the picked frames, on which the panels' jobs can run.

    While it has the focus, `keys` come before the window's shortcuts.
    """

    selected = Signal()

    def __init__(self, collection: Collection, least_width: int = 136) -> None:
        self.keys: dict[str, Callable[[], object] | None] = {}  # None: the list's own meaning
        super().__init__(collection.workspace.thumbnails, least_width, collection.aspect)
        self.collection, self._selection = collection, collection.selection
        self._picked: tuple[FrameSet, ...] | None = None  # by this view
        self._refilling = False
        self.setSelectionMode(QListView.SelectionMode.ExtendedSelection)
        self.setSelectionRectVisible(True)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.keys["Return"] = self.keys["Enter"] = self._open
        self.keys["Del"] = self.remove_selected
        self.keys["B"] = partial(self._for_selected, collection.bookmark)
        self.keys["T"] = partial(self._for_selected, collection.edit)
        self.chosen.connect(collection.workspace.show)
        self.chosen.connect(lambda: collection.visited.emit(self.currentIndex().row()))
        collection.visited.connect(self._follow_visit)
        self.doubleClicked.connect(self._open)
        self.customContextMenuRequested.connect(self._open_menu)
        self.selectionModel().selectionChanged.connect(self._selection_changed)
        self._selection.position_changed.connect(self.follow_position)
        collection.changed.connect(self._refill)
        collection.described.connect(self.viewport().update)
        self._refill()

    @property
    def count_selected(self) -> int:
        return sum(map(len, self.selected_spans()))

    @property
    def rows(self) -> Rows:
        """Those that are selected."""
        spans = sorted(self.selected_spans(), key=lambda span: span.start)
        if spans and all(a.stop == b.start for a, b in pairwise(spans)):
            return range(spans[0].start, spans[-1].stop)
        return sorted(set(chain.from_iterable(spans)))

    def remove_selected(self) -> None:
        """The next one takes their place, so that one key goes through the wrong ones."""
        if rows := self.rows:
            before = self.tiles
            self.collection.remove(rows)
            if self.tiles is not before:
                self.choose(min(rows[0], len(self.tiles) - 1))

    def follow_position(self) -> None:
        """Several selected tiles stay so."""
        position, current = self._selection.position, self.currentIndex().row()
        if position is None or (current >= 0 and self.tiles[current].ref == position):
            return
        if (row := self.collection.row_of(position)) is not None and row < len(self.tiles):
            self.select(row, alone=self.count_selected < 2)

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QKeyEvent) and event.type() != QEvent.Type.KeyRelease:
            name = QKeySequence(event.keyCombination()).toString().removeprefix("Num+")
            if name in self.keys and event.type() == QEvent.Type.ShortcutOverride:
                event.accept()
                return True
            if (slot := self.keys.get(name)) is not None:
                slot()
                return True
        return super().event(event)

    def _follow_visit(self, row: int) -> None:
        if row != self.currentIndex().row():
            self.select(row)

    def _for_selected(self, act: Callable[[Rows], object]) -> None:
        if rows := self.rows:
            act(rows)

    def _open(self) -> None:
        if (row := self.currentIndex().row()) >= 0:
            self.collection.open(row)

    def _open_menu(self, point: QPoint) -> None:
        if rows := self.rows:
            menu = QMenu(self)
            menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
            self.collection.fill_menu(menu, rows)
            self.collection.changed.connect(menu.close)  # its rows would be other items
            menu.popup(self.viewport().mapToGlobal(point))

    def _refill(self) -> None:
        """What was selected stays so, where it is still listed."""
        rows = self.rows if self.count_selected <= _MOST_RESELECTED else ()
        refs, scrolled = [self.tiles[row].ref for row in rows], self.verticalScrollBar().value()
        self._refilling = True
        self.set_tiles(self.collection.tiles)
        kept = [row for row in map(self.collection.row_of, refs) if row is not None]
        if kept:
            selection = QItemSelection()
            for index in (self.model().index(row, 0) for row in kept):
                selection.select(index, index)
            self.select(kept[0])
            self.selectionModel().select(selection, _Flag.Select)
            self.verticalScrollBar().setValue(scrolled)
        self.follow_position()
        self._refilling = False
        if len(kept) != len(refs) or not refs:
            self._selection_changed()

    def _selection_changed(self) -> None:
        if self._refilling:
            return
        if self.count_selected > 1:
            self.collection.pick(self.rows)
            self._picked = self._selection.picked
        elif self._picked is not None:
            if self._picked == self._selection.picked:
                self._selection.set_picked(())
            self._picked = None
        self.selected.emit()
