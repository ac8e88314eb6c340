"""The classes in the frame: colour, area, and IoU where there is ground truth."""

from __future__ import annotations

import numpy as np
from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem

from guiapp import theme
from guiapp.widgets.controls import plain_tip
from workers.core.labels import class_name
from workers.core.palette import IGNORE, full_palette
from workers.tasks.segment.job import Segmented

NAME, AREA, IOU = range(3)
_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter


class Legend(QTreeWidget):
    toggled = Signal(int, bool)  # a class id, and whether it is to be painted

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Classes")
        self.setHeaderLabels(["Class", "Area", "IoU"])
        self.setRootIsDecorated(False)
        self.setUniformRowHeights(True)
        self.setSelectionMode(QTreeWidget.SelectionMode.NoSelection)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setFont(theme.tabular(self.font()))
        self.setMinimumHeight(90)
        self.header().setStretchLastSection(False)
        self.header().setSectionResizeMode(NAME, QHeaderView.ResizeMode.Stretch)
        for number in (AREA, IOU):
            self.setColumnWidth(number, 62)
            self.headerItem().setTextAlignment(number, _RIGHT)
        self.itemChanged.connect(self._changed)

    def fill(self, found: Segmented, hidden: tuple[int, ...]) -> None:
        """Largest first. A class that only the truth has is listed too."""
        iou = found.overlap.iou if found.overlap else {}
        colours, areas = full_palette(found.mask.palette), found.areas
        ids = [int(c) for c in np.argsort(-areas[:IGNORE], kind="stable") if areas[c] or c in iou]
        self.clear()
        self.setColumnHidden(IOU, found.overlap is None)
        for class_id in ids:
            name = class_name(found.mask.labels, class_id)
            score = f"{iou[class_id]:.3f}" if class_id in iou else ""
            item = QTreeWidgetItem([name, f"{areas[class_id] / areas.sum():.1%}", score])
            item.setData(NAME, Qt.ItemDataRole.UserRole, class_id)
            item.setData(NAME, Qt.ItemDataRole.DecorationRole, QColor(*colours[class_id].tolist()))
            shown = Qt.CheckState.Unchecked if class_id in hidden else Qt.CheckState.Checked
            item.setCheckState(NAME, shown)
            item.setToolTip(NAME, plain_tip(f"{name} (id {class_id}). Untick it to hide it."))
            item.setToolTip(AREA, f"{areas[class_id]:,} pixels")
            for number in (AREA, IOU):
                item.setTextAlignment(number, _RIGHT)
            self.addTopLevelItem(item)

    def _changed(self, item: QTreeWidgetItem) -> None:
        shown = item.checkState(NAME) == Qt.CheckState.Checked
        self.toggled.emit(item.data(NAME, Qt.ItemDataRole.UserRole), shown)
