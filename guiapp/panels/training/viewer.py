"""Shows a prepared row or a sampled clip in the window's viewer, with its masks and phrases."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Signal

from guiapp.canvas.boxes import BoxesItem
from guiapp.canvas.masks import MaskLayer
from guiapp.workspace import Workspace
from workers.core.frames import FrameRef
from workers.thread import WorkerThread

if TYPE_CHECKING:
    from workers.training.instancev.preview import Drawn, Preview

OVERLAY = "instances"
_AHEAD = 8  # frames drawn in advance, so that the masks keep up with playback


def _draw(preview: Preview, frames: list[int]) -> Iterator[tuple[int, Drawn]]:
    for frame in frames:
        yield frame, preview.draw(frame)


class InstanceViewer(QObject):
    failed = Signal(object)

    def __init__(
        self, workspace: Workspace, opener: WorkerThread, drawer: WorkerThread, parent: QObject
    ) -> None:
        super().__init__(parent)
        self._workspace, self._opener, self._drawer = workspace, opener, drawer
        self.preview: Preview | None = None
        self.mask, self.boxes = MaskLayer(), BoxesItem()
        self._drawn: dict[int, Drawn] = {}
        self._visible = True
        workspace.selection.frame_changed.connect(self._follow)

    def open(self, find: Callable[[], Preview], *, generated: bool) -> None:
        """A generated clip plays, with outlines only: a tint would hide its colours."""
        self._opener.cancel_all()
        self._workspace.player.pause()
        opened = partial(self._opened, generated, self._workspace.selection.unmoved())
        self._opener.submit(find, opened, on_error=self.failed.emit)

    def set_visible(self, visible: bool) -> None:
        self._visible = visible
        self._follow()

    def _opened(self, generated: bool, unmoved: Callable[[], bool], preview: Preview) -> None:
        if not unmoved():
            return
        self._drawer.cancel_all()
        self.preview, self._drawn = preview, {}
        self.mask.set_style(0 if generated else 0.4, outlines=True)
        self._workspace.show(FrameRef(preview.source, preview.frames.start))
        self._workspace.say(preview.prompt)
        if generated:
            self._workspace.player.play()
        self._follow()

    def _current(self) -> FrameRef | None:
        frame = self._workspace.selection.frame
        ours = frame and self.preview and frame.ref.source == self.preview.source
        return frame.ref if frame and ours and self._visible else None

    def _follow(self) -> None:
        ref = self._current()
        if ref is None or self.preview is None:
            self._workspace.view.clear_overlay(OVERLAY)
            return
        near = range(ref.index, min(ref.index + _AHEAD, ref.source.frames))
        self._drawn = {frame: self._drawn[frame] for frame in near if frame in self._drawn}
        self._show(ref)
        if missing := [frame for frame in near if frame not in self._drawn]:
            work = partial(_draw, self.preview, missing)
            self._drawer.submit(work, on_event=self._arrived, on_error=self.failed.emit)

    def _arrived(self, event: tuple[int, Drawn]) -> None:
        frame, self._drawn[event[0]] = event
        ref = self._current()
        if ref is not None and ref.index == frame:
            self._show(ref)

    def _show(self, ref: FrameRef) -> None:
        if drawn := self._drawn.get(ref.index):
            self.mask.set_mask(drawn.classes, drawn.palette)
            self.boxes.set_marks(drawn.marks)
            self._workspace.view.set_overlay(OVERLAY, ref, [self.mask, self.boxes])
