"""The list of a source's tracks, and the counts at its lines and zones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QSignalBlocker, QSize, Qt, Signal
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QHeaderView, QTreeView, QTreeWidget, QTreeWidgetItem

from guiapp import theme
from guiapp.widgets.controls import plain_tip
from workers.tasks.detect.tracking.counters import Counter
from workers.tasks.detect.tracking.crossings import Crossing, count
from workers.tasks.detect.tracking.drawing import ARROWS, COUNTER_COLOUR, track_colour
from workers.tasks.detect.tracking.tracker import Track

_HEADINGS = ("Track", "Frames", "Crossed")
_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
_Role = Qt.ItemDataRole
_MOST_COUNT_ROWS = 4  # more scroll


def _style(view: QTreeView, name: str, widths: Sequence[int]) -> None:
    view.setAccessibleName(name)
    view.setUniformRowHeights(True)
    view.setFont(theme.tabular(view.font()))
    view.setIconSize(QSize(10, 10))
    view.header().setStretchLastSection(False)
    view.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
    for column, width in enumerate(widths, 1):
        view.setColumnWidth(column, width)


class _Rows(QAbstractTableModel):
    def __init__(self, parent: QTreeView) -> None:
        super().__init__(parent)
        self.tracks: Sequence[Track] = ()
        self.crossed: dict[int, list[Crossing]] = {}

    def rowCount(self, parent: Any = None) -> int:
        return 0 if parent is not None and parent.isValid() else len(self.tracks)

    def columnCount(self, parent: Any = None) -> int:
        return len(_HEADINGS)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> Any:
        if role == _Role.TextAlignmentRole and section:
            return _RIGHT
        return _HEADINGS[section] if role == _Role.DisplayRole else None

    def data(self, index: Any, role: int = 0) -> Any:
        one = self.tracks[index.row()]
        crossed = self.crossed.get(one.id, ())
        if role == _Role.DisplayRole:
            ways = " ".join(ARROWS[crossing.direction] for crossing in crossed)
            return (f"#{one.id} {one.label}", f"{one.first}–{one.last}", ways)[index.column()]
        if role == _Role.ToolTipRole:
            votes = [f"{name} {share:.0%}" for name, share in list(one.votes.items())[:4]]
            lines = [f"{c.counter}: {c.direction} at frame {c.index}" for c in crossed[:10]]
            return plain_tip("\n".join([f"Taken for {', '.join(votes)}", *lines]))
        if role == _Role.DecorationRole and index.column() == 0:
            return QColor(*track_colour(one.id))
        if role == _Role.ForegroundRole and index.column() == 1:
            return theme.colour("muted")
        return _RIGHT if role == _Role.TextAlignmentRole and index.column() else None


class TrackList(QTreeView):
    chosen = Signal(int)  # by the user: the frame to show

    def __init__(self) -> None:
        super().__init__(rootIsDecorated=False)
        self._rows = _Rows(self)
        self._quiet = False
        self.setModel(self._rows)
        _style(self, "Tracks", (96, 66))
        self.selectionModel().selectionChanged.connect(lambda: self._choose(self.currentIndex()))
        self.clicked.connect(self._choose)

    @property
    def track_id(self) -> int | None:
        rows = self.selectionModel().selectedRows()
        return self._rows.tracks[rows[0].row()].id if rows else None

    def set_tracks(self, tracks: Sequence[Track], crossings: Sequence[Crossing]) -> None:
        """The selection stays with its object, whose id may have changed."""
        old = next((one for one in self._rows.tracks if one.id == self.track_id), None)
        scrolled = self.verticalScrollBar().value()
        self._rows.beginResetModel()
        self._rows.tracks, self._rows.crossed = tracks, defaultdict(list)
        for crossing in crossings:
            self._rows.crossed[crossing.id].append(crossing)
        self._rows.endResetModel()
        if old is not None:
            same = (t for t in tracks if t.first == old.first and all(t.boxes[0] == old.boxes[0]))
            self.select(next((one.id for one in same), None))
        self.setColumnHidden(2, not crossings)
        self.doItemsLayout()
        self.verticalScrollBar().setValue(scrolled)

    def select(self, track_id: int | None) -> None:
        row = next((n for n, one in enumerate(self._rows.tracks) if one.id == track_id), None)
        self._quiet = True
        self.setCurrentIndex(QModelIndex() if row is None else self._rows.index(row, 0))
        self._quiet = False

    def minimumSizeHint(self) -> QSize:
        return QSize(120, 80)

    def sizeHint(self) -> QSize:
        return self.minimumSizeHint()

    def _choose(self, index: QModelIndex) -> None:
        """Under Crossed, it goes to the first crossing."""
        if not self._quiet and self.track_id is not None and index.isValid():
            one = self._rows.tracks[index.row()]
            crossed = self._rows.crossed.get(one.id) if index.column() == 2 else None
            self.chosen.emit(crossed[0].index if crossed else one.first)


class CountTable(QTreeWidget):
    """A row for each line or zone, which unfolds into its classes."""

    chosen = Signal()
    renamed = Signal(int, str)

    def __init__(self) -> None:
        super().__init__(columnCount=3)
        self.setHeaderHidden(True)
        self.setExpandsOnDoubleClick(False)
        _style(self, "Counts", (66, 66))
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
                item.setData(0, _Role.DecorationRole, QColor(*COUNTER_COLOUR))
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
        item.setTextAlignment(column, _RIGHT)
    return item
