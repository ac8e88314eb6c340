"""The graph around one node, coloured by the error that each node adds."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from PySide6.QtCore import QEvent, QPointF, QRectF, QSize, Qt, Signal
from PySide6.QtGui import QColor, QHelpEvent, QMouseEvent, QPainter, QPainterPath, QPen
from PySide6.QtWidgets import QToolTip, QWidget

from guiapp import theme
from guiapp.panels.compare.node_view import percent
from guiapp.widgets.controls import plain_tip
from workers.compare.tracing.results import NodeError

_NARROWEST = 105  # of a column
_HEIGHT, _GAP, _WIDEST, _KEY = 38, 20, 150, 18
_DECADES = 2  # of error, from plain to red at 100%


def columns_around(nodes: Sequence[NodeError], centre: str, reach: int) -> list[list[NodeError]]:
    """A node's column is its longest way to the centre, so that all edges run to the right."""
    place = {centre: 0}
    for node in nodes:
        if after := [place[name] for name in node.inputs if name in place]:
            place.setdefault(node.name, max(after) + 1)
    for node in reversed(nodes):
        if place.get(node.name, 1) <= 0:
            for name in node.inputs:
                if name != node.name:
                    place[name] = min(place.get(name, 0), place[node.name] - 1)
    columns = defaultdict(list)
    feeding = {name for node in nodes if node.name == centre for name in node.inputs}
    for node in nodes:
        near = node.name in feeding or centre in node.inputs
        if node.name in place and (near or abs(place[node.name]) <= reach):
            columns[max(-reach, min(place[node.name], reach))].append(node)
    return [columns[at] for at in sorted(columns)]


def titles(nodes: Sequence[NodeError]) -> dict[str, str]:
    """By name: a node's layer, and its own name too where the layer has several of its operator."""
    alike = Counter((node.layer, node.operator) for node in nodes)
    return {
        node.name: f"{node.layer}/{node.name.rpartition('/')[2]}"
        if node.layer and alike[node.layer, node.operator] > 1
        else node.layer or node.name
        for node in nodes
    }


def worst_error(node: NodeError) -> float:
    return max(node.added, node.channel_error) if node.channel_error >= 0 else node.added


class GraphView(QWidget):
    chosen = Signal(str)  # a node

    def __init__(self) -> None:
        super().__init__()
        self.setMinimumSize(240, 80)
        self._nodes: Sequence[NodeError] = ()
        self._titles: dict[str, str] = {}
        self._centre = ""
        self._blamed: Collection[str] = ()
        theme.signals.changed.connect(self.update)

    def sizeHint(self) -> QSize:
        return QSize(500, 100)

    def show_around(self, nodes: Sequence[NodeError], centre: str, blamed: Collection[str]) -> None:
        self._nodes, self._centre, self._blamed = nodes, centre, blamed
        self._titles = titles(nodes)
        self.update()

    @property
    def _columns(self) -> list[list[NodeError]]:
        """As many as fit."""
        for reach in (3, 2, 1):
            columns = columns_around(self._nodes, self._centre, reach)
            if len(columns) * _NARROWEST <= self.width():
                break
        return columns

    def boxes(self) -> dict[NodeError, QRectF]:
        """Where a column is too long, the nodes that err the most are the ones shown."""
        found, count = {}, len(columns := self._columns)
        pitch = min((self.width() + _GAP - 16) / max(count, 1), _WIDEST + 2 * _GAP)
        width, room = min(pitch - _GAP, _WIDEST), self.height() - _KEY
        left = (self.width() - pitch * (count - 1) - width) / 2
        for at, column in enumerate(columns):
            kept = sorted(column, key=worst_error)[-max(room // (_HEIGHT + 6), 1) :]
            step = min(room / len(kept), _HEIGHT + 22)
            for row, node in enumerate(node for node in column if node in kept):
                middle = room / 2 + (row - (len(kept) - 1) / 2) * step + 2
                found[node] = QRectF(left + at * pitch, middle - _HEIGHT / 2, width, _HEIGHT)
        return found

    def paintEvent(self, event: QEvent) -> None:
        boxes = self.boxes()
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.fillRect(self.rect(), theme.colour("field"))
            font = painter.font()
            font.setPointSizeF(font.pointSizeF() * 0.88 if font.pointSizeF() > 0 else 8.5)
            painter.setFont(font)
            self._draw_edges(painter, boxes)
            for node, box in boxes.items():
                self._draw_node(painter, node, box)
            key = "Redder adds more error; a cause is outlined"
            if hidden := sum(map(len, self._columns)) - len(boxes):
                key += f"; {hidden} not shown"
            painter.setPen(theme.colour("faint"))
            painter.drawText(self.rect().adjusted(8, 0, 0, -3), Qt.AlignmentFlag.AlignBottom, key)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if node := self._at(event.position()):
            self.chosen.emit(node.name)

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and (node := self._at(QPointF(event.pos()))):
            tip = (
                f"{node.name}\nAdds {percent(node.added)}; {percent(node.channel_error)} by channel"
            )
            QToolTip.showText(event.globalPos(), plain_tip(tip), self)
            return True
        return super().event(event)

    def _at(self, point: QPointF) -> NodeError | None:
        return next((node for node, box in self.boxes().items() if box.contains(point)), None)

    def _draw_edges(self, painter: QPainter, boxes: Mapping[NodeError, QRectF]) -> None:
        by_name = {node.name: box for node, box in boxes.items()}
        painter.setPen(QPen(theme.colour("faint"), 1.3))
        for node, box in boxes.items():
            for source in (by_name[name] for name in node.inputs if name in by_name):
                start, end = QPointF(source.right(), source.center().y()), box.center()
                end.setX(box.left())
                if (span := end.x() - start.x()) > 0:
                    lift = -1.1 * _HEIGHT if span > box.width() else 0  # over the box between
                    pull = min(span / 2, _GAP)
                    path = QPainterPath(start)
                    path.cubicTo(start + QPointF(pull, lift), end + QPointF(-pull, lift), end)
                    painter.drawPath(path)

    def _draw_node(self, painter: QPainter, node: NodeError, box: QRectF) -> None:
        edge = "accent" if node.name == self._centre else "outline"
        edge = "bad" if node.name in self._blamed else edge
        painter.setPen(QPen(theme.colour(edge), 2 if node.name == self._centre else 1))
        painter.setBrush(_fill(worst_error(node), node.name in self._blamed))
        painter.drawRoundedRect(box, 5, 5)
        inner, metrics, sides = box.adjusted(5, 3, -5, -3), painter.fontMetrics(), Qt.AlignmentFlag
        error, room = percent(worst_error(node)), int(inner.width())
        spare = room - metrics.horizontalAdvance(f" {error}")
        painter.setPen(theme.colour("text"))
        painter.drawText(
            inner, metrics.elidedText(node.operator, Qt.TextElideMode.ElideRight, spare)
        )
        painter.drawText(inner, sides.AlignRight, error)
        painter.setPen(theme.colour("text", 190))
        name = metrics.elidedText(self._titles[node.name], Qt.TextElideMode.ElideLeft, room)
        painter.drawText(inner, sides.AlignBottom, name)


def _fill(error: float, is_blamed: bool) -> QColor:
    heat = min(max(1 + math.log10(error) / _DECADES, 0), 1) ** 2 if error > 0 else 0
    heat = 0.6 if is_blamed else 0.35 * heat
    plain, red = theme.colour("raised"), theme.colour("bad")
    parts = (QColor.red, QColor.green, QColor.blue)
    return QColor(*(round(part(plain) + heat * (part(red) - part(plain))) for part in parts))
