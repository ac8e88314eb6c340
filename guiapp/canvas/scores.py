"""A short list with bars in a corner of the frame, the same size at any zoom."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QPainter
from PySide6.QtWidgets import QApplication, QGraphicsItem

from workers.core.overlays import Colour

_MARGIN = 8
_EVERYWHERE = QRectF(-1e6, -1e6, 2e6, 2e6)


class ScoresItem(QGraphicsItem):
    """It keeps to the bottom left corner of the view."""

    def __init__(self, rows: Sequence[tuple[str, float, Colour]]) -> None:
        super().__init__()
        self.rows = tuple(rows)
        self.setZValue(10)
        self.setAcceptedMouseButtons(Qt.MouseButton.NoButton)

    def boundingRect(self) -> QRectF:
        return _EVERYWHERE

    def paint(self, painter: QPainter, option: Any, widget: Any = None) -> None:
        screen = QRectF(painter.window())
        if painter.hasClipping():  # under a wipe, each side has its own part of the view
            screen &= painter.transform().mapRect(painter.clipBoundingRect())
        painter.save()
        painter.resetTransform()
        painter.setFont(QApplication.font())
        metrics, room = painter.fontMetrics(), round(screen.width()) - 4 * _MARGIN
        texts = [
            metrics.elidedText(" ".join(text.split()), Qt.TextElideMode.ElideMiddle, room)
            for text, _, _ in self.rows
        ]
        width = max(map(metrics.horizontalAdvance, texts), default=0) + 2 * _MARGIN
        height = metrics.height() + 6
        for row, (text, (_, score, colour)) in enumerate(zip(texts, self.rows, strict=True)):
            top = screen.bottom() - _MARGIN - (len(texts) - row) * (height + 2)
            bar = QRectF(screen.left() + _MARGIN, top, width, height)
            painter.fillRect(bar, QColor(0, 0, 0, 175))
            painter.fillRect(bar.adjusted(0, 0, width * (score - 1), 0), QColor(*colour, 150))
            painter.setPen(QColor("white"))
            painter.drawText(bar.adjusted(_MARGIN, 0, 0, 0), Qt.AlignmentFlag.AlignVCenter, text)
        painter.restore()
