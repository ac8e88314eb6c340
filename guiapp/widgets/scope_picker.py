"""Chooses the frames that a job runs over."""

from __future__ import annotations

from collections.abc import Sequence

from PySide6.QtCore import Signal
from PySide6.QtGui import QStandardItemModel
from PySide6.QtWidgets import QWidget

from guiapp.state.selection import Scope, ScopeKind
from guiapp.widgets.controls import ElidedLabel, column, combo, row, set_role
from guiapp.widgets.group_picker import GroupPicker
from guiapp.workspace import Workspace
from workers.core.frames import Sampling, count_frames
from workers.core.text import counted

_TITLES: dict[ScopeKind, str] = {
    "frame": "This frame",
    "range": "Marked range",
    "source": "This source",
    "hits": "Search hits",
    "picked": "Picked frames",
    "bookmarks": "Bookmarks",
    "folder": "Whole folder",
}
_NONE: dict[ScopeKind, str] = {
    "range": "No range is marked here. Mark one with I and O.",
    "hits": "There are no search hits.",
    "picked": "No frames are picked in a grid or on the map.",
    "bookmarks": "There are no such bookmarks. B makes one.",
}
_SAMPLINGS = {
    "All frames": Sampling(),
    **{f"{fps:g} per second": Sampling(fps=fps) for fps in (5, 2, 1, 0.2)},
    **{f"Every {every}th": Sampling(every=every) for every in (10, 100)},
}
_SCOPE_TIP = (
    "The frames to work on.\n"
    "Mark a range with I and O, or by dragging along the timeline with Shift.\n"
    "Pick frames by selecting tiles in a grid, or with the lasso of the Search panel's map.\n"
    "Under Bookmarks are also the tags and the saved searches."
)


class ScopePicker(QWidget):
    """Offers the scopes that are not empty, and says how many frames the chosen one has.

    One that runs empty stays chosen, so that a job never gets other frames than were meant.
    """

    changed = Signal()  # also when `scope` starts or stops being None

    def __init__(
        self,
        workspace: Workspace,
        kinds: Sequence[ScopeKind] = ("source", "range", "hits", "picked", "bookmarks", "folder"),
        beside: Sequence[QWidget] = (),
    ) -> None:
        super().__init__()
        self._selection = selection = workspace.selection
        self._bookmarks, self._kinds = workspace.bookmarks, list(kinds)
        self.groups = GroupPicker(workspace.bookmarks)
        self.kinds = combo(*(_TITLES[kind] for kind in kinds), tip=_SCOPE_TIP)
        self.samplings = combo(*_SAMPLINGS, tip="Frames to take. A rate leaves frame folders whole")
        self.samplings.setCurrentIndex(list(_SAMPLINGS.values()).index(Sampling(fps=2)))
        self.count = ElidedLabel()
        choices = row(self.kinds, self.samplings, *beside)
        self.setLayout(column(choices, self.groups, self.count, gap=3))
        self.groups.changed.connect(self._refresh)
        self.kinds.currentIndexChanged.connect(self._refresh)
        self.samplings.currentIndexChanged.connect(self._refresh)
        selection.picked_changed.connect(self._picked)
        for signal in ("source", "sources", "range", "hits"):
            getattr(selection, f"{signal}_changed").connect(self._refresh)
        self._picked()

    @property
    def kind(self) -> ScopeKind:
        return self._kinds[self.kinds.currentIndex()]

    def set_kind(self, kind: ScopeKind) -> None:
        self.kinds.setCurrentIndex(self._kinds.index(kind))

    def scope(self, *, sampled: bool = True) -> Scope | None:
        """None if there are no such frames."""
        sampling = _SAMPLINGS[self.samplings.currentText()] if sampled else None
        if self.kind == "bookmarks":
            return self._bookmarks.scope(self.groups.group, sampling)
        return self._selection.scope(self.kind, sampling)

    def _picked(self) -> None:
        if self._selection.picked and "picked" in self._kinds:
            self.set_kind("picked")
        self._refresh()

    def _refresh(self) -> None:
        model = self.kinds.model()
        assert isinstance(model, QStandardItemModel)
        counts = {
            "hits": len(self._selection.hits),
            "picked": count_frames(self._selection.picked),
        }
        for at, kind in enumerate(self._kinds):
            offered = self._bookmarks.all if kind == "bookmarks" else self._selection.scope(kind)
            model.item(at).setEnabled(bool(offered))
            count = f" ({counts[kind]:,})" if counts.get(kind) else ""
            model.item(at).setText(_TITLES[kind] + count)
        scope = self.scope()
        lost = len(scope.skipped) if scope and self.kind == "bookmarks" else 0
        lacking = f", and {counted(lost, 'bookmark')} with frames missing" if lost else ""
        self.count.setText(scope.size() + lacking if scope else _NONE.get(self.kind, ""))
        set_role(self.count, "muted" if scope and not lost else "warning")
        self.samplings.setVisible(self.kind in ("range", "source", "bookmarks", "folder"))
        self.groups.setVisible(self.kind == "bookmarks" and self.groups.count() > 1)
        self.changed.emit()
