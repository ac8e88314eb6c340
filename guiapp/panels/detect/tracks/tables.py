"""The list of a source's tracks, and the counts at its lines and zones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from PySide6.QtCore import QModelIndex, QSignalBlocker, Qt, Signal
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QTreeWidget, QTreeWidgetItem

from guiapp import theme
from guiapp.widgets.columns import RIGHT, ColumnList, ColumnModel, Role, style_columns
from guiapp.widgets.controls import plain_tip
from workers.tasks.detect.tracking.counters import Counter
from workers.tasks.detect.tracking.crossings import Crossing, count
from workers.tasks.detect.tracking.drawing import ARROWS, COUNTER_COLOUR, track_colour
from workers.tasks.detect.tracking.tracker import Track

_MOST_COUNT_ROWS = 4  # more scroll


class _Rows(ColumnModel[tuple[Track, list[Crossing]]]):
    headings = ("Track", "Frames", "Crossed")

    def cell(self, row: tuple[Track, list[Crossing]], column: int, role: int) -> Any:
        one, crossed = row
        if role == Role.DisplayRole:
            ways = " ".join(ARROWS[crossing.direction] for crossing in crossed)
            return (f"#{one.id} {one.label}", f"{one.first}–{one.last}", ways)[column]
        if role == Role.ToolTipRole:
            votes = [f"{name} {share:.0%}" for name, share in list(one.votes.items())[:4]]
            lines = [f"{c.counter}: {c.direction} at frame {c.index}" for c in crossed[:10]]
            return plain_tip("\n".join([f"Taken for {', '.join(votes)}", *lines]))
        if role == Role.DecorationRole and column == 0:
            return QColor(*track_colour(one.id))
        if role == Role.ForegroundRole and column == 1:
            return theme.colour("muted")
        return None


class TrackList(ColumnList):
    chosen = Signal(int)  # by the user: the frame to show

    def __init__(self) -> None:
        super().__init__(rows := _Rows(), "Tracks", (96, 66), least_height=80)
        self._rows = rows
        self._quiet = False
        self.selectionModel().selectionChanged.connect(lambda: self._choose(self.currentIndex()))
        self.clicked.connect(self._choose)

    @property
    def track_id(self) -> int | None:
        return None if self.row is None else self._rows.rows[self.row][0].id

    def set_tracks(self, tracks: Sequence[Track], crossings: Sequence[Crossing]) -> None:
        """The selection stays with its object, whose id may have changed."""
        old = None if self.row is None else self._rows.rows[self.row][0]
        scrolled = self.verticalScrollBar().value()
        crossed = defaultdict(list)
        for crossing in crossings:
            crossed[crossing.id].append(crossing)
        self._rows.set_rows([(one, crossed[one.id]) for one in tracks])
        if old is not None:
            same = (t for t in tracks if t.first == old.first and all(t.boxes[0] == old.boxes[0]))
            self.select(next((one.id for one in same), None))
        self.setColumnHidden(2, not crossings)
        self.doItemsLayout()
        self.verticalScrollBar().setValue(scrolled)

    def select(self, track_id: int | None) -> None:
        rows = (n for n, (one, _) in enumerate(self._rows.rows) if one.id == track_id)
        self._quiet = True
        self.select_row(next(rows, None))
        self._quiet = False

    def _choose(self, index: QModelIndex) -> None:
        """Under Crossed, it goes to the first crossing."""
        if not self._quiet and self.track_id is not None and index.isValid():
            one, crossed = self._rows.rows[index.row()]
            self.chosen.emit(crossed[0].index if crossed and index.column() == 2 else one.first)


class CountTable(QTreeWidget):
    """A row for each line or zone, which unfolds into its classes."""

    chosen = Signal()
    renamed = Signal(int, str)

    def __init__(self) -> None:
        super().__init__(columnCount=3)
        self.setHeaderHidden(True)
        self.setExpandsOnDoubleClick(False)
        style_columns(self, "Counts", (66, 66))
        self.setIndentation(14)
        self.setEditTriggers(QTreeWidget.EditTrigger.NoEditTriggers)
        self._folded: set[str] = set()
        self._shown: object = None
        self.itemSelectionChanged.connect(self.chosen)
        self.itemDoubleClicked.connect(lambda item: self.editItem(item.parent() or item, 0))
        self.itemChanged.connect(self._renamed)
        self.itemExpanded.connect(self._fit)
        self.itemCollapsed.connect(self._fit)

    @property
    def row(self) -> int | None:
        items = self.selectedItems()
        return self.indexOfTopLevelItem(items[0].parent() or items[0]) if items else None

    def select(self, row: int | None) -> None:
        self.setCurrentIndex(QModelIndex() if row is None else self.model().index(row, 0))

    def set_counts(self, counters: Sequence[Counter], crossings: Sequence[Crossing] | None) -> None:
        """With no `crossings`, only the names."""
        counts, row = count(crossings or (), counters), self.row
        if self._shown == (shown := (list(counts.items()), crossings is None)):
            return
        with QSignalBlocker(self):
            self.clear()
            for name, ways in counts.items():
                totals = [f"{ARROWS[way]} {sum(by.values()):,}" for way, by in ways.items()]
                item = _item(name, [] if crossings is None else totals)
                item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
                item.setData(0, Role.DecorationRole, QColor(*COUNTER_COLOUR))
                item.setToolTip(0, plain_tip(f"{name}\nDouble-click to rename it"))
                for label in sorted({label for by in ways.values() for label in by}):
                    item.addChild(_item(label, [f"{by.get(label, 0):,}" for by in ways.values()]))
                self.addTopLevelItem(item)
                item.setExpanded(name not in self._folded)
            self.select(row)
        self._shown = shown
        self._fit()

    def _renamed(self, item: QTreeWidgetItem) -> None:
        self._shown = None
        self.renamed.emit(self.indexOfTopLevelItem(item), item.text(0).strip())

    def _fit(self) -> None:
        items = list(filter(None, map(self.topLevelItem, range(self.topLevelItemCount()))))
        self._folded = {item.text(0) for item in items if not item.isExpanded()}
        rows = len(items) + sum(item.childCount() for item in items if item.isExpanded())
        height = min(rows, _MOST_COUNT_ROWS) * self.sizeHintForRow(0) + 2 * self.frameWidth()
        self.setFixedHeight(max(height, 0))
        self.setVisible(bool(items))


def _item(name: str, counts: Sequence[str]) -> QTreeWidgetItem:
    item = QTreeWidgetItem([name, *counts])
    for column in (1, 2):
        item.setTextAlignment(column, RIGHT)
    return item
