"""Small widgets that the panel's pages share."""

from __future__ import annotations

from collections.abc import Sequence

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QIcon, QPainter, QPixmap
from PySide6.QtWidgets import QApplication

from guiapp import theme
from workers.compare.wording import letter


def engine_colour(index: int) -> QColor:
    """As on the timeline."""
    return theme.series(index - 1) if index else theme.colour("faint")


def badge(index: int) -> QIcon:
    """An engine's letter on its colour."""
    pixmap = QPixmap(54, 54)
    pixmap.fill(Qt.GlobalColor.transparent)
    font = QApplication.font()
    font.setPixelSize(35)
    font.setBold(True)
    with QPainter(pixmap) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setFont(font)
        theme.draw_tag(painter, QRectF(pixmap.rect()), letter(index), engine_colour(index), 13)
    icon = QIcon(pixmap)
    icon.addPixmap(pixmap, QIcon.Mode.Selected)
    return icon


def clearest_elision(names: Sequence[str], room: int = 46) -> Qt.TextElideMode:
    """Where to shorten names to `room` characters, so that most can still be told apart."""
    half = room // 2
    shortened = {
        Qt.TextElideMode.ElideMiddle: {(name[:half], name[-half:]) for name in names},
        Qt.TextElideMode.ElideRight: {(name[:room], "") for name in names},
        Qt.TextElideMode.ElideLeft: {("", name[-room:]) for name in names},
    }
    return max(shortened, key=lambda mode: len(shortened[mode]))
