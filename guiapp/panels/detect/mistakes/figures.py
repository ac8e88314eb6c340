"""Each class's figures, and the precision-recall curve of the one that is chosen."""

from __future__ import annotations

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QSignalBlocker, Signal
from PySide6.QtWidgets import QWidget

from guiapp import theme
from guiapp.panels.detect.mistakes.listing import Listing
from guiapp.widgets.charts import SHARE, Table, make_plot
from guiapp.widgets.controls import Grow, column, plain_tip
from workers.tasks.detect.average_precision import RECALLS
from workers.tasks.detect.mistakes.review import ClassFigures

_TIPS = (
    "Lowest AP first. Click a class for its mistakes and its curve",
    "Average precision over IoU 0.5 to 0.95, whatever the threshold",
    "Precision: the share of the boxes that are right",
    "Recall: the share of the labelled objects that were found",
    "The mistakes in which the class has a part",
)


class ClassFiguresView(QWidget):
    chosen = Signal(object)  # a class, or None for all

    def __init__(self) -> None:
        super().__init__()
        self.table = Table("Class", "AP", "Prec.", "Recall", "Wrong")
        self.table.setAccessibleName("Each class's accuracy")
        for number, tip in enumerate(_TIPS):
            self.table.headerItem().setToolTip(number, plain_tip(tip))
        self.plot = make_plot("", "")
        self.plot.setAccessibleName("Precision against recall")
        self.plot.setToolTip("Precision against recall, at IoU 0.5. The dot is the threshold")
        self.plot.setRange(xRange=(0, 1), yRange=(0, 1), padding=0.06)
        self.plot.getAxis("bottom").setTicks([[(0, "0"), (0.5, "Recall"), (1, "1")]])
        self.plot.getAxis("left").setTicks([[(0, "0"), (0.5, "Precision"), (1, "1")]])
        self.mean, self.curve = self.plot.plot(antialias=True), self.plot.plot(antialias=True)
        self.point = self.plot.plot(pen=None, symbol="o", symbolSize=8, symbolPen=None)
        self.setLayout(column(Grow(self.table, 3), Grow(self.plot, 2), gap=6))
        self._labels: list[str | None] = []
        self.table.currentItemChanged.connect(self._moved)
        theme.signals.changed.connect(self._restyle)
        self._restyle()

    def show_figures(self, listing: Listing, label: str | None) -> None:
        classes, curves, accuracy = (
            listing.findings.classes,
            listing.findings.curves,
            listing.accuracy,
        )
        every = ClassFigures(
            "All classes",
            accuracy.map,
            accuracy.map50,
            sum(one.true_positives for one in classes),
            sum(one.false_positives for one in classes),
            sum(one.false_negatives for one in classes),
        )
        figures: dict[str | None, ClassFigures] = {None: every} | {c.label: c for c in classes}
        if label is not None:  # at this threshold it may have no box left
            figures.setdefault(label, ClassFigures(label, None, None, 0, 0, 0))
        self._labels = [*figures]
        with QSignalBlocker(self.table):
            items = self.table.set_rows(
                (
                    one.label,
                    *(
                        "–" if v is None else f"{v:.2f}"
                        for v in (one.ap, one.precision, one.recall)
                    ),
                    f"{listing.by_class.get(name, 0):,}",
                )
                for name, one in figures.items()
            )
            for item, one in zip(items, figures.values(), strict=True):
                item.setData(1, SHARE, one.ap)
            self.table.setCurrentItem(items[self._labels.index(label)])
        mean = np.mean([curve[0] for curve in curves.values()], axis=0) if curves else None
        own = mean if label is None else curves[label][0] if label in curves else None
        for line, values in ((self.mean, None if label is None else mean), (self.curve, own)):
            line.setData(*(([], []) if values is None else (RECALLS, values)))
        # The mean of the classes' curves has no one point for a threshold.
        at = figures[label] if label is not None else classes[0] if len(classes) == 1 else None
        spot = (at.recall, at.precision) if at else (None, None)
        self.point.setData(*(([], []) if None in spot else ([spot[0]], [spot[1]])))

    def _moved(self) -> None:
        if (row := self.table.currentIndex().row()) >= 0:
            self.chosen.emit(self._labels[row])

    def _restyle(self) -> None:
        self.mean.setPen(pg.mkPen(theme.colour("faint"), width=1))
        self.curve.setPen(pg.mkPen(theme.colour("accent"), width=2))
        self.point.setSymbolBrush(theme.colour("warning"))
