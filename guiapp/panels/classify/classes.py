"""A frame's classes, best first. A search reaches any class of the model."""

from __future__ import annotations

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QHeaderView, QLineEdit, QTreeWidget, QTreeWidgetItem, QWidget

from guiapp import theme
from guiapp.widgets.controls import column, plain_tip
from workers.tasks.classify.result import Classification

NAME, SCORE = range(2)
_MOST_ROWS = 30
_ID = Qt.ItemDataRole.UserRole
_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter


class ClassList(QWidget):
    chosen = Signal(int)  # a class id

    def __init__(self) -> None:
        super().__init__()
        self.search = QLineEdit(placeholderText="Find a class to plot", clearButtonEnabled=True)
        self.search.setToolTip("Click a class, or press Enter, to plot its score on the timeline")
        self.rows = QTreeWidget()
        self.rows.setAccessibleName("Classes")
        self.rows.setHeaderLabels(["Class", "Score"])
        self.rows.setRootIsDecorated(False)
        self.rows.setUniformRowHeights(True)
        self.rows.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.rows.setFont(theme.tabular(self.font()))
        self.rows.setMinimumHeight(90)
        self.rows.header().setStretchLastSection(False)
        self.rows.header().setSectionResizeMode(NAME, QHeaderView.ResizeMode.Stretch)
        self.rows.setColumnWidth(SCORE, 62)
        self.rows.headerItem().setTextAlignment(SCORE, _RIGHT)
        self.setLayout(column(self.search, self.rows, gap=6))
        self._result: Classification | None = None
        self._plotted: int | None = None
        self.search.textChanged.connect(self._fill)
        self.search.returnPressed.connect(lambda: self._choose(self.rows.topLevelItem(0)))
        self.rows.itemClicked.connect(self._choose)
        self.rows.itemActivated.connect(self._choose)

    def show_classes(self, result: Classification | None, plotted: int | None) -> None:
        self._result, self._plotted = result, plotted
        self._fill()

    def _choose(self, item: QTreeWidgetItem | None) -> None:
        if item is not None and item.data(NAME, _ID) is not None:
            self.chosen.emit(item.data(NAME, _ID))

    def _fill(self) -> None:
        """Rows are reused, so that the list keeps its place while the video plays."""
        result, ids = self._result, self._listed()
        count = len(ids) or int(result is not None)
        while self.rows.topLevelItemCount() > count:
            self.rows.takeTopLevelItem(count)
        while self.rows.topLevelItemCount() < count:
            QTreeWidgetItem(self.rows).setTextAlignment(SCORE, _RIGHT)
        for number, class_id in enumerate([*ids, None][:count]):
            item = self.rows.topLevelItem(number)
            assert item is not None and result is not None
            item.setData(NAME, _ID, class_id)
            item.setDisabled(class_id is None)
            item.setSelected(class_id is not None and class_id == self._plotted)
            if class_id is None:
                texts = "The model has no such class", "", ""
            else:
                tip = f"{result.labels[class_id]} (id {class_id}). Click it to plot its score."
                texts = result.name(class_id), f"{result.scores[class_id]:.3f}", tip
            item.setText(NAME, texts[0])
            item.setText(SCORE, texts[1])
            item.setToolTip(NAME, plain_tip(texts[2]))

    def _listed(self) -> list[int]:
        """A class with just the name that was typed comes first."""
        if (result := self._result) is None:
            return []
        if not (wanted := self.search.text().strip().casefold()):
            return result.top(_MOST_ROWS)
        ranked = result.top(len(result.labels))
        found = [c for c in ranked if wanted in result.labels[c].casefold() or wanted == str(c)]
        found.sort(key=lambda class_id: result.name(class_id).casefold() != wanted)
        return found[:_MOST_ROWS]
