"""The pages that list a run's checkpoints, samples and data, and show its command."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import QModelIndex, QSignalBlocker, QStringListModel, Signal
from PySide6.QtWidgets import (
    QAbstractItemView,
    QApplication,
    QCheckBox,
    QHeaderView,
    QListView,
    QTreeWidget,
    QTreeWidgetItem,
    QWidget,
)

from guiapp.panels.training.log_view import text_box
from guiapp.panels.training.viewer import InstanceViewer
from guiapp.panels.training.wording import size_text
from guiapp.widgets.controls import button, column, holding, plain_tip, row, tool_button
from guiapp.widgets.files import ask_folder, ask_open_file
from guiapp.widgets.messages import EmptyState
from workers.core.errors import FramescopeError
from workers.thread import WorkerThread
from workers.training.instancev.metadata import Row, read_rows
from workers.training.runs import Checkpoint


def _copy_button(tip: str, text: Callable[[], str]) -> QWidget:
    return tool_button("content-copy", tip, lambda: QApplication.clipboard().setText(text()))


class _Page(QWidget):
    """A view, or in its place a hint. `controls` goes beside the tabs."""

    def lay_out(self, view: QWidget, empty: EmptyState, *controls: QWidget) -> None:
        self._view, self.empty = view, empty
        self.controls = holding(row(*controls))
        self.setLayout(column(view, empty, gap=0))
        self.set_filled(False)

    def set_filled(self, filled: bool) -> None:
        self._view.setVisible(filled)
        self.empty.setVisible(not filled)


class Checkpoints(_Page):
    resume_requested = Signal(str)  # a checkpoint's path
    sample_requested = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.table = QTreeWidget()
        self.table.setRootIsDecorated(False)
        self.table.setUniformRowHeights(True)
        self.table.setHeaderLabels(["Checkpoint", "Size", "Saved", "State"])
        self.table.header().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.table.currentItemChanged.connect(self._enable)
        self.resume = button("Resume here", lambda: self.resume_requested.emit(self.path()),
                             tip="Continue the run from the chosen checkpoint")  # fmt: skip
        self.sample = button("Sample…", lambda: self.sample_requested.emit(self.path()),
                             tip="Generate a clip with the chosen checkpoint")  # fmt: skip
        copy = _copy_button("Copy its path", self.path)
        self._listed: Sequence[Checkpoint] = ()
        self._can_resume = self._can_sample = False
        hint = "step-N.safetensors, epoch-N.safetensors and checkpoint-N appear here."
        empty = EmptyState("content-save-outline", "No checkpoints yet", hint)
        self.lay_out(self.table, empty, self.resume, self.sample, copy)

    def show_checkpoints(
        self, checkpoints: Sequence[Checkpoint], can_resume: bool, can_sample: bool
    ) -> None:
        self._can_resume, self._can_sample = can_resume, can_sample
        self.sample.setVisible(can_sample)
        if checkpoints[::-1] != self._listed:
            chosen, self._listed = self.path(), checkpoints[::-1]
            self.table.clear()
            for one in self._listed:
                saved = time.strftime("%d %b %H:%M:%S", time.localtime(one.time))
                state = "complete" if one.complete else "incomplete"
                item = QTreeWidgetItem(self.table, [one.name, size_text(one.size), saved, state])
                item.setToolTip(0, plain_tip(one.path))
                if one.path == chosen or self.table.currentItem() is None:
                    self.table.setCurrentItem(item)
            self.set_filled(bool(checkpoints))
        self._enable()

    def _chosen(self) -> Checkpoint | None:
        at = self.table.currentIndex().row()
        return self._listed[at] if 0 <= at < len(self._listed) else None

    def path(self) -> str:
        chosen = self._chosen()
        return chosen.path if chosen else ""

    def _enable(self) -> None:
        chosen = self._chosen()
        self.resume.setEnabled(bool(chosen and chosen.complete and self._can_resume))
        self.sample.setEnabled(bool(chosen and chosen.complete and self._can_sample))


class _ClipList(_Page):
    """Choosing a line shows it in the viewer."""

    def __init__(self, viewer: InstanceViewer) -> None:
        super().__init__()
        self.viewer = viewer
        self.lines = QStringListModel(self)
        self.list = QListView(uniformItemSizes=True)
        self.list.setEditTriggers(QAbstractItemView.EditTrigger.NoEditTriggers)
        self.list.setLayoutMode(QListView.LayoutMode.Batched)
        self.list.setModel(self.lines)
        self.list.selectionModel().selectionChanged.connect(self._selected)
        self.list.activated.connect(self.open)
        self.masks = QCheckBox("Masks")
        self.masks.setChecked(True)
        self.masks.setToolTip(plain_tip("Draw masks and phrases"))
        self.masks.toggled.connect(viewer.set_visible)

    def open(self, index: QModelIndex) -> None:
        raise NotImplementedError

    def _selected(self) -> None:
        for index in self.list.selectedIndexes():
            self.viewer.set_visible(self.masks.isChecked())
            self.open(index)


class Samples(_ClipList):
    def __init__(self, viewer: InstanceViewer) -> None:
        super().__init__(viewer)
        self._paths: Sequence[Path] = ()
        hint = "Clips in the run's samples folder appear here. Choose one to play it."
        self.lay_out(self.list, EmptyState("filmstrip", "No samples yet", hint), self.masks)

    def show_samples(self, paths: Sequence[Path]) -> None:
        if paths[::-1] != self._paths:
            chosen = [self._paths[index.row()] for index in self.list.selectedIndexes()]
            self._paths = paths[::-1]
            self.lines.setStringList([path.name for path in self._paths])
            if chosen and chosen[0] in self._paths:  # it stays marked, and is not played again
                with QSignalBlocker(self.list.selectionModel()):
                    self.list.setCurrentIndex(self.lines.index(self._paths.index(chosen[0])))
            self.set_filled(bool(paths))

    def open(self, index: QModelIndex) -> None:
        from workers.training.instancev.preview import preview_sample

        self.viewer.open(partial(preview_sample, self._paths[index.row()]), generated=True)


class Data(_ClipList):
    opened = Signal()  # a file of the user's choice
    noticed = Signal(object)

    def __init__(self, viewer: InstanceViewer, worker: WorkerThread) -> None:
        super().__init__(viewer)
        self._worker = worker
        self._rows: Sequence[Row] = ()
        self._base: Path | None = None
        self._metadata: Path | None = None
        self._offered: object = None
        opener = button("Open metadata…", self.ask_file, tip="Look through any prepared file")
        self.lay_out(
            self.list, EmptyState("database-outline", "No prepared data"), self.masks, opener
        )

    def offer(self, data: Mapping[str, str], occasion: object) -> None:
        """The current run's data. It is read again when `occasion` changes."""
        metadata, base = data.get("metadata", ""), data.get("base", "")
        if (metadata, base, occasion) != self._offered and self.isVisible():
            self._offered = (metadata, base, occasion)
            self._load(Path(metadata) if metadata else None, Path(base), data.get("key", ""))

    def ask_file(self) -> None:
        if path := ask_open_file(self, "Open prepared metadata", "JSONL (*.jsonl);;All files (*)"):
            self.opened.emit()
            self._load(path, None, "video")

    def open(self, index: QModelIndex) -> None:
        from workers.training.instancev.preview import guess_base, preview_row

        chosen = self._rows[index.row()]
        if self._base is None and self._metadata is not None:
            title = f"Choose the folder that holds {chosen.video}"
            self._base = guess_base(self._metadata, chosen) or ask_folder(self, title)
        if self._base is not None:
            self.viewer.open(partial(preview_row, chosen, self._base), generated=False)

    def _load(self, metadata: Path | None, base: Path | None, key: str) -> None:
        self._worker.cancel_all()
        self._metadata, self._base = metadata, base
        self._loaded(())
        hint = "Open a metadata file on this machine to see its clips, masks and phrases."
        self.empty.set_text(
            "Reading…" if metadata else "No prepared data", "" if metadata else hint
        )
        if metadata is not None:
            read, tell = partial(read_rows, metadata, key), self.noticed.emit
            self._worker.submit(read, self._loaded, on_event=tell, on_error=self._failed)

    def _loaded(self, rows: Sequence[Row]) -> None:
        self._rows = rows
        lines = [f"{one.line}   {one.video}   {'; '.join(one.phrases)}"[:300] for one in rows]
        self.lines.setStringList(lines)
        self.set_filled(bool(rows))

    def _failed(self, error: FramescopeError) -> None:
        self.empty.set_text("No prepared data", error.message)


class Command(_Page):
    def __init__(self) -> None:
        super().__init__()
        self.text = text_box()
        copy = _copy_button("Copy the commands", self.text.toPlainText)
        self.lay_out(self.text, EmptyState("console", "This run was started elsewhere"), copy)

    def show_command(self, text: str) -> None:
        if text != self.text.toPlainText():
            self.text.setPlainText(text)
            self.set_filled(bool(text))
