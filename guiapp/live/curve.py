"""A run's curve on the timeline, which grows as results arrive."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from PySide6.QtCore import QObject, QTimer

from guiapp.workspace import Workspace
from workers.core.frames import FrameRef, Source

_REDRAW_MS = 200


class RunCurve(QObject):
    """Keeps a sample for each frame; `measure` makes it a number when it is plotted."""

    def __init__(self, workspace: Workspace, name: str, parent: QObject) -> None:
        super().__init__(parent)
        self.name = name
        self.limits: tuple[float, float] | None = None  # by default, 0 and all values
        self.measure: Callable[[Any], float] = float
        self._timeline, self._selection = workspace.timeline, workspace.selection
        self._samples: dict[Source, dict[int, Any]] = {}
        self._visible = False
        self._timer = QTimer(self, singleShot=True, interval=_REDRAW_MS)
        self._timer.timeout.connect(self._plot)
        self._selection.source_changed.connect(self._plot)
        self._selection.folder_changed.connect(self.clear)

    def add(self, ref: FrameRef, sample: Any) -> None:
        self._samples.setdefault(ref.source, {})[ref.index] = sample
        if ref.source == self._selection.source:
            self.replot()

    def replot(self) -> None:
        """Call it when `measure` would give other values."""
        if not self._timer.isActive():
            self._timer.start()

    def rename(self, name: str) -> None:
        """Plot the same samples under another legend."""
        self._timeline.clear_curve(self.name)
        self.name = name
        self._plot()

    def clear(self, name: str = "") -> None:
        """With `name`, the next curve has that legend."""
        self._samples.clear()
        self._timeline.clear_curve(self.name)
        self.name = name or self.name

    def set_visible(self, visible: bool) -> None:
        self._visible = visible
        self._plot()

    def _plot(self) -> None:
        source = self._selection.source
        if not self._visible:
            self._timeline.clear_curve(self.name)
        elif source is not None and (samples := self._samples.get(source)):
            indices = sorted(samples)
            values = [self.measure(samples[index]) for index in indices]
            finite = [0, *filter(math.isfinite, values)]
            limits = self.limits or (min(finite), max(finite) if any(finite) else 1)
            self._timeline.set_curve(self.name, source, indices, values, limits=limits)
