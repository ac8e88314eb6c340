"""Masks of classes or of objects over the frame: a tint, and outlines as thin at any zoom."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QRectF, QSize
from PySide6.QtGui import QImage, QTransform

from guiapp.canvas.screen_layer import ScreenLayer, argb
from workers.core.overlays import BoxMark
from workers.core.palette import IGNORE, Colours, full_palette, outline_colours
from workers.media.drawing import instance_tints

UNTINTED = (0, IGNORE)


class MaskLayer(ScreenLayer):
    """Its cost follows the viewport, not the mask: 8K draws as fast as 720p."""

    def __init__(self, opacity: float = 0.5, outlines: bool = True) -> None:
        super().__init__()
        self.classes: NDArray[np.uint8] = np.full((1, 1), IGNORE, np.uint8)
        self.hidden: frozenset[int] = frozenset(UNTINTED)
        self._palette = full_palette()
        self.set_style(opacity, outlines)

    def set_mask(
        self,
        classes: NDArray[np.uint8],
        palette: Colours | None = None,
        hidden: Collection[int] = UNTINTED,
    ) -> None:
        """`classes` has the frame's size. Ids in `hidden` get neither tint nor outline."""
        self.classes, self.hidden = classes, frozenset(hidden)
        self._palette = full_palette(palette)
        self.set_extent(QRectF(0, 0, classes.shape[1], classes.shape[0]))
        self.set_style(self._opacity, self._outlines)

    def set_style(self, opacity: float, outlines: bool) -> None:
        self._opacity, self._outlines = opacity, outlines
        shown = ~np.isin(np.arange(256), list(self.hidden))
        self._tints = argb(self._palette, shown * round(opacity * 255)).tolist()
        self._edges = argb(outline_colours(self._palette), shown * 255) * shown
        self.invalidate()

    def draw(self, to_screen: QTransform, size: QSize) -> QImage:
        height, width = self.classes.shape
        top, rows = _samples(size.height(), to_screen.m22(), to_screen.dy(), height)
        left, columns = _samples(size.width(), to_screen.m11(), to_screen.dx(), width)
        ids = np.full((size.height(), size.width()), IGNORE, np.uint8)
        window = ids[top : top + len(rows), left : left + len(columns)]
        window[:] = self.classes.take(rows, 0).take(columns, 1, mode="wrap")
        indexed = QImage(ids.data, *ids.shape[::-1], ids.shape[1], QImage.Format.Format_Indexed8)
        indexed.setColorTable([*self._tints[:IGNORE], 0])
        image = indexed.convertToFormat(QImage.Format.Format_ARGB32_Premultiplied)
        if self._outlines:
            self._outline(ids.ravel(), np.frombuffer(image.bits(), np.uint32), size.width())
        return image

    def _outline(self, ids: NDArray[np.uint8], pixels: NDArray[np.uint32], width: int) -> None:
        for step in (1, width):
            before = np.flatnonzero(ids[step:] != ids[:-step])
            if step == 1:
                before = before[before % width != width - 1]  # a row's end is not a border
            after = before + step
            first, second = self._edges[ids[before]], self._edges[ids[after]]
            pixels[before] = np.where(first, first, second)
            pixels[after] = np.where(second, second, first)


class InstanceMasks(ScreenLayer):
    """The masks of a `BoxesItem`'s marks, to lie under it. They are never decoded whole."""

    def __init__(self, marks: Sequence[BoxMark] = ()) -> None:
        super().__init__()
        self.set_marks(marks)

    def set_marks(self, marks: Sequence[BoxMark]) -> None:
        self.marks = [mark for mark in marks if mark.mask]
        self._size = next((mark.mask.size for mark in marks if mark.mask), (0, 0))
        self.setFlag(self.GraphicsItemFlag.ItemHasNoContents, not self.marks)
        self.set_extent(QRectF(0, 0, *self._size))

    def draw(self, to_screen: QTransform, size: QSize) -> QImage:
        top, rows = _samples(size.height(), to_screen.m22(), to_screen.dy(), self._size[1])
        left, columns = _samples(size.width(), to_screen.m11(), to_screen.dx(), self._size[0])
        rgba = np.zeros((size.height(), size.width(), 4), np.uint8)
        if len(rows) and len(columns):
            window = rgba[top : top + len(rows), left : left + len(columns)]
            window[:] = instance_tints(self.marks, columns, rows)
        image = QImage(rgba.data, size.width(), size.height(), QImage.Format.Format_RGBA8888)
        return image.convertToFormat(QImage.Format.Format_ARGB32_Premultiplied)


def _samples(count: int, scale: float, shift: float, limit: int) -> tuple[int, NDArray[np.intp]]:
    """The first screen pixel that lies on the mask, and the mask's pixel under each one."""
    under = np.floor((np.arange(count) + 0.5 - shift) / scale).astype(np.intp)
    first, end = np.searchsorted(under, (0, limit))
    return int(first), under[first:end]
