"""The black and white of the current source, if it has 16-bit or floating-point grey images."""

from __future__ import annotations

from functools import partial

from PySide6.QtWidgets import QLineEdit, QWidget

from guiapp.widgets.controls import Grow, button, column, label, plain_tip, row
from guiapp.workspace import Workspace
from workers.core.errors import FramescopeError
from workers.core.frames import FrameRef, Levels, Source
from workers.thread import WorkerThread

_TIP = "The value shown as {}. Models see the same picture, so a change makes new results."


def _with_levels(source: Source, levels: Levels | None) -> Source:
    from workers.media.scan import refresh
    from workers.media.sources import set_levels

    set_levels(source, levels)
    return refresh(source)


class LevelsEditor(QWidget):
    def __init__(self, workspace: Workspace, worker: WorkerThread) -> None:
        super().__init__()
        self._workspace, self._worker = workspace, worker
        self.black, self.white = self._field("black"), self._field("white")
        tip = "Measure the images again"
        self.auto = button("Auto", partial(self._apply, None), tip=tip)
        self.problem = label(role="bad", wrap=True)
        fields = row(Grow(self.black), label("to", "muted"), Grow(self.white), self.auto)
        self.setLayout(
            column(label("Levels, black to white", "muted"), fields, self.problem, gap=4)
        )
        workspace.selection.source_changed.connect(self._show)
        self._show()

    def _field(self, name: str) -> QLineEdit:
        field = QLineEdit()
        field.setAccessibleName(f"The {name} level")
        field.setToolTip(plain_tip(_TIP.format(name)))
        field.setMinimumWidth(40)
        field.editingFinished.connect(partial(self._typed, field))
        return field

    def _show(self) -> None:
        source = self._workspace.selection.source
        levels = source.levels if source else None
        self.setHidden(levels is None)
        self.problem.hide()
        for field, value in zip((self.black, self.white), levels or (0, 0), strict=True):
            field.setText(f"{value:.8g}")
            field.setCursorPosition(0)

    def _typed(self, field: QLineEdit) -> None:
        other = self.white if field is self.black else self.black
        if other.hasFocus() or not (field.isModified() or other.isModified()):
            return
        try:
            self._apply((float(self.black.text()), float(self.white.text())))
        except ValueError:
            self._complain("Type two numbers, such as 3000 and 3700.5.")

    def _apply(self, levels: Levels | None) -> None:
        if (source := self._workspace.selection.source) is not None:
            work, done = partial(_with_levels, source, levels), partial(self._changed, source)
            self._worker.submit(work, done, on_error=self._complain)

    def _changed(self, old: Source, new: Source) -> None:
        workspace, selection = self._workspace, self._workspace.selection
        if selection.position is not None and selection.source == old:
            workspace.show(FrameRef(new, selection.position.index))
        if selection.holds(old):
            sources = [new if source == old else source for source in selection.sources]
            selection.set_sources(sources, selection.skipped, scanning=selection.scanning)
            workspace.watcher.rescan()  # one that is under way still has the old levels
        self._show()

    def _complain(self, problem: FramescopeError | str) -> None:
        self.problem.setText(str(problem))
        self.problem.show()
