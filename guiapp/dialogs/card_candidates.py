"""The answers that did best on the user's frames, side by side as pictures."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from PySide6.QtCore import QSize, Qt, Signal
from PySide6.QtGui import QIcon, QPixmap
from PySide6.QtWidgets import QToolButton, QWidget

from guiapp.state.thumbnails import to_image
from guiapp.widgets.controls import STRETCH, menu_text, plain_tip, row
from workers.models.cards.draft import Candidate

_PICTURE = QSize(224, 150)


class CandidateStrip(QWidget):
    picked = Signal(object)  # a Candidate

    def __init__(self) -> None:
        super().__init__()
        self.tiles: list[tuple[QToolButton, Candidate]] = []
        self._row = row(STRETCH)
        self.setLayout(self._row)
        self.hide()

    def set_candidates(self, candidates: Sequence[Candidate]) -> None:
        while self.tiles:
            tile = self.tiles.pop()[0]
            self._row.removeWidget(tile)
            tile.deleteLater()
        for place, candidate in enumerate(candidates):
            self.tiles.append((tile := self._tile(candidate), candidate))
            self._row.insertWidget(place, tile)
        self.setVisible(bool(candidates))

    def mark(self, picks: Mapping[str, str]) -> None:
        """Check the one that the form's answers amount to."""
        for tile, candidate in self.tiles:
            tile.setChecked(candidate.picks.items() <= picks.items())

    def _tile(self, candidate: Candidate) -> QToolButton:
        tile, lines = QToolButton(), [*candidate.picks.values(), candidate.summary]
        tile.setCheckable(True)
        tile.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextUnderIcon)
        tile.setIcon(QIcon(QPixmap.fromImage(to_image(candidate.picture))))
        height, width = candidate.picture.shape[:2]
        tile.setIconSize(QSize(width, height).scaled(_PICTURE, Qt.AspectRatioMode.KeepAspectRatio))
        tile.setFixedWidth(_PICTURE.width() + 12)
        elide, mode = tile.fontMetrics().elidedText, Qt.TextElideMode.ElideRight
        tile.setText("\n".join(menu_text(elide(line, mode, _PICTURE.width())) for line in lines))
        tile.setToolTip(plain_tip("\n".join(lines)))
        tile.clicked.connect(lambda: self.picked.emit(candidate))
        return tile
