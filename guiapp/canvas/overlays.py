"""From a task's overlay to the items that show it."""

from __future__ import annotations

from PySide6.QtWidgets import QGraphicsItem

from guiapp.canvas.boxes import BoxesItem
from guiapp.canvas.masks import MaskLayer
from guiapp.canvas.matches import MatchLines
from workers.core.overlays import Boxes, Lines, Mask, Overlay


def items_of(overlay: Overlay | None, opacity: float = 0.5) -> list[QGraphicsItem]:
    match overlay:
        case Boxes(marks):
            return [BoxesItem(marks)]
        case Mask(classes, palette):
            mask = MaskLayer(opacity)
            mask.set_mask(classes, palette)
            return [mask]
        case Lines(starts, ends, colours):
            lines = MatchLines()
            lines.set_lines(starts, ends, colours)
            return [lines]
    return []
