"""A search's candidates, as a plot of speed against agreement and as a table. One can be picked."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QWidget

from guiapp import theme
from guiapp.widgets.charts import ORDER, Table, make_plot
from guiapp.widgets.controls import Grow, plain_tip, row
from workers.compare.optimize import wording
from workers.compare.optimize.request import Candidate, Standing
from workers.compare.plots import agreement_floor
from workers.compare.wording import figure, milliseconds
from workers.core.text import counted


class CandidatesView(QWidget):
    picked_changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.standing = Standing(None, ())
        self.picked: int | None = None
        self.plot = make_plot("speed against fp32", "agreement")
        self.plot.setToolTip(
            plain_tip(
                "Click a candidate to pick it.\nGreen clears the target by a standard error, and "
                "amber misses it.\nGrey is too close to call, or was dropped early.\n"
                "A square is a precision that no file can hold."
            )
        )
        self.points = pg.ScatterPlotItem()
        self.points.sigClicked.connect(self._point_clicked)
        self.table = Table("Candidate", "Agreement", "Speed")
        self.table.setMinimumHeight(4 * self.fontMetrics().height() + 24)
        self.table.itemSelectionChanged.connect(self._row_chosen)
        self.setLayout(row(Grow(self.plot, 3), Grow(self.table, 5), gap=10))
        theme.signals.changed.connect(self._draw)

    def show_standing(self, standing: Standing) -> None:
        self.standing = standing
        if self.picked is not None and self.picked >= len(standing.candidates):
            self.picked = None
        ranked = sorted(enumerate(standing.candidates), key=lambda item: -(item[1].speedup or 0))
        with QSignalBlocker(self.table):
            rows = self.table.set_rows(
                (c.title, figure(c.agreement), wording.times(c.speedup)) for _, c in ranked
            )
        for item, (place, candidate) in zip(rows, ranked, strict=True):
            item.setData(0, ORDER, place)
            role = wording.role(standing, place)
            lines = f"{candidate.title} ({role})" if role else candidate.title, *candidate.changes
            item.setToolTip(0, plain_tip("\n".join(lines)))
            frames = counted(candidate.frames, "tuning frame")
            item.setToolTip(1, f"{wording.rough_agreement(candidate)} on {frames}")
            item.setToolTip(2, milliseconds(candidate.ms))
            if place == standing.best:
                (font := item.font(0)).setBold(True)
                item.setFont(0, font)
        self.table.setColumnHidden(2, not self._timed)
        self._draw()

    def pick(self, place: int | None) -> None:
        self.picked = place
        self._draw()
        for item in self.table.selectedItems():
            self.table.scrollToItem(item)
        self.picked_changed.emit()

    def position(self, candidate: Candidate) -> tuple[float, float]:
        across = (candidate.speedup or math.nan) if self._timed else 100 * candidate.kept_work
        return across, candidate.agreement

    @property
    def _timed(self) -> bool:
        return any(candidate.speedup for candidate in self.standing.candidates)

    def _point_clicked(self, _: object, points: Any) -> None:
        self.pick(int(points[0].data()))

    def _row_chosen(self) -> None:
        self.pick(next((item.data(0, ORDER) for item in self.table.selectedItems()), None))

    def _draw(self) -> None:
        with QSignalBlocker(self.table):
            for item in self.table.rows():
                item.setSelected(item.data(0, ORDER) == self.picked)
        self.plot.clear()
        self.plot.setLabel("bottom", "speed against fp32" if self._timed else "% of work in fp32")
        placed = [(n, c, self.position(c)) for n, c in enumerate(self.standing.candidates)]
        placed = [item for item in placed if np.isfinite(item[2]).all()]
        if not placed:
            return
        guide = pg.mkPen(theme.colour("faint"), style=Qt.PenStyle.DashLine)
        target = self.standing.target or 1
        beneath = {"position": 0, "anchors": [(0, 0)] * 2, "color": theme.colour("muted")}
        named = "target" if self.standing.target else None
        self.plot.addItem(pg.InfiniteLine(target, 0, guide, label=named, labelOpts=beneath))
        if self._timed:
            self.plot.addLine(x=1, pen=guide)
        across, up = np.transpose([position for _, _, position in placed])
        errors = np.array([candidate.standard_error or 0 for _, candidate, _ in placed])
        pen = pg.mkPen(theme.colour("faint"))
        above = np.minimum(errors, 1 - up)
        self.plot.addItem(pg.ErrorBarItem(x=across, y=up, top=above, bottom=errors, pen=pen))
        placed.sort(key=lambda item: item[0] == self.picked)  # on top
        self.points.setData([self._spot(*item) for item in placed])
        self.plot.addItem(self.points)
        reach = (min(*across, 0.9), max(*across, 1.1)) if self._timed else (0, max(*across, 10))
        floor = agreement_floor([*up, target - 0.005])
        self.plot.setRange(xRange=reach, yRange=(floor, 1), padding=0.14)

    def _spot(self, place: int, candidate: Candidate, at: tuple[float, float]) -> dict[str, Any]:
        picked, misses = place == self.picked, candidate.agreement < (self.standing.target or 0)
        tint = "good" if candidate.enough else "warning" if misses else "faint"
        return {
            "pos": at,
            "data": place,
            "size": 14 if picked else 10,
            "symbol": "o" if candidate.has_file else "s",
            "brush": pg.mkBrush(theme.colour(tint)),
            "pen": pg.mkPen(theme.colour("text"), width=2) if picked else pg.mkPen(None),
        }
