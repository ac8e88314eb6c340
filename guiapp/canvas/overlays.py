"""From a task's overlay to the items that show it."""

from __future__ import annotations

import pyqtgraph as pg
from PySide6.QtWidgets import QGraphicsItem

from guiapp.canvas.boxes import BoxesItem
from guiapp.canvas.masks import InstanceMasks, MaskLayer
from guiapp.canvas.matches import MatchLines
from guiapp.canvas.scores import ScoresItem
from workers.core.overlays import Boxes, Lines, Mask, Overlay, Picture, Scores
from workers.core.palette import IGNORE


def items_of(overlay: Overlay | None, opacity: float = 0.5) -> list[QGraphicsItem]:
    match overlay:
        case Boxes(marks):
            masks = [InstanceMasks(marks)] if any(mark.mask for mark in marks) else []
            return [*masks, BoxesItem(marks)]
        case Mask(classes, palette, background):
            mask = MaskLayer(opacity)
            mask.set_mask(classes, palette, (background, IGNORE))
            return [mask]
        case Lines(starts, ends, colours):
            lines = MatchLines()
            lines.set_lines(starts, ends, colours)
            return [lines]
        case Scores(rows):
            return [ScoresItem(rows)]
        case Picture(pixels, extent, caption):
            picture = pg.ImageItem(pixels, axisOrder="row-major", autoLevels=False, levels=None)
            picture.setRect(0, 0, *extent)
            return [picture, ScoresItem([(caption, 0, (0, 0, 0))] * bool(caption))]
    return []
