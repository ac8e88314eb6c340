"""Chooses a panel's ground truth, shares it with the others, and reads it off the GUI thread."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from PySide6.QtCore import QTimer, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QMenu

from guiapp.state.truth import Chosen
from guiapp.widgets.files import ask_folder, ask_open_file
from guiapp.widgets.picker import Picker, add_choice
from workers.core.errors import FramescopeError
from workers.core.frames import FrameSet
from workers.media.annotations.truth import GroundTruth
from workers.media.labels.truth import MY_LABELS
from workers.thread import WorkerThread

if TYPE_CHECKING:
    from guiapp.workspace import Workspace


def truth_title(path: Path) -> str:
    return "My labels" if path == MY_LABELS else path.name


def add_offers(
    menu: QMenu,
    workspace: Workspace,
    task: str,
    takes: Collection[str] | None,
    current: Path | None,
    load: Callable[[Path], object],
) -> None:
    """The user's labels, the other panels' choices, and what lies beside the footage."""
    shared = workspace.truth
    offers = {MY_LABELS: "reviewed frames"}
    for path in shared.suiting(task, takes or ()):
        offers.setdefault(path, "" if path == current else "in another panel")
    for path, holds in shared.beside:
        if takes is None or holds in takes:
            offers.setdefault(path, "beside the footage")
    for path, aside in offers.items():
        use, chosen = partial(load, path), path == current
        add_choice(menu, truth_title(path), use, aside=aside, tip=str(path), chosen=chosen)
    menu.addSeparator()
    shared.look_beside(again=True)


def objects_hold(truth: GroundTruth) -> str:
    """Boxes or outlines, going by the first images."""
    shapes = [one.segmentation for image in truth.images[:200] for one in image.annotations]
    return "outlines" if shapes and all(shapes) else "boxes"


class TruthPicker(Picker):
    """A subclass words the choices, and gives `reader`. What that returns must have `path`.

    It borrows another panel's choice, and reads "My labels" again, only while it is in sight.
    """

    changed = Signal()
    failed = Signal(object)  # the FramescopeError

    file_choice: ClassVar[str]
    file_filters: ClassVar[str]
    folder_choice: ClassVar[str]
    purpose: ClassVar[str]  # the tooltip while there is none
    takes: ClassVar[tuple[str, ...]]  # what labels must hold, to be offered or borrowed

    def __init__(self, worker: WorkerThread) -> None:
        super().__init__()
        self.setAccessibleName("Ground truth")
        self.truth: Any = None
        self._worker = worker
        self._asked: dict[str, Any] | None = None  # of the truth, or of what is being read
        self._used: dict[str, Any] | None = None
        self._own = False  # chosen here, and not borrowed
        self._declined: set[Path] = set()  # not to be borrowed
        self._stale = False
        self.set_title("None", self.purpose)

    def reader(self, path: Path) -> Callable[[], Any]:
        """What the worker runs."""
        raise NotImplementedError

    def holds(self, truth: Any) -> str | None:
        """What other panels would find in it. None keeps it to this one."""
        raise NotImplementedError

    def join(self, workspace: Workspace, task: str) -> None:
        """It is then shared, and read again when the folder is next opened."""
        self._workspace, self._task = workspace, task
        workspace.memory.keep(f"{task} truth", self._save, self._restore)
        workspace.selection.folder_changed.connect(self._forget)
        workspace.selection.sources_changed.connect(self._labels_changed)
        workspace.labels.saved.connect(self._labels_changed)
        workspace.truth.changed.connect(self._catch_up)

    @property
    def offer(self) -> Path | None:
        """The likeliest labels beside the footage."""
        return next((p for p, holds in self._workspace.truth.beside if holds in self.takes), None)

    def footage(self) -> list[FrameSet]:
        """The sources that "My labels" is narrowed to."""
        selection = self._workspace.selection
        sources = filter(None, (*selection.sources, selection.source))
        return [FrameSet(source, np.zeros(0, np.int64)) for source in sources]

    def describe(self, path: Path) -> dict[str, Any]:
        """As JSON, all that `reader` takes into account."""
        return {"path": str(path)}

    def reader_as(self, described: dict[str, Any]) -> Callable[[], Any]:
        return self.reader(Path(described["path"]))

    def fill(self, menu: QMenu) -> None:
        add_choice(menu, "None", self.clear, chosen=self._path is None)
        add_offers(menu, self._workspace, self._task, self.takes, self._path, self.load)
        add_choice(menu, self.file_choice, self.ask_file)
        add_choice(menu, self.folder_choice, self._ask_folder)
        if self.truth is not None and self._path != MY_LABELS:
            add_choice(menu, "Read it again", partial(self.load, self.truth.path))

    def ask_file(self) -> None:
        if path := ask_open_file(self, "Open ground truth", self.file_filters):
            self.load(path)

    def load(self, path: Path) -> None:
        self._read(self.describe(path), self.reader(path))

    def clear(self) -> None:
        shared = self._workspace.truth
        self._declined = set(shared.suiting(self._task, self.takes))
        self._drop()
        shared.choose(self._task, None)

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._catch_up()

    @property
    def _path(self) -> Path | None:
        return Path(self._asked["path"]) if self._asked else None

    def _save(self) -> dict[str, Any] | None:
        if self._own:
            return self._asked
        return {"declined": sorted(map(str, self._declined))} if self._declined else None

    def _restore(self, described: dict[str, Any]) -> None:
        if "declined" in described:
            self._declined |= set(map(Path, described["declined"]))
            self._catch_up()
        elif not self._own:
            self._read(described, self.reader_as(described))

    def _forget(self) -> None:
        self._declined = set()
        self._drop()
        self._catch_up()

    def _drop(self) -> None:
        self._worker.cancel_all()
        self._asked, self._own = None, False
        self._use(None)

    def _labels_changed(self) -> None:
        if self._path == MY_LABELS:
            self._stale = True
            self._catch_up()

    def _catch_up(self) -> None:
        if not self.isVisible():
            return
        shared = self._workspace.truth
        shared.look_beside()
        others = (p for p in shared.suiting(self._task, self.takes) if p not in self._declined)
        if not self._own and (path := next(others, None)) != self._path:
            if path is None:
                self._drop()
            else:
                self._read(self.describe(path), self.reader(path), own=False)
        elif self._stale and self._path == MY_LABELS and not self._worker.busy:
            self._stale = False
            read = self.reader(MY_LABELS)
            self._worker.submit(read, self._use, on_error=self._emptied, on_end=self._catch_up)
        elif self._asked is None:
            self._name()

    def _read(
        self, described: dict[str, Any], reader: Callable[[], Any], *, own: bool = True
    ) -> None:
        path, was_own = Path(described["path"]), self._own and self._used is not None

        def read(truth: Any) -> None:
            self._use(truth)
            if own:
                holds = self.holds(truth)
                chosen = Chosen(path, self._task, holds) if holds else None
                self._workspace.truth.choose(self._task, chosen)

        def failed(error: FramescopeError) -> None:
            self._asked, self._own = self._used, was_own
            self._name()
            if own:
                self.failed.emit(error)
            else:
                self._declined.add(path)

        self._worker.cancel_all()
        self._asked, self._own, self._stale = described, own, False
        self.set_title(f"Reading {truth_title(path)}…")
        self._worker.submit(reader, read, on_error=failed, on_end=self._catch_up)

    def _ask_folder(self) -> None:
        if path := ask_folder(self, "Open a folder of ground truth"):
            self.load(path)

    def _use(self, truth: Any) -> None:
        self.truth, self._used = truth, self._asked
        self._name()
        self.changed.emit()

    def _emptied(self, error: FramescopeError) -> None:
        """The choice stands, so the next reviewed frame brings the labels back."""
        self._use(None)
        self.failed.emit(error)

    def _name(self) -> None:
        if (path := self._path) is not None:
            self.set_title(truth_title(path) + ("" if self.truth else ": none"), str(path))
        elif (offer := self.offer) is not None:
            self.set_title(f"None (found {offer.name})", f"{offer} lies beside the footage.")
        else:
            self.set_title("None", self.purpose)


class TruthPathPicker(Picker):
    """For a form whose job reads the ground truth itself, and whose task can change."""

    changed = Signal()

    def __init__(self, workspace: Workspace, panel: str) -> None:
        super().__init__()
        self.setAccessibleName("Ground truth")
        self.path: Path | None = None
        self._workspace, self._panel, self._task = workspace, panel, ""
        self._lent: Path | None = None  # the newest shared choice that it has seen
        self.set_title("None")
        workspace.truth.changed.connect(self._borrow)

    def set_task(self, task: str) -> None:
        if task != self._task:
            self._task, self._lent = task, None
            QTimer.singleShot(0, self, self._borrow)  # once the form is filled in

    def set_path(self, path: Path | None) -> None:
        self.path = path
        self.set_title(truth_title(path) if path else "None", str(path or "Ground truth"))
        self.changed.emit()

    def fill(self, menu: QMenu) -> None:
        add_choice(menu, "None", partial(self._choose, None), chosen=self.path is None)
        add_offers(menu, self._workspace, self._task, None, self.path, self._choose)
        add_choice(menu, "A file…", partial(self._ask, ask_open_file))
        add_choice(menu, "A folder…", partial(self._ask, ask_folder))

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._workspace.truth.look_beside()

    def _ask(self, ask: Callable[[Any, str], Path | None]) -> None:
        if path := ask(self, "Ground truth"):
            self._choose(path)

    def _choose(self, path: Path | None) -> None:
        self.set_path(path)
        self._workspace.truth.choose(self._panel, Chosen(path, self._task, "") if path else None)

    def _borrow(self) -> None:
        newest = next(iter(self._workspace.truth.suiting(self._task)), None)
        before, self._lent = self._lent, newest
        if newest != before and self.path in (None, before) and self.path != newest:
            self.set_path(newest)
