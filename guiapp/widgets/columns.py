"""A flat list with a few columns, of which the first takes the room that is left."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Generic, TypeVar

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QSize, Qt
from PySide6.QtWidgets import QHeaderView, QTreeView

from guiapp import theme

Row = TypeVar("Row")
RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
Role = Qt.ItemDataRole


class ColumnModel(QAbstractTableModel, Generic[Row]):
    headings: ClassVar[tuple[str, ...]]
    right_aligned: ClassVar[bool] = True  # all but the first column
    rows: Sequence[Row] = ()

    def cell(self, row: Row, column: int, role: int) -> Any:
        raise NotImplementedError

    def set_rows(self, rows: Sequence[Row]) -> None:
        self.beginResetModel()
        self.rows = rows
        self.endResetModel()

    def rowCount(self, parent: Any = None) -> int:
        return 0 if parent is not None and parent.isValid() else len(self.rows)

    def columnCount(self, parent: Any = None) -> int:
        return len(self.headings)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> Any:
        if role == Role.TextAlignmentRole:
            return self._alignment(section)
        return self.headings[section] if role == Role.DisplayRole else None

    def data(self, index: Any, role: int = 0) -> Any:
        if role == Role.TextAlignmentRole:
            return self._alignment(index.column())
        return self.cell(self.rows[index.row()], index.column(), role)

    def _alignment(self, column: int) -> Qt.AlignmentFlag | None:
        return RIGHT if column and self.right_aligned else None


def style_columns(view: QTreeView, name: str, widths: Sequence[int]) -> None:
    """`widths` are those of all but the first column."""
    view.setAccessibleName(name)
    view.setUniformRowHeights(True)
    view.setFont(theme.tabular(view.font()))
    view.setIconSize(QSize(10, 10))
    view.header().setStretchLastSection(False)
    view.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
    for column, width in enumerate(widths, 1):
        view.setColumnWidth(column, width)


class ColumnList(QTreeView):
    def __init__(
        self, model: ColumnModel[Any], name: str, widths: Sequence[int], least_height: int
    ) -> None:
        super().__init__(rootIsDecorated=False)
        self._least_height = least_height
        model.setParent(self)
        self.setModel(model)
        style_columns(self, name, widths)

    @property
    def row(self) -> int | None:
        rows = self.selectionModel().selectedRows()
        return rows[0].row() if rows else None

    def select_row(self, row: int | None) -> None:
        self.setCurrentIndex(QModelIndex() if row is None else self.model().index(row, 0))

    def minimumSizeHint(self) -> QSize:
        return QSize(120, self._least_height)

    def sizeHint(self) -> QSize:
        return self.minimumSizeHint()
