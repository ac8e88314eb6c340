"""The list of every action and its keys."""

from __future__ import annotations

from collections.abc import Iterator

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeySequence
from PySide6.QtWidgets import QDialog, QHeaderView, QLineEdit, QMenu, QTreeWidget, QTreeWidgetItem

from guiapp.widgets.controls import STRETCH, button, column, label, row
from guiapp.workspace import Workspace

_MOUSE = (
    ("Zoom; pan", "Wheel; drag"),
    ("Search like a region", "Shift+drag on the frame"),
    ("Label: draw a box; over another", "Drag; Ctrl+drag"),
    ("Label: move or resize a box; pan", "Drag it or its edge; right-drag"),
    ("Mark a range", "Shift+drag on the timeline"),
    ("Step through frames", "Wheel on the timeline"),
    ("Mark a search hit's moment", "Double-click it"),
)


def show_shortcuts(workspace: Workspace) -> None:
    ShortcutsDialog(workspace).open()


def _groups(menu: QMenu) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """A menu's actions and their keys, then those of each of its submenus."""
    menu.aboutToShow.emit()  # a panel's menu is filled on demand
    ours = [action for action in menu.actions() if isinstance(action.data(), str)]
    native = QKeySequence.SequenceFormat.NativeText
    entries = [(a.text().partition("\t")[0], QKeySequence(a.data()).toString(native)) for a in ours]
    if entries:
        yield menu.title().replace("&", ""), entries
    owners = (action.parent() for action in menu.actions())  # a submenu owns its entry
    for submenu in (one for one in owners if isinstance(one, QMenu) and one is not menu):
        yield from _groups(submenu)


class ShortcutsDialog(QDialog):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace.window)
        self.setWindowTitle("Keyboard shortcuts")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        menus = workspace.window.findChildren(QMenu, "topMenu")
        self.groups = [
            *(group for menu in menus for group in _groups(menu)),
            ("Mouse", list(_MOUSE)),
        ]
        self.filter = QLineEdit(placeholderText="Filter", clearButtonEnabled=True)
        self.filter.textChanged.connect(self._fill)
        self.tree = QTreeWidget(columnCount=2)
        self.tree.setHeaderHidden(True)
        self.tree.setRootIsDecorated(False)
        self.tree.setSelectionMode(QTreeWidget.SelectionMode.NoSelection)
        self.tree.header().setStretchLastSection(False)
        self.tree.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.tree.header().setSectionResizeMode(1, QHeaderView.ResizeMode.ResizeToContents)
        note = label("A panel's keys work while it is in front.", "muted")
        end = row(note, STRETCH, button("Close", self.accept, primary=True))
        self.setLayout(column(self.filter, self.tree, end, margin=14))
        self.resize(520, 600)
        self._fill()

    def _fill(self) -> None:
        self.tree.clear()
        wanted, bold = self.filter.text().casefold(), self.font()
        bold.setBold(True)
        for title, entries in self.groups:
            if shown := [e for e in entries if wanted in " ".join((title, *e)).casefold()]:
                group = QTreeWidgetItem(self.tree, [title])
                group.setFont(0, bold)
                group.addChildren([QTreeWidgetItem(list(entry)) for entry in shown])
        self.tree.expandAll()
