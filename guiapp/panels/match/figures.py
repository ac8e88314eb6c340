"""A matched pair in numbers."""

from __future__ import annotations

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QGridLayout, QWidget

from guiapp import theme
from guiapp.widgets.colour_key import ColourKey
from guiapp.widgets.controls import STRETCH, column, label, set_role
from workers.core.palette import confidence_colours
from workers.tasks.match.pair import Matched
from workers.tasks.match.ransac import NAMES
from workers.tasks.match.views import INLIER_COLOUR, OUTLIER_COLOUR, View

_CONFIDENCES = (0, 0.25, 0.5, 0.75, 1)


class Figures(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.keypoints, self.matches, self.inliers = (label(role="heading") for _ in range(3))
        counts = QGridLayout()
        counts.setVerticalSpacing(0)
        named = {"Keypoints": self.keypoints, "Matches": self.matches, "Inliers": self.inliers}
        for place, (name, value) in enumerate(named.items()):
            counts.addWidget(label(name, "muted"), 0, place)
            counts.addWidget(value, 1, place)
            counts.setColumnStretch(place, 1)
        self.key = ColourKey()
        self.verdict = label(role="muted", wrap=True)
        self._cells = [label() for _ in range(9)]
        matrix = QGridLayout()
        matrix.setVerticalSpacing(2)
        for place, cell in enumerate(self._cells):
            cell.setFont(theme.tabular(self.font()))
            cell.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
            matrix.addWidget(cell, *divmod(place, 3))
            matrix.setColumnStretch(place % 3, 1)
        self.setLayout(column(counts, self.key, self.verdict, matrix, STRETCH))

    def fill(self, found: Matched, view: View) -> None:
        count, geometry = len(found.matches), found.geometry
        self.keypoints.setText("{:,} · {:,}".format(*found.keypoints))
        self.matches.setText(f"{count:,}")
        self.inliers.setText(
            f"{geometry.count:,}" + (f" ({geometry.count / count:.0%})" if geometry.count else "")
        )
        self.key.setVisible(view != "blend")
        if view == "ransac":
            self.key.set_entries([(INLIER_COLOUR, "inlier"), (OUTLIER_COLOUR, "outlier")])
        else:
            colours = confidence_colours(_CONFIDENCES).tolist()
            self.key.set_entries(zip(colours, map("{:g}".format, _CONFIDENCES), strict=True))
        self.verdict.setText(_verdict(found))
        set_role(self.verdict, "warning" if geometry.warning else "muted")
        for place, cell in enumerate(self._cells):
            cell.setText("" if geometry.matrix is None else f"{geometry.matrix.flat[place]:.4g}")


def _verdict(found: Matched) -> str:
    if not all(found.keypoints):
        return "0 matches: a frame has no keypoints."
    return found.geometry.warning or f"The {NAMES[found.geometry.kind]}, from A to B:"
