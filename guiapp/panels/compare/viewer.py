"""Draws a scene side by side, under a wipe, as a flicker, or as a difference."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import pyqtgraph as pg
from PySide6.QtCore import QRectF, Qt, QTimer
from PySide6.QtGui import QHideEvent, QPen, QResizeEvent, QShowEvent
from PySide6.QtWidgets import QGraphicsItem, QGraphicsRectItem, QGridLayout, QSizePolicy, QWidget

from guiapp.canvas.linked import ViewLink
from guiapp.canvas.overlays import items_of
from guiapp.canvas.view import FrameView
from guiapp.workspace import Workspace
from workers.compare.plan import labels_of
from workers.compare.scene import Scene
from workers.compare.wording import figure, letter, milliseconds
from workers.core.errors import FramescopeError
from workers.core.frames import Frame
from workers.core.overlays import Overlay

Mode = Literal["side", "wipe", "flicker", "difference"]
OVERLAY = "compare"
FLICKER_MS = 450
_FAR = 1e5


class Viewer(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        self.mode: Mode = "side"
        self.scene: Scene | None = None
        self.views: list[FrameView] = []
        self._frame: Frame | None = None
        self._labels: tuple[str, ...] = ()
        self._shown = self._columns = 0
        self._link = ViewLink(self)
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(0, 0, 0, 0)
        self._grid.setSpacing(2)
        self.halves = (_clip(), _clip())  # the reference's overlay, and the other's
        self._wipe_share = 0.5
        self.wipe = pg.InfiniteLine(movable=True, pen=pg.mkPen("w", width=2))
        self.wipe.setHoverPen(pg.mkPen("w", width=4))
        self.wipe.addMarker("<|>", size=12)
        self.wipe.setCursor(Qt.CursorShape.SplitHCursor)
        self.wipe.setZValue(50)
        self.wipe.sigPositionChanged.connect(self._wiped)
        self._second = False
        self._flicker = QTimer(self, interval=FLICKER_MS)
        self._flicker.timeout.connect(self.flip)
        workspace.player.failed.connect(self.show_message)

    def set_mode(self, mode: Mode) -> None:
        self.mode = mode
        self._draw()

    def show_scene(self, scene: Scene) -> None:
        self.scene, self._frame = scene, scene.compared.frames[0]
        ran = [side.actual for side in scene.compared.sides]
        self._labels = labels_of(scene.compared.plan.contenders, ran)
        self._draw()

    def show_frame(self, frame: Frame | None, labels: tuple[str, ...]) -> None:
        """The bare frame, until its scene is there."""
        self.scene, self._frame, self._labels = None, frame, labels
        self._draw()

    def show_overlays(
        self, frame: Frame | None, captions: Sequence[str], overlays: Sequence[Sequence[Overlay]]
    ) -> None:
        """Side by side, with a view for each caption."""
        self.show_frame(frame, ("",) * len(captions))
        for view, caption in zip(self.views, captions, strict=False):
            view.set_caption(caption)
        for view, layers in zip(self.views, overlays, strict=False):
            view.set_overlay(OVERLAY, view.ref, [i for layer in layers for i in items_of(layer)])

    def show_message(self, error: FramescopeError) -> None:
        for view in self.views:
            view.set_message(str(error))

    def flip(self) -> None:
        """Show the flicker's other side."""
        if self.scene is not None and self.mode == "flicker":
            self._second = not self._second
            for second, half in enumerate(self.halves):
                half.setOpacity(float(second == self._second))
            self.views[0].set_caption(self._caption(self.scene.inspected * self._second))

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._arrange(self._shown)

    def showEvent(self, event: QShowEvent) -> None:
        self._flicker.start()

    def hideEvent(self, event: QHideEvent) -> None:
        self._flicker.stop()

    def _draw(self) -> None:
        scene, frame = self.scene, self._frame
        picture = scene.picture if scene else frame.pixels if frame else None
        ref = frame.ref if frame else None
        count = max(len(self._labels), 1) if self.mode == "side" else 1
        while len(self.views) < count:
            self.views.append(view := FrameView())
            view.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
            self._link.add(view)
            self._workspace.watch_cursor(view)
        for index, view in enumerate(self.views):
            view.set_overlay(OVERLAY, None, ())
            if index < count:
                if view.pixels is not picture:
                    view.set_pixels(picture, ref)
                view.set_caption(self._caption(index) if self.mode == "side" else "")
        self._arrange(count)
        if scene is None:
            return
        if self.mode == "side":
            for view, layer in zip(self.views, scene.overlays, strict=False):
                view.set_overlay(OVERLAY, ref, items_of(layer))
        elif self.mode == "difference":
            self.views[0].set_overlay(OVERLAY, ref, items_of(scene.difference, opacity=0.75))
            self.views[0].set_caption(f"Changes in {self._name(scene.inspected)}")
        else:
            self._draw_both(scene, (scene.overlays[0], scene.overlays[scene.inspected]))

    def _draw_both(self, scene: Scene, layers: tuple[Overlay | None, Overlay | None]) -> None:
        view = self.views[0]
        self.halves = (_clip(layers[0]), _clip(layers[1]))
        items: list[QGraphicsItem] = [*self.halves]
        if self.mode == "flicker":
            self._second = not self._second
            self.flip()
        else:
            width = scene.picture.shape[1]
            share = self._wipe_share
            self.wipe.setBounds((0, width))
            self.wipe.setValue(share * width)
            self._wiped()
            view.set_caption(f"{self._name(0)}   ◂ ▸   {self._name(scene.inspected)}")
            items.append(self.wipe)
        view.set_overlay(OVERLAY, view.ref, items)

    def _wiped(self) -> None:
        x = self.wipe.value()
        if self.scene is not None:
            self._wipe_share = x / self.scene.picture.shape[1]
        self.halves[0].setRect(QRectF(-_FAR, -_FAR, _FAR + x, 2 * _FAR))
        self.halves[1].setRect(QRectF(x, -_FAR, _FAR, 2 * _FAR))

    def _name(self, index: int) -> str:
        return f"{letter(index)}: {self._labels[index]}" if index < len(self._labels) else ""

    def _caption(self, index: int) -> str:
        if self.scene is None:
            return self._name(index)
        side, found = self.scene.compared.sides[index], self.scene.agreements[index]
        parts = [
            self._name(index),
            "failed" if side.error else "",
            milliseconds(side.ms) if side.ms is not None else "",
            figure(found.value) if found else "",
        ]
        return "  ·  ".join(filter(None, parts))

    def _arrange(self, count: int) -> None:
        """Use the number of columns that shows the pictures largest."""
        if not count:
            return
        pixels = self.views[0].pixels
        height, width = (9, 16) if pixels is None else pixels.shape[:2]

        def scale(columns: int) -> float:
            rows = math.ceil(count / columns)
            fit = min(self.width() / columns / width, self.height() / rows / height)
            return fit * (1.2 if columns == self._columns else 1)  # no flapping between two

        columns = max(range(count, 0, -1), key=scale)
        if (count, columns) != (self._shown, self._columns):
            self._shown, self._columns = count, columns
            for index, view in enumerate(self.views):
                self._grid.removeWidget(view)
                self._grid.setColumnStretch(index, int(index < columns))
                self._grid.setRowStretch(index, int(index * columns < count))
                if index < count:
                    self._grid.addWidget(view, *divmod(index, columns))
                view.setVisible(index < count)


def _clip(layer: Overlay | None = None) -> QGraphicsRectItem:
    """An invisible rectangle that shows only as much of a layer as lies inside it."""
    clip = QGraphicsRectItem(QRectF(-_FAR, -_FAR, 2 * _FAR, 2 * _FAR))
    clip.setPen(QPen(Qt.PenStyle.NoPen))
    clip.setFlag(QGraphicsItem.GraphicsItemFlag.ItemClipsChildrenToShape)
    clip.setAcceptedMouseButtons(Qt.MouseButton.NoButton)
    for item in items_of(layer):
        item.setParentItem(clip)
    return clip
